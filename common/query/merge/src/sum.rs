//! The sum itself: one entry for each distinct stack and set of labels.

use foldhash::HashMap;
use profpipe_stream::{
    Decoder, Event, FrameRules, Header, Id, Label, LocationId, MappingId, Profile, Sample,
    SliceSet, ValueType, keys, pending, typed_id,
};

use crate::columns::{Columns, Route, factors_to_finer_unit};
use crate::copier::{Copier, ObjectKey};
use crate::{ColumnRule, Error};

typed_id!(EntryId);
typed_id!(LabelsId);

/// Where an entry's key has its labels, and where its stack begins.
const KEY_LABELS: usize = 0;
const KEY_STACK: usize = 2;

/// Whether labels keep equal stacks apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelRule {
    /// They are kept.
    Keep,
    /// They are dropped, except those that give the side and the run of a diff.
    Drop,
}

/// Profiles added up.
pub struct Sum {
    /// The tables, and the header of the whole.
    pub profile: Profile,
    label_rule: LabelRule,
    columns: Columns,
    objects: HashMap<ObjectKey, MappingId>,
    labels: SliceSet<LabelsId, Label>,
    /// Each entry's key: the index of its labels, a serial number, and the indexes of its
    /// locations.
    entries: SliceSet<EntryId, u32>,
    /// Whether each sample gets a serial number of its own. Otherwise all have 0, and can merge.
    keeps_samples_apart: bool,
    profiles: u64,
}

/// What is known of the profile being added.
#[derive(Default)]
struct Source<'a> {
    /// Labels to add to each sample.
    extra: &'a [Label],
    is_diff: bool,
    routes: Vec<Route>,
    copier: Copier,
    /// Its distinct sets of labels.
    label_sets: SliceSet<LabelsId, Label>,
    /// The id in the sum of each of those sets.
    label_sets_in_sum: Vec<LabelsId>,
    /// A buffer for the key of an entry.
    key: Vec<u32>,
}

impl Sum {
    /// The sum of no profiles.
    pub fn new(column_rule: ColumnRule, label_rule: LabelRule) -> Self {
        Self {
            profile: Profile::default(),
            label_rule,
            columns: Columns::new(column_rule),
            objects: HashMap::default(),
            labels: SliceSet::default(),
            entries: SliceSet::default(),
            keeps_samples_apart: false,
            profiles: 0,
        }
    }

    /// Keeps equal samples apart, for a caller that rounds each by itself. Memory then grows with
    /// the samples.
    #[must_use]
    pub fn keeping_samples_apart(self) -> Self {
        Self { keeps_samples_apart: true, ..self }
    }

    /// How many profiles were added.
    pub fn profiles(&self) -> u64 {
        self.profiles
    }

    /// The columns that were left out because not every profile has them.
    pub fn dropped_columns(&self) -> &[ValueType] {
        &self.columns.dropped
    }

    /// Adds every profile of an input. Each sample also gets `extra`, whose ids are this sum's.
    ///
    /// # Errors
    /// Fails if the input is invalid, or cannot be combined with the sum.
    /// The sum then holds a part of it.
    pub fn read(&mut self, decoder: &mut Decoder, extra: &[Label]) -> Result<(), Error> {
        let (mut tables, mut sample) = (Profile::default(), Sample::default());
        let mut source = Source::default();
        loop {
            match decoder.next(&mut tables, &mut sample)? {
                Event::Begin => source = self.begin(decoder.header(), extra)?,
                Event::Sample if pending::is_preview(&sample) => {}
                Event::Sample => self.add(&tables, &sample, &mut source)?,
                Event::End => {
                    self.end(&tables, decoder.header(), &mut source)?;
                    self.profiles += 1;
                    tables = Profile::default();
                }
                Event::Idle => {}
                Event::Done => return Ok(()),
            }
        }
    }

    /// Adds another sum, as if its profiles had been read here.
    ///
    /// # Errors
    /// Fails if the columns or periods of the two cannot be combined, or a value overflows.
    pub fn absorb(&mut self, other: Self) -> Result<(), Error> {
        if self.profiles == 0 {
            *self = other;
        } else if other.profiles > 0 {
            let mut source = self.begin(&other.profile.header, &[])?;
            let mut sample = Sample::default();
            for index in 0..other.len() {
                other.get(index, &mut sample);
                self.add(&other.profile, &sample, &mut source)?;
            }
            other.columns.dropped.iter().for_each(|kind| self.columns.note_dropped(kind));
            self.end(&other.profile, &other.profile.header, &mut source)?;
            self.profiles += other.profiles;
        }
        Ok(())
    }

    /// The number of samples, those whose values are all 0 included.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there is no sample.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Fills `sample` with the one at `index`.
    pub fn get(&self, index: usize, sample: &mut Sample) {
        sample.clear();
        let key = &self.entries[EntryId::from_index(index)];
        sample
            .labels
            .extend_from_slice(&self.labels[LabelsId::from_index(key[KEY_LABELS] as usize)]);
        sample
            .stack
            .extend(key[KEY_STACK..].iter().map(|&index| LocationId::from_index(index as usize)));
        sample.values.extend(self.columns.kept.iter().map(|column| column.values[index]));
    }

