//! Answers `GetUnwindRule`: finds the file at a return address, and reads its unwind tables.
//!
//! Each address is looked up in `/proc/PID/maps` while the process waits, so libraries that come
//! and go, forks and execs need no bookkeeping. A frame is an offset in a file, and so has the same
//! id in all processes, wherever they load that file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};
use indexmap::{IndexMap, IndexSet};
use object::{Object, ObjectSection};
use profpipe_stream::{Id, typed_id};
use profpipe_symbols::Binary;

use super::maps::{self, Region};
use super::shared::{CfaBase, UnwindRule};

const ADDRESS_BYTES: u8 = 8;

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
}

impl Objects {
    /// Returns the id of the file that is mapped at `region`, and opens it if it is new.
    pub fn intern(&mut self, region: &Region) -> ObjectId {
        let modified = region.path.metadata().and_then(|metadata| metadata.modified()).ok();
        let is_file = region.inode != 0;
        // A file that has been deleted is the last one that was read with its inode.
        if is_file
            && modified.is_none()
            && let Some(index) = self.objects.keys().rposition(|known| known.inode == region.inode)
        {
            return ObjectId::from_index(index);
        }
        let identity = FileIdentity { path: region.path.clone(), inode: region.inode, modified };
        let entry = self.objects.entry(identity);
        let id = ObjectId::from_index(entry.index());
        entry.or_insert_with(|| {
            let binary = if is_file { Binary::open(&region.path).ok() } else { None };
            let unwind_tables = binary.as_ref().and_then(UnwindTables::locate);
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

    /// The rule for the frame that `return_address` returns into, in the process of `thread_id`.
    pub fn unwind_rule(&mut self, thread_id: u32, return_address: u64) -> UnwindRule {
        // The return address may belong to the next line or function, but the byte before it is
        // always part of the call.
        let call = return_address.wrapping_sub(1);
        let Some(region) = maps::region_at(thread_id, call) else { return UnwindRule::UNKNOWN };
        let object_id = self.intern(&region);
        let offset = call - region.addresses.start + region.offset;
        let (index, _) = self.frames.insert_full((object_id, offset));
        let frame_id = index as u32 + 1;

        let rule = match &self.objects[object_id.index()] {
            LoadedObject { binary: Some(binary), unwind_tables: Some(tables) } => {
                tables.rule(binary, offset, frame_id)
            }
            _ => None,
        };
        rule.unwrap_or(UnwindRule::last(frame_id, CfaBase::Unknown))
    }
}

/// Where an object has its unwind tables, by the linker's addresses.
struct UnwindTables {
    eh_frame: u64,
    eh_frame_len: usize,
    /// The sorted index of `.eh_frame`. Without it, a lookup is a linear search.
    eh_frame_hdr: Option<u64>,
}

impl UnwindTables {
    fn locate(binary: &Binary) -> Option<Self> {
        let file = binary.parsed();
        let eh_frame = file.section_by_name(".eh_frame")?;
        Some(Self {
            eh_frame: eh_frame.address(),
            eh_frame_len: eh_frame.size() as usize,
            eh_frame_hdr: file.section_by_name(".eh_frame_hdr").map(|section| section.address()),
        })
    }

    /// Converts the table's row for the file offset `offset`. Returns `None` unless it is the kind
    /// of row that compilers write for ordinary functions; DWARF expressions are not followed.
    fn rule(&self, binary: &Binary, offset: u64, frame_id: u32) -> Option<UnwindRule> {
        let address = binary.address_of(offset)?;
        let bytes = binary.bytes_at(self.eh_frame)?.get(..self.eh_frame_len)?;
        let eh_frame = EhFrame::new(bytes, LittleEndian);
        let bases = BaseAddresses::default()
            .set_eh_frame(self.eh_frame)
            .set_eh_frame_hdr(self.eh_frame_hdr.unwrap_or(0));
        let header = self.eh_frame_hdr.and_then(|at| {
            EhFrameHdr::new(binary.bytes_at(at)?, LittleEndian).parse(&bases, ADDRESS_BYTES).ok()
        });
        let function = match header.as_ref().and_then(|header| header.table()) {
            Some(index) => {
                index.fde_for_address(&eh_frame, &bases, address, EhFrame::cie_from_offset)
            }
            None => eh_frame.fde_for_address(&bases, address, EhFrame::cie_from_offset),
        };
        let mut context = UnwindContext::new();
        let row = function
            .ok()?
            .unwind_info_for_address(&eh_frame, &bases, &mut context, address)
            .ok()?;

        match row.register(X86_64::RA) {
            None | Some(RegisterRule::Undefined) => {
                return Some(UnwindRule::last(frame_id, CfaBase::Outermost));
            }
            // The library always reads the return address from the word below the CFA.
            Some(RegisterRule::Offset(offset)) if offset == -i64::from(ADDRESS_BYTES) => {}
            Some(_) => return None,
        }
        let (base, cfa_offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (CfaBase::Rsp, offset),
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (CfaBase::Rbp, offset),
            _ => return None,
        };
        let saved_rbp_offset = match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => -offset,
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => 0,
            _ => return None,
        };
        Some(UnwindRule::new(frame_id, base, cfa_offset, saved_rbp_offset))
    }
}
