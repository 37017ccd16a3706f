//! DWARF debug information, wherever its sections come from.

use std::rc::Rc;

use gimli::{EndianRcSlice, RunTimeEndian, SectionId};

use crate::SourceFrame;

/// The debug information of one object.
pub struct Dwarf(addr2line::Context<EndianRcSlice<RunTimeEndian>>);

impl Dwarf {
    /// Loads the little-endian sections that `section` gives by name. `None` if there is no debug
    /// information, or it is damaged.
    pub fn load(section: impl Fn(&str) -> Option<Rc<[u8]>>) -> Option<Self> {
        section(SectionId::DebugLine.name())?;
        let load = |id: SectionId| {
            let wanted = !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
            let bytes = wanted.then(|| section(id.name())).flatten().unwrap_or_default();
            Ok::<_, gimli::Error>(EndianRcSlice::new(bytes, RunTimeEndian::Little))
        };
        gimli::Dwarf::load(load).and_then(addr2line::Context::from_dwarf).ok().map(Self)
    }

    /// What runs at `address`, innermost inlined function first.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let Ok(mut found) = self.0.find_frames(address).skip_all_loads() else { return Vec::new() };
        let source_frame = |frame: addr2line::Frame<'_, _>| SourceFrame {
            name: frame
                .function
                .and_then(|name| Some(name.raw_name().ok()?.into_owned()))
                .unwrap_or_default(),
            file: frame.location.as_ref().and_then(|at| at.file).unwrap_or_default().to_owned(),
            line: frame.location.as_ref().and_then(|at| at.line).unwrap_or(0),
        };
        std::iter::from_fn(|| found.next().ok().flatten()).map(source_frame).collect()
    }
}