    fn begin<'a>(&mut self, header: &Header, extra: &'a [Label]) -> Result<Source<'a>, Error> {
        let routes = self.columns.route(&header.sample_types)?;
        Ok(Source { extra, routes, is_diff: header.diff.is_some(), ..Source::default() })
    }

    #[inline]
    fn add(
        &mut self,
        from: &Profile,
        sample: &Sample,
        source: &mut Source<'_>,
    ) -> Result<(), Error> {
        source.copier.copy_new_mappings(from, &mut self.profile, &mut self.objects);
        let labels = self.labels_of(from, sample, source);
        let (copier, to) = (&mut source.copier, &mut self.profile);
        source.key.clear();
        let serial = if self.keeps_samples_apart { self.entries.len() } else { 0 };
        source.key.extend([labels.index() as u32, serial as u32]);
        source
            .key
            .extend(sample.stack.iter().map(|&id| copier.location(from, to, id).index() as u32));
        self.columns.add(self.entries.intern(&source.key).index(), sample, &source.routes)
    }

    #[inline]
    fn labels_of(&mut self, from: &Profile, sample: &Sample, source: &mut Source<'_>) -> LabelsId {
        let is_kept = |label: &&Label| {
            self.label_rule == LabelRule::Keep
                || label.key == keys::BASE
                || (source.is_diff && label.structures_diff())
        };
        let relevant = if sample.labels.iter().any(|label| is_kept(&label)) {
            &sample.labels[..]
        } else {
            &[]
        };
        if let Some(&known) =
            source.label_sets_in_sum.get(source.label_sets.intern(relevant).index())
        {
            return known;
        }
        let own = relevant.iter().filter(is_kept);
        let own: Vec<Label> =
            own.map(|&label| source.copier.label(from, &mut self.profile, label)).collect();
        let mut labels = [&own, source.extra].concat();
        labels.sort_by_key(|label| &self.profile[label.key]);
        *source.label_sets_in_sum.push_mut(self.labels.intern(&labels))
    }

    fn end(
        &mut self,
        from: &Profile,
        header: &Header,
        source: &mut Source<'_>,
    ) -> Result<(), Error> {
        source.copier.copy_new_mappings(from, &mut self.profile, &mut self.objects);
        let own = &mut self.profile.header;
        let mut header = header.clone();
        if self.profiles == 0 {
            header.default_sample_type = header.sample_types[header.default_column()].name.clone();
            *own = header;
        } else {
            reconcile_periods(own, &mut header, self.columns.rule)?;
            own.absorb(&header)?;
            // Each profile's rules have been applied to it, and must not cut another's frames.
            if own.frame_rules != header.frame_rules {
                own.frame_rules = FrameRules::default();
            }
        }
        own.sample_types = self.columns.sample_types();
        own.default_sample_type = own.sample_types[own.default_column()].name.clone();
        Ok(())
    }
}

/// Brings two periods to one unit. If a union has periods of two kinds, the one whose name sorts
/// first is kept, so that the order of the inputs does not matter.
fn reconcile_periods(own: &mut Header, other: &mut Header, rule: ColumnRule) -> Result<(), Error> {
    let (Some(a), Some(b)) = (&mut own.period_type, &mut other.period_type) else { return Ok(()) };
    // Producers differ about the plural, as in `sample` and `samples`.
    let same_measure = a.name.trim_end_matches('s') == b.name.trim_end_matches('s');
    match factors_to_finer_unit(&a.unit, &b.unit).filter(|_| same_measure) {
        Some((own_factor, other_factor)) => {
            own.period = own.period.saturating_mul(own_factor);
            other.period = other.period.saturating_mul(other_factor);
            if own_factor > 1 {
                a.clone_from(b)
            } else {
                b.clone_from(a)
            }
            Ok(())
        }
        None if rule == ColumnRule::Union => {
            if (&b.name, &b.unit) < (&a.name, &a.unit) {
                a.clone_from(b);
                own.period = other.period;
            }
            Ok(())
        }
        None => Err(Error::PeriodTypes(b.clone(), a.clone())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_brought_to_one_unit() {
        let header = |(name, unit, period): (&str, &str, i64)| Header {
            period_type: Some(ValueType::new(name, unit)),
            period,
            ..Header::default()
        };
        let (ms, us, space) =
            (("cpu", "milliseconds", 2), ("cpu", "microseconds", 5), ("space", "bytes", 9));
        for (rule, first, second, kept) in [
            (ColumnRule::Common, ms, us, Some(("cpu", "microseconds", 2000))),
            (ColumnRule::Common, us, ms, Some(us)),
            (ColumnRule::Common, ms, space, None),
            (ColumnRule::Union, ms, space, Some(ms)),
            (ColumnRule::Union, space, ms, Some(ms)),
        ] {
            let mut own = header(first);
            let result = reconcile_periods(&mut own, &mut header(second), rule);
            assert_eq!(result.ok().map(|()| own), kept.map(header));
        }
    }
}
