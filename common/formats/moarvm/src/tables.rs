//! The seven tables, with the names that MoarVM's SQL gives their columns.
#![allow(missing_docs, reason = "moarvm-stats(1) describes the columns")]

use profpipe_io::{Error, Result};
use profpipe_stream::limits;

/// One cell, in any form of profile.
#[derive(Clone, Debug, Default)]
pub(crate) enum Value {
    #[default]
    Null,
    Integer(i64),
    Text(String),
}

/// What a column holds. A missing count is 0.
pub(crate) trait Cell: Sized {
    const SQL_TYPE: &'static str;
    fn from_value(value: Value) -> Option<Self>;
    fn to_value(&self) -> Value;
}

impl Cell for Option<i64> {
    const SQL_TYPE: &'static str = "INT";

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            Value::Integer(number) => Some(Some(number)),
            Value::Text(text) => text.parse().ok().map(Some),
        }
    }

    fn to_value(&self) -> Value {
        self.map_or(Value::Null, Value::Integer)
    }
}

impl Cell for i64 {
    const SQL_TYPE: &'static str = "INT";

    fn from_value(value: Value) -> Option<Self> {
        Option::<i64>::from_value(value).map(Option::unwrap_or_default)
    }

    fn to_value(&self) -> Value {
        Value::Integer(*self)
    }
}

impl Cell for String {
    const SQL_TYPE: &'static str = "TEXT";

    fn from_value(value: Value) -> Option<Self> {
        Some(match value {
            Value::Null => Self::new(),
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => text,
        })
    }

    fn to_value(&self) -> Value {
        Value::Text(self.clone())
    }
}

/// A table's rows, whatever their type.
pub(crate) trait Rows {
    /// The names and SQL types of the columns.
    fn columns(&self) -> &'static [(&'static str, &'static str)];
    fn len(&self) -> usize;
    fn push_default(&mut self);
    /// Sets a cell, or returns `None` if the column takes numbers and `value` is not one.
    fn set(&mut self, row: usize, column: usize, value: Value) -> Option<()>;
    fn values(&self, row: usize) -> Vec<Value>;

    fn column(&self, name: &[u8]) -> Option<usize> {
        self.columns()
            .iter()
            .position(|(name_of_column, _)| name_of_column.as_bytes().eq_ignore_ascii_case(name))
    }

    /// Adds an empty row, and returns its index.
    fn add(&mut self) -> Result<usize> {
        if self.len() == limits::TABLE_ENTRIES {
            return Err(Error::new(format!(
                "a table has more rows than the limit of {}",
                limits::TABLE_ENTRIES
            )));
        }
        self.push_default();
        Ok(self.len() - 1)
    }
}

macro_rules! tables {
    ($($table:ident: $row:ident { $($column:ident: $type:ty),* })*) => {
        $(
            #[derive(Clone, Debug, Default)]
            pub struct $row { $(pub $column: $type),* }

            impl Rows for Vec<$row> {
                fn columns(&self) -> &'static [(&'static str, &'static str)] {
                    &[$((stringify!($column), <$type>::SQL_TYPE)),*]
                }

                fn len(&self) -> usize {
                    Vec::len(self)
                }

                fn push_default(&mut self) {
                    self.push($row::default());
                }

                fn set(&mut self, row: usize, column: usize, value: Value) -> Option<()> {
                    const SETTERS: &[fn(&mut $row, Value) -> Option<()>] =
                        &[$(|row, value| Cell::from_value(value).map(|cell| row.$column = cell)),*];
                    SETTERS[column](&mut self[row], value)
                }

                fn values(&self, row: usize) -> Vec<Value> {
                    vec![$(self[row].$column.to_value()),*]
                }
            }
        )*

        #[derive(Debug, Default)]
        pub struct Tables { $(pub $table: Vec<$row>),* }

        impl Tables {
            pub(crate) fn all(&self) -> [(&'static str, &dyn Rows); 7] {
                [$((stringify!($table), &self.$table)),*]
            }

            pub(crate) fn named(&mut self, name: &str) -> Option<&mut dyn Rows> {
                match name {
                    $(stringify!($table) => Some(&mut self.$table),)*
                    _ => None,
                }
            }
        }
    };
}

tables! {
    routines: Routine { id: i64, name: String, line: i64, file: String }
    types: Type { id: i64, name: String, extra_info: String, type_links: String }
    profile: Thread {
        total_time: i64, spesh_time: i64, thread_id: i64, parent_thread_id: i64,
        root_node: Option<i64>, first_entry_time: i64
    }
    calls: Call {
        id: i64, parent_id: Option<i64>, routine_id: i64, osr: i64, spesh_entries: i64,
        jit_entries: i64, inlined_entries: i64, inclusive_time: i64, exclusive_time: i64,
        entries: i64, deopt_one: i64, deopt_all: i64, rec_depth: i64, first_entry_time: i64,
        highest_child_id: i64
    }
    allocations: Allocation {
        call_id: i64, type_id: i64, spesh: i64, jit: i64, count: i64, replaced: i64
    }
    gcs: Gc {
        time: i64, retained_bytes: i64, promoted_bytes: i64, gen2_roots: i64,
        stolen_gen2_roots: i64, full: i64, responsible: i64, cleared_bytes: i64, start_time: i64,
        sequence_num: i64, thread_id: i64
    }
    deallocations: Deallocation {
        gc_seq_num: i64, gc_thread_id: i64, type_id: i64, nursery_fresh: i64, nursery_seen: i64,
        gen2: i64
    }
}

impl Type {
    /// The bytes of one object, without what it points to. The JSON form does not have it.
    pub fn managed_size(&self) -> Option<i64> {
        let info: serde_json::Value = serde_json::from_str(&self.extra_info).ok()?;
        // The writer quotes it now and then.
        info["managed_size"].as_i64().or_else(|| info["managed_size"].as_str()?.parse().ok())
    }
}
