//! Keeps a tool from destroying its own input.
//!
//! A tool that appends to the file that it reads never finishes, and one that replaces its input
//! with a report has lost that input. So this module remembers which regular files the process
//! reads and which it writes, and refuses whichever use comes second. Files are told apart by
//! their inodes, so links and other spellings of a path make no difference.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::{Error, Result, readers};

/// A device and an inode.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId(u64, u64);

impl FileId {
    /// Only regular files have one, since a terminal or a socket may well be read and written.
    fn of(metadata: &Metadata) -> Option<Self> {
        cfg_select! {
            unix => {
                use std::os::unix::fs::MetadataExt;
                metadata.is_file().then(|| Self(metadata.dev(), metadata.ino()))
            }
            _ => { None }
        }
    }
}

/// How an output treats a file that exists.
pub(crate) enum Writing {
    /// It writes into the file, as after a shell's `>` or `>>`.
    InPlace,
    /// It replaces the file at this path with one of another format.
    Replacing(PathBuf),
    /// It replaces the file at this path with one of the same format, so the file may be an input.
    Rewriting(PathBuf),
}

impl Writing {
    fn path(&self) -> Option<&Path> {
        match self {
            Self::InPlace => None,
            Self::Replacing(path) | Self::Rewriting(path) => Some(path),
        }
    }
}

/// An open output's hold on its file. It ends when it is dropped.
pub(crate) struct Claim {
    name: String,
    file: Option<FileId>,
    writing: Writing,
    /// Whether the file has turned out to be an input since it was claimed.
    is_input: AtomicBool,
}

struct Uses {
    inputs: Vec<FileId>,
    outputs: Vec<Weak<Claim>>,
}

fn uses() -> MutexGuard<'static, Uses> {
    static USES: Mutex<Uses> = Mutex::new(Uses { inputs: Vec::new(), outputs: Vec::new() });
    USES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Claim {
    /// Fails if the file is an input that would be lost, or another output replaces it too.
    pub fn new(name: &str, existing: Option<&Metadata>, writing: Writing) -> Result<Arc<Self>> {
        let file = existing.and_then(FileId::of);
        let claim = Arc::new(Self { name: name.to_owned(), file, writing, is_input: false.into() });
        let mut uses = uses();
        uses.inputs.iter().try_for_each(|&input| claim.allow_reading(input))?;
        uses.outputs.retain(|other| other.strong_count() > 0);
        if uses.outputs.iter().filter_map(Weak::upgrade).any(|other| claim.displaces(&other)) {
            let error = Error::new("two outputs would go to this one file");
            return Err(error.in_file(name).remedy("give each a file of its own"));
        }
        uses.outputs.push(Arc::downgrade(&claim));
        Ok(claim)
    }

    fn displaces(&self, other: &Self) -> bool {
        match (self.writing.path(), other.writing.path()) {
            (None, None) => false,
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.file.is_some() && self.file == other.file,
        }
    }

    fn allow_reading(&self, input: FileId) -> Result<()> {
        if self.file != Some(input) || matches!(self.writing, Writing::Rewriting(_)) {
            return Ok(());
        }
        self.is_input.store(true, Ordering::SeqCst);
        self.check()
    }

    /// Fails if the file has turned out to be an input. A tool may go on without an input that it
    /// cannot open, and must not replace that input in the end.
    pub fn check(&self) -> Result<()> {
        if !self.is_input.load(Ordering::SeqCst) {
            return Ok(());
        }
        let error = match self.writing {
            Writing::InPlace => Error::new("the output is also an input")
                .remedy("write to another file, or leave this one out of the inputs"),
            _ => Error::new("it is also an input, and the output would destroy it")
                .remedy("write to another file"),
        };
        Err(error.in_file(&self.name))
    }
}

/// Notes that the tool or its program is going to read a file, so that no output destroys it.
pub fn protect_input(metadata: &Metadata) {
    uses().inputs.extend(FileId::of(metadata));
    readers::narrow(metadata);
}

/// As [`protect_input`], for a file that is opened now. Fails if an output has claimed it.
pub(crate) fn begin_reading(metadata: &Metadata) -> Result<()> {
    let Some(input) = FileId::of(metadata) else { return Ok(()) };
    let mut uses = uses();
    uses.inputs.push(input);
    readers::narrow(metadata);
    uses.outputs.iter().filter_map(Weak::upgrade).try_for_each(|claim| claim.allow_reading(input))
}
