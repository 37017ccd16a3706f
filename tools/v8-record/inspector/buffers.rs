//! The memory that V8's heap sampler does not see: the contents of buffers and typed arrays, linear
//! memory, and external strings. Only its sum is known, so its growth gets a row with no stack.

use std::time::Duration;

use profpipe_io::Result;
use serde_json::json;

use super::evaluation::{EXTERNAL_BYTES, evaluation};
use super::{Route, Session, Target};

/// Node itself comes to need about this much. Less gets no row.
const LEAST_BYTES: i64 = 512 << 10;
/// A thread that has just answered is given this long, which covers a collection of a large heap.
const PATIENCE: Duration = Duration::from_secs(20);

impl Session<'_> {
    /// V8 collects all garbage before it gives a heap profile. It counts the buffers that one
    /// collection has freed only at the next.
    pub(super) fn collect_garbage(&mut self, route: &Route) {
        let methods: &[&str] = match self.shares_heap_sampler {
            true => &["HeapProfiler.getSamplingProfile"],
            false => &["HeapProfiler.startSampling", "HeapProfiler.stopSampling"],
        };
        for method in methods {
            self.connection.send(route, method, &json!({}));
        }
    }

    fn external_bytes(&mut self, target: Target) -> Result<Option<i64>> {
        let mut ask = |request| self.request_within(PATIENCE, target, request, |_| Ok(false));
        let Some(usage) = ask(("Runtime.getHeapUsage", json!({})))? else { return Ok(None) };
        if let Some(bytes) = usage["backingStorageSize"].as_i64() {
            return Ok(Some(bytes));
        }
        // The inspector of an older Node does not tell.
        let answer = ask(("Runtime.evaluate", evaluation(EXTERNAL_BYTES)))?;
        Ok(answer.and_then(|it| it["result"]["value"].as_i64()))
    }

    /// Finds out how much more a thread has outside its heap than at its start. Its sampler has
    /// just stopped, which took one collection.
    pub(super) fn weigh_buffers(&mut self, target: Target) -> Result<()> {
        let Some(before) = self.thread(target).first_external else { return Ok(()) };
        let growth = |session: &mut Self| -> Result<i64> {
            let growth = session.external_bytes(target)?.map(|now| now - before);
            Ok(growth.filter(|&bytes| bytes >= LEAST_BYTES).unwrap_or(0))
        };
        if growth(self)? > 0 {
            let route = self.thread(target).route.clone();
            self.collect_garbage(&route);
            self.thread(target).samples.buffer_bytes = growth(self)?;
        }
        Ok(())
    }
}
