//! What a process has mapped.
//!
//! This is parsed by hand, since a program waits while each of its new return addresses is looked
//! up here, and since procfs cannot give a path that is not UTF-8.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::TaskId;

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Region {
    pub addresses: Range<u64>,
    pub is_executable: bool,
    /// The offset in the mapped file.
    pub offset: u64,
    /// The major and the minor number.
    pub device: (u32, u32),
    /// 0 for anonymous memory.
    pub inode: u64,
    pub path: PathBuf,
}

/// What `/proc/PID/smaps` adds to a region.
#[derive(Default)]
pub struct RegionDetails {
    /// Its resident bytes.
    pub resident: u64,
    /// The same, with only a part of each page that is shared (PSS).
    pub proportional: u64,
    /// Those of its resident bytes that another process has too.
    pub shared: u64,
    /// Those that are in transparent huge pages.
    pub in_huge_pages: u64,
    /// Whether one fault may bring in a huge page.
    pub may_be_huge: bool,
    /// Its bytes in reserved huge pages, which the other figures leave out.
    pub in_hugetlb: u64,
    /// Such as `rd wr mr mw me`.
    flags: String,
}

#[allow(missing_docs, reason = "the names say it")]
impl RegionDetails {
    pub const READ: &str = "rd";
    pub const WRITE: &str = "wr";
    pub const DEVICE: &str = "io";
    pub const RANDOM_READS: &str = "rr";
    pub const NO_HUGE_PAGES: &str = "nh";
    pub const NOT_DUMPED: &str = "dd";
    pub const WIPE_ON_FORK: &str = "wf";

    pub fn has(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|other| other == flag)
    }
}

/// Parses `7f3a1c000000-7f3a1c028000 r-xp 00002000 08:01 1234     /usr/lib/libc.so.6`.
fn parse_region(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let ((start, end), protection, offset) = (text()?.split_once('-')?, text()?, text()?);
    let ((major, minor), inode) = (text()?.split_once(':')?, text()?.parse().ok()?);
    Some(Region {
        addresses: hex(start)?..hex(end)?,
        is_executable: protection.contains('x'),
        offset: hex(offset)?,
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'\n')
}

impl TaskId {
    /// The regions of its process. There are none if it has ended, or may not be looked into.
    pub fn regions(self) -> Vec<Region> {
        lines(&fs::read(self.file("maps")).unwrap_or_default()).filter_map(parse_region).collect()
    }

    /// The region that contains `address`.
    pub fn region_at(self, address: u64) -> Option<Region> {
        let maps = fs::read(self.file("maps")).ok()?;
        lines(&maps).filter_map(parse_region).find(|region| region.addresses.contains(&address))
    }

    /// Whether `region` is still a mapping of that file. This takes no longer with many regions.
    pub fn still_maps(self, region: &Region) -> bool {
        let Range { start, end } = region.addresses;
        fs::read_link(self.file(&format!("map_files/{start:x}-{end:x}")))
            .is_ok_and(|it| it == region.path)
    }

    /// The regions, each with its details.
    pub fn regions_in_detail(self) -> io::Result<Vec<(Region, RegionDetails)>> {
        let mut regions: Vec<(Region, RegionDetails)> = Vec::new();
        for line in lines(&fs::read(self.file("smaps"))?) {
            let is_field = line.first().is_some_and(u8::is_ascii_uppercase);
            let Some((_, details)) = regions.last_mut().filter(|_| is_field) else {
                if let Some(region) = parse_region(line) {
                    // One that grows while the file is read comes again, with those that it has taken in.
                    while regions
                        .pop_if(|(last, _)| last.addresses.end > region.addresses.start)
                        .is_some()
                    {}
                    regions.push((region, RegionDetails::default()));
                }
                continue;
            };
            let Some((name, value)) = str::from_utf8(line).ok().and_then(|it| it.split_once(':'))
            else {
                continue;
            };
            let bytes = || value.trim_end_matches("kB").trim().parse::<u64>().unwrap_or(0) << 10;
            match name {
                "Rss" => details.resident = bytes(),
                "Pss" => details.proportional = bytes(),
                "Shared_Hugetlb" | "Private_Hugetlb" => details.in_hugetlb += bytes(),
                "Shared_Clean" | "Shared_Dirty" => details.shared += bytes(),
                "AnonHugePages" => details.in_huge_pages = bytes(),
                "THPeligible" => details.may_be_huge = value.trim() == "1",
                "VmFlags" => value.clone_into(&mut details.flags),
                _ => {}
            }
        }
        Ok(regions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_has_its_whole_path() {
        let line = b"7f00-7f80 r-xp 00026000 fe:01 1569      /opt/my \xffapp (deleted)";
        let expected = Region {
            addresses: 0x7f00..0x7f80,
            is_executable: true,
            offset: 0x26000,
            device: (0xfe, 1),
            inode: 1569,
            path: OsStr::from_bytes(b"/opt/my \xffapp (deleted)").into(),
        };
        assert_eq!(parse_region(line), Some(expected));
        let anonymous = parse_region(b"7f00-7f10 rw-p 00000000 00:00 0 ").unwrap();
        assert_eq!((anonymous.is_executable, anonymous.path), (false, PathBuf::new()));
        assert_eq!(parse_region(b"Size:                132 kB"), None);
    }
}
