//! A temporary file that takes the place of another once it is whole.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::interrupt;
use crate::readers::Readers;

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
    /// The old file's permissions, or those of any new file there.
    usual: Permissions,
    readers: Readers,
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

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create_new(true).open(path)
}

impl Replacement {
    /// Creates the temporary file beside `target`, with the owner of the `existing` one. Nobody else
    /// can read it until it is whole, since not all inputs are known before that.
    pub fn begin(target: PathBuf, existing: Option<&Metadata>) -> io::Result<(File, Self)> {
        existing.map_or(Ok(()), |existing| check_writable(&target, existing))?;
        let (mut builder, folder) = (tempfile::Builder::new(), target.parent().unwrap_or(&target));
        builder.prefix(".profpipe-");
        let usual = match existing {
            Some(existing) => existing.permissions(),
            // The umask and the folder's default ACL decide, and only a new file shows how.
            None => builder
                .make_in(folder, |path| File::create_new(path))?
                .as_file()
                .metadata()?
                .permissions(),
        };
        let (file, temporary) = builder.make_in(folder, create_private)?.into_parts();
        interrupt::remove_if_killed(&temporary);
        let has_owner = existing.is_none_or(|existing| copy_owner(existing, &file).is_ok());
        let delivery = if has_owner { Delivery::Rename } else { Delivery::Overwrite };
        Ok((file, Self { temporary, target, delivery, usual, readers: Readers::Everyone }))
    }

    pub fn keep_private(&mut self) {
        self.readers = Readers::Nobody;
    }

    /// Gives `file` the usual permissions, as far as the inputs allow.
    fn grant(&self, file: &File) -> io::Result<()> {
        let metadata = file.metadata()?;
        let granted =
            self.readers.and(Readers::of_inputs()).restrict(self.usual.clone(), &metadata);
        if granted == metadata.permissions() { Ok(()) } else { file.set_permissions(granted) }
    }

    pub fn has_old_file(&self) -> bool {
        self.target.exists()
    }

    /// Puts what was written in the target's place.
    pub fn finish(self, written: &File) -> io::Result<()> {
        match self.delivery {
            Delivery::Rename => {
                // A file system without permissions refuses this, and the file is no more open then.
                let _ = self.grant(written);
                self.temporary.persist(self.target).map_err(|error| error.error)
            }
            Delivery::Overwrite => {
                let mut whole = File::open(&self.temporary)?;
                let mut old = File::options().write(true).open(&self.target)?;
                self.grant(&old).map_err(|error| {
                    io::Error::new(
                        error.kind(),
                        "others can read it, and an input is private, so it is not replaced",
                    )
                })?;
                old.set_len(0)?;
                io::copy(&mut whole, &mut old).map(drop)
            }
        }
    }
}
