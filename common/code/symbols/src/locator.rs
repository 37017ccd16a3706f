//! Finds an object's file and its debug files, wherever distributions and perf keep them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::Reader;
use object::Object;
use profpipe_stream::{limits, lossy};

use crate::debuginfod::{Artifact, Debuginfod};
use crate::{Binary, Unusable, hex, mach_o, same_build_id};

/// The places to look in. A clone shares its connection to debuginfod.
#[derive(Clone, Default)]
pub struct Locator {
    /// The folders that the user gave, which come before the system's own.
    roots: Vec<PathBuf>,
    /// perf's build-id cache.
    perf_cache: Option<PathBuf>,
    debuginfod: Option<Arc<Debuginfod>>,
}

/// `.build-id/ab/cdef` under `folder`, if `build_id` is hexadecimal and so cannot leave the folder.
fn by_build_id(folder: &Path, build_id: &str) -> Option<PathBuf> {
    let is_hex = build_id.len() > 2 && build_id.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_hex.then(|| folder.join(".build-id").join(&build_id[..2]).join(&build_id[2..]))
}

fn first_build(paths: impl IntoIterator<Item = PathBuf>, build_id: &str) -> Option<Binary> {
    let mut binaries =
        paths.into_iter().filter_map(|path| Some(Binary::map(&path).ok()?.with_build_id(build_id)));
    binaries.find(|binary| same_build_id(build_id, &binary.build_id))
}

