//! Starting a thread, which fails where the user is at their limit of processes.

use std::io;
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use crate::{Error, Result};

fn explain(error: io::Error) -> Error {
    Error::new(format!("a thread cannot be started: {}", Error::from(error)))
        .remedy("raise the limit on processes: ulimit -u, or the container's pids.max")
}

/// Runs `work` on a new thread.
///
/// # Errors
/// When the system refuses the thread.
pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Builder::new().spawn(work).map_err(explain)
}

/// Runs `work` on a new thread of `scope`.
///
/// # Errors
/// When the system refuses the thread.
pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().spawn_scoped(scope, work).map_err(explain)
}
