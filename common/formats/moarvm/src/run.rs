//! The tables, joined and checked.

use foldhash::HashMap;
use profpipe_io::{Error, Result};
use profpipe_stream::{Id, typed_id};

use crate::tables::{Tables, Value};
use crate::{Allocation, Call, Notes, Routine, Type};

typed_id!(
    /// A row of `calls`.
    pub CallRow
);
typed_id!(
    /// A row of `routines`.
    pub RoutineRow
);
typed_id!(
    /// A row of `types`.
    pub TypeRow
);

/// A profile in which every id refers to a row. The sum of any of its columns fits in 64 bits.
pub struct Run {
    /// Sorted by id, and `rec_depth` is filled in.
    pub tables: Tables,
    /// For each call, its caller and its routine.
    links: Vec<(Option<CallRow>, RoutineRow)>,
    /// For each row of `allocations`.
    allocated: Vec<(CallRow, TypeRow)>,
    types: HashMap<i64, TypeRow>,
    notes: Notes,
}

impl Routine {
    /// Whether it is not part of Rakudo.
    pub fn is_users(&self) -> bool {
        !self.file.is_empty() && !profpipe_classify::is_rakudos(&self.file)
    }

    /// Its file, without the module's name that Rakudo puts after it.
    pub fn path(&self) -> &str {
        self.file
            .strip_suffix(')')
            .and_then(|file| file.rsplit_once(" ("))
            .map_or(&self.file, |(path, _)| path)
    }

    /// Its name. A block has none, and is named by its place.
    pub fn label(&self) -> String {
        match (&*self.name, self.path()) {
            ("", "") => "(block)".to_owned(),
            ("", path) => format!("(block {path}:{})", self.line),
            (name, _) => name.to_owned(),
        }
    }
}

/// Maps each id of a table to its row.
fn index<R: Id>(table: &str, ids: impl Iterator<Item = i64>) -> Result<HashMap<i64, R>> {
    let mut rows = HashMap::default();
    for (row, id) in ids.enumerate() {
        if rows.insert(id, R::from_index(row)).is_some() {
            return Err(Error::new(format!("`{table}` has the id {id} twice")));
        }
    }
    Ok(rows)
}

fn find<R: Copy>(rows: &HashMap<i64, R>, column: &str, id: i64) -> Result<R> {
    rows.get(&id)
        .copied()
        .ok_or_else(|| Error::new(format!("`{column}` is {id} in a row, and nothing has that id")))
}

/// This leaves room in 63 bits to turn microseconds into nanoseconds, and to add two columns.
const MAX_COLUMN_SUM: u64 = 1 << 52;

/// Refuses a column whose sum could overflow later.
fn check_sums(tables: &Tables) -> Result<()> {
    for (name, rows) in tables.all() {
        let mut sums = vec![0_u64; rows.columns().len()];
        for (column, value) in
            (0..rows.len()).flat_map(|row| rows.values(row).into_iter().enumerate())
        {
            let Value::Integer(number) = value else { continue };
            sums[column] = sums[column].saturating_add(number.unsigned_abs());
            if sums[column] > MAX_COLUMN_SUM && !rows.columns()[column].0.ends_with("id") {
                return Err(Error::new(format!(
                    "the sum of `{name}.{}` is too large to be real",
                    rows.columns()[column].0
                )));
            }
        }
    }
    Ok(())
}

impl Run {
    pub(crate) fn new(mut tables: Tables) -> Result<Self> {
        if tables.profile.is_empty() {
            return Err(Error::new("it has no thread, so it is no whole MoarVM profile"));
        }
        check_sums(&tables)?;
        tables.number_collections();
        tables.calls.sort_by_key(|call| call.id);
        tables.routines.sort_by_key(|routine| routine.id);
        tables.types.sort_by_key(|kind| kind.id);
        tables.profile.sort_by_key(|thread| thread.thread_id);
        let calls: HashMap<i64, CallRow> = index("calls", tables.calls.iter().map(|call| call.id))?;
        let routines = index("routines", tables.routines.iter().map(|routine| routine.id))?;
        let types = index("types", tables.types.iter().map(|kind| kind.id))?;
        let link = |call: &Call| {
            let parent = call.parent_id.filter(|&parent| parent != call.id);
            if parent > Some(call.id) {
                return Err(Error::new(format!(
                    "the calls form no tree: the parent of {} comes after it",
                    call.id
                )));
            }
            let parent =
                parent.map(|parent| find(&calls, "calls.parent_id", parent)).transpose()?;
            Ok((parent, find(&routines, "calls.routine_id", call.routine_id)?))
        };
        let allocated = |row: &Allocation| {
            Ok((
                find(&calls, "allocations.call_id", row.call_id)?,
                find(&types, "allocations.type_id", row.type_id)?,
            ))
        };
        let links = tables.calls.iter().map(link).collect::<Result<_>>()?;
        let allocated = tables.allocations.iter().map(allocated).collect::<Result<_>>()?;
        tables
            .profile
            .iter()
            .filter_map(|thread| thread.root_node)
            .try_for_each(|root| find(&calls, "profile.root_node", root).map(drop))?;
        tables
            .deallocations
            .iter()
            .try_for_each(|row| find(&types, "deallocations.type_id", row.type_id).map(drop))?;
        let mut run = Self { tables, links, allocated, types, notes: Notes::default() };
        run.count_recursion()?;
        Ok(run)
    }

