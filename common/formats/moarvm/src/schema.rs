//! Matches the columns of a file with ours, and notices what it lacks.
//!
//! An older Rakudo writes fewer columns, and a newer one may write more. A missing count is read as
//! 0, so each check here keeps such a 0 from passing as a measurement.

use foldhash::HashSet;
use profpipe_io::{Error, Result, warn};

use crate::tables::{Rows, Tables};

/// Without these, the rows of a table cannot be joined to those of the others.
const LINKS: [&str; 5] = ["id", "parent_id", "routine_id", "call_id", "type_id"];
/// Every version of Rakudo writes these, and the main figures are made of them.
const ESSENTIAL: [&str; 6] =
    ["name", "total_time", "entries", "inclusive_time", "exclusive_time", "count"];

/// For each of the `names` that `file` gives to the columns of `table`, our column, if we have it.
/// A table that has an unknown column and lacks a known one has a renamed or damaged column.
pub(crate) fn match_columns(
    file: &str,
    table: &str,
    rows: &dyn Rows,
    names: &[String],
) -> Result<Vec<Option<usize>>> {
    let columns: Vec<Option<usize>> =
        names.iter().map(|name| rows.column(name.as_bytes())).collect();
    let missing: Vec<&str> = (rows.columns().iter().enumerate())
        .filter(|&(column, _)| !columns.contains(&Some(column)))
        .map(|(_, &(name, _))| name)
        .collect();
    let unknown = columns.iter().position(Option::is_none).map(|place| &names[place]);
    let lacks = |what: &str| match unknown {
        Some(unknown) => {
            format!("`{table}` has the unknown column `{unknown}`, and lacks `{what}`")
        }
        None => format!("`{table}` lacks the column `{what}`"),
    };
    let is_needed =
        |name: &&&str| LINKS.contains(name) || (unknown.is_some() && ESSENTIAL.contains(name));
    if let Some(needed) = missing.iter().find(is_needed) {
        return Err(Error::new(lacks(needed)).remedy("the file may be damaged"));
    }
    // Some files have a statement for each row, so only the first gets the warning.
    if unknown.is_some() && !missing.is_empty() && rows.len() == 0 {
        warn(format!("{file}: {}; what is missing counts as 0", lacks(&missing.join("`, `"))));
    }
    Ok(columns)
}

impl Tables {
    /// The columns of main figures that have rows and no value. JSON leaves out a count of 0, so
    /// this goes by the values and not by the names.
    pub(crate) fn empty_columns(&self) -> Vec<&'static str> {
        fn is_empty<R>(rows: &[R], value: impl Fn(&R) -> i64) -> bool {
            !rows.is_empty() && rows.iter().all(|row| value(row) == 0)
        }
        let columns = [
            ("profile.total_time", is_empty(&self.profile, |thread| thread.total_time)),
            ("calls.entries", is_empty(&self.calls, |call| call.entries)),
            ("calls.inclusive_time", is_empty(&self.calls, |call| call.inclusive_time)),
            ("calls.exclusive_time", is_empty(&self.calls, |call| call.exclusive_time)),
            ("allocations.count", is_empty(&self.allocations, |row| row.count)),
        ];
        columns.into_iter().filter_map(|(name, is_empty)| is_empty.then_some(name)).collect()
    }

    /// An old Rakudo profiles one thread and does not number its collections. They would all be
    /// taken for the parts of one, though a thread has only one part in each.
    pub(crate) fn number_collections(&mut self) {
        let threads: HashSet<i64> = self.gcs.iter().map(|gc| gc.thread_id).collect();
        if threads.len() == 1 && self.gcs.iter().all(|gc| gc.sequence_num == 0) {
            self.gcs.iter_mut().zip(0..).for_each(|(gc, number)| gc.sequence_num = number);
        }
    }
}
