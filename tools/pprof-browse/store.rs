//! The samples read so far. One thread adds to them while the screen shows them.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use indexmap::IndexSet;
use indexmap::set::MutableValues;
use profpipe_io::{Error, Result};
use profpipe_query::filter::Filter;
use profpipe_query::{FilterResult, Profiles};
use profpipe_stream::{
    IdMap, Label, LabelValue, Line, Location, LocationId, Mapping, Profile, Sample, Step, StringId,
    pending,
};

use crate::query::Query;

const SAMPLES_BETWEEN_LOOKS: usize = 4096;

/// How far the input has been read.
pub enum Progress {
    Reading,
    Done,
    Failed(Error),
}

/// A sample that others are added to. Signs are kept apart, because shares ignore them.
struct Sum(Sample);

impl PartialEq for Sum {
    fn eq(&self, Self(other): &Self) -> bool {
        let mut values = self.0.values.iter().zip(&other.values);
        self.0.stack == other.stack
            && self.0.labels == other.labels
            && values.all(|(a, b)| (*a < 0) == (*b < 0))
    }
}

impl Eq for Sum {}

impl Hash for Sum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.0.stack, &self.0.labels).hash(state);
    }
}

pub struct Store {
    pub profile: Profile,
    pub progress: Progress,
    /// Rises with each change.
    pub version: u64,
    /// While it is set, counting is given up as soon as it says so.
    pub must_yield: Option<fn() -> bool>,
    sums: IndexSet<Sum, foldhash::fast::RandomState>,
    /// Our id for each of the reader's location ids.
    locations: IdMap<LocationId, LocationId>,
    strings: IdMap<StringId, StringId>,
}

pub type SharedStore = Arc<Mutex<Store>>;

