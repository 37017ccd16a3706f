//! Wall time and peak memory of whole commands.

use std::fmt;
use std::process::Stdio;
use std::time::Instant;

use crate::support::Scratch;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// The resident peak of the largest process.
    pub megabytes: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} s | {:.0} MB", self.seconds, self.megabytes)
    }
}

#[allow(clippy::zombie_processes, reason = "wait4 reaps it")]
fn once(scratch: &Scratch, script: &str) -> Cost {
    let mut command = scratch.command(&format!("set -eo pipefail; {script}"));
    let started = Instant::now();
    let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut status = -1;
    // SAFETY: all zeros is a valid `rusage`, and both pointers are to live locals.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &raw mut status, 0, &raw mut usage);
        usage
    };
    assert_eq!(status, 0, "failed: {script}");
    Cost { seconds: started.elapsed().as_secs_f64(), megabytes: usage.ru_maxrss as f64 / 1024.0 }
}

fn summary(mut runs: Vec<Cost>) -> Cost {
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let megabytes = runs.iter().map(|run| run.megabytes).fold(0.0, f64::max);
    Cost { seconds: runs[0].seconds, megabytes }
}

/// The best times of two commands that take turns. A shared machine only ever adds time.
pub fn compare(scratch: &Scratch, ours: &str, peer: &str, rounds: usize) -> (Cost, Cost) {
    if rounds > 1 {
        once(scratch, ours);
    }
    let (ours, peer) = (0..rounds).map(|_| (once(scratch, ours), once(scratch, peer))).unzip();
    (summary(ours), summary(peer))
}
