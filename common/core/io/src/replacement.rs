//! A temporary file that takes the place of another once it is whole.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::interrupt;

/// How the new bytes get to their place.
enum Delivery {
    Rename,
    /// They are copied into the old file, since we cannot give a new one the same owner.
    Overwrite,
}

pub(crate) struct Replacement {
    temporary: TempPath,
    target: PathBuf,
    delivery: Delivery,
}

/// The absolute path of the file that `path` leads to, which need not exist yet.
pub(crate) fn target_of(path: &Path) -> io::Result<PathBuf> {
    if let Ok(existing) = fs::canonicalize(path) {
        return Ok(existing);
    }
    let target = fs::read_link(path).map_or(path.to_owned(), |link| path.with_file_name(link));
    let folder = target.parent().filter(|folder| *folder != Path::new(""));
    let name = target.file_name().ok_or(io::ErrorKind::NotFound)?;
    Ok(fs::canonicalize(folder.unwrap_or(Path::new(".")))?.join(name))
}

/// A rename would get past the file's own permissions, so they are checked here. The mode counts
/// even for root, who could write to the file all the same.
fn check_writable(target: &Path, existing: &Metadata) -> io::Result<()> {
    let denied = io::ErrorKind::PermissionDenied;
    if existing.permissions().readonly()
        || File::options().write(true).open(target).is_err_and(|error| error.kind() == denied)
    {
        return Err(io::Error::new(denied, "it is read-only, so it is not replaced"));
    }
    Ok(())
}

#[cfg(unix)]
fn copy_owner(existing: &Metadata, file: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};
    let ours = file.metadata()?;
    if (ours.uid(), ours.gid()) == (existing.uid(), existing.gid()) {
        return Ok(());
    }
    fchown(file, Some(existing.uid()), Some(existing.gid()))
}

#[cfg(not(unix))]
fn copy_owner(_: &Metadata, _: &File) -> io::Result<()> {
    Ok(())
}

impl Replacement {
    /// Creates the temporary file beside `target`, with the owner and mode of the `existing` one.
    pub fn begin(target: PathBuf, existing: Option<&Metadata>) -> io::Result<(File, Self)> {
        existing.map_or(Ok(()), |existing| check_writable(&target, existing))?;
        let (file, temporary) = (tempfile::Builder::new().prefix(".profpipe-"))
            .make_in(target.parent().unwrap_or(&target), |path| File::create_new(path))?
            .into_parts();
        interrupt::remove_if_killed(&temporary);
        let mut delivery = Delivery::Rename;
        if let Some(existing) = existing {
            // The owner goes first, since changing it clears some bits of the mode.
            if copy_owner(existing, &file).is_err() {
                delivery = Delivery::Overwrite;
            }
            file.set_permissions(existing.permissions())?;
        }
        Ok((file, Self { temporary, target, delivery }))
    }

    pub fn has_old_file(&self) -> bool {
        self.target.exists()
    }

    /// Puts what was written in the target's place.
    pub fn finish(self) -> io::Result<()> {
        match self.delivery {
            Delivery::Rename => self.temporary.persist(self.target).map_err(|error| error.error),
            Delivery::Overwrite => {
                let mut whole = File::open(&self.temporary)?;
                let mut old = File::options().write(true).truncate(true).open(&self.target)?;
                io::copy(&mut whole, &mut old).map(drop)
            }
        }
    }
}
