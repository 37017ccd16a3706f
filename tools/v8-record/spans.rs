//! The spans of one thread, from the file that `agent/spans.cjs` writes.
//!
//! `performance.measure` tells of a span only once it is over, so samples wait for their labels. Only
//! the spans that have one of those samples in them are kept.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;

use profpipe_io::{Error, Result};

/// The names of the open spans, with the innermost last.
pub type OpenSpans = Vec<Arc<str>>;

/// Its times are nanoseconds on the recorder's clock.
#[derive(Clone)]
struct Span {
    start: i64,
    end: i64,
    name: Arc<str>,
}

#[derive(Default)]
pub struct SpanLog {
    /// Only a thread that our agent runs in has one. It is made at the first span.
    pub path: Option<PathBuf>,
    position: u64,
    open: Vec<Span>,
    ended: Vec<Span>,
    /// The times of the samples that wait, in order.
    waiting: VecDeque<i64>,
    /// The time of the last sample that no longer does.
    labelled_until: Option<i64>,
    /// Whether a span was told of too late for some of its samples.
    pub was_late: bool,
}

impl SpanLog {
    /// Reads the new lines, given the times of the new samples. The thread's clock is `ahead` of ours.
    pub fn read(&mut self, times: impl Iterator<Item = i64>, ahead: i64) -> Result<()> {
        self.waiting.extend(times);
        let waiting = &self.waiting;
        let matters = |span: &Span| {
            let next = waiting.get(waiting.partition_point(|&time| time < span.start));
            next.is_none_or(|&time| time < span.end)
        };
        self.ended.retain(matters);
        let Some(Ok(file)) =
            self.path.as_ref().map(|it| File::options().read(true).write(true).open(it))
        else {
            return Ok(());
        };
        let (len, mut reader, mut line) =
            (file.metadata()?.len(), BufReader::new(&file), Vec::new());
        reader.seek(SeekFrom::Start(self.position))?;
        while self.position < len
            && reader.read_until(b'\n', &mut line)? > 0
            && line.ends_with(b"\n")
        {
            self.position += line.len() as u64;
            let (start, end, name): (Option<i64>, Option<i64>, Option<String>) =
                serde_json::from_slice(&line).map_err(|error| {
                    Error::new(format!("the log of a thread's spans is damaged: {error}"))
                })?;
            line.clear();
            let [start, end] = [start, end]
                .map(|it| it.map(|micros| micros.saturating_mul(1000).saturating_sub(ahead)));
            let span = match (start, end) {
                (Some(start), _) => {
                    self.was_late |=
                        end.is_some() && self.labelled_until.is_some_and(|it| start < it);
                    Some(Span {
                        start,
                        end: end.unwrap_or(i64::MAX),
                        name: name.unwrap_or_default().into(),
                    })
                }
                (None, _) => self.open.pop().zip(end).map(|(span, end)| Span { end, ..span }),
            };
            if end.is_some() {
                self.ended.extend(span.filter(matters))
            } else {
                self.open.extend(span)
            }
        }
        // What has been read need not fill the disk.
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::FallocateFlags as Flags;
            let _ = rustix::fs::fallocate(
                &file,
                Flags::PUNCH_HOLE | Flags::KEEP_SIZE,
                0,
                self.position,
            );
        }
        Ok(())
    }

    /// The spans of each of the `count` samples that have waited longest.
    pub fn label(&mut self, count: usize) -> Vec<OpenSpans> {
        let times: Vec<i64> = self.waiting.drain(..count).collect();
        let Some((&first, &last)) = times.first().zip(times.last()) else { return Vec::new() };
        self.labelled_until = Some(last);
        let all = self.open.iter().chain(self.ended.iter().rev());
        let mut spans: Vec<&Span> = all.filter(|it| it.start <= last && it.end > first).collect();
        spans.sort_by_key(|it| (it.start, Reverse(it.end)));
        let (mut spans, mut open) = (spans.into_iter().peekable(), Vec::<&Span>::new());
        let label = |time: i64| {
            open.extend(std::iter::from_fn(|| spans.next_if(|it| it.start <= time)));
            open.retain(|it| it.end > time);
            let innermost_first: indexmap::IndexSet<&Arc<str>> =
                open.iter().rev().map(|it| &it.name).collect();
            innermost_first.into_iter().rev().cloned().collect()
        };
        times.into_iter().map(label).collect()
    }
}
