//! Reads which pages of a process are resident, and how much each of them counts.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use foldhash::HashSet;
use profpipe_process::TaskId;
use profpipe_process::proc::{PageMap, Region, RegionDetails, Sharing};

/// The guard under a thread's stack is no larger than this.
const LARGEST_GUARD_BYTES: u64 = 1 << 20;

pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// What one page table covers. It is the size of a huge page, and no fault brings in more.
pub fn block_bytes() -> u64 {
    page_bytes() * (page_bytes() / size_of::<u64>() as u64)
}

/// The values of the label `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Heap,
    Anonymous,
    Stack,
    File,
    Shared,
}

impl Kind {
    pub fn of_path(path: &[u8]) -> Self {
        let starts_with_any = |all: &[&str]| all.iter().any(|it| path.starts_with(it.as_bytes()));
        match path {
            b"[heap]" => Self::Heap,
            b"[stack]" => Self::Stack,
            _ if starts_with_any(&[
                "/dev/zero (",
                "/dev/shm/",
                "/memfd:",
                "/SYSV",
                "[anon_shmem:",
            ]) =>
            {
                Self::Shared
            }
            b"" | b"/dev/zero" => Self::Anonymous,
            _ if starts_with_any(&["//anon", "[anon:", "/anon_hugepage"]) => Self::Anonymous,
            _ => Self::File,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Heap => "heap",
            Self::Anonymous => "anonymous",
            Self::Stack => "stack",
            Self::File => "file",
            Self::Shared => "shared",
        }
    }

    /// Whether unrelated processes can have its pages too.
    pub fn is_of_file(self) -> bool {
        matches!(self, Self::File | Self::Shared)
    }
}

/// What one fault brings in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    OnePage,
    /// Perhaps more of its block.
    Around,
    /// Most often its whole block.
    HugePage,
}

/// Neighbouring resident pages that are alike.
#[derive(Clone, Debug)]
pub struct Extent {
    pub addresses: Range<u64>,
    pub kind: Kind,
    pub reach: Reach,
    /// The bytes that each counts for. A page that several processes have counts once in all.
    pub weight: u32,
}

/// The resident pages of a process, in order.
#[derive(Default)]
pub struct Scan {
    pub extents: Vec<Extent>,
    /// What they are in the kernel's figures for this process: all of them, and the anonymous ones.
    pub total: u64,
    pub anonymous: u64,
}

/// The pages of files that the processes before have had. It is `None` if there is only one process.
pub type SeenPages = Option<HashSet<((u32, u32), u64, u64)>>;

/// `stacks` has addresses that are on the stacks of its threads.
fn kind_of(
    region: &Region,
    details: &RegionDetails,
    below: Option<&(Region, RegionDetails)>,
    stacks: &BTreeSet<u64>,
) -> Kind {
    let has_guard = below.is_some_and(|(guard, details)| {
        let Range { start, end } = guard.addresses;
        end == region.addresses.start
            && end - start <= LARGEST_GUARD_BYTES
            && !details.has(RegionDetails::READ)
    });
    // Go has its stacks in its heap, so a stack pointer alone does not make a stack.
    let is_stack = || {
        (has_guard || details.has(RegionDetails::NO_HUGE_PAGES))
            && stacks.range(region.addresses.clone()).next().is_some()
    };
    match Kind::of_path(region.path.as_os_str().as_encoded_bytes()) {
        Kind::Anonymous if is_stack() => Kind::Stack,
        kind => kind,
    }
}

impl Scan {
    /// It fails if the process ends meanwhile.
    pub fn read(process: TaskId, stacks: &BTreeSet<u64>, seen: &mut SeenPages) -> io::Result<Self> {
        let thread = process.living_thread();
        let (pages, regions) = (PageMap::open(thread)?, thread.regions_in_detail()?);
        let mut scan = Self::default();
        for (index, (region, details)) in regions.iter().enumerate() {
            if details.resident + details.in_hugetlb > 0 {
                let kind = kind_of(region, details, regions[..index].last(), stacks);
                scan.add_region(&pages, region, details, kind, seen)?;
            }
        }
        if thread.is_ending() { Err(io::ErrorKind::NotFound.into()) } else { Ok(scan) }
    }

    fn add_region(
        &mut self,
        pages: &PageMap,
        region: &Region,
        details: &RegionDetails,
        kind: Kind,
        seen: &mut SeenPages,
    ) -> io::Result<()> {
        let page = page_bytes();
        // A page that has been counted already is `None`.
        let mut parts: Vec<(Range<u64>, Option<Sharing>)> = Vec::new();
        pages.for_each_resident(region.addresses.clone(), |address, sharing| {
            let identity =
                (region.device, region.inode, address - region.addresses.start + region.offset);
            let is_new = sharing != Sharing::OfFile
                || !kind.is_of_file()
                || seen.as_mut().is_none_or(|it| it.insert(identity));
            // The huge page of zeros passes for a file's.
            let sharing = if sharing == Sharing::OfFile && region.inode == 0 && !kind.is_of_file() {
                Sharing::CopyOnWrite
            } else {
                sharing
            };
            match parts.last_mut() {
                Some((last, like)) if last.end == address && *like == is_new.then_some(sharing) => {
                    last.end += page
                }
                _ => parts.push((address..address + page, is_new.then_some(sharing))),
            }
        })?;
        let copies = parts.iter().filter(|(_, it)| *it == Some(Sharing::CopyOnWrite));
        let copies = (copies.map(|(it, _)| it.end - it.start).sum::<u64>() / page).max(1);
        // Only the kernel's sums tell the page of zeros from a parent's, and how many share the latter.
        let private = details.resident.saturating_sub(details.shared);
        let (whole_copy, part_of_copy) = match region.inode {
            0 => (details.shared / copies, details.proportional.saturating_sub(private) / copies),
            _ => (page, page / 2),
        };
        let reach = match details.in_hugetlb > 0 || details.in_huge_pages * 2 > details.resident {
            true => Reach::HugePage,
            false if details.may_be_huge || kind.is_of_file() => Reach::Around,
            false => Reach::OnePage,
        };
        for (addresses, sharing) in parts {
            let (in_figures, weight) = match sharing {
                Some(Sharing::CopyOnWrite) if seen.is_some() => (whole_copy, part_of_copy),
                Some(Sharing::CopyOnWrite) => (whole_copy, whole_copy),
                Some(_) => (page, page),
                None => (page, 0),
            };
            let bytes = if details.in_hugetlb > 0 {
                0
            } else {
                (addresses.end - addresses.start) / page * in_figures.min(page)
            };
            self.total += bytes;
            self.anonymous +=
                if matches!(sharing, None | Some(Sharing::OfFile)) { 0 } else { bytes };
            self.extents.push(Extent { addresses, kind, reach, weight: weight.min(page) as u32 });
        }
        Ok(())
    }
}
