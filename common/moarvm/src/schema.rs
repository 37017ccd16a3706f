//! Checks the names that a file gives to a table's columns.

use profpipe_io::{Error, Result, warn};

use crate::tables::Rows;

/// Every version of Rakudo writes these, and the main figures are made of them.
const ESSENTIAL: [&str; 10] = [
    "name",
    "total_time",
    "parent_id",
    "routine_id",
    "entries",
    "inclusive_time",
    "exclusive_time",
    "call_id",
    "type_id",
    "count",
];

/// An older Rakudo writes fewer columns, and a newer one may write more. A table that does both
/// has a renamed or damaged column, whose values would be read as 0.
pub(crate) fn check_columns(
    file: &str,
    table: &str,
    rows: &dyn Rows,
    names: &[String],
) -> Result<()> {
    let Some(unknown) = names.iter().find(|name| rows.column(name.as_bytes()).is_none()) else {
        return Ok(());
    };
    let is_missing = |known: &&str| !names.iter().any(|name| name.eq_ignore_ascii_case(known));
    let missing: Vec<&str> =
        rows.columns().iter().map(|&(known, _)| known).filter(is_missing).collect();
    let found = format!("`{table}` has the unknown column `{unknown}`");
    if let Some(essential) = missing.iter().find(|known| ESSENTIAL.contains(known)) {
        return Err(Error::new(format!("{found}, and lacks `{essential}`"))
            .remedy("the file may be damaged"));
    }
    if !missing.is_empty() {
        let missing = missing.join("`, `");
        warn(format!("{file}: {found}, and lacks `{missing}`; what is missing counts as 0"));
    }
    Ok(())
}
