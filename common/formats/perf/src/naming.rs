//! Gives each new frame its functions and lines. Loading an object's debug information takes much
//! longer than anything else, so objects are named on several threads while reading goes on.

use std::sync::mpsc::{Receiver, SendError, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use indexmap::IndexMap;
use profpipe_io::{Error, Result, thread};
use profpipe_stream::{Id, IdMap, Location, LocationId, Mapping, Profile, Symbolized};
use profpipe_symbols::{Binary, FileOffset, SourceFrame, Unnamed, Unusable, intern_lines};

use crate::batch::Batch;
use crate::frames::{FrameId, NewFrame};
use crate::objects::{CodeKind, Object, ObjectId, SymbolSources};

/// For each address its frames, or why it has no name and what stands in for one.
type Names = std::vec::IntoIter<Result<Vec<SourceFrame>, (Unnamed, Option<SourceFrame>)>>;

/// The new addresses that one batch has in one object.
struct Job {
    object: Arc<Object>,
    addresses: Vec<u64>,
    answer: SyncSender<Names>,
}

impl Job {
    fn run(self, sources: &SymbolSources) {
        let mut names: Vec<_> = self
            .addresses
            .iter()
            .map(|&it| {
                self.object
                    .frames(it, sources)
                    .map_err(|why| (why, self.object.unnamed_function(it)))
            })
            .collect();
        if self.object.loaded_binary().is_some_and(Binary::has_changed) {
            names.fill(Err((Unnamed::File(Unusable::Replaced), None)));
        }
        let _ = self.answer.send(names.into_iter());
    }
}

/// The threads that name frames. They end when this is dropped.
pub struct Namer {
    jobs: Sender<Job>,
    sources: Arc<SymbolSources>,
}

/// A batch whose names are under way.
pub struct Named {
    batch: Batch,
    answers: IndexMap<ObjectId, Receiver<Names>>,
    sources: Arc<SymbolSources>,
}

impl Namer {
    /// Starts as many of `threads` threads as the system allows. With none, the caller does the naming.
    pub fn start(sources: &Arc<SymbolSources>, threads: usize) -> Self {
        let (jobs, queue) = channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let (queue, sources) = (Arc::clone(&queue), Arc::clone(sources));
            let next_job = move || queue.lock().ok()?.recv().ok();
            let _ = thread::spawn(move || {
                std::iter::from_fn(next_job).for_each(|job| job.run(&sources))
            });
        }
        Self { jobs, sources: Arc::clone(sources) }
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
            if let Err(SendError(job)) =
                self.jobs.send(Job { object: Arc::clone(object), addresses, answer })
            {
                job.run(&self.sources);
            }
            (id, receiver)
        };
        let answers = by_object.into_iter().map(start).collect();
        Named { batch, answers, sources: Arc::clone(&self.sources) }
    }
}

/// The location of each frame of one recording.
#[derive(Default)]
pub struct Locations {
    mappings: IdMap<ObjectId, Mapping>,
    by_frame: Vec<LocationId>,
}

fn mapping_of(profile: &mut Profile, object: &Object) -> Mapping {
    let (file, build_id) = (profile.string(&object.path), profile.string(object.known_build_id()));
    let mapping = match object.kind {
        CodeKind::File(_) => Mapping::whole_file(file, build_id),
        _ => Mapping { file, build_id, ..Mapping::default() },
    };
    Mapping { symbolized: Symbolized { functions: true, ..Symbolized::default() }, ..mapping }
}

impl Locations {
    /// Waits for the names of the next batch, adds its new frames to `profile`, and gives it back.
    ///
    /// # Errors
    /// When a naming thread has stopped.
    pub fn learn(&mut self, profile: &mut Profile, named: Named) -> Result<Batch> {
        let Named { mut batch, answers, sources } = named;
        let wait = |(id, answer): (ObjectId, Receiver<Names>)| Some((id, answer.recv().ok()?));
        let names: Option<IndexMap<ObjectId, Names>> = answers.into_iter().map(wait).collect();
        let mut names = names.ok_or_else(|| Error::new("a thread that names frames stopped"))?;
        let mut unnamed = sources.unnamed.lock().unwrap_or_else(PoisonError::into_inner);
        for NewFrame { object, address, generated } in batch.new_frames.drain(..) {
            let in_object = object.as_ref().and_then(|(id, _)| names[id].next());
            let found = generated.map(|frames| frames.map_err(|why| (why, None))).or(in_object);
            let mut location = Location { address, ..Location::default() };
            match found.unwrap_or(Err((Unnamed::NoMapping, None))) {
                Ok(frames) => location.lines = intern_lines(profile, &frames),
                Err((why, placeholder)) => {
                    let path = object.as_ref().map_or("", |(_, it)| &it.path);
                    // A distribution strips all its programs, and a placeholder shows its reason.
                    if placeholder.is_none() || !profpipe_classify::is_of_distribution(path) {
                        unnamed.add(why, path);
                    }
                    location.lines = intern_lines(profile, placeholder.as_slice());
                }
            }
            if let Some((id, object)) = object {
                let whole = self.mappings.memo(id, || mapping_of(profile, &object));
                let linked = object
                    .loaded_binary()
                    .and_then(|it| it.code_mapping(whole, FileOffset(address)));
                let (mapping, address) = linked.map_or((whole, address), |(it, at)| (it, at.0));
                (location.mapping, location.address) = (Some(profile.mapping(mapping)), address);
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
