//! A temporary folder of scripts, one of which every Node under a command loads before its program.
//! Nothing here knows what the scripts do.
//!
//! ```text
//! TOOL-XXXXXX/          only its owner can list it
//!   YYYYYYYYYYYYYYYY/   the name is known only through NODE_OPTIONS
//!     node_modules/     the scripts; reports of code coverage leave out a folder of this name
//!       records/        what the scripts write
//! ```
//!
//! A program that root starts may change its user. It must still be able to load the scripts, or its
//! workers and children would fail to start. So for root, the secret name is what guards the folder.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
#[cfg(target_os = "linux")]
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use profpipe_io::{Error, Result};
use tempfile::TempDir;

/// The script that Node loads.
pub const ENTRY: &str = "preload.cjs";
/// A module for the scripts, with hooks on the ways in which a thread can end.
pub const HOOKS: &str = include_str!("../hooks.cjs");
/// A module for the scripts, which passes [`ENTRY`] on to children that get their own environment.
pub const INHERIT: &str = include_str!("../inherit.cjs");
const SECRET_LEN: usize = 24;
const OTHERS_MAY_ENTER: u32 = 0o001;

/// The folder, which is removed when this is dropped.
pub struct Preload {
    top: TempDir,
    scripts: PathBuf,
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn is_closed_to_others(folder: &Path) -> bool {
    let is_closed = |metadata: fs::Metadata| metadata.permissions().mode() & OTHERS_MAY_ENTER == 0;
    folder.canonicalize().is_ok_and(|folder| {
        folder.ancestors().any(|ancestor| ancestor.metadata().is_ok_and(is_closed))
    })
}

impl Preload {
    /// Makes the folder, with no scripts yet.
    pub fn new() -> Result<Self> {
        Self::make().map_err(Error::of_temporary_file)
    }

    fn make() -> io::Result<Self> {
        let is_root = rustix::process::geteuid().is_root();
        let prefix = format!("{}-", profpipe_io::tool_name());
        let mut builder = crate::folder::private_builder(&prefix);
        let top = if is_root && is_closed_to_others(&std::env::temp_dir()) {
            builder.tempdir_in("/tmp").or_else(|_| builder.tempdir())
        } else {
            builder.tempdir()
        }?;
        set_mode(top.path(), if is_root { 0o711 } else { 0o700 })?;
        let secret = builder.prefix("").rand_bytes(SECRET_LEN).tempdir_in(&top)?.keep();
        set_mode(&secret, 0o711)?;
        // Node names scripts by their real paths.
        let preload = Self { top, scripts: secret.canonicalize()?.join("node_modules") };
        fs::create_dir(&preload.scripts)?;
        set_mode(&preload.scripts, 0o711)?;
        fs::create_dir(preload.records())?;
        set_mode(&preload.records(), 0o1733)?;
        Ok(preload)
    }

    /// The folder of the scripts.
    pub fn scripts(&self) -> &Path {
        &self.scripts
    }

    /// The folder that the scripts write to.
    pub fn records(&self) -> PathBuf {
        self.scripts.join("records")
    }

    /// Adds a file for Node to read.
    pub fn add(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.scripts.join(name);
        let written = fs::write(&path, text).and_then(|()| set_mode(&path, 0o644));
        written.map(|()| path).map_err(Error::of_temporary_file)
    }

    /// Opens a file that a script wrote. That may have been another user, so it follows no link.
    pub fn open_record(&self, name: impl AsRef<Path>) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        options.open(self.records().join(name))
    }

    /// Listens at `name` among the records. A socket's path must be short, so on Linux both sides go
    /// through a descriptor of the folder.
    pub fn listen(&self, name: &str) -> Result<UnixListener> {
        let listen = || {
            let folder = File::open(self.records())?;
            let path = cfg_select! {
                target_os = "linux" => { Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()) }
                _ => { (drop(folder), self.records()).1 }
            };
            let listener = UnixListener::bind(path.join(name))?;
            set_mode(&self.records().join(name), 0o666).map(|()| listener)
        };
        listen().map_err(Error::of_temporary_file)
    }

    /// What to say if a script has left the empty file `no-room`, because it could write nothing more.
    pub fn lack_of_room(&self) -> Option<String> {
        let folder = self.top.path().parent()?.display();
        let reason = format!(
            "records are missing, since {folder} has no room for them; set TMPDIR to another folder"
        );
        self.open_record("no-room").ok().map(|_| reason)
    }

    /// The part of NODE_OPTIONS that loads [`ENTRY`].
    pub fn option(&self) -> String {
        format!("--require {}", quoted(&self.scripts.join(ENTRY).to_string_lossy()))
    }

    /// Makes every Node under `command` load [`ENTRY`] first, and take `flags`.
    pub fn apply(&self, command: &mut Command, flags: &[OsString]) {
        let mut options = OsString::from(self.option());
        let flags = flags.iter().map(|flag| quoted(&flag.to_string_lossy()).into());
        for more in std::env::var_os("NODE_OPTIONS").into_iter().chain(flags) {
            options.push(" ");
            options.push(more);
        }
        command.env("NODE_OPTIONS", options);
    }

    /// Leaves an empty [`ENTRY`] behind for good. A process that
    /// outlives us still has it in NODE_OPTIONS, and could otherwise start no Node.
    pub fn abandon(self) -> Result<()> {
        self.add(ENTRY, "")?;
        let _ = self.top.keep();
        for entry in fs::read_dir(&self.scripts)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else if entry.file_name() != ENTRY {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

/// One word of NODE_OPTIONS.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
}