pub fn lock(store: &Mutex<Store>) -> MutexGuard<'_, Store> {
    store.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    /// Starts to read, and returns at the end of the input or after `patience`.
    pub fn fill_from(mut profiles: Profiles, patience: Duration) -> Result<SharedStore> {
        let profile = Profile::new(profiles.profile().header.clone());
        let store = Arc::new(Mutex::new(Self {
            profile,
            progress: Progress::Reading,
            version: 0,
            must_yield: None,
            sums: Default::default(),
            locations: Default::default(),
            strings: Default::default(),
        }));
        let (shared, (done, wait)) = (store.clone(), mpsc::channel::<()>());
        profpipe_io::thread::spawn(move || {
            let ended = read(&mut profiles, &shared);
            let mut store = lock(&shared);
            store.profile.header.clone_from(&profiles.profile().header);
            store.progress = ended.map_or_else(Progress::Failed, |()| Progress::Done);
            store.version += 1;
            drop(done);
        })?;
        let _ = wait.recv_timeout(patience);
        Ok(store)
    }

    pub fn take_failure(&mut self) -> Option<Error> {
        match std::mem::replace(&mut self.progress, Progress::Done) {
            Progress::Failed(error) => Some(error),
            Progress::Reading | Progress::Done => None,
        }
    }

    fn string(&mut self, from: &Profile, id: StringId) -> StringId {
        self.strings.memo(id, || self.profile.string_from_bytes(from.bytes(id)))
    }

    #[cold]
    fn copy_location(&mut self, from: &Profile, id: LocationId) -> LocationId {
        let location = &from[id];
        let mapping = location.mapping.map(|mapping| {
            let [file, build_id] =
                [from[mapping].file, from[mapping].build_id].map(|id| self.string(from, id));
            self.profile.mapping(Mapping { file, build_id, ..from[mapping] })
        });
        let copy_line = |line: &Line| {
            let function = from[line.function].with_strings(|it| self.string(from, it));
            Line { function: self.profile.function(function), ..*line }
        };
        let lines = location.lines.iter().map(copy_line).collect();
        let copy = self.profile.location(Location { mapping, lines, ..*location });
        self.locations.insert(id, copy);
        copy
    }

    fn copy_label(&mut self, from: &Profile, label: Label) -> Label {
        let key = self.string(from, label.key);
        match label.value {
            LabelValue::Text(text) => Label::text(key, self.string(from, text)),
            LabelValue::Number { value, unit } => {
                Label::number(key, value, self.string(from, unit))
            }
        }
    }

    /// Adds a sample whose ids are those of `from`, and leaves it with ours.
    fn add(&mut self, from: &Profile, new: &mut Sum) -> Result<()> {
        let is_preview = pending::is_preview(&new.0);
        if is_preview {
            pending::reveal(from, &mut new.0);
        }
        for id in &mut new.0.stack {
            *id = self.locations.get(*id).copied().unwrap_or_else(|| self.copy_location(from, *id));
        }
        new.0.labels.iter_mut().for_each(|label| *label = self.copy_label(from, *label));
        self.version += 1;
        if is_preview && new.0.values.iter().all(|&value| value <= 0) {
            self.withdraw(new);
            return Ok(());
        }
        let Some((_, Sum(sum))) = self.sums.get_full_mut2(new) else {
            self.sums.insert(Sum(new.0.clone()));
            return Ok(());
        };
        for (sum, value) in sum.values.iter_mut().zip(&new.0.values) {
            *sum =
                sum.checked_add(*value).ok_or_else(|| Error::new("the values overflow 64 bits"))?;
        }
        Ok(())
    }

    /// Takes back a preview, whose negated values `negated` has.
    fn withdraw(&mut self, negated: &mut Sum) {
        negated.0.values.iter_mut().for_each(|value| *value = value.saturating_neg());
        let Some((index, Sum(sum))) = self.sums.get_full_mut2(negated) else { return };
        for (sum, value) in sum.values.iter_mut().zip(&negated.0.values) {
            *sum = (*sum - value).max(0);
        }
        if sum.values.iter().all(|&value| value == 0) {
            self.sums.swap_remove_index(index);
        }
    }

    /// As [`select`](Self::select), weighted so that the sums of a diff give means per run.
    pub fn select_weighted<E: Into<Error>>(
        &mut self,
        query: &Query,
        mut visit: impl FnMut(&Profile, &Sample) -> Result<(), E>,
    ) -> Result<()> {
        let mut weights = profpipe_query::RunWeights::default();
        self.select(query, |profile, sample| {
            visit(profile, weights.weigh(&profile.header, query.column, sample)?)
                .map_err(Into::<Error>::into)
        })
    }

    /// Visits the samples that the query's filters let through.
    pub fn select<E: Into<Error>>(
        &mut self,
        query: &Query,
        mut visit: impl FnMut(&Profile, &Sample) -> Result<(), E>,
    ) -> Result<()> {
        let (mut filters, mut phase): (Vec<Filter>, _) =
            (query.filters(&self.profile.header)?, query.phase());
        let mut changed = Sample::default();
        for (index, Sum(sample)) in self.sums.iter().enumerate() {
            if index % SAMPLES_BETWEEN_LOOKS == 0 && self.must_yield.is_some_and(|it| it()) {
                return Err(Error::new("a key has come"));
            }
            if let Some(phase) = &mut phase
                && phase.select(&self.profile, sample)? == FilterResult::Drop
            {
                continue;
            }
            if filters.is_empty() {
                visit(&self.profile, sample).map_err(Into::into)?;
                continue;
            }
            changed.stack.clone_from(&sample.stack);
            changed.values.clone_from(&sample.values);
            changed.labels.clone_from(&sample.labels);
            if filters
                .iter_mut()
                .all(|filter| filter.apply(&mut self.profile, &mut changed) == FilterResult::Keep)
            {
                visit(&self.profile, &changed).map_err(Into::into)?;
            }
        }
        Ok(())
    }
}

fn read(profiles: &mut Profiles, store: &Mutex<Store>) -> Result<()> {
    let mut new = Sum(Sample::default());
    loop {
        match profiles.step()? {
            Step::Sample => {
                std::mem::swap(&mut new.0, &mut profiles.reader.sample);
                lock(store)
                    .add(profiles.profile(), &mut new)
                    .map_err(|error| profiles.blame(error))?;
            }
            Step::Opened | Step::Idle => {}
            Step::Done => return Ok(()),
        }
    }
}
