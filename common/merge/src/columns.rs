//! The values of a sum, by column, and how the columns of another profile fit them.

use profpipe_analysis::units::Unit;
use profpipe_stream::{Sample, ValueType, keys};

use crate::Error;

/// Which columns a sum has when its profiles differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnRule {
    /// Those that every profile has, in the first one's order.
    Common,
    /// All of them. A profile counts 0 in those it lacks.
    Union,
}

pub(crate) struct Column {
    pub kind: ValueType,
    /// By entry of the sum.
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
pub(crate) fn to_finer(a: &str, b: &str) -> Option<(i64, i64)> {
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

    pub fn kinds(&self) -> Vec<ValueType> {
        self.kept.iter().map(|column| column.kind.clone()).collect()
    }

    pub fn note_dropped(&mut self, kind: &ValueType) {
        if self.dropped.iter().all(|dropped| dropped.name != kind.name) {
            self.dropped.push(kind.clone());
        }
    }

    /// Makes room for a profile with the columns `incoming`.
    pub fn admit(&mut self, incoming: &[ValueType]) -> Result<Vec<Route>, Error> {
        let adds_columns = self.kept.is_empty() || self.rule == ColumnRule::Union;
        if !adds_columns {
            let is_shared =
                |column: &Column| incoming.iter().any(|kind| kind.name == column.kind.name);
            if !self.kept.iter().any(is_shared) {
                return Err(Error::NoCommonType(incoming.to_vec(), self.kinds()));
            }
            let lacking: Vec<Column> =
                self.kept.extract_if(.., |column| !is_shared(column)).collect();
            lacking.iter().for_each(|column| self.note_dropped(&column.kind));
        }
        let mut routes: Vec<Route> = Vec::new();
        for (from, kind) in incoming.iter().enumerate() {
            // A name that comes twice pairs up in order.
            let fits = |&to: &usize| {
                self.kept[to].kind.name == kind.name && routes.iter().all(|r| r.to != to)
            };
            match (0..self.kept.len()).find(fits) {
                Some(to) => {
                    routes.push(Route { from, to, factor: self.kept[to].convert_for(kind)? })
                }
                None if adds_columns => {
                    routes.push(Route { from, to: self.kept.len(), factor: 1 });
                    self.kept.push(Column { kind: kind.clone(), values: vec![0; self.entries] });
                }
                None => self.note_dropped(kind),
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
            let sum = sample.values[route.from]
                .checked_mul(route.factor)
                .and_then(|v| v.checked_add(column.values[entry]));
            let saturated = || {
                let is_span = sample.labels.iter().any(|label| label.key == keys::DURATION);
                (is_span && sample.values[route.from] > 0).then_some(i64::MAX)
            };
            column.values[entry] =
                sum.or_else(saturated).ok_or_else(|| Error::Overflow(column.kind.name.clone()))?;
        }
        Ok(())
    }
}

impl Column {
    /// Changes to the unit of `other` if that is finer, and returns the factor for `other`'s values.
    fn convert_for(&mut self, other: &ValueType) -> Result<i64, Error> {
        let (own, others) = to_finer(&self.kind.unit, &other.unit)
            .ok_or_else(|| Error::Units(other.clone(), self.kind.clone()))?;
        if own > 1 {
            self.kind = other.clone();
            for value in &mut self.values {
                *value =
                    value.checked_mul(own).ok_or_else(|| Error::Overflow(other.name.clone()))?;
            }
        }
        Ok(others)
    }
}
