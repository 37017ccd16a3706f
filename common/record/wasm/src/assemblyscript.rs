//! The imports that AssemblyScript's standard library expects from `env`.

use std::io::{self, Write};

use wasmtime::{Extern, Result, format_err};

use crate::moonbit::{Call, Import, Reply};

use crate::inputs::{monotonic_time, wall_time};

/// The string that a parameter points to. It is in UTF-16, after its length in bytes.
fn text(call: &mut Call<'_, '_>, index: usize) -> Result<String> {
    let address = call.int(index)? as u32 as usize;
    let Some(memory) = call.caller.get_export("memory").and_then(Extern::into_memory) else {
        return Ok("(a string in a memory that is not exported)".to_owned());
    };
    let read = || {
        let (before, after) = memory.data(&*call.caller).split_at_checked(address)?;
        let (units, _) =
            after.get(..u32::from_le_bytes(*before.last_chunk()?) as usize)?.as_chunks();
        Some(String::from_utf16_lossy(
            &units.iter().copied().map(u16::from_le_bytes).collect::<Vec<u16>>(),
        ))
    };
    Ok(read().unwrap_or_else(|| "null".to_owned()))
}

fn print(mut out: impl Write, line: &str) -> Result<Reply> {
    writeln!(out, "{line}")?;
    Ok(Reply::Nothing)
}

/// `trace(message, count, ...numbers)`
fn trace(call: &mut Call<'_, '_>) -> Result<Reply> {
    let numbers = call.params.iter().skip(2).take(call.int(1)? as usize).filter_map(|it| it.f64());
    let numbers: String = numbers.map(|number| format!(" {number}")).collect();
    print(io::stdout(), &format!("{}{numbers}", text(call, 0)?))
}

/// What an import with this many parameters does, if it is one of AssemblyScript's.
pub(crate) fn find(module: &str, name: &str, params: usize) -> Option<Import> {
    Some(match (module, name, params) {
        ("env", "abort", 4) => {
            |c| Err(format_err!("{} in {}:{}:{}", text(c, 0)?, text(c, 1)?, c.int(2)?, c.int(3)?))
        }
        ("env", "trace", 7) => trace,
        ("env", "seed", 0) => |_| Ok(Reply::Float(f64::from(fastrand::u32(1..)))),
        ("env", "Math.random", 0) => |_| Ok(Reply::Float(fastrand::f64())),
        ("env", "Date.now", 0) => |_| Ok(Reply::Float(wall_time().as_millis() as f64)),
        ("env", "performance.now", 0) => |_| Ok(Reply::Float(monotonic_time().as_secs_f64() * 1e3)),
        ("env", "console.log" | "console.info" | "console.debug", 1) => {
            |c| print(io::stdout(), &text(c, 0)?)
        }
        ("env", "console.warn" | "console.error", 1) => |c| print(io::stderr(), &text(c, 0)?),
        ("env", "console.assert", 2) => |c| match c.int(0)? {
            0 => print(io::stderr(), &format!("Assertion failed: {}", text(c, 1)?)),
            _ => Ok(Reply::Nothing),
        },
        // These print a label with the time since the first of them, from which lengths follow.
        ("env", "console.time" | "console.timeLog" | "console.timeEnd", 1) => {
            |c| print(io::stdout(), &format!("{}: at {:.3?}", text(c, 0)?, monotonic_time()))
        }
        _ => return None,
    })
}
