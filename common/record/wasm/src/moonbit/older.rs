//! The imports that older versions of MoonBit's libraries use. Where a file cannot be used, these
//! trap instead of returning a status.

use std::io;

use wasmtime::{Result, format_err};

use super::{Call, Grants, Handle, Import, Reply, wrong_argument};

/// Calls `action` with the path in the first argument.
fn on_path<T>(
    call: &mut Call<'_, '_>,
    action: impl FnOnce(&Grants, &str) -> io::Result<T>,
) -> Result<T> {
    let path = call.text(0)?;
    action(&call.state().grants, &path).map_err(|error| format_err!("{path}: {error}"))
}

fn write(call: &mut Call<'_, '_>, bytes: &[u8]) -> Result<Reply> {
    on_path(call, |grants, path| grants.write(path, bytes)).and(Ok(Reply::Nothing))
}

pub(super) fn find(name: &str) -> Option<Import> {
    Some(match name {
        "read_file_to_string" => |c| {
            on_path(c, Grants::read).and_then(|read| c.make_text(&String::from_utf8_lossy(&read)))
        },
        "read_file_to_bytes" => {
            |c| on_path(c, Grants::read).and_then(|read| c.make(Handle::Bytes(read.into())))
        }
        "read_dir" => {
            |c| on_path(c, Grants::list).and_then(|names| c.make(Handle::Texts(names.into())))
        }
        "write_string_to_file" => |c| c.text(1).and_then(|text| write(c, text.as_bytes())),
        "write_bytes_to_file" => {
            |c| c.bytes(1).map(|bytes| bytes.to_vec()).and_then(|bytes| write(c, &bytes))
        }
        "create_dir" => |c| on_path(c, Grants::create_dir).and(Ok(Reply::Nothing)),
        "remove_file" => |c| on_path(c, Grants::remove_file).and(Ok(Reply::Nothing)),
        "remove_dir" => |c| on_path(c, Grants::remove_dir).and(Ok(Reply::Nothing)),
        "is_file" => {
            |c| Ok(Reply::Int(on_path(c, Grants::metadata).is_ok_and(|it| it.is_file()).into()))
        }
        "is_dir" => {
            |c| Ok(Reply::Int(on_path(c, Grants::metadata).is_ok_and(|it| it.is_dir()).into()))
        }
        "jsvalue_is_string" => {
            |c| Ok(Reply::Int(matches!(c.handle(0), Ok(Handle::Text(_))).into()))
        }
        "array_len" => |c| match c.handle(0)? {
            Handle::Texts(texts) => Ok(Reply::Int(texts.len() as i64)),
            _ => Err(wrong_argument()),
        },
        "array_get" => |c| match (c.int(1)? as usize, c.handle(0)?) {
            (index, Handle::Texts(texts)) => {
                let text = texts.get(index).cloned().ok_or_else(wrong_argument)?;
                c.make_text(&text)
            }
            _ => Err(wrong_argument()),
        },
        _ => return None,
    })
}
