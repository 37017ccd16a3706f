//! Reads which pages of a process are resident, and how much each of them counts.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use foldhash::HashSet;
use profpipe_process::TaskId;
use profpipe_process::proc::{PageMap, Region, RegionDetails, Sharing};

use super::image::{Image, ImageId};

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
    /// Of the pages that it shares since a fork: its part by the kernel's account, and what counts for it.
    copies_in_account: u64,
    copies_counted: u64,
    /// The indexes of the extents of such pages that an older process has at the same address.
    repeated_copies: Vec<usize>,
}

/// What tells a page that several processes have from all others.
#[derive(PartialEq, Eq, Hash)]
pub enum SharedPage {
    /// The device, the inode and the offset.
    OfFile((u32, u32), u64, u64),
    /// The first ancestor and the address.
    SinceFork(ImageId, u64),
}

/// Children of different times can share different pages at one address. Only the kernel's account
/// shows that, so what that has beyond our count goes to the pages that seemed to be repeated.
pub fn count_other_generations(mut scans: Vec<&mut Scan>) {
    let sum = |figure: fn(&Scan) -> u64| scans.iter().map(|it| figure(it)).sum::<u64>();
    let (in_account, counted) = (sum(|it| it.copies_in_account), sum(|it| it.copies_counted));
    let repeated = sum(|it| {
        let ranges = it.repeated_copies.iter().map(|&index| &it.extents[index].addresses);
        ranges.map(|range| (range.end - range.start) / page_bytes()).sum()
    });
    // The account is off for a moment whenever a process begins or ends.
    if in_account > counted + counted / 2 {
        let weight = ((in_account - counted) / repeated.max(1)).min(page_bytes()) as u32;
        for Scan { extents, repeated_copies, .. } in scans.iter_mut().map(|it| &mut **it) {
            repeated_copies.iter().for_each(|&index| extents[index].weight = weight);
        }
    }
}

/// The shared pages that the processes before have had. It is `None` if there is only one process.
pub type SeenPages = Option<HashSet<SharedPage>>;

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
    /// It fails if the process ends meanwhile, or moves or gives back much of its memory.
    pub fn read(process: TaskId, image: &Image, seen: &mut SeenPages) -> io::Result<Self> {
        let thread = process.living_thread();
        let (pages, regions) = (PageMap::open(thread)?, thread.regions_in_detail()?);
        let mut scan = Self::default();
        for (index, (region, details)) in regions.iter().enumerate() {
            if details.resident + details.in_hugetlb > 0 {
                let kind = kind_of(region, details, regions[..index].last(), &image.stacks);
                scan.add_region(&pages, region, details, (kind, image.ancestor), seen)?;
            }
        }
        let listed: u64 = regions.iter().map(|(_, details)| details.resident).sum();
        if thread.is_ending() || scan.total < listed - listed / 10 {
            Err(io::ErrorKind::NotFound.into())
        } else {
            Ok(scan)
        }
    }

    fn add_region(
        &mut self,
        pages: &PageMap,
        region: &Region,
        details: &RegionDetails,
        (kind, ancestor): (Kind, ImageId),
        seen: &mut SeenPages,
    ) -> io::Result<()> {
        let page = page_bytes();
        // Each has who else may have it, and whether it is the first of them.
        let mut parts: Vec<(Range<u64>, (Sharing, bool))> = Vec::new();
        pages.for_each_resident(region.addresses.clone(), |address, sharing| {
            // The huge page of zeros passes for a file's.
            let is_zeros = sharing == Sharing::OfFile && region.inode == 0 && !kind.is_of_file();
            let sharing = if is_zeros { Sharing::CopyOnWrite } else { sharing };
            let offset = address - region.addresses.start + region.offset;
            let is_first = seen.as_mut().is_none_or(|seen| match sharing {
                Sharing::Private => true,
                Sharing::CopyOnWrite => seen.insert(SharedPage::SinceFork(ancestor, address)),
                Sharing::OfFile => {
                    seen.insert(SharedPage::OfFile(region.device, region.inode, offset))
                }
            });
            match parts.last_mut() {
                Some((last, like)) if last.end == address && *like == (sharing, is_first) => {
                    last.end += page
                }
                _ => parts.push((address..address + page, (sharing, is_first))),
            }
        })?;
        let count = |wanted: Sharing| {
            let alike = parts.iter().filter(|(_, (sharing, _))| *sharing == wanted);
            alike.map(|(it, _)| (it.end - it.start) / page).sum::<u64>()
        };
        // The page of zeros looks like a parent's, and only the kernel's sum leaves it out.
        let beyond_private = details.resident.saturating_sub(count(Sharing::Private) * page);
        let copy = match beyond_private / count(Sharing::CopyOnWrite).max(1) {
            bytes if region.inode == 0 && details.in_hugetlb == 0 && bytes < page - page / 10 => {
                bytes
            }
            _ => page,
        };
        if region.inode == 0 {
            self.copies_in_account +=
                (details.proportional + details.shared).saturating_sub(details.resident);
        }
        let reach = match details.in_hugetlb > 0 || details.in_huge_pages * 2 > details.resident {
            true => Reach::HugePage,
            false if details.may_be_huge || kind.is_of_file() => Reach::Around,
            false => Reach::OnePage,
        };
        for (addresses, (sharing, is_first)) in parts {
            let each = if sharing == Sharing::CopyOnWrite { copy } else { page };
            let bytes = if details.in_hugetlb > 0 {
                0
            } else {
                (addresses.end - addresses.start) / page * each
            };
            self.total += bytes;
            self.anonymous += if sharing == Sharing::OfFile { 0 } else { bytes };
            match (sharing, is_first) {
                (Sharing::CopyOnWrite, true) => self.copies_counted += bytes,
                (Sharing::CopyOnWrite, false) => self.repeated_copies.push(self.extents.len()),
                _ => {}
            }
            self.extents.push(Extent {
                addresses,
                kind,
                reach,
                weight: if is_first { each as u32 } else { 0 },
            });
        }
        Ok(())
    }
}
