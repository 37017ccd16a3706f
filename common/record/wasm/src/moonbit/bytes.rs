//! The imports of `ffi-bytes`: arrays of bytes that the host holds for the guest.

use std::ops::Range;

use wasmtime::{Result, format_err};

use super::{Call, Handle, Import, Reply};

fn outside() -> wasmtime::Error {
    format_err!("an import of ffi-bytes was given an index outside its array")
}

/// The range that the parameters `start` and `len` give.
fn range(call: &Call<'_, '_>, start: usize, len: usize) -> Result<Range<usize>> {
    let (start, len) = (usize::try_from(call.int(start)?)?, usize::try_from(call.int(len)?)?);
    Ok(start..start + len)
}

/// A part of the array in the parameter `array`.
fn part<'a>(call: &'a mut Call<'_, '_>, array: usize, range: Range<usize>) -> Result<&'a mut [u8]> {
    call.bytes(array)?.get_mut(range).ok_or_else(outside)
}

pub(super) fn find(name: &str) -> Option<Import> {
    Some(match name {
        "new" => |c| c.make(Handle::Bytes(vec![0; usize::try_from(c.int(0)?)?].into())),
        "from_memory" => |c| {
            let (range, memory) = (range(c, 0, 1)?, c.state().bytes_memory.ok_or_else(outside)?);
            let bytes = memory.data(&*c.caller).get(range).ok_or_else(outside)?.to_vec();
            c.make(Handle::Bytes(bytes.into()))
        },
        "length" => |c| Ok(Reply::Int(c.bytes(0)?.len() as i64)),
        // As in a typed array of JavaScript, a byte outside it reads as 0, and is not written.
        "get" => |c| {
            let index = c.int(1)? as usize;
            Ok(Reply::Int(c.bytes(0)?.get(index).map_or(0, |&byte| byte.into())))
        },
        "set" => |c| {
            let (index, value) = (c.int(1)? as usize, c.int(2)? as u8);
            c.bytes(0)?.get_mut(index).into_iter().for_each(|byte| *byte = value);
            Ok(Reply::Nothing)
        },
        // (to, its offset, from, its offset, length)
        "copy" => |c| {
            let (to, from) = (range(c, 1, 4)?, range(c, 3, 4)?);
            let copied = part(c, 2, from)?.to_vec();
            part(c, 0, to)?.copy_from_slice(&copied);
            Ok(Reply::Nothing)
        },
        // (array, start, value, length)
        "fill" => |c| {
            let (range, value) = (range(c, 1, 3)?, c.int(2)? as u8);
            part(c, 0, range)?.fill(value);
            Ok(Reply::Nothing)
        },
        "equals" => |c| {
            let first = c.bytes(0)?.to_vec();
            Ok(Reply::Int((first == c.bytes(1)?).into()))
        },
        // (array, start, length), in UTF-16.
        "asString" => |c| {
            let range = range(c, 1, 2)?;
            let units =
                part(c, 0, range)?.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
            c.make(Handle::Text(units))
        },
        _ => return None,
    })
}
