//! What kind of thing an object is, by the path that a profile or a memory map has for it.
//!
//! Only the last part of a path counts, and only whole words of it. So `/home/a.kok/app` is no
//! kernel module, `my.solver` is no library, and `libdlib.so` is not `libdl`.

/// The kernel has the upper half of the addresses.
pub const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;

/// The libraries of C, C++ and Rust, as [`library_name`] gives them.
const SYSTEM_LIBRARIES: &str = "libc libm libmvec libpthread libdl librt ld ld64 ld-linux \
    libgcc_s libstdc++ libc++ libc++abi libc++_shared libstd libSystem.B";
/// These have the processor's name after them.
const SYSTEM_LIBRARY_PREFIXES: [&str; 3] = ["ld-linux-", "ld-musl-", "libc.musl-"];

/// What a mapping's path stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    /// An executable, or any other file that is none of the kinds below.
    Program,
    /// A shared library.
    Library,
    /// The shared library of C, C++ or Rust, or the dynamic linker.
    SystemLibrary,
    /// The library that the kernel maps into every process.
    Vdso,
    /// The kernel, under a name such as `[kernel.kallsyms]`.
    Kernel,
    /// The kernel's own ELF file, `vmlinux`.
    KernelImage,
    /// The file of a kernel module.
    KernelModule,
    /// `perf-PID.map`, which stands for the code that a JIT compiler has made.
    JitMap,
    /// `jit-PID.dump`, which a JIT compiler maps to announce it.
    JitDump,
    /// Memory with no file, where a JIT compiler may put code.
    Anonymous,
    /// No path, or another name that is no file's, such as `[stack]` or `[unknown]`.
    Other,
}

impl ObjectKind {
    /// The kind of the object at `path`, which may end in ` (deleted)`.
    pub fn of(path: &str) -> Self {
        let (path, name) = (without_deleted(path), file_name(path));
        if let Some(kind) = Self::without_file(path) {
            return kind;
        }
        let is_numbered = |prefix: &str, suffix: &str| {
            let number = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
            number.is_some_and(|it| it.parse::<u32>().is_ok())
        };
        let is_image = |rest: &str| {
            matches!(rest.as_bytes(), [b'-' | b'.', b'0'..=b'9', ..] | b"" | b".debug")
        };
        match library_name(path) {
            Some("linux-vdso" | "linux-gate") => Self::Vdso,
            Some(library)
                if SYSTEM_LIBRARIES.split(' ').any(|it| it == library)
                    || SYSTEM_LIBRARY_PREFIXES.iter().any(|it| library.starts_with(it))
                    || (library.starts_with("libsystem_") && name.ends_with(".dylib")) =>
            {
                Self::SystemLibrary
            }
            Some(_) => Self::Library,
            None if module_stem(name).is_some() => Self::KernelModule,
            None if name.strip_prefix("vmlinux").is_some_and(is_image) => Self::KernelImage,
            None if is_numbered("perf-", ".map") => Self::JitMap,
            None if is_numbered("jit-", ".dump") => Self::JitDump,
            None => Self::Program,
        }
    }

    /// The names that the kernel and perf make up. They are tested whole, since some hold a slash.
    fn without_file(path: &str) -> Option<Self> {
        if let Some(inside) = path.strip_prefix('[') {
            return Some(match inside.split([']', ':', '.']).next()? {
                "kernel" | "guest" => Self::Kernel,
                "vdso" | "vdso32" | "vdsox32" => Self::Vdso,
                "heap" | "anon" | "anon_shmem" => Self::Anonymous,
                _ => Self::Other,
            });
        }
        let is_shared_memory = path.strip_prefix("/SYSV").is_some_and(is_version);
        match path {
            "//anon" | "/dev/zero" | "/anon_hugepage" => Some(Self::Anonymous),
            _ if is_shared_memory || path.starts_with("/memfd:") => Some(Self::Anonymous),
            "" | "unknown" | "//toolong" | "//enomem" => Some(Self::Other),
            _ => None,
        }
    }

    /// Whether its code is the kernel's.
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::KernelImage | Self::KernelModule)
    }

    /// Whether it is a shared library with a file.
    pub fn is_library(self) -> bool {
        matches!(self, Self::Library | Self::SystemLibrary)
    }

    /// Whether it is a file of code that is loaded as its program headers say.
    pub fn is_binary(self) -> bool {
        self.is_library() || matches!(self, Self::Program | Self::KernelImage)
    }
}

/// A path without the mark that the kernel adds once a mapped file has been removed.
pub fn without_deleted(path: &str) -> &str {
    path.strip_suffix(" (deleted)").unwrap_or(path)
}

/// Whether a file is in the folders that the system's packages own.
pub fn is_of_distribution(path: &str) -> bool {
    let path = path.strip_prefix("/usr").unwrap_or(path);
    ["/bin/", "/sbin/", "/lib/", "/lib64/", "/libexec/"]
        .iter()
        .any(|folder| path.starts_with(folder))
}

