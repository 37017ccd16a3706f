//! When a thread of Chromium ran tasks. Between them it waited for work.

use std::ops::Range;

use crate::spans::{Phase, Span};
use crate::trace::Names;

/// The spans that Chromium puts around every task, in DevTools' category and in `toplevel`.
const TASK_NAMES: [&[u8]; 2] = [b"RunTask", b"ThreadControllerImpl::RunTask"];

/// Times that are in order and do not overlap.
pub struct Tasks(Vec<Range<i64>>);

impl Tasks {
    /// The tasks among a thread's spans, if they were traced. A task that was under way when the
    /// trace began has no span, so the time before the first one counts as a task.
    pub fn of(spans: &[Span], names: &Names) -> Option<Self> {
        let is_task = |span: &&Span| {
            span.phase == Phase::Complete && TASK_NAMES.contains(&names.bytes(span.name))
        };
        let mut tasks: Vec<Range<i64>> =
            spans.iter().filter(is_task).map(|span| span.start..span.end).collect();
        tasks.sort_unstable_by_key(|task| task.start);
        tasks.dedup_by(|later, earlier| {
            let overlaps = later.start <= earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        let last_end = tasks.last()?.end;
        tasks[0].start = i64::MIN;
        let unfinished = spans.iter().filter(|span| span.phase == Phase::Unfinished);
        let open = unfinished.map(|span| span.start).filter(|&start| start >= last_end).min();
        tasks.extend(open.map(|start| start..i64::MAX));
        Some(Self(tasks))
    }

    pub fn cover(&self, time: i64) -> bool {
        let next = self.0.partition_point(|task| task.end < time);
        self.0.get(next).is_some_and(|task| task.start <= time)
    }
}
