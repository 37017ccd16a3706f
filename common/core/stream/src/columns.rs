//! Finds the column that a user names.

use std::fmt;

use crate::units::{Dimension, Unit};
use crate::{Header, ValueType};

/// No column, or more than one, answers to a name.
#[derive(Debug)]
pub struct UnknownColumn {
    wanted: String,
    present: String,
}

impl fmt::Display for UnknownColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no sample type '{}': the profile has {}", self.wanted, self.present)
    }
}

impl std::error::Error for UnknownColumn {}

/// The index of the column that `wanted` means, or of the default column.
///
/// As in Go's pprof, it is a name or a number from 0, and `inuse_x` also finds `x`. It may also be
/// `name/unit`, or a perf event without its modifiers (`cycles` for `cycles:u`).
///
/// # Errors
/// When no single column fits.
pub fn select_column(header: &Header, wanted: Option<&str>) -> Result<usize, UnknownColumn> {
    let Some(wanted) = wanted else { return Ok(header.default_column()) };
    let types = &header.sample_types;
    let has_modifiers =
        |t: &ValueType| t.name.strip_prefix(wanted).is_some_and(|m| m.starts_with(':'));
    let first_modified = types.iter().position(has_modifiers);
    (types.iter().position(|t| t.name == wanted || t.to_string() == wanted))
        .or_else(|| wanted.parse().ok().filter(|&index: &usize| index < types.len()))
        .or_else(|| types.iter().position(|t| wanted.strip_prefix("inuse_") == Some(&t.name)))
        .or(first_modified.filter(|&first| types.iter().rposition(has_modifiers) == Some(first)))
        .ok_or_else(|| UnknownColumn { wanted: wanted.to_owned(), present: ValueType::list(types) })
}

/// Whether a column is time, or a count of samples or cycles that stands for it.
pub fn measures_time(column: &ValueType) -> bool {
    let stands_for_time = column.name == "samples" || column.name.contains("cycles");
    stands_for_time
        || Unit::named(&column.unit).is_some_and(|unit| unit.dimension == Dimension::Time)
}

/// Whether a column is counted in full, so that the same work gives the same values. One that is
/// timed, sampled or marked as varying is not. A profile is sampled if it counts its samples, or has a period other
/// than 1. Calls are counted in full even then.
pub fn is_exact(header: &Header, column: usize) -> bool {
    let has_period = header.period > 1 || (header.period == 0 && header.period_type.is_some());
    let is_sampled = has_period || header.sample_types.contains(&ValueType::samples());
    let column = &header.sample_types[column];
    *column == ValueType::calls()
        || !(is_sampled || measures_time(column) || header.is_varying(&column.name))
}

#[cfg(test)]
mod tests {
    use crate::Header;
    use crate::ValueType;

    use super::select_column;

    #[test]
    fn a_column_answers_to_each_of_its_names() {
        let names = ["samples", "space", "cycles:u", "faults:u", "faults:k"];
        let header = Header::new(names.map(|name| ValueType::new(name, "count")));
        for (wanted, column) in [
            (None, Some(4)),
            (Some("samples/count"), Some(0)),
            (Some("3"), Some(3)),
            (Some("inuse_space"), Some(1)),
            (Some("cycles"), Some(2)),
            (Some("faults"), None),
            (Some("5"), None),
        ] {
            assert_eq!(select_column(&header, wanted).ok(), column, "{wanted:?}");
        }
    }
}
