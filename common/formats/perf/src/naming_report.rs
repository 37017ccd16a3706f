//! Tells the user which frames have no names or doubtful ones, and what to do about it.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;
use profpipe_io::{note, plural, warn};

use crate::jit::perf_map;
use crate::objects::{Kind, Object, SymbolSources, Symbolize};
use crate::record::{FileIdentity, Pid};

/// A warning names this many objects.
const OBJECTS_NAMED: usize = 3;

/// Who has made a recording, which decides what the user can do about its faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorder {
    /// perf, whose flags a message may name.
    Perf,
    /// Our own sampler.
    Sampler,
}

impl Recorder {
    /// A message of the form `what; remedy`, whose remedy is only for users of perf.
    pub(crate) fn advise(self, message: &str) -> &str {
        match self {
            Self::Perf => message,
            Self::Sampler => message.rsplit_once("; ").map_or(message, |(what, _)| what),
        }
    }
}

/// What there is to say about the objects, once their frames have been named.
pub struct NamingReport {
    pub name: String,
    pub sources: Arc<SymbolSources>,
    pub objects: Vec<Arc<Object>>,
    pub nameless_jit: Option<Pid>,
    pub doubtful_jit_frames: u64,
}

impl NamingReport {
    pub fn tell(&self, recorder: Recorder) {
        let name = &self.name;
        let trouble =
            |object: &Arc<Object>| Some(format!("{} ({})", object.path, object.trouble()?));
        let unusable: IndexSet<String> = self.objects.iter().filter_map(trouble).collect();
        if !unusable.is_empty() && self.sources.symbolize == Symbolize::All {
            let first: Vec<&str> =
                unusable.iter().take(OBJECTS_NAMED).map(String::as_str).collect();
            let more = match unusable.len() - first.len() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            warn(recorder.advise(&format!(
                "{name}: no names from {}{more}; put the recorded files in a folder and give it to --symfs",
                first.join(", ")
            )));
        }
        if let Some(path) = self.replaced_while_recording() {
            warn(recorder.advise(&format!(
                "{name}: {path} was replaced during the recording, and only its last build is known, \
                 so some of its names may be wrong; record with --buildid-mmap"
            )));
        }
        if let Some(why) = self.sources.kernel_trouble() {
            note(format!("{name}: the kernel's frames have no names, since {why}"));
        }
        if let Some(pid) = self.nameless_jit {
            note(format!(
                "{name}: generated code has no names, since there is no {}; for Node, run it with --perf-basic-prof",
                perf_map(pid)
            ));
        }
        if self.doubtful_jit_frames > 0 {
            warn(format!(
                "{name}: the JIT compiler reused the addresses of {}, which got the last name there; \
                 for exact names, have it write a jitdump{}",
                plural(self.doubtful_jit_frames, "frame"),
                if recorder == Recorder::Perf { " and record with -k mono" } else { "" }
            ));
        }
    }

    /// A path under which two files of one device ran, and were both taken for the same build.
    fn replaced_while_recording(&self) -> Option<&str> {
        let mut seen: HashMap<(&str, u32, u32), (u64, u64)> = HashMap::default();
        for object in self.objects.iter().filter(|object| object.trouble().is_none()) {
            // perf gives the generation 0 to what was mapped before it started.
            if let Kind::File(FileIdentity::Inode { major, minor, inode, generation }) = object.kind
                && generation != 0
                && *seen.entry((&object.path, major, minor)).or_insert((inode, generation))
                    != (inode, generation)
            {
                return Some(&object.path);
            }
        }
        None
    }
}
