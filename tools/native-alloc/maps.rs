//! Reads `/proc/PID/maps`, the list of what a process has mapped.

use std::ops::Range;
use std::path::PathBuf;

/// One line of the file.
pub struct Region {
    pub addresses: Range<u64>,
    pub is_executable: bool,
    /// The offset in the mapped file.
    pub offset: u64,
    /// 0 for anonymous memory.
    pub inode: u64,
    pub path: PathBuf,
}

/// Parses `7f3a1c000000-7f3a1c028000 r-xp 00002000 08:01 1234     /usr/lib/libc.so.6`.
fn parse_region(line: &str) -> Option<Region> {
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let is_executable = fields.next()?.contains('x');
    let offset = hex(fields.next()?)?;
    let _device = fields.next()?;
    let inode = fields.next()?.parse().ok()?;
    let path = fields.next().unwrap_or("").trim_start().into();
    Some(Region { addresses: hex(start)?..hex(end)?, is_executable, offset, inode, path })
}

fn read(thread_id: u32) -> String {
    let bytes = std::fs::read(format!("/proc/{thread_id}/maps")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The regions of a thread's process, or none if it has gone.
pub fn regions(thread_id: u32) -> Vec<Region> {
    read(thread_id).lines().filter_map(parse_region).collect()
}

/// The line `VmFlags` of a region in `/proc/PID/smaps`, such as `rd wr mr mw me`.
#[derive(Default)]
pub struct Flags(String);

impl Flags {
    pub const READ: &str = "rd";
    pub const WRITE: &str = "wr";
    pub const DEVICE: &str = "io";
    pub const RANDOM_READS: &str = "rr";
    pub const WIPE_ON_FORK: &str = "wf";

    pub fn has(&self, flag: &str) -> bool {
        self.0.split(' ').any(|other| other == flag)
    }
}

/// The regions of a thread's process, each with its flags.
pub fn regions_with_flags(thread_id: u32) -> std::io::Result<Vec<(Region, Flags)>> {
    let bytes = std::fs::read(format!("/proc/{thread_id}/smaps"))?;
    let mut regions: Vec<(Region, Flags)> = Vec::new();
    for line in String::from_utf8_lossy(&bytes).lines() {
        match (line.strip_prefix("VmFlags:"), regions.last_mut()) {
            (Some(flags), Some(last)) => last.1 = Flags(flags.to_owned()),
            _ => regions.extend(parse_region(line).map(|region| (region, Flags::default()))),
        }
    }
    Ok(regions)
}

/// The region of a thread's process that contains `address`.
pub fn region_at(thread_id: u32, address: u64) -> Option<Region> {
    let contains_address = |region: &Region| region.addresses.contains(&address);
    read(thread_id).lines().filter_map(parse_region).find(contains_address)
}

/// The path of the executable of a thread's process, or an empty path if it has gone.
pub fn executable(thread_id: u32) -> PathBuf {
    std::fs::read_link(format!("/proc/{thread_id}/exe")).unwrap_or_default()
}
