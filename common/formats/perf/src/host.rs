//! Whether the files on this machine are those that were recorded, where no build id says so. A
//! pipe, a compressed recording and a killed one have none, unless `--buildid-mmap` was used.

use std::fs::File;
use std::path::Path;
use std::sync::LazyLock;
use std::time::SystemTime;

use profpipe_symbols::{Binary, Unusable};

use crate::metadata::Metadata;
use crate::record::FileIdentity;

/// Where a recording was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// On the machine that reads it.
    This,
    /// On another, for all that is known.
    OtherOrUnknown,
}

/// This machine's host name and the release of its kernel, if it runs Linux.
pub fn this_machine() -> Option<(String, String)> {
    cfg_select! {
        target_os = "linux" => {{
            let (names, text) = (rustix::system::uname(), |name: &std::ffi::CStr| name.to_string_lossy().into_owned());
            Some((text(names.nodename()), text(names.release())))
        }}
        _ => { None }
    }
}

/// Whether this machine runs the kernel of that release.
pub fn is_running_release(release: &str) -> bool {
    this_machine().is_some_and(|(_, ours)| ours == release)
}

impl Host {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        static THIS: LazyLock<Option<(String, String)>> = LazyLock::new(this_machine);
        let is_this = THIS.as_ref().is_some_and(|(name, release)| {
            *name == metadata.hostname && *release == metadata.os_release
        });
        if is_this { Self::This } else { Self::OtherOrUnknown }
    }
}

/// The vDSO of this process, which the kernel maps into every other too.
#[cfg(target_os = "linux")]
pub fn own_vdso() -> Option<Binary> {
    use std::io::Read;
    use std::os::unix::fs::FileExt;

    use procfs::FromRead;
    use procfs::process::{MMapPath, MemoryMaps, Process};

    let (process, mut maps) = (Process::myself().ok()?, Vec::new());
    process.open_relative("maps").ok()?.read_to_end(&mut maps).ok()?;
    // procfs refuses the whole file if a path in it is not UTF-8.
    let maps = MemoryMaps::from_read(String::from_utf8_lossy(&maps).as_bytes()).ok()?;
    let (start, end) = maps.into_iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
    let mut bytes = vec![0; (end - start) as usize];
    process.mem().ok()?.read_exact_at(&mut bytes, start).ok()?;
    Binary::from_bytes(Path::new(crate::objects::VDSO), bytes).ok()
}

#[cfg(not(target_os = "linux"))]
pub fn own_vdso() -> Option<Binary> {
    None
}

/// Whether `file` is the recorded inode, or `None` if none was recorded. Devices are not compared,
/// since a layered file system shows others than the kernel records. It may also set an inode's high bits.
#[cfg(target_os = "linux")]
fn is_same_inode(file: &File, recorded: &FileIdentity) -> Option<bool> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    let &FileIdentity::Inode { inode: inode @ 1.., generation, .. } = recorded else { return None };
    let found = file.metadata().ok()?;
    if found.ino() as u32 != inode as u32 {
        return Some(false);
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
