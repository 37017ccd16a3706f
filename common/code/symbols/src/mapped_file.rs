//! A file in memory that stays readable whatever is done to the file.
//!
//! `cp new app` cuts the old file short and writes into it. A read of a mapped page that is gone
//! raises SIGBUS, and our handler then puts zeros there. The other pages change under us, so whoever
//! has worked something out from the bytes asks [`MappedFile::has_changed`] before trusting it.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) struct MappedFile {
    pub bytes: memmap2::Mmap,
    path: PathBuf,
    when_mapped: Metadata,
}

impl MappedFile {
    pub fn new(path: &Path, file: &File) -> io::Result<Self> {
        let when_mapped = file.metadata()?;
        // SAFETY: the mapping is only read, by parsers that take any bytes, and the guard keeps all
        // of it readable.
        let bytes = unsafe { memmap2::Mmap::map(file) }?;
        #[cfg(unix)]
        guard::add(&bytes);
        Ok(Self { bytes, path: path.to_owned(), when_mapped })
    }

    /// Whether the file has been written into. Another file at its path does no harm. It is also
    /// looked for at `other_path`, since a path through `/proc` goes with its process.
    pub fn has_changed(&self, other_path: &Path) -> bool {
        let stamp = |file: &Metadata| (file.len(), file.modified().ok());
        self.path.metadata().or_else(|_| other_path.metadata()).is_ok_and(|now| {
            #[cfg(unix)]
            if std::os::unix::fs::MetadataExt::ino(&now)
                != std::os::unix::fs::MetadataExt::ino(&self.when_mapped)
            {
                return false;
            }
            stamp(&now) != stamp(&self.when_mapped)
        })
    }
}

#[cfg(unix)]
impl Drop for MappedFile {
    fn drop(&mut self) {
        guard::remove(&self.bytes);
    }
}

#[cfg(unix)]
mod guard {
    use std::collections::BTreeMap;
    use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

    /// What handled SIGBUS before us.
    static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

    /// The length of each mapping, by its address. The handler may take this lock, since the signal
    /// comes from a read of a mapping, and no thread reads one while it holds the lock.
    fn mappings() -> MutexGuard<'static, BTreeMap<usize, usize>> {
        static MAPPINGS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
        MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(bytes: &[u8]) {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that the flag asks for.
        PREVIOUS.get_or_init(|| unsafe {
            let [mut ours, mut previous]: [libc::sigaction; 2] = std::mem::zeroed();
            ours.sa_sigaction = on_fault as *const () as libc::sighandler_t;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &raw const ours, &raw mut previous);
            previous
        });
        mappings().insert(bytes.as_ptr().addr(), bytes.len());
    }

    pub fn remove(bytes: &[u8]) {
        mappings().remove(&bytes.as_ptr().addr());
    }

    extern "C" fn on_fault(signal: libc::c_int, info: &libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the kernel fills in the address for SIGBUS.
        let address = unsafe { info.si_addr() }.addr();
        let below = mappings().range(..=address).next_back().map(|(&start, &len)| (start, len));
        if let Some((start, len)) = below.filter(|&(start, len)| address - start < len) {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED;
            // SAFETY: the range is a mapping of ours that is only read, and it stays mapped.
            let zeros = unsafe { libc::mmap(start as *mut _, len, libc::PROT_READ, flags, -1, 0) };
            if zeros != libc::MAP_FAILED {
                return;
            }
        }
        if let Some(previous) = PREVIOUS.get() {
            // SAFETY: it is what the system gave us. The instruction faults again when we return.
            unsafe { libc::sigaction(signal, previous, std::ptr::null_mut()) };
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::MappedFile;

    #[test]
    fn a_file_that_is_cut_short_reads_as_zeros_and_is_known_to_have_changed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, vec![7; 1 << 20]).unwrap();
        let mapped = MappedFile::new(file.path(), file.as_file()).unwrap();
        assert_eq!((mapped.bytes[900_000], mapped.has_changed(file.path())), (7, false));
        std::fs::write(&file, "short").unwrap();
        assert_eq!(
            (std::hint::black_box(&mapped).bytes[900_000], mapped.has_changed(file.path())),
            (0, true)
        );
    }
}
