//! Answers `GetUnwindRule`: finds the file at a return address, and reads its unwind tables.
//!
//! Each address is looked up in `/proc` while the process waits, so libraries that come and go,
//! forks and execs need no bookkeeping. A frame is an offset in a file, and so has the same
//! id in all processes, wherever they load that file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use indexmap::{IndexMap, IndexSet};
use profpipe_preload::shared::{CfaBase, UnwindRule};
use profpipe_process::TaskId;
use profpipe_process::proc::Region;
use profpipe_stream::{Id, typed_id};
use profpipe_symbols::unwind::{Cfa, Register, Rule, Saved, Scratch, UnwindTables};
use profpipe_symbols::{Binary, FileOffset};

use super::process::way_to;

typed_id!(
    /// An executable or a shared library.
    pub ObjectId
);

/// What tells one object from another.
#[derive(PartialEq, Eq, Hash)]
struct FileIdentity {
    path: PathBuf,
    inode: u64,
    /// A plugin may be overwritten in place. This is `None` once the file is deleted.
    modified: Option<SystemTime>,
}

struct LoadedObject {
    binary: Option<Arc<Binary>>,
    unwind_tables: Option<UnwindTables>,
}

/// Every object and frame that the program's processes have asked about.
#[derive(Default)]
pub struct Objects {
    objects: IndexMap<FileIdentity, LoadedObject>,
    /// The object and file offset of each frame. A frame's id is its index plus 1.
    frames: IndexSet<(ObjectId, u64)>,
    scratch: Scratch,
    /// The regions of code that have been asked about, by their starts. Processes mostly differ in
    /// these, and where they do not, a region is checked before it is used.
    recent: BTreeMap<u64, Region>,
}

impl Objects {
    /// Returns the id of the file that is mapped at `region`, and opens it if it is new.
    pub fn intern(&mut self, region: &Region) -> ObjectId {
        let modified = region.path.metadata().and_then(|metadata| metadata.modified()).ok();
        let is_file = region.inode != 0;
        // A file that has been deleted is the last one that was read with its inode and its name.
        let was_this_file = |known: &FileIdentity| {
            let [name, with_suffix] =
                [&known.path, &region.path].map(|path| path.to_string_lossy());
            known.inode == region.inode && with_suffix.starts_with(&*name)
        };
        if is_file
            && modified.is_none()
            && let Some(index) = self.objects.keys().rposition(was_this_file)
        {
            return ObjectId::from_index(index);
        }
        let identity = FileIdentity { path: region.path.clone(), inode: region.inode, modified };
        let entry = self.objects.entry(identity);
        let id = ObjectId::from_index(entry.index());
        entry.or_insert_with(|| {
            let binary = if is_file { Binary::open(way_to(&region.path)).ok() } else { None };
            let unwind_tables = binary.as_ref().map(UnwindTables::load);
            LoadedObject { binary: binary.map(Arc::new), unwind_tables }
        });
        id
    }

    /// An object's path, and its contents if they could be read.
    pub fn get(&self, id: ObjectId) -> (&Path, Option<&Arc<Binary>>) {
        let (identity, object) =
            self.objects.get_index(id.index()).expect("ids come from this table");
        (&identity.path, object.binary.as_ref())
    }

    /// The object and file offset of a frame, or `None` if no frame has this id.
    pub fn frame(&self, frame_id: u32) -> Option<(ObjectId, u64)> {
        self.frames.get_index((frame_id as usize).checked_sub(1)?).copied()
    }

    /// Forgets the regions of generated code, which cannot be checked, when libraries have changed.
    pub fn forget_regions(&mut self) {
        self.recent.clear();
    }

    /// Reading all of a process's regions takes long, if it has thousands.
    fn region_at(&mut self, thread_id: TaskId, address: u64) -> Option<Region> {
        let before = self.recent.range(..=address).next_back().map(|(_, region)| region);
        let is_right = |it: &&Region| {
            it.addresses.contains(&address) && (it.inode == 0 || thread_id.still_maps(it))
        };
        before.filter(is_right).cloned().or_else(|| {
            let region = thread_id.region_at(address)?;
            self.recent.insert(region.addresses.start, region.clone());
            Some(region)
        })
    }

    /// The rule for the frame that `return_address` returns into, in the process of `thread_id`.
    pub fn unwind_rule(&mut self, thread_id: TaskId, return_address: u64) -> UnwindRule {
        // The return address may belong to the next line or function, but the byte before it is
        // always part of the call.
        let call = return_address.wrapping_sub(1);
        let Some(region) = self.region_at(thread_id, call) else { return UnwindRule::UNKNOWN };
        let object_id = self.intern(&region);
        let offset = call - region.addresses.start + region.offset;
        let (index, _) = self.frames.insert_full((object_id, offset));
        let frame_id = index as u32 + 1;

        let rule = self.objects[object_id.index()].unwind_tables.as_ref().and_then(|tables| {
            let address = tables.binary().code_address(FileOffset(offset))?;
            simplify(&tables.rule(address, &mut self.scratch)?, frame_id)
        });
        rule.unwrap_or(UnwindRule::last(frame_id, CfaBase::Unknown))
    }
}

/// Puts a rule into the small form that the library follows. That form has room only for what
/// compilers write for ordinary functions: a frame that is found through `sp` or `fp`.
fn simplify(rule: &Rule, frame_id: u32) -> Option<UnwindRule> {
    let below_cfa = |place: Saved| match place {
        Saved::AtCfa(offset) => u64::try_from(-i64::from(offset)).ok(),
        _ => None,
    };
    let Some(return_address) = rule.return_address else {
        return Some(UnwindRule::last(frame_id, CfaBase::Outermost));
    };
    let (base, cfa_offset) = match rule.cfa {
        Cfa::Offset(Register::SP, offset) => (CfaBase::Sp, offset),
        Cfa::Offset(Register::FP, offset) => (CfaBase::Fp, offset),
        _ => return None,
    };
    let saved_fp = rule.saved(Register::FP).map_or(Some(0), below_cfa)?;
    UnwindRule::new(
        frame_id,
        base,
        cfa_offset.try_into().ok()?,
        below_cfa(return_address)?,
        saved_fp,
    )
}
