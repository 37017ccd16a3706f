//! Why an address has no name, and the one way in which tools count and say that.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use profpipe_classify::ObjectKind;
use profpipe_io::{note, plural, warn};

/// A message names this many objects.
const OBJECTS_NAMED: usize = 3;

/// Why an object's file cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unusable {
    /// There is no such file.
    NotFound,
    /// The file is another build.
    OtherBuild,
    /// The recording has no build id for it, and the file is not the one that was mapped.
    Replaced,
    /// The recording has no build id for it, and may be from another machine.
    Unverifiable,
}

/// Why an address is not symbolized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unnamed {
    /// The object's file cannot be used.
    File(Unusable),
    /// It could be a file offset, a link-time address or a run-time address.
    AmbiguousAddress,
    /// The file has another function there than the profile says, or no code.
    OtherCode,
    /// The file has neither a symbol nor debug information for it.
    Stripped,
    /// No code is mapped there.
    NoMapping,
    /// The kernel shows this user only zeros for its symbols' addresses.
    KernelHidden,
    /// The running kernel is not the recorded one, or has its modules elsewhere since it was booted.
    OtherKernel,
    /// The recording does not describe its kernel.
    UnknownKernel,
    /// The kernel's symbols have no function there.
    NotInKernel,
    /// It is generated code, whose compiler has left no names.
    NoJitMap,
    /// It is generated code, which its compiler has not listed.
    NotInJitMap,
    /// It has no file, like the kernel's and generated code, and the recording that could name it is not at hand.
    NoRecording,
}

impl Display for Unnamed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::File(Unusable::NotFound) => "the file was not found",
            Self::File(Unusable::OtherBuild) => "the file has another build id",
            Self::File(Unusable::Replaced) => "the file has changed since it was recorded",
            Self::File(Unusable::Unverifiable) => {
                "no build id was recorded, and the file here may be another"
            }
            Self::AmbiguousAddress => "nothing says what the addresses mean",
            Self::OtherCode => "the file has other code there, and may be another build",
            Self::Stripped => "the file has no symbol there",
            Self::NoMapping => "no code is mapped there",
            Self::KernelHidden => "/proc/kallsyms hides its addresses from this user",
            Self::OtherKernel => "this machine runs another kernel, or has been restarted",
            Self::UnknownKernel => "the recording does not say which kernel it is",
            Self::NotInKernel => "the kernel has no symbol there",
            Self::NoJitMap => "the JIT compiler has written no perf map or jitdump",
            Self::NotInJitMap => "the JIT compiler has not listed that code",
            Self::NoRecording => "such code has no file, and can be named only from its recording",
        })
    }
}

impl Unnamed {
    /// Whether a file should have told, and could not be found or trusted.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::File(_) | Self::AmbiguousAddress | Self::OtherCode)
    }

    /// How many frames of `object`, among `total` in all, it takes for this to be worth saying. A sound
    /// recording has a few unnamed frames: systems strip their own libraries, a linker's stubs have no
    /// symbols, and a walk along frame pointers often ends with an address that is none.
    fn least_to_tell(self, object: &str, total: u64) -> u64 {
        let is_systems =
            matches!(ObjectKind::of(object), ObjectKind::SystemLibrary | ObjectKind::Vdso);
        match self {
            Self::Stripped if !is_systems => total / 50,
            Self::Stripped
            | Self::NoMapping
            | Self::NotInKernel
            | Self::NotInJitMap
            | Self::NoRecording => (total / 10).max(20),
            _ => 0,
        }
    }

    /// What helps with any tool.
    fn remedy(self) -> Option<&'static str> {
        match self {
            Self::Stripped => Some("install its debug files"),
            Self::AmbiguousAddress => {
                Some("use perf-import perf.data, or perf script --show-mmap-events")
            }
            _ => None,
        }
    }
}

/// Counts the distinct frames that are not symbolized, by reason and object.
#[derive(Default)]
pub struct UnnamedFrames(BTreeMap<Unnamed, BTreeMap<String, u64>>);

impl UnnamedFrames {
    /// Counts a frame. `object` is its object's path, or empty.
    pub fn add(&mut self, why: Unnamed, object: &str) {
        let objects = self.0.entry(why).or_default();
        match objects.get_mut(object) {
            Some(count) => *count += 1,
            None => _ = objects.insert(object.to_owned(), 1),
        }
    }

    /// Leaves out a reason that has been explained in another way.
    pub fn forget(&mut self, why: Unnamed) {
        self.0.remove(&why);
    }

    /// Says each reason once, after `prefix`. `total` counts the named frames too, and `remedy` gives
    /// the advice that names the tool's own flags.
    pub fn tell(&self, prefix: &str, total: u64, remedy: impl Fn(Unnamed) -> Option<&'static str>) {
        for &why in self.0.keys() {
            let Some(subject) = self.subject(why, total) else { continue };
            let advice =
                remedy(why).or(why.remedy()).map(|it| format!("; {it}")).unwrap_or_default();
            let message = format!("{prefix}{subject} not symbolized: {why}{advice}");
            if why.is_failure() { warn(message) } else { note(message) }
        }
    }

    /// Such as `9 frames of a, b, c and 2 more are`, where `a` has the most.
    fn subject(&self, why: Unnamed, total: u64) -> Option<String> {
        let mut objects: Vec<(&str, u64)> =
            self.0[&why].iter().map(|(path, &count)| (&**path, count)).collect();
        objects.retain(|&(path, count)| count >= why.least_to_tell(path, total));
        objects.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let paths: Vec<&str> = objects.iter().map(|it| it.0).filter(|it| !it.is_empty()).collect();
        let of = match paths.len() {
            0 => String::new(),
            1..=OBJECTS_NAMED => format!(" of {}", paths.join(", ")),
            all => format!(
                " of {} and {} more",
                paths[..OBJECTS_NAMED].join(", "),
                all - OBJECTS_NAMED
            ),
        };
        let count: u64 = objects.iter().map(|it| it.1).sum();
        let verb = if count == 1 { "is" } else { "are" };
        (count > 0).then(|| format!("{}{of} {verb}", plural(count, "frame")))
    }
}

#[cfg(test)]
mod tests {
    use super::{Unnamed, UnnamedFrames};

    #[test]
    fn objects_are_named_by_their_frames_and_a_few_in_the_c_library_are_not() {
        let mut frames = UnnamedFrames::default();
        for (object, count) in
            [("a", 2), ("b", 2), ("c", 2), ("d", 3), ("libc.so.6", 19), ("libm.so.6", 20)]
        {
            (0..count).for_each(|_| frames.add(Unnamed::Stripped, object));
        }
        let subject = |total: u64| frames.subject(Unnamed::Stripped, total);
        assert_eq!(subject(100).unwrap(), "29 frames of libm.so.6, d, a and 2 more are");
        assert_eq!(subject(1000), None);
    }
}