/// The name of a function that has no symbol and begins at `address`, as in `libz.so.1+0x3a40`.
pub fn placeholder_name(object: &str, address: u64) -> String {
    format!("{}+{address:#x}", file_name(object))
}

/// The object of a row that has no function's name: `[libz.so.1]`, or a [`placeholder_name`].
pub fn nameless_object(row: &str) -> Option<&str> {
    let in_brackets = || row.strip_prefix('[')?.strip_suffix(']');
    row.split_once("+0x").map(|it| it.0).or_else(in_brackets)
}

/// Whether `name` is a [`placeholder_name`] in `object`.
pub fn is_placeholder(name: &str, object: &str) -> bool {
    name.strip_prefix(file_name(object)).is_some_and(|rest| rest.starts_with("+0x"))
}

/// The last part of an object's path.
pub fn file_name(path: &str) -> &str {
    without_deleted(path).rsplit('/').next().unwrap_or_default()
}

/// Whether `text` is a version such as `2.31`, or a hash.
fn is_version(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_hexdigit() || b".-".contains(&byte))
}

/// The name of a shared library without its version: `libc` for `/lib/libc-2.31.so` and `libc.so.6`.
pub fn library_name(path: &str) -> Option<&str> {
    let name = file_name(path);
    let stem = (name.strip_suffix(".so").or_else(|| Some(name.split_once(".so.")?.0)))
        .or_else(|| name.strip_suffix(".dylib").or_else(|| name.strip_suffix(".dll")))?;
    let version = stem.match_indices(['-', '.']).find(|&(at, _)| is_version(&stem[at + 1..]));
    Some(version.map_or(stem, |(at, _)| &stem[..at]))
}

fn module_stem(name: &str) -> Option<&str> {
    let (stem, rest) = name.rsplit_once(".ko")?;
    ["", ".xz", ".gz", ".zst", ".debug"].contains(&rest).then_some(stem)
}

/// The name that the kernel has for the module at `path`: `xfs_scrub` for `/lib/xfs-scrub.ko.xz` and
/// for `[xfs_scrub]`.
pub fn kernel_module_name(path: &str) -> String {
    let name = file_name(path).trim_matches(['[', ']']);
    module_stem(name).unwrap_or(name).replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::ObjectKind::{self, *};

    #[test]
    fn a_path_is_known_by_the_whole_words_of_its_last_part() {
        for (kind, paths) in [
            (Kernel, "[kernel.kallsyms] [kernel.kallsyms]_text [kernel] [guest.kernel.kallsyms]"),
            (KernelImage, "/boot/vmlinux /usr/lib/debug/boot/vmlinux-6.1.0-amd64 vmlinux.debug"),
            (KernelModule, "/lib/modules/6.1/xfs.ko xfs.ko.xz a.kok.ko.zst"),
            (Vdso, "[vdso] [vdso32] linux-vdso.so.1"),
            (JitMap, "/tmp/perf-12.map"),
            (JitDump, "/a/jit-12.dump"),
            (Anonymous, "//anon [heap] [anon:v8/code] /memfd:jit /SYSV00000000 /dev/zero"),
            (Other, "[stack] [unknown] [vsyscall] [kernelish] unknown"),
            (
                SystemLibrary,
                "/lib/libc.so.6 libc-2.31.so libm.so.6 libdl-2.19.so libstdc++.so.6.0.30",
            ),
            (SystemLibrary, "ld-linux-x86-64.so.2 ld-2.31.so ld-musl-aarch64.so.1 libc++.1.dylib"),
            (SystemLibrary, "libstd-8c3f0a1e5b7d9f24.so libsystem_c.dylib libc.musl-x86_64.so.1"),
            (Library, "libdlib.so.19 libcurl.so.4 libc-client.so.2007e libm17n.so libmagic.so.1"),
            (Library, "libpthreadpool.so libstdc++fancy.so libstd-extra.so libsystem_monitor.so"),
            (Library, "/a.ko/libz.so.1 libc.abi3.so /libc.so.6/a.dll jitted-1-2.so"),
            (Program, "/home/kit.kokkos/app /a.ko/app app.kotlin my.solver /a.so/app /a.so.1/app"),
            (
                Program,
                "/vmlinux/app vmlinux-to-elf road.map perf-tool.map /SYSVIEW/app /dev/zeroconf",
            ),
            (Program, "libdl libc.socket //usr/bin/app /srv/[kernel]/app jit-test.dump"),
        ] {
            for path in paths.split(' ') {
                assert_eq!(ObjectKind::of(path), kind, "{path}");
                assert_eq!(ObjectKind::of(&format!("{path} (deleted)")), kind, "{path}");
            }
        }
    }

    #[test]
    fn a_module_has_one_name_for_its_file_and_its_mapping() {
        for path in ["/lib/a.ko/xfs-scrub.ko.xz", "[xfs_scrub]"] {
            assert_eq!(super::kernel_module_name(path), "xfs_scrub");
        }
    }
}
