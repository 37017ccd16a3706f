//! Gives each new frame its functions and lines. Loading an object's debug information takes much
//! longer than anything else, so objects are named on several threads while reading goes on.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use profpipe_io::{Error, Result};
use profpipe_stream::{Id, IdMap, Location, LocationId, Mapping, MappingId, Profile, Symbolized};
use profpipe_symbols::{SourceFrame, intern_lines};

use crate::batch::Batch;
use crate::frames::FrameId;
use crate::objects::{Kind, Object, ObjectId, SymbolSources};

type Names = std::vec::IntoIter<Vec<SourceFrame>>;

/// The new addresses that one batch has in one object.
struct Job {
    object: Arc<Object>,
    addresses: Vec<u64>,
    answer: SyncSender<Names>,
}

/// The threads that name frames. They end when this is dropped.
pub struct Namer {
    jobs: Sender<Job>,
}

/// A batch whose names are under way.
pub struct Named {
    batch: Batch,
    answers: IndexMap<ObjectId, Receiver<Names>>,
}

impl Namer {
    /// Starts `threads` threads.
    pub fn start(sources: &Arc<SymbolSources>, threads: usize) -> Self {
        let (jobs, queue) = channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let (queue, sources) = (Arc::clone(&queue), Arc::clone(sources));
            let next_job = move || queue.lock().ok()?.recv().ok();
            std::thread::spawn(move || {
                while let Some(Job { object, addresses, answer }) = next_job() {
                    let name = |address: u64| object.frames(address, &sources).unwrap_or_default();
                    let _ = answer
                        .send(addresses.into_iter().map(name).collect::<Vec<_>>().into_iter());
                }
            });
        }
        Self { jobs }
    }

    /// Starts naming the new frames of `batch`.
    pub fn name(&self, batch: Batch) -> Named {
        let mut by_object: IndexMap<ObjectId, (&Arc<Object>, Vec<u64>)> = IndexMap::new();
        for frame in &batch.new_frames {
            if let Some((id, object)) = &frame.object {
                by_object.entry(*id).or_insert((object, Vec::new())).1.push(frame.address);
            }
        }
        let start = |(id, (object, addresses)): (ObjectId, (&Arc<Object>, Vec<u64>))| {
            let (answer, receiver) = sync_channel(1);
            let _ = self.jobs.send(Job { object: Arc::clone(object), addresses, answer });
            (id, receiver)
        };
        let answers = by_object.into_iter().map(start).collect();
        Named { batch, answers }
    }
}

/// The location of each frame of one recording.
#[derive(Default)]
pub struct Locations {
    mappings: IdMap<ObjectId, MappingId>,
    by_frame: Vec<LocationId>,
}

fn mapping_of(profile: &mut Profile, object: &Object) -> MappingId {
    let (file, build_id) = (profile.string(&object.path), profile.string(object.known_build_id()));
    let mapping = match object.kind {
        Kind::File(_) => Mapping::whole_file(file, build_id),
        _ => Mapping { file, build_id, ..Mapping::default() },
    };
    profile.mapping(Mapping {
        symbolized: Symbolized { functions: true, ..Symbolized::default() },
        ..mapping
    })
}

impl Locations {
    /// Waits for the names of the next batch, adds its new frames to `profile`, and gives it back.
    ///
    /// # Errors
    /// When a naming thread has stopped.
    pub fn learn(&mut self, profile: &mut Profile, named: Named) -> Result<Batch> {
        let Named { mut batch, answers } = named;
        let wait = |(id, answer): (ObjectId, Receiver<Names>)| Some((id, answer.recv().ok()?));
        let names: Option<IndexMap<ObjectId, Names>> = answers.into_iter().map(wait).collect();
        let mut names = names.ok_or_else(|| Error::new("a thread that names frames stopped"))?;
        for frame in batch.new_frames.drain(..) {
            let mut location = Location { address: frame.address, ..Location::default() };
            if let Some((id, object)) = frame.object {
                let mut found = names[&id].next().unwrap_or_default();
                found.extend(frame.generated);
                location.lines = intern_lines(profile, &found);
                location.mapping = Some(self.mappings.memo(id, || mapping_of(profile, &object)));
            }
            self.by_frame.push(profile.location(location));
        }
        Ok(batch)
    }

    /// The location of a frame of a batch that has been learned.
    #[inline]
    pub fn of(&self, frame: FrameId) -> LocationId {
        self.by_frame[frame.index()]
    }
}
