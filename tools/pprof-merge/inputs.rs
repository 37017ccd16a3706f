//! Finds the inputs and adds them up. Each thread takes a stretch of consecutive files.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::thread;

use profpipe_cli::{self as cli, Inputs};
use profpipe_io::thread::spawn_scoped;
use profpipe_io::{Block, Error, Input, Result};
use profpipe_merge::{ColumnRule, LabelRule, Sum};
use profpipe_query::ProfileInput;

/// Each thread holds its own copy of the distinct stacks, so the default is few threads.
const DEFAULT_MAX_THREADS: usize = 2;

/// The paths in a list file.
pub fn listed(list: &Path) -> Result<Vec<PathBuf>> {
    let (mut text, mut block) = (Input::open(list)?.text()?, Block::default());
    let mut paths = Vec::new();
    while let Some(lines) = text.read_block(&mut block)? {
        paths
            .extend(lines.lines().filter(|(_, line)| !line.is_empty()).map(|(_, line)| path(line)));
    }
    Ok(paths)
}

#[cfg(unix)]
fn path(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

#[cfg(not(unix))]
fn path(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BadInputs {
    Fail,
    Skip,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub columns: ColumnRule,
    pub labels: LabelRule,
    pub bad_inputs: BadInputs,
}

/// A sum, and why inputs were left out of it.
type Part = (Sum, Vec<Error>);

impl Plan {
    pub fn add_up(self, files: &[PathBuf], threads: Option<NonZeroUsize>) -> Result<Part> {
        let threads = cli::thread_count(threads, DEFAULT_MAX_THREADS);
        let mut runs = files.chunks(files.len().div_ceil(threads).max(1));
        let first = runs.next().unwrap_or_default();
        thread::scope(|scope| {
            let others: Vec<_> =
                runs.map(|run| (run, spawn_scoped(scope, move || self.add_run(run)))).collect();
            let (mut sum, mut skipped) = self.add_run(first)?;
            for (run, worker) in others {
                let (part, more) = match worker {
                    Ok(worker) => worker.join().expect("a panic ends the process")?,
                    // The system has refused the thread, so this one does its work.
                    Err(_) => self.add_run(run)?,
                };
                let name = format!(
                    "{}{}",
                    run[0].display(),
                    if run.len() > 1 { " or a later input" } else { "" }
                );
                match sum.absorb(part) {
                    Ok(()) => {}
                    // Only reading in order tells which input does not fit.
                    Err(_) if files.iter().all(|file| file.is_file()) => {
                        return self.add_run(files);
                    }
                    Err(error) => return Err(Error::from(error).in_file(name)),
                }
                skipped.extend(more);
            }
            Ok((sum, skipped))
        })
    }

    fn add_run(self, files: &[PathBuf]) -> Result<Part> {
        let (mut sum, mut skipped) = (Sum::new(self.columns, self.labels), Vec::new());
        for input in (Inputs { files: files.to_vec() }).open() {
            if self.bad_inputs == BadInputs::Fail {
                ProfileInput::from(input?).add_to(&mut sum, &[])?;
                continue;
            }
            // An input may turn out bad at its last byte, so it is first summed by itself.
            let mut single = Sum::new(self.columns, self.labels);
            let name = input.as_ref().map(|input| input.name.clone()).unwrap_or_default();
            match input.and_then(|input| ProfileInput::from(input).add_to(&mut single, &[])) {
                Ok(()) => sum.absorb(single).map_err(|error| Error::from(error).in_file(name))?,
                Err(error) => skipped.push(error),
            }
        }
        Ok((sum, skipped))
    }
}
