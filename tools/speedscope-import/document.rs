//! A whole file: the frames, and the profiles that share them.

use profpipe_convert::{CallId, CallTree, Import, redact_urls};
use profpipe_io::{Error, Result, warn_incomplete};
use profpipe_json::Json;
use profpipe_stream::units::{Dimension, Unit};
use profpipe_stream::{
    Carry, Decimal, Function, Header, Id, Line, Location, LocationId, Overflow, Profile, Thread,
    Timeline, ValueType,
};

use crate::weights::Weights;

pub struct Document {
    frames: Vec<LocationId>,
    profiles: Vec<Weights>,
}

fn read_frame(json: &mut Json, profile: &mut Profile) -> Result<LocationId> {
    let (mut name, mut file, mut line, mut column) = (String::new(), String::new(), 0, 0);
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"name" => name = json.text()?,
            b"file" => file = json.text()?,
            b"line" => line = json.integer_or(0)?.max(0),
            b"col" => column = json.integer_or(0)?.max(0),
            _ => json.skip()?,
        }
    }
    let (name, file) = (profile.string(&redact_urls(&name)), profile.string(&redact_urls(&file)));
    let function = profile.function(Function { name, file, ..Function::default() });
    let lines = [Line { function, line, column }].into();
    Ok(profile.location(Location { lines, ..Location::default() }))
}

/// The column that a profile's weights go in, and what they are multiplied by.
fn column_of(profile: &Weights) -> Result<(ValueType, i64)> {
    Ok(match (Unit::named(&profile.unit), &profile.exported) {
        (Some(Unit { dimension: Dimension::Time, factor, .. }), _) => (ValueType::wall(), factor),
        (_, Some(exported)) => (exported.clone(), 1),
        (Some(Unit { factor, .. }), None) => (ValueType::new("space", "bytes"), factor),
        (None, None) if ["none", ""].contains(&&*profile.unit) => (ValueType::samples(), 1),
        (None, None) => {
            return Err(Error::new(format!("the unit '{}' is none of speedscope's", profile.unit)));
        }
    })
}

impl Document {
    pub fn read(
        json: &mut Json,
        profile: &mut Profile,
        timeline: Option<Timeline>,
    ) -> Result<Self> {
        let (mut frames, mut profiles) = (Vec::new(), None);
        json.object()?;
        while let Some(key) = json.key()? {
            match key {
                b"shared" => {
                    json.object()?;
                    while let Some(key) = json.key()? {
                        match key {
                            b"frames" => frames = json.list(|json| read_frame(json, profile))?,
                            _ => json.skip()?,
                        }
                    }
                }
                b"profiles" => profiles = Some(json.list(|json| Weights::read(json, timeline))?),
                _ => json.skip()?,
            }
        }
        let missing = || Error::new("it has no `profiles`, so it is no speedscope file");
        Ok(Self { frames, profiles: profiles.ok_or_else(missing)? })
    }

    pub fn write(self, import: &mut Import) -> Result<()> {
        let mut columns: Vec<ValueType> = Vec::new();
        for profile in &self.profiles {
            let (column, _) = column_of(profile)?;
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        columns.extend(columns.is_empty().then(ValueType::samples));
        let default_sample_type = columns[0].name.clone();
        import.begin(Header { default_sample_type, ..Header::new(columns.clone()) })?;
        let mut carries = vec![Carry::default(); columns.len()];
        let start_of = |profile: &Weights| (profile.start * column_of(profile).ok()?.1).rounded();
        let origin = self.profiles.iter().filter_map(start_of).min().unwrap_or(0);
        for profile in self.profiles {
            let (column, factor) = column_of(&profile)?;
            // Weights that are not times say nothing of when, and nor do those of our own export.
            let stretches = profile
                .stretches
                .as_ref()
                .filter(|_| column == ValueType::wall() && profile.exported.is_none());
            let column = columns.iter().position(|other| *other == column).unwrap_or_default();
            let mut tree = CallTree::with_timeline(columns.len(), import.timeline());
            for (index, node) in profile.nodes.iter().enumerate() {
                if index > 0 {
                    let missing = || {
                        let (frame, count) = (node.frame, self.frames.len());
                        Error::new(format!(
                            "profile '{}' uses frame {frame}, and `shared.frames` has {count}",
                            profile.name
                        ))
                    };
                    let location = *self.frames.get(node.frame as usize).ok_or_else(missing)?;
                    tree.push(CallId::from_index(node.caller.index()), location)?;
                }
                if node.weight != 0.into() && stretches.is_none() {
                    let value = carries[column].round(node.weight * factor).ok_or(Overflow)?;
                    tree.add(CallId::from_index(index), column, value)?;
                }
            }
            let mut clock = profile.start;
            for &(stack, length) in stretches.into_iter().flatten() {
                let nanos = |time: Decimal| (time * factor).rounded()?.checked_sub(origin);
                let span = nanos(clock).ok_or(Overflow)?..nanos(clock + length).ok_or(Overflow)?;
                clock = clock + length;
                if let Some(stack) = stack {
                    tree.add_span(CallId::from_index(stack.index()), column, span)?;
                }
            }
            if profile.is_cut {
                let reason =
                    "frames are still open at the last event, so the file may be cut short";
                warn_incomplete(&mut import.profile.header, reason);
            }
            // Events have no limit on depth, and our own export had none.
            if !profile.has_events && profile.exported.is_none() {
                let weight = |node: CallId| tree.values(node)[column];
                import.count_cut_stacks(tree.cut_share_at_any_limit(&import.profile, weight));
            }
            let name = redact_urls(&profile.name).into_owned();
            let labels = Thread { name, ..Thread::default() }.labels(&mut import.profile);
            tree.write(import, labels)?;
        }
        Ok(())
    }
}
