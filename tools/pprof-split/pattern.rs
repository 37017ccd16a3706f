//! The names of the files.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use profpipe_io::{Error, Result};

use crate::files::PeriodNumber;

/// A number has at least this many digits, so that names sort in order of time.
const DIGITS: usize = 6;

/// A path with a place for a number in its file name.
#[derive(Clone)]
pub struct NamePattern {
    before: String,
    after: String,
}

impl FromStr for NamePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once("%n") {
            Some((before, after)) if !after.contains("%n") && !after.contains('/') => {
                Ok(Self { before: before.to_owned(), after: after.to_owned() })
            }
            _ => Err("it needs one %n in its file name, as in cpu-%n.pb.gz"),
        }
    }
}

impl NamePattern {
    pub fn path(&self, PeriodNumber(number): PeriodNumber) -> PathBuf {
        format!("{}{number:0DIGITS$}{}", self.before, self.after).into()
    }

    /// Fails if the files of an earlier run would be replaced, or mixed with ours. It also fails now,
    /// and not after the first period, if no file can be written there.
    pub fn check_unused(&self) -> Result<()> {
        let (folder, start) =
            self.before.rsplit_once('/').map_or((".", &*self.before), |(folder, start)| {
                (if folder.is_empty() { "/" } else { folder }, start)
            });
        let is_ours = |name: &str| {
            let number = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(&self.after));
            number.is_some_and(|it| {
                it.len() >= DIGITS && it.bytes().all(|byte| byte.is_ascii_digit())
            })
        };
        let entries =
            std::fs::read_dir(folder).map_err(|error| Error::from(error).in_file(folder))?;
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        if let Some(name) = names.filter(|name| is_ours(name)).min() {
            let error = Error::new("it is there already, from an earlier run")
                .in_file(Path::new(folder).join(name).display());
            return Err(error.remedy(
                "move that run's files away, or use another name, such as one with the date",
            ));
        }
        profpipe_io::Output::open(Some(&self.path(PeriodNumber(1)))).map(drop)
    }
}
