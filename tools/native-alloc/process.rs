//! The command that starts the program with the library preloaded.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use object::{Object, ObjectSymbol};
use profpipe_io::{Error, Result};
use profpipe_preload::shared::PATH_VARIABLE;
use profpipe_process::proc::{Region, RegionDetails, path_of_descriptor};
use profpipe_symbols::Binary;
use rustix::fs::{MemfdFlags, memfd_create};

use super::server::Server;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
const LIBRARY_NAME: &CStr = c"native-alloc.so";
static LIBRARY_PATH: OnceLock<PathBuf> = OnceLock::new();
pub const PRELOAD_REMEDY: &str =
    "it needs a 64-bit program that is linked dynamically with glibc, and is not setuid";

/// A file in memory, which leaves nothing behind and needs no folder that allows execution.
pub fn memory_file(name: &CStr) -> io::Result<File> {
    Ok(memfd_create(name, MemfdFlags::CLOEXEC)?.into())
}

/// Whether a process with these regions has the library at `address`. If the one that has told us
/// this address has not, its pid is of another namespace, and names a stranger here.
pub fn has_library_at(regions: &[Region], address: u64) -> bool {
    regions.iter().any(|region| region.addresses.contains(&address) && is_library(&region.path))
}

/// The path at which a mapped file can be opened. The library has none of its own.
pub fn way_to(path: &Path) -> &Path {
    LIBRARY_PATH.get().filter(|_| is_library(path)).map_or(path, PathBuf::as_path)
}

pub fn is_library(path: &Path) -> bool {
    path.to_string_lossy().contains(&*LIBRARY_NAME.to_string_lossy())
}

/// Whether a region is the shared memory, the library, or one that the library has mapped.
pub fn is_ours(region: &Region, details: &RegionDetails) -> bool {
    let is_marked = details.has(RegionDetails::RANDOM_READS)
        && [RegionDetails::WIPE_ON_FORK, RegionDetails::NOT_DUMPED]
            .iter()
            .any(|it| details.has(it));
    is_marked || region.path.to_string_lossy().starts_with("/memfd:native-alloc")
}

/// Finds a bare program name in the folders of `PATH`.
fn find_on_path(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return None;
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Fails if the library cannot be preloaded into `program`, so that the user learns it before a
/// long run. A file that cannot be read passes, and fails when it is started.
pub fn check_preloadable(program: &OsStr) -> Result<()> {
    let path = find_on_path(program).unwrap_or_else(|| PathBuf::from(program));
    let (Ok(binary), Ok(metadata)) = (Binary::open(&path), path.metadata()) else { return Ok(()) };
    let file = binary.parsed();
    let user = rustix::process::getuid().as_raw();
    let is_loader = || {
        file.dynamic_symbols()
            .any(|it| it.is_definition() && matches!(it.name(), Ok("_dl_debug_state" | "__dls3")))
    };
    let why = if metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != user {
        "it is setuid"
    } else if file.section_by_name(".interp").is_none()
        && file.section_by_name(".text").is_some()
        && !is_loader()
    {
        "it is linked statically"
    } else {
        return Ok(());
    };
    Err(Error::new(format!("{why}, so no hook can be preloaded")).remedy(PRELOAD_REMEDY))
}

/// The command that starts the program. Also returns the library's file, which must stay open while the program
/// runs.
pub fn command(command: &[OsString], server: &Server) -> Result<(Command, File)> {
    let mut library = memory_file(LIBRARY_NAME)?;
    library.write_all(LIBRARY)?;
    let mut preload = OsString::from(LIBRARY_PATH.get_or_init(|| path_of_descriptor(&library)));
    for (place, &byte) in server.shared.library_path.iter().zip(preload.as_encoded_bytes()) {
        place.store(byte, Relaxed);
    }
    // The library of a recorder that runs this one would count everything a second time.
    let others = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_another = |path: &PathBuf| path.read_link().is_ok_and(|it| is_library(&it));
    for other in std::env::split_paths(&others).filter(|it| it != Path::new("") && !is_another(it))
    {
        preload.extend([OsStr::new(":"), other.as_os_str()]);
    }
    // AddressSanitizer would refuse to start behind another library. The user's options come last.
    let mut asan_options = OsString::from("verify_asan_link_order=0:");
    asan_options.extend(std::env::var_os("ASAN_OPTIONS"));
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).env("LD_PRELOAD", preload).env(PATH_VARIABLE, server.path());
    program.env("ASAN_OPTIONS", asan_options).env(profpipe_marks::table::VARIABLE, "loaded");
    Ok((program, library))
}
