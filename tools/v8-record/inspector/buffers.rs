//! The memory that V8's heap sampler does not see: the contents of buffers and typed arrays, linear
//! memory, and external strings. Only its sum is known, so its growth gets a row with no stack.

use std::time::Duration;

use profpipe_io::Result;
use serde_json::{Value, json};

use super::evaluation::{EXTERNAL_BYTES, evaluation};
use super::{Route, Session, Target};

/// Node itself comes to need about this much. Less gets no row.
const LEAST_BYTES: i64 = 512 << 10;
const MOST_TRIES: usize = 3;
/// A thread that has just answered is given this long, which covers a collection of a large heap.
const PATIENCE: Duration = Duration::from_secs(20);

/// The bytes in the answer to `Runtime.getHeapUsage`, or to an evaluation of [`EXTERNAL_BYTES`].
pub(super) fn bytes_in(answer: &Value) -> Option<i64> {
    answer["backingStorageSize"].as_i64().or(answer["result"]["value"].as_i64())
}

impl Session<'_> {
    /// V8 collects all garbage before it gives a heap profile. It counts the buffers that one
    /// collection has freed only at the next.
    pub(super) fn collect_garbage(&mut self, route: &Route) {
        let methods: &[&str] = match self.shares_heap_sampler {
            true => &["HeapProfiler.getSamplingProfile"],
            false => &["HeapProfiler.startSampling", "HeapProfiler.stopSampling"],
        };
        for method in methods.repeat(2) {
            self.connection.send(route, method, &json!({}));
        }
    }

    /// Finds out how much more a thread has outside its heap than at its start. Its sampler has
    /// stopped.
    pub(super) fn weigh_buffers(&mut self, target: Target) -> Result<()> {
        let Some(before) = self.thread(target).first_external else { return Ok(()) };
        let ask = |session: &mut Self, question: &(&str, Value)| -> Result<Option<i64>> {
            let answer =
                session.request_within(PATIENCE, target, question.clone(), |_| Ok(false))?;
            Ok(answer.as_ref().and_then(bytes_in).map(|now| now - before))
        };
        let mut question = ("Runtime.getHeapUsage", json!({}));
        let mut growth = ask(self, &question)?;
        if growth.is_none() {
            // The inspector of an older Node does not tell.
            question = ("Runtime.evaluate", evaluation(EXTERNAL_BYTES));
            growth = ask(self, &question)?;
        }
        // A thread that runs on may make new garbage between the collections and the question.
        let (mut least, route) = (growth.unwrap_or(0), self.thread(target).route.clone());
        for _ in 0..MOST_TRIES {
            if least < LEAST_BYTES {
                return Ok(());
            }
            self.collect_garbage(&route);
            let now = ask(self, &question)?.unwrap_or(least);
            let is_steady = (now - least).abs() < LEAST_BYTES;
            least = least.min(now);
            if is_steady {
                break;
            }
        }
        self.thread(target).samples.buffer_bytes = if least < LEAST_BYTES { 0 } else { least };
        Ok(())
    }
}
