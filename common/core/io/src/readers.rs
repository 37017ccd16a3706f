//! Who may read an output file: nobody who may not read all the tool's inputs.
//!
//! perf keeps its recordings private because they have the kernel's addresses, and so does Node its
//! heap snapshots. A profile that is made from one has the same secrets.

use std::fs::{Metadata, Permissions};
use std::sync::{Mutex, PoisonError};

/// The users besides its owner who may read a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readers {
    Everyone,
    /// The members of the group with this id.
    Group(u32),
    Nobody,
}

static OF_INPUTS: Mutex<Readers> = Mutex::new(Readers::Everyone);

impl Readers {
    fn of(file: &Metadata) -> Self {
        cfg_select! {
            unix => {
                use std::os::unix::fs::MetadataExt;
                match file.mode() {
                    mode if mode & 0o004 != 0 => Self::Everyone,
                    mode if mode & 0o040 != 0 => Self::Group(file.gid()),
                    _ => Self::Nobody,
                }
            }
            _ => { Self::Everyone }
        }
    }

    /// Those who are among both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Everyone, narrower) | (narrower, Self::Everyone) => narrower,
            _ if self == other => self,
            _ => Self::Nobody,
        }
    }

    /// Those who may read every input so far.
    pub fn of_inputs() -> Self {
        *OF_INPUTS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `wanted`, less all that it would grant on `file` to other users than these.
    pub fn restrict(self, wanted: Permissions, file: &Metadata) -> Permissions {
        cfg_select! {
            unix => {
                use std::os::unix::fs::{MetadataExt, PermissionsExt};
                let withheld = match self {
                    Self::Everyone => 0,
                    Self::Group(group) if group == file.gid() => 0o007,
                    Self::Group(_) | Self::Nobody => 0o077,
                };
                Permissions::from_mode(wanted.mode() & !withheld)
            }
            _ => { wanted }
        }
    }
}

/// Takes note of an input. Only a regular file says who may know what is in it.
pub(crate) fn narrow(input: &Metadata) {
    if input.is_file() {
        let mut readers = OF_INPUTS.lock().unwrap_or_else(PoisonError::into_inner);
        *readers = readers.and(Readers::of(input));
    }
}
