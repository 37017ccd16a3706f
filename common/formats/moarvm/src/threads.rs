//! MoarVM forgets the profile of a thread that has ended, and does not say so.

use profpipe_io::plural;
use profpipe_stream::Id;

use crate::{Routine, Run};

/// Whether `routine` is in the file of Rakudo's setting that defines `class`.
fn is_in_setting(routine: &Routine, class: &str) -> bool {
    let file = routine.path().strip_prefix("SETTING::").and_then(|path| path.rsplit('/').next());
    file.and_then(|file| file.split('.').next()) == Some(class)
}

impl Run {
    /// Why the profile is incomplete, if the program has started threads that it does not have.
    pub(crate) fn missing_threads(&self) -> Option<String> {
        let (mut started, mut started_by_pool) = (0, 0);
        // For each call, whether the nearest routine that is not of Thread is of the pool.
        let mut is_of_pool: Vec<bool> = Vec::new();
        for (row, call, caller, routine) in self.calls() {
            let routine = self.routine(routine);
            let is_of_thread = is_in_setting(routine, "Thread");
            is_of_pool.push(match caller {
                Some(caller) if is_of_thread => is_of_pool[caller.index()],
                _ => is_in_setting(routine, "ThreadPoolScheduler"),
            });
            if is_of_thread && routine.name == "run" {
                started += call.entries;
                started_by_pool += if is_of_pool[row.index()] { call.entries } else { 0 };
            }
        }
        let present = self.tables.profile.iter().filter(|it| it.parent_thread_id != 0).count();
        // The pool's threads never end. One of them is absent only if it has not begun to run.
        let missing = (started - present as i64).min(started - started_by_pool);
        (missing > 0).then(|| {
            format!(
                "MoarVM has dropped the work of {} that ended before the program did; \
                 it keeps that of `start` blocks",
                plural(missing.cast_unsigned(), "thread")
            )
        })
    }
}