    pub(crate) fn with_notes(self, notes: Notes) -> Self {
        Self { notes, ..self }
    }

    /// What the recorder has added.
    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    /// Each reason why the profile is incomplete.
    pub fn gaps(&self) -> Vec<String> {
        let empty = self.tables.empty_columns().into_iter();
        let empty = empty.map(|column| format!("`{column}` is missing or 0 in every row"));
        empty.chain(self.missing_threads()).collect()
    }

    /// Sets each call's `rec_depth`: how many of its callers are calls of the same routine.
    fn count_recursion(&mut self) -> Result<()> {
        let (mut open, mut path) = (vec![0; self.tables.routines.len()], Vec::<CallRow>::new());
        for (row, &(parent, routine)) in self.links.iter().enumerate() {
            while let Some(done) = path.pop_if(|last| Some(*last) != parent) {
                open[self.routine_of(done).index()] -= 1;
            }
            if parent.is_some() && path.is_empty() {
                return Err(Error::new(format!(
                    "the calls are not in preorder, at {}",
                    self.tables.calls[row].id
                )));
            }
            self.tables.calls[row].rec_depth = open[routine.index()];
            open[routine.index()] += 1;
            path.push(CallRow::from_index(row));
        }
        Ok(())
    }

    /// Every call in preorder, with its caller and its routine.
    pub fn calls(
        &self,
    ) -> impl DoubleEndedIterator<Item = (CallRow, &Call, Option<CallRow>, RoutineRow)> {
        let rows = self.tables.calls.iter().zip(&self.links).enumerate();
        rows.map(|(row, (call, &(parent, routine)))| {
            (CallRow::from_index(row), call, parent, routine)
        })
    }

    /// The row of the call with this id.
    pub fn call_with_id(&self, id: i64) -> Option<CallRow> {
        self.tables.calls.binary_search_by_key(&id, |call| call.id).ok().map(CallRow::from_index)
    }

    /// The routine of a call.
    pub fn routine_of(&self, call: CallRow) -> RoutineRow {
        self.links[call.index()].1
    }

    /// A routine.
    pub fn routine(&self, row: RoutineRow) -> &Routine {
        &self.tables.routines[row.index()]
    }

    /// A type.
    pub fn kind(&self, row: TypeRow) -> &Type {
        &self.tables.types[row.index()]
    }

    /// The row of the type with this id.
    pub fn type_with_id(&self, id: i64) -> Option<TypeRow> {
        self.types.get(&id).copied()
    }

    /// Every row of `allocations`, with its call and its type.
    pub fn allocations(&self) -> impl Iterator<Item = (&Allocation, CallRow, TypeRow)> {
        self.tables
            .allocations
            .iter()
            .zip(&self.allocated)
            .map(|(row, &(call, kind))| (row, call, kind))
    }

    /// For each call, the id of its thread, if a thread has its root.
    pub fn threads_of_calls(&self) -> Vec<Option<i64>> {
        let roots: HashMap<i64, i64> = self
            .tables
            .profile
            .iter()
            .filter_map(|thread| Some((thread.root_node?, thread.thread_id)))
            .collect();
        let mut threads: Vec<Option<i64>> = Vec::new();
        for (_, call, parent, _) in self.calls() {
            threads.push(
                parent
                    .map_or_else(|| roots.get(&call.id).copied(), |parent| threads[parent.index()]),
            );
        }
        threads
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Thread;

    #[test]
    fn routines_are_named_and_told_from_rakudos_own() {
        for (name, file, label, is_users) in [
            ("f", "app.raku", "f", true),
            ("", "lib/A.rakumod (A)", "(block lib/A.rakumod:7)", true),
            ("map", "SETTING::src/core.c/Any.rakumod", "map", false),
            ("", "", "(block)", false),
        ] {
            let routine = Routine { id: 1, name: name.to_owned(), line: 7, file: file.to_owned() };
            assert_eq!((&*routine.label(), routine.is_users()), (label, is_users));
        }
    }

    /// Each call is `(id, parent, routine)`. There are the routines 0 and 1.
    #[test]
    fn calls_must_form_a_tree_in_preorder() {
        for (calls, depths_or_error) in [
            (&[(0, 0, 0), (1, 0, 1), (2, 1, 0), (3, 0, 1)][..], "[0, 0, 1, 0]"),
            (&[(0, 0, 0), (0, 0, 0)], "has the id 0 twice"),
            (&[(0, 1, 0), (1, 1, 0)], "the parent of 0 comes after it"),
            (&[(0, 0, 5)], "`calls.routine_id` is 5"),
            (&[(0, 0, 0), (1, 0, 0), (2, 0, 0), (3, 1, 0)], "not in preorder, at 3"),
        ] {
            let call = |&(id, parent, routine_id): &(i64, i64, i64)| Call {
                id,
                parent_id: Some(parent),
                routine_id,
                ..Call::default()
            };
            let tables = Tables {
                profile: vec![Thread::default()],
                routines: [0, 1].map(|id| Routine { id, ..Routine::default() }).into(),
                calls: calls.iter().map(call).collect(),
                ..Tables::default()
            };
            let found = match Run::new(tables) {
                Ok(run) => {
                    let depths: Vec<i64> = run.tables.calls.iter().map(|c| c.rec_depth).collect();
                    format!("{depths:?}")
                }
                Err(error) => error.to_string(),
            };
            assert!(found.contains(depths_or_error), "{found}");
        }
    }
}
