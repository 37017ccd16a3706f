//! The labels that say which process and thread a sample is from.

use crate::{Label, Profile, StringId, keys};

/// A process and thread, as far as the input tells. An empty text is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    /// The process id.
    pub pid: String,
    /// The thread id.
    pub tid: String,
    /// The thread's name, or else the process's.
    pub name: String,
}

impl Thread {
    /// Its labels.
    pub fn labels(&self, profile: &mut Profile) -> Vec<Label> {
        known_labels(
            profile,
            &[(keys::COMM, &self.name), (keys::PID, &self.pid), (keys::TID, &self.tid)],
        )
    }
}

/// What a process runs. An empty text is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    /// The file name of its executable.
    pub name: String,
    /// Its command line, which is known only if the user has asked for it.
    pub command: String,
}

impl Program {
    /// Its labels.
    pub fn labels(&self, profile: &mut Profile) -> Vec<Label> {
        known_labels(profile, &[(keys::PROCESS, &self.name), (keys::COMMAND, &self.command)])
    }
}

fn known_labels(profile: &mut Profile, texts: &[(StringId, &String)]) -> Vec<Label> {
    let known = texts.iter().filter(|(_, text)| !text.is_empty());
    known.map(|&(key, text)| Label::text(key, profile.string(text))).collect()
}
