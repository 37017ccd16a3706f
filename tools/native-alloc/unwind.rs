//! What is at an address of a process: which object, and how its frame is unwound.
//!
//! Each address is looked up while the process waits, so libraries that come and go, forks and
//! execs need no bookkeeping. A frame is a place in a file, and has one number in all processes.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};
use indexmap::{IndexMap, IndexSet};
use object::{Object, ObjectSection};
use profpipe_stream::{Id, typed_id};
use profpipe_symbols::Binary;

use super::shared::{Base, Rule};

typed_id!(pub ObjectId);

/// One line of `/proc/PID/maps`.
pub struct Region {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    pub path: PathBuf,
}

fn region(line: &str) -> Option<Region> {
    let mut fields = line.splitn(6, ' ');
    let (hex, (start, end)) =
        (|text: &str| u64::from_str_radix(text, 16).ok(), fields.next()?.split_once('-')?);
    let (offset, inode) = (hex(fields.nth(1)?)?, fields.nth(1)?.parse().ok()?);
    Some(Region {
        addresses: hex(start)?..hex(end)?,
        offset,
        inode,
        path: fields.next().unwrap_or("").trim_start().into(),
    })
}

fn maps(thread: u32) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{thread}/maps")).unwrap_or_default())
        .into_owned()
}

pub fn regions(thread: u32) -> Vec<Region> {
    maps(thread).lines().filter_map(region).collect()
}

/// A path and an inode, and the time of the last change, since a plugin may be overwritten in place.
type Identity = (PathBuf, u64, Option<std::time::SystemTime>);

/// A file that a process has mapped.
struct Mapped {
    binary: Option<Arc<Binary>>,
    tables: Option<Tables>,
}

/// The linker's addresses of the unwind tables and their index.
#[derive(Clone, Copy)]
struct Tables {
    frames: u64,
    frames_len: usize,
    index: Option<u64>,
}

#[derive(Default)]
pub struct Code {
    objects: IndexMap<Identity, Mapped>,
    /// An object and the offset of a call in its file. Frame numbers count from 1.
    frames: IndexSet<(ObjectId, u64)>,
}

impl Code {
    pub fn object(&mut self, region: &Region) -> ObjectId {
        let changed = region.path.metadata().and_then(|metadata| metadata.modified()).ok();
        // A file that has been deleted is still the one that was read before.
        let is_same = |(_, inode, _): &Identity| {
            changed.is_none() && region.inode != 0 && *inode == region.inode
        };
        if let Some(index) = self.objects.keys().rposition(is_same) {
            return ObjectId::from_index(index);
        }
        let entry = self.objects.entry((region.path.clone(), region.inode, changed));
        let id = ObjectId::from_index(entry.index());
        entry.or_insert_with(|| {
            let binary = Binary::open(&region.path).ok().filter(|_| region.inode != 0);
            let tables = binary.as_ref().and_then(|binary| {
                let file = binary.parsed();
                let (frames, index) =
                    (file.section_by_name(".eh_frame")?, file.section_by_name(".eh_frame_hdr"));
                Some(Tables {
                    frames: frames.address(),
                    frames_len: frames.size() as usize,
                    index: index.map(|index| index.address()),
                })
            });
            Mapped { binary: binary.map(Arc::new), tables }
        });
        id
    }

    pub fn get(&self, id: ObjectId) -> (&Path, Option<&Arc<Binary>>) {
        let ((path, ..), object) =
            self.objects.get_index(id.index()).expect("ids come from this table");
        (path, object.binary.as_ref())
    }

    pub fn frame(&self, number: u32) -> Option<(ObjectId, u64)> {
        self.frames.get_index((number as usize).checked_sub(1)?).copied()
    }

    pub fn rule(&mut self, thread: u32, return_address: u64) -> Rule {
        let call = return_address.wrapping_sub(1);
        let Some(region) =
            maps(thread).lines().filter_map(region).find(|region| region.addresses.contains(&call))
        else {
            return Rule::LOST;
        };
        let (id, offset) = (self.object(&region), call - region.addresses.start + region.offset);
        let frame = self.frames.insert_full((id, offset)).0 as u32 + 1;
        let Mapped { binary, tables } = &self.objects[id.index()];
        let found = binary
            .as_ref()
            .zip(*tables)
            .and_then(|(binary, tables)| tables.rule(binary, offset, frame));
        found.unwrap_or(Rule::new(frame, Base::Lost, 0, 0))
    }
}

impl Tables {
    /// Only the rules that compilers write for ordinary functions are followed.
    fn rule(self, binary: &Binary, offset: u64, frame: u32) -> Option<Rule> {
        let address = binary.address_of(offset)?;
        let frames =
            EhFrame::new(binary.bytes_at(self.frames)?.get(..self.frames_len)?, LittleEndian);
        let bases = BaseAddresses::default()
            .set_eh_frame(self.frames)
            .set_eh_frame_hdr(self.index.unwrap_or(0));
        let index = self.index.and_then(|at| {
            EhFrameHdr::new(binary.bytes_at(at)?, LittleEndian).parse(&bases, 8).ok()
        });
        let entry = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => {
                table.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
            }
            None => frames.fde_for_address(&bases, address, EhFrame::cie_from_offset),
        };
        let mut context = UnwindContext::new();
        let row =
            entry.ok()?.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;
        if matches!(row.register(X86_64::RA), None | Some(RegisterRule::Undefined)) {
            return Some(Rule::new(frame, Base::None, 0, 0));
        }
        let (base, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (Base::Sp, offset),
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (Base::Bp, offset),
            _ => return None,
        };
        let bp_depth = match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => -offset,
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => 0,
            _ => return None,
        };
        (row.register(X86_64::RA) == Some(RegisterRule::Offset(-8)))
            .then(|| Rule::new(frame, base, offset, bp_depth))
    }
}
