//! Reads the log in which the program's threads note their spans. `profpipe-marks` describes it.

use std::fs::File;
use std::io::{self, Write};
use std::process::Command;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use foldhash::HashMap;
use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use profpipe_io::warn_incomplete;
use profpipe_marks::log::{self, Index, MOST_RINGS, Ring};
use profpipe_marks::table::{self, OpenSpans};
use profpipe_process::proc::path_of_descriptor;
use profpipe_stream::Header;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/marks.so"));
/// A profile is incomplete if more of its samples than this, in percent, have lost their spans.
const TOLERATED_LOSS: u64 = 1;

pub struct SpanLog {
    library: File,
    file: File,
    pub index: &'static Index,
    /// By number.
    rings: HashMap<usize, MmapRaw>,
    /// When each thread last became another program. The rings from before are left behind.
    execs: HashMap<i32, u64>,
    samples: u64,
    lost: u64,
}

impl SpanLog {
    pub fn create() -> io::Result<Self> {
        // To make a larger file than that would end this process.
        let room = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let rings = (1..=MOST_RINGS).rev().find(|&count| Ring::offset(count) <= room);
        let rings = rings.ok_or(io::ErrorKind::FileTooLarge)?;
        let create = |name: &str| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from);
        let (mut library, file) = (create("profpipe-marks.so")?, create("profpipe-spans")?);
        library.write_all(LIBRARY)?;
        file.set_len(Ring::offset(rings))?;
        let mapping =
            Box::leak(Box::new(MmapOptions::new().len(size_of::<Index>()).map_raw(&file)?));
        // SAFETY: the mapping stays, and begins at a page. An `Index` is only atomics, for which any
        // bytes will do.
        let index: &'static Index = unsafe { &*mapping.as_ptr().cast() };
        index.capacity.store(rings as u32, Relaxed);
        let (rings, execs) = Default::default();
        Ok(Self { library, file, index, rings, execs, samples: 0, lost: 0 })
    }

    /// Tells `program` where the library and the log are.
    pub fn offer_to(&self, program: &mut Command) {
        program.env(table::VARIABLE, path_of_descriptor(&self.library));
        program.env(&*log::VARIABLE.to_string_lossy(), path_of_descriptor(&self.file));
    }

    /// The rings of a thread. It takes another when it runs another program.
    fn rings_of(&self, thread: i32) -> impl Iterator<Item = usize> + use<> {
        let owners = self.index.owners.iter().take(self.index.taken.load(Acquire) as usize);
        let is_own = move |owner: u32| owner.cast_signed() == thread && thread != 0;
        owners.enumerate().filter(move |(_, it)| is_own(it.load(Acquire))).map(|(number, _)| number)
    }

    fn mapping(&mut self, number: usize) -> Option<&MmapRaw> {
        if !self.rings.contains_key(&number) {
            let mapping = MmapOptions::new()
                .offset(Ring::offset(number))
                .len(size_of::<Ring>())
                .map_raw(&self.file);
            self.rings.insert(number, mapping.ok()?);
        }
        self.rings.get(&number)
    }

    /// The spans that `thread` had open at a time.
    pub fn at(&mut self, thread: i32, nanos: u64) -> OpenSpans {
        self.samples += 1;
        let mut latest: Option<(u64, OpenSpans)> = None;
        let exec = self.execs.get(&thread).copied().unwrap_or(0);
        for number in self.rings_of(thread) {
            // SAFETY: as for the index.
            let ring = self.mapping(number).map(|it| unsafe { &*it.as_ptr().cast::<Ring>() });
            match ring.map(|ring| (ring.since(), ring.at(nanos))) {
                Some((since, _)) if since < exec => {}
                Some((since, Ok(Some(spans)))) if latest.is_none_or(|it| it.0 < since) => {
                    latest = Some((since, spans))
                }
                Some((_, Ok(_))) => {}
                _ => self.lost += 1,
            }
        }
        latest.unwrap_or_default().1
    }

    /// Ends the spans that `thread` had opened by this time, since it runs another program.
    pub fn note_exec(&mut self, thread: i32, nanos: u64) {
        self.execs.insert(thread, nanos);
    }

    /// Empties the rings of a thread that has ended, for others to take.
    pub fn release(&mut self, thread: i32) {
        self.execs.remove(&thread);
        for number in self.rings_of(thread) {
            // SAFETY: no reference into the ring is left, and its writer is gone.
            let emptied = self
                .mapping(number)
                .map(|it| unsafe { it.unchecked_advise(UncheckedAdvice::Remove) });
            if let Some(Ok(())) = emptied {
                self.rings.remove(&number);
                self.index.owners[number].store(0, Release);
            }
        }
    }

    /// Marks the profile if labels are missing.
    pub fn mark_gaps(&self, header: &mut Header) {
        let gaps = [
            (self.index.table.was_full(), profpipe_marks::TOO_MANY_SPANS),
            (
                self.index.refused.load(Relaxed) > 0,
                "some threads could not log their spans, so their samples have no label",
            ),
            (
                self.lost * 100 > self.samples * TOLERATED_LOSS,
                "spans changed faster than the recorder could follow, so some samples have no label; mark larger parts, or give it a core of its own",
            ),
        ];
        gaps.into_iter().filter(|it| it.0).for_each(|(_, reason)| warn_incomplete(header, reason));
    }
}
