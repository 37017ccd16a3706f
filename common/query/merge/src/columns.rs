//! The values of a sum, by column, and how the columns of another profile fit them.

use profpipe_stream::units::Unit;
use profpipe_stream::{Sample, ValueType, keys};

use crate::Error;

/// Which columns a sum has when its profiles differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnRule {
    /// The columns that every profile has, in the first one's order.
    Common,
    /// All of them. A profile counts 0 in those it lacks.
    Union,
}

pub(crate) struct Column {
    pub sample_type: ValueType,
    /// One for each entry of the sum.
    pub values: Vec<i64>,
}

/// Where a profile's column goes, and what its values are multiplied by.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    from: usize,
    to: usize,
    factor: i64,
}

pub(crate) struct Columns {
    pub rule: ColumnRule,
    pub kept: Vec<Column>,
    pub dropped: Vec<ValueType>,
    entries: usize,
}

/// What values in units `a` and `b` are multiplied by to be in the finer of the two.
pub(crate) fn factors_to_finer_unit(a: &str, b: &str) -> Option<(i64, i64)> {
    if a == b {
        return Some((1, 1));
    }
    let (a, b) = (Unit::named(a)?, Unit::named(b)?);
    let finer = a.factor.min(b.factor);
    (a.dimension == b.dimension).then_some((a.factor / finer, b.factor / finer))
}

impl Columns {
    pub fn new(rule: ColumnRule) -> Self {
        Self { rule, kept: Vec::new(), dropped: Vec::new(), entries: 0 }
    }

    pub fn sample_types(&self) -> Vec<ValueType> {
        self.kept.iter().map(|column| column.sample_type.clone()).collect()
    }

    pub fn note_dropped(&mut self, sample_type: &ValueType) {
        if self.dropped.iter().all(|dropped| dropped.name != sample_type.name) {
            self.dropped.push(sample_type.clone());
        }
    }

    /// Matches the columns of another profile to the sum's by name. That may add columns, drop
    /// some, or change their units.
    pub fn route(&mut self, incoming: &[ValueType]) -> Result<Vec<Route>, Error> {
        let adds_columns = self.kept.is_empty() || self.rule == ColumnRule::Union;
        if !adds_columns {
            let is_shared = |column: &Column| {
                incoming.iter().any(|sample_type| sample_type.name == column.sample_type.name)
            };
            if !self.kept.iter().any(is_shared) {
                return Err(Error::NoCommonType(incoming.to_vec(), self.sample_types()));
            }
            let lacking: Vec<Column> =
                self.kept.extract_if(.., |column| !is_shared(column)).collect();
            lacking.iter().for_each(|column| self.note_dropped(&column.sample_type));
        }
        let mut routes: Vec<Route> = Vec::new();
        for (from, sample_type) in incoming.iter().enumerate() {
            // A name that comes twice pairs up in order.
            let fits = |&to: &usize| {
                self.kept[to].sample_type.name == sample_type.name
                    && routes.iter().all(|r| r.to != to)
            };
            match (0..self.kept.len()).find(fits) {
                Some(to) => {
                    routes.push(Route { from, to, factor: self.kept[to].convert_for(sample_type)? })
                }
                None if adds_columns => {
                    routes.push(Route { from, to: self.kept.len(), factor: 1 });
                    self.kept.push(Column {
                        sample_type: sample_type.clone(),
                        values: vec![0; self.entries],
                    });
                }
                None => self.note_dropped(sample_type),
            }
        }
        Ok(routes)
    }

    /// Adds a sample's values to `entry`, which may be the next new one. The sums of spans saturate.
    #[inline]
    pub fn add(&mut self, entry: usize, sample: &Sample, routes: &[Route]) -> Result<(), Error> {
        if entry == self.entries {
            self.entries += 1;
            self.kept.iter_mut().for_each(|column| column.values.push(0));
        }
        for route in routes {
            let column = &mut self.kept[route.to];
            let value = sample.values[route.from];
            let total = &mut column.values[entry];
            let is_span = || sample.labels.iter().any(|label| label.key == keys::DURATION);
            *total =
                match value.checked_mul(route.factor).and_then(|value| value.checked_add(*total)) {
                    Some(sum) => sum,
                    None if value > 0 && is_span() => i64::MAX,
                    None => return Err(Error::Overflow(column.sample_type.name.clone())),
                };
        }
        Ok(())
    }
}

impl Column {
    /// Changes to the unit of `other` if that is finer, and returns the factor for `other`'s values.
    fn convert_for(&mut self, other: &ValueType) -> Result<i64, Error> {
        let (own_factor, other_factor) = factors_to_finer_unit(&self.sample_type.unit, &other.unit)
            .ok_or_else(|| Error::Units(other.clone(), self.sample_type.clone()))?;
        if own_factor > 1 {
            self.sample_type = other.clone();
            for value in &mut self.values {
                *value = value
                    .checked_mul(own_factor)
                    .ok_or_else(|| Error::Overflow(other.name.clone()))?;
            }
        }
        Ok(other_factor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds profiles that are written as `name/unit=value ...` to one entry, and writes it so too.
    fn sum(rule: ColumnRule, profiles: &[&str]) -> Result<String, Error> {
        let mut columns = Columns::new(rule);
        for profile in profiles {
            let mut sample = Sample::default();
            let mut types = Vec::new();
            for column in profile.split(' ') {
                let parts: Vec<&str> = column.split(['/', '=']).collect();
                types.push(ValueType::new(parts[0], parts[1]));
                sample.values.push(parts[2].parse().unwrap());
            }
            let routes = columns.route(&types)?;
            columns.add(0, &sample, &routes)?;
        }
        let text = |column: &Column| format!("{}={}", column.sample_type, column.values[0]);
        Ok(columns.kept.iter().map(text).collect::<Vec<String>>().join(" "))
    }

    #[test]
    fn columns_match_by_name_and_take_the_finer_unit() {
        use ColumnRule::{Common, Union};
        for (rule, profiles, expected) in [
            (Common, ["a/count=1 b/count=2", "b/count=10 a/count=20"], "a/count=21 b/count=12"),
            (Common, ["a/count=1 b/count=2", "b/count=10 c/count=20"], "b/count=12"),
            (
                Union,
                ["a/count=1 b/count=2", "b/count=10 c/count=20"],
                "a/count=1 b/count=12 c/count=20",
            ),
            (Common, ["a/count=1 a/count=2", "a/count=10 a/count=20"], "a/count=11 a/count=22"),
            (Common, ["t/seconds=2", "t/milliseconds=5"], "t/milliseconds=2005"),
            (Common, ["t/milliseconds=5", "t/seconds=2"], "t/milliseconds=2005"),
        ] {
            assert_eq!(sum(rule, &profiles).unwrap(), expected);
        }
    }

    #[test]
    fn what_cannot_be_added_is_refused() {
        for (profiles, words) in [
            (["a/count=1", "b/count=1"], "no sample type is common"),
            (["a/seconds=1", "a/bytes=1"], "cannot convert a/bytes to a/seconds"),
            (["a/count=9223372036854775807", "a/count=1"], "overflows"),
            (["a/seconds=9223372037", "a/nanoseconds=0"], "overflows"),
        ] {
            let message = sum(ColumnRule::Common, &profiles).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
