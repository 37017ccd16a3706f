//! Whether the files on this machine are those that were recorded, where no build id says so. A
//! pipe, a compressed recording and a killed one have none, unless `--buildid-mmap` was used.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::SystemTime;

use profpipe_symbols::{Binary, Unusable};

use crate::metadata::Metadata;
use crate::objects::VDSO;
use crate::record::FileIdentity;

/// Where a recording was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    This,
    OtherOrUnknown,
}

/// This machine's `hostname` or `osrelease`, or nothing if that cannot be read.
pub fn this_machines(setting: &str) -> String {
    let text = std::fs::read_to_string(Path::new("/proc/sys/kernel").join(setting));
    text.unwrap_or_default().trim().to_owned()
}

fn is_ours(setting: &str, recorded: &str) -> bool {
    !recorded.is_empty() && this_machines(setting) == recorded
}

/// Whether this machine runs the kernel of that release.
pub fn is_running_release(release: &str) -> bool {
    is_ours("osrelease", release)
}

impl Host {
    pub fn of(metadata: &Metadata) -> Self {
        let is_this =
            is_ours("hostname", &metadata.hostname) && is_running_release(&metadata.os_release);
        if is_this { Self::This } else { Self::OtherOrUnknown }
    }
}

/// The vDSO of this process, which the kernel maps into every other too.
pub fn own_vdso() -> Option<Binary> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let range = maps.lines().find(|line| line.ends_with(VDSO))?.split(' ').next()?;
    let (start, end) = range.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let (mut memory, mut bytes) = (File::open("/proc/self/mem").ok()?, Vec::new());
    memory.seek(SeekFrom::Start(start)).ok()?;
    memory.take(end - start).read_to_end(&mut bytes).ok()?;
    Binary::from_bytes(Path::new(VDSO), bytes).ok()
}

/// Whether `file` is the recorded inode. `None` if that cannot be told, as on another device: a
/// layered file system may show other numbers than the kernel has recorded.
#[cfg(target_os = "linux")]
fn is_same_inode(file: &File, recorded: &FileIdentity) -> Option<bool> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    let &FileIdentity::Inode { major, minor, inode, generation } = recorded else { return None };
    let found = file.metadata().ok()?;
    if found.ino() != inode {
        return (found.dev() == libc::makedev(major, minor)).then_some(false);
    }
    // A linker's new file often gets the inode that the old one has just freed.
    let mut its_generation: libc::c_long = 0;
    // SAFETY: the descriptor is open, and the call writes at most one `long` to the pointer.
    let has_generation =
        unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &raw mut its_generation) }
            == 0;
    Some(!has_generation || generation == 0 || its_generation as u32 == generation as u32)
}

#[cfg(not(target_os = "linux"))]
fn is_same_inode(_: &File, _: &FileIdentity) -> Option<bool> {
    None
}

/// Checks that the file at `path` is the one that was mapped in a recording of the time `written`.
pub fn check_is_mapped_file(
    path: &Path,
    recorded: &FileIdentity,
    host: Host,
    written: Option<SystemTime>,
) -> Result<(), Unusable> {
    let file = File::open(path).map_err(|_| Unusable::NotFound)?;
    let modified = file.metadata().and_then(|found| found.modified()).ok();
    let is_newer = written.zip(modified).is_some_and(|(then, now)| now > then);
    match (is_same_inode(&file, recorded), host) {
        (Some(true), _) | (None, Host::This) if !is_newer => Ok(()),
        (Some(true), _) | (_, Host::This) => Err(Unusable::Replaced),
        (_, Host::OtherOrUnknown) => Err(Unusable::Unverifiable),
    }
}
