//! Takes a heap snapshot of a session's main thread.

use std::io::Write;
use std::time::Duration;

use profpipe_io::{Output, Result};
use serde::Deserialize;
use serde_json::json;

use super::evaluation::evaluation;
use super::thread::SamplingState;
use super::{Message, Session, Target};

/// An expression whose properties the inspector should list before a heap snapshot.
///
/// The V8 of Node 26 fills its table of wasm-gc type names when it first needs a name, but its
/// bounds check is off by one. So a snapshot crashes if the first wasm-gc object that it meets has
/// type 0, which is the array of bytes. Describing a struct of another type fills the table first.
/// An older V8 cannot compile the module, and does not need to.
///
/// ```wat
/// (type (struct (field i16)))
/// (type $pair (struct (field i16 i16)))
/// (table (export "t") 1 anyref (struct.new_default $pair))
/// ```
const SNAPSHOT_PRIMER: &str = "new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array([\
    0,97,115,109,1,0,0,0, 1,11,2,95,1,119,0,95,2,119,0,119,0, \
    4,10,1,64,0,110,0,1,251,1,1,11, 7,5,1,1,116,1,0]))).exports.t";

const OPENING: &str = "{\"snapshot\":{";
/// V8 forgets the ids of all objects when a session ends. This key tells heapsnap-stats that they
/// mean nothing in another snapshot.
const OWN_IDS: &str = "\"own_ids\":true,";

#[derive(Deserialize)]
struct Part {
    chunk: String,
}

impl Session<'_> {
    /// Returns whether the main thread can take a snapshot now.
    fn prepare_snapshot(&mut self) -> Result<bool> {
        if self.recorded.threads.first().is_none_or(|it| it.state != SamplingState::Complete) {
            return Ok(false);
        }
        let primer = ("Runtime.evaluate", evaluation(SNAPSHOT_PRIMER));
        let primer = self.request(Target::MAIN, primer, |_| Ok(false))?.unwrap_or_default();
        let object = json!({ "objectId": primer["result"]["objectId"], "ownProperties": true });
        self.request(Target::MAIN, ("Runtime.getProperties", object), |_| Ok(false))?;
        Ok(true)
    }

    /// Has our agent write one among its records, and returns whether it has. A newer V8 puts the
    /// protocol's own request off until the event loop turns, which it no longer does at the end.
    pub fn have_snapshot_written(&mut self) -> Result<bool> {
        let ask = ("Runtime.evaluate", evaluation("process.emit('profpipe:snapshot')"));
        let answer = match self.prepare_snapshot()? {
            true => self.request_within(Duration::MAX, Target::MAIN, ask, |_| Ok(false))?,
            false => None,
        };
        Ok(answer.is_some_and(|it| it["result"]["value"] == true))
    }

    /// Returns whether `file` has got all of it.
    pub fn take_snapshot(&mut self, file: &mut Output) -> Result<bool> {
        if !self.prepare_snapshot()? {
            return Ok(false);
        }
        let mut is_first = true;
        let write = |event: &Message| {
            if event.method == "HeapProfiler.addHeapSnapshotChunk" {
                let mut text = event.params::<Part>()?.chunk;
                if std::mem::take(&mut is_first) && text.starts_with(OPENING) {
                    text.insert_str(OPENING.len(), OWN_IDS);
                }
                file.write_all(text.as_bytes())?;
            }
            Ok(event.method.starts_with("HeapProfiler."))
        };
        // Its progress shows that the thread still works.
        let ask = ("HeapProfiler.takeHeapSnapshot", json!({ "reportProgress": true }));
        Ok(self.request(Target::MAIN, ask, write)?.is_some())
    }
}
