//! The JSON form: the names by id, and then each thread with its nested call graph.

use profpipe_io::{Error, Result, Text};
use profpipe_json::{Json, Kind};
use profpipe_stream::{limits, lossy};

use crate::tables::{Rows, Tables, Value};

/// What a link holds until its key `id` is read. MoarVM's ids are not negative.
const NO_ID: i64 = -1;

/// Stores the next value under `column`, or skips it if the table has no such column.
fn set(json: &mut Json, rows: &mut dyn Rows, row: usize, column: Option<usize>) -> Result<()> {
    let Some(column) = column else { return json.skip() };
    let value = if rows.columns()[column].1 == "TEXT" {
        Value::Text(json.text()?)
    } else {
        Value::Integer(json.integer_or(0)?)
    };
    rows.set(row, column, value).ok_or_else(|| json.error("expected a number"))
}

fn lacks_id(json: &Json) -> Error {
    json.error("the object that ends here has no `id`").remedy("the file may be damaged")
}

/// Reads a flat object as a new row. If its table refers to types, its key `id` names the type.
fn read_row(json: &mut Json, rows: &mut dyn Rows) -> Result<usize> {
    let (row, mut unread_type) = (rows.add()?, rows.column(b"type_id"));
    json.object()?;
    while let Some(key) = json.key()? {
        let column = if key == b"id" { unread_type.take() } else { rows.column(key) };
        set(json, rows, row, column)?;
    }
    if unread_type.is_some() { Err(lacks_id(json)) } else { Ok(row) }
}

fn read_names(json: &mut Json, tables: &mut Tables) -> Result<()> {
    json.object()?;
    while let Some(key) = json.key()? {
        let id = lossy(key)
            .parse()
            .map_err(|_| json.error("a key here is no id, so it is no MoarVM profile"))?;
        if json.next_kind()? == Some(Kind::Object) {
            let row = read_row(json, &mut tables.routines)?;
            tables.routines[row].id = id;
        } else {
            let row = tables.types.add()?;
            tables.types[row].id = id;
            tables.types[row].name = json.text()?;
        }
    }
    Ok(())
}

/// Returns the id of the root. Calls are numbered in preorder, as in the SQL form.
fn read_call_graph(json: &mut Json, tables: &mut Tables) -> Result<i64> {
    let (root, mut path) = (tables.calls.len() as i64, Vec::<usize>::new());
    loop {
        if path.len() > limits::STACK_DEPTH {
            return Err(json.too_deep());
        }
        let mut row = tables.calls.add()?;
        tables.calls[row].id = row as i64;
        tables.calls[row].routine_id = NO_ID;
        // A root is its own parent.
        tables.calls[row].parent_id = Some(*path.last().unwrap_or(&row) as i64);
        json.object()?;
        // Read this call's keys, and then the remaining keys of its callers, until a callee begins.
        loop {
            match json.key()? {
                Some(b"callees") => json.array()?,
                Some(b"allocations") => {
                    json.each(|json| {
                        read_row(json, &mut tables.allocations)
                            .map(|added| tables.allocations[added].call_id = row as i64)
                    })?;
                    continue;
                }
                Some(key) => {
                    let column =
                        tables.calls.column(if key == b"id" { b"routine_id" } else { key });
                    set(json, &mut tables.calls, row, column)?;
                    continue;
                }
                None if tables.calls[row].routine_id == NO_ID => return Err(lacks_id(json)),
                None => {
                    let Some(caller) = path.pop() else { return Ok(root) };
                    row = caller;
                }
            }
            if json.element()? {
                path.push(row);
                break;
            }
        }
    }
}

fn read_gc(json: &mut Json, tables: &mut Tables) -> Result<()> {
    let (row, first) = (tables.gcs.add()?, tables.deallocations.len());
    json.object()?;
    while let Some(key) = json.key()? {
        if key == b"deallocs" {
            json.each(|json| read_row(json, &mut tables.deallocations).map(drop))?;
        } else {
            let column = tables.gcs.column(if key == b"sequence" { b"sequence_num" } else { key });
            set(json, &mut tables.gcs, row, column)?;
        }
    }
    tables.deallocations[first..]
        .iter_mut()
        .for_each(|freed| freed.gc_seq_num = tables.gcs[row].sequence_num);
    Ok(())
}

fn read_thread(json: &mut Json, tables: &mut Tables) -> Result<()> {
    let row = tables.profile.add()?;
    let first_gc = tables.gcs.len();
    let first_freed = tables.deallocations.len();
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"total_time" => tables.profile[row].total_time = json.integer()?,
            b"spesh_time" => tables.profile[row].spesh_time = json.integer()?,
            b"thread" => tables.profile[row].thread_id = json.integer()?,
            b"parent" => tables.profile[row].parent_thread_id = json.integer()?,
            b"start_time" => tables.profile[row].first_entry_time = json.integer()?,
            b"gcs" => json.each(|json| read_gc(json, tables))?,
            b"call_graph" => {
                tables.profile[row].root_node =
                    json.optional(|json| read_call_graph(json, tables))?
            }
            _ => json.skip()?,
        }
    }
    let id = tables.profile[row].thread_id;
    tables.gcs[first_gc..].iter_mut().for_each(|gc| gc.thread_id = id);
    tables.deallocations[first_freed..].iter_mut().for_each(|freed| freed.gc_thread_id = id);
    Ok(())
}

pub(crate) fn read(text: Text) -> Result<Tables> {
    let (mut json, mut tables) = (Json::new(text), Tables::default());
    json.array()?;
    if !json.element()? {
        return Err(Error::new("the array is empty, so it is no MoarVM profile"));
    }
    read_names(&mut json, &mut tables)?;
    while json.element()? {
        read_thread(&mut json, &mut tables)?;
    }
    match json.next_kind()? {
        Some(_) => Err(json
            .error("there is more after the profile")
            .remedy("give each profile as a file of its own")),
        None => Ok(tables),
    }
}
