//! The labels that say which process and thread a sample is from.

use crate::{Label, Profile, keys};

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
        [(keys::COMM, &self.name), (keys::PID, &self.pid), (keys::TID, &self.tid)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(key, text)| Label::text(key, profile.string(text)))
            .collect()
    }
}
