//! Tells the user which frames have no names or doubtful ones, and what to do about it.

use std::sync::{Arc, PoisonError};

use foldhash::HashMap;
use profpipe_classify::{Runtime, file_name};
use profpipe_io::{note, plural, warn};
use profpipe_symbols::Unnamed;

use crate::objects::{CodeKind, Object, SymbolSources};
use crate::record::FileIdentity;
use crate::runtimes;

/// Who has made a recording, which decides what the user can do about its faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorder {
    /// perf, whose flags a message may name.
    Perf,
    /// Our own sampler.
    Sampler,
    /// The same, when it samples page faults.
    FaultSampler,
}

impl Recorder {
    /// A message of the form `what; remedy`, whose remedy is only for users of perf.
    pub(crate) fn advise(self, message: &str) -> &str {
        match self {
            Self::Perf => message,
            Self::Sampler | Self::FaultSampler => {
                message.rsplit_once("; ").map_or(message, |(what, _)| what)
            }
        }
    }
}

/// What there is to say about the objects, once their frames have been named.
pub struct NamingReport {
    pub name: String,
    pub sources: Arc<SymbolSources>,
    pub objects: Vec<Arc<Object>>,
    /// How many distinct frames there are.
    pub frames: u64,
    pub doubtful_jit_frames: u64,
    /// Whether a JIT compiler has named any frame.
    pub has_jit_names: bool,
}

impl NamingReport {
    /// `main_runtime` has had most of the samples, and is the file at that path.
    pub fn tell(&self, recorder: Recorder, main_runtime: Option<(Runtime, &str)>) {
        let name = &self.name;
        let mut unnamed = self.sources.unnamed.lock().unwrap_or_else(PoisonError::into_inner);
        // `perf inject --jit` makes a file of each function.
        let is_injected = |object: &Arc<Object>| file_name(&object.path).starts_with("jitted-");
        if let Some((runtime, path)) = main_runtime
            && !self.has_jit_names
            && !self.objects.iter().any(is_injected)
        {
            runtimes::advice(runtime, path, recorder)
                .into_iter()
                .for_each(|it| note(format!("{name}: {it}")));
            unnamed.forget(Unnamed::NoJitMap);
        }
        unnamed.tell(&format!("{name}: "), self.frames, |why| {
            (recorder == Recorder::Perf && matches!(why, Unnamed::File(_)))
                .then_some("put the recorded files in a folder and give it to --symfs")
        });
        if let Some(path) = self.replaced_while_recording() {
            warn(recorder.advise(&format!(
                "{name}: {path} was replaced during the recording, and only its last build is known, \
                 so some of its names may be wrong; record with --buildid-mmap"
            )));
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
        for object in self.objects.iter().filter(|object| !object.is_unusable()) {
            // perf gives the generation 0 to what was mapped before it started.
            if let CodeKind::File(FileIdentity::Inode { major, minor, inode, generation }) =
                object.kind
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