impl Locator {
    /// Looks under `roots`, then in the system, in perf's cache and at `$DEBUGINFOD_URLS`.
    pub fn new(roots: &[PathBuf]) -> Self {
        let perf_cache = std::env::var_os("PERF_BUILDID_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".debug")));
        let debuginfod = Debuginfod::from_environment().map(Arc::new);
        Self { roots: roots.to_vec(), perf_cache, debuginfod }
    }

    /// The same, which also looks for debug files in the container whose root folder is `root`.
    #[must_use]
    pub fn with_root(&self, root: Option<&Path>) -> Self {
        let roots = self.roots.iter().cloned().chain(root.map(Path::to_owned)).collect();
        Self { roots, ..self.clone() }
    }

    /// Where a file that was recorded as `path` may be under the user's folders.
    pub fn under_roots(&self, path: &Path) -> Vec<PathBuf> {
        let relative = path.strip_prefix("/").unwrap_or(path);
        let name = path.file_name().unwrap_or_default();
        self.roots.iter().flat_map(|root| [root.join(relative), root.join(name)]).collect()
    }

    /// Whether `binary`, which was found for `path`, is one that the user has put under a root.
    pub fn is_under_roots(&self, path: &Path, binary: &Binary) -> bool {
        self.under_roots(path).contains(&binary.path)
    }

    /// Where perf's cache keeps the file `name` (`elf`, `debug`, `vdso` or `kallsyms`) of a build.
    pub fn in_perf_cache(&self, build_id: &str, name: &str) -> Vec<PathBuf> {
        let caches =
            self.roots.iter().map(|root| root.join(".debug")).chain(self.perf_cache.clone());
        caches.filter_map(|cache| Some(by_build_id(&cache, build_id)?.join(name))).collect()
    }

    /// The file of the object that was recorded as `path`, or else its debug file. If `build_id` is
    /// not empty, only that build will do.
    ///
    /// # Errors
    /// Says why there is none.
    pub fn binary(&self, path: &Path, build_id: &str) -> Result<Binary, Unusable> {
        let mut why = Unusable::NotFound;
        let cached = ["elf", "vdso"].map(|name| self.in_perf_cache(build_id, name)).concat();
        for candidate in self.under_roots(path).into_iter().chain([path.to_owned()]).chain(cached) {
            match Binary::map(&candidate).map(|found| found.with_build_id(build_id)) {
                Ok(found) if build_id.is_empty() || same_build_id(build_id, &found.build_id) => {
                    return Ok(found);
                }
                Ok(_) => why = Unusable::OtherBuild,
                Err(_) => {}
            }
        }
        (self.download(build_id, Artifact::Executable))
            .or_else(|| self.local_debug_file(build_id))
            .or_else(|| self.in_bundle(path, build_id))
            .or_else(|| self.download(build_id, Artifact::DebugInfo))
            .ok_or(why)
    }

    /// The folders that hold debug files.
    fn debug_folders(&self) -> impl Iterator<Item = PathBuf> {
        let given = self.roots.iter().flat_map(|root| [root.join("usr/lib/debug"), root.clone()]);
        given.chain([PathBuf::from("/usr/lib/debug")])
    }

    fn local_debug_file(&self, build_id: &str) -> Option<Binary> {
        let installed = self
            .debug_folders()
            .filter_map(|folder| Some(by_build_id(&folder, build_id)?.with_extension("debug")));
        first_build(installed.chain(self.in_perf_cache(build_id, "debug")), build_id)
    }

    /// The file in a `.dSYM` beside the program at `path`, or beside where it would be under a root.
    fn in_bundle(&self, path: &Path, build_id: &str) -> Option<Binary> {
        let places = [self.under_roots(path), vec![path.to_owned()]].concat();
        first_build(places.iter().flat_map(|it| mach_o::debug_files(it)), build_id)
            .filter(|_| !build_id.is_empty())
    }

    fn download(&self, build_id: &str, artifact: Artifact) -> Option<Binary> {
        self.debuginfod.as_ref()?.fetch(build_id, artifact)
    }

    /// The file that has `binary`'s debug information: by build id, in a `.dSYM`, by debug link, or from
    /// debuginfod.
    pub(crate) fn debug_file(&self, binary: &Binary) -> Option<Binary> {
        (self.local_debug_file(&binary.build_id))
            .or_else(|| self.in_bundle(&binary.path, &binary.build_id))
            .or_else(|| self.linked_debug_file(binary))
            .or_else(|| self.download(&binary.build_id, Artifact::DebugInfo))
    }

    fn linked_debug_file(&self, binary: &Binary) -> Option<Binary> {
        let file = binary.parsed();
        let (name, checksum) = file.gnu_debuglink().ok()??;
        let name = str::from_utf8(name).ok()?;
        let home = binary.path.canonicalize().ok()?.parent()?.to_owned();
        let mirrored = self
            .debug_folders()
            .flat_map(|folder| [folder.join(home.strip_prefix("/").unwrap_or(&home)), folder]);
        let folders = [home.clone(), home.join(".debug")].into_iter().chain(mirrored);
        folders.filter_map(|folder| Binary::map(&folder.join(name)).ok()).find(|found| {
            if !binary.build_id.is_empty() && !found.build_id.is_empty() {
                return found.build_id == binary.build_id && found.has_dwarf();
            }
            let mut crc = flate2::Crc::new();
            crc.update(&found.bytes);
            crc.sum() == checksum
        })
    }

    /// Where a file that `binary` names by `path` may be: there, beside `binary`, or under a root.
    pub(crate) fn companions(&self, binary: &Path, path: &Path) -> Vec<PathBuf> {
        let real = binary.canonicalize().unwrap_or_else(|_| binary.to_owned());
        let name = path.file_name().unwrap_or_default();
        let beside = [real.with_file_name("").join(path), real.with_file_name(name)];
        self.under_roots(path).into_iter().chain(beside).collect()
    }

    /// The file into which dwz has moved what `debug` shares with other objects. The outer `None`
    /// means that it needs none.
    pub(crate) fn supplement(&self, debug: &Binary) -> Option<Result<Binary, PathBuf>> {
        let by_gnu = debug.parsed().gnu_debugaltlink().ok().flatten();
        let by_gnu = by_gnu.map(|(path, build_id)| (lossy(path).into_owned(), hex(build_id)));
        let (path, build_id) = by_gnu.or_else(|| debug_sup(debug))?;
        let path = PathBuf::from(path);
        let is_it = |found: &Binary| {
            let id = debug_sup(found).map_or_else(|| found.build_id.clone(), |(_, id)| id);
            same_build_id(&build_id, &id)
        };
        let candidates = self.companions(&debug.path, &path);
        let found = (candidates.iter().filter_map(|it| Binary::map(it).ok()).find(is_it))
            .or_else(|| self.local_debug_file(&build_id))
            .or_else(|| self.download(&build_id, Artifact::DebugInfo));
        Some(found.ok_or(path))
    }
}

/// The file name and the checksum in DWARF 5's link to a supplement, which `dwz -5` writes. The
/// supplement has the same checksum, and no name.
fn debug_sup(binary: &Binary) -> Option<(String, String)> {
    /// A version of two bytes and a flag come first.
    const HEADER_BYTES: usize = 3;
    let (_, section) = binary.section(".debug_sup")?;
    let mut rest = gimli::EndianSlice::new(section.get(HEADER_BYTES..)?, binary.endian());
    let name = rest.read_null_terminated_slice().ok()?;
    let len = rest.read_uleb128().ok()?;
    Some((lossy(&name).into_owned(), hex(rest.slice().get(..usize::try_from(len).ok()?)?)))
}

/// Refuses to grow past a limit, since the size of xz data says nothing of what it holds.
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > limits::BUFFERED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The small ELF file of symbols that Fedora and Android put into a stripped binary.
pub(crate) fn mini_debug_info(binary: &Binary) -> Option<Binary> {
    let (_, packed) = binary.section(".gnu_debugdata")?;
    let mut unpacked = Bounded(Vec::new());
    lzma_rs::xz_decompress(&mut &packed[..], &mut unpacked).ok()?;
    Binary::from_bytes(&binary.path, unpacked.0).ok()
}
