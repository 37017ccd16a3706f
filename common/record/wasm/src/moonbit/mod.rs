//! The imports that MoonBit's own runner supplies.
//!
//! Strings and arrays cross as handles that are built or read one element at a time. Each import
//! is defined with the type that the module gives it, since compilers differ in the details.

mod bytes;
mod files;
mod older;

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use wasmtime::{
    Caller, ExnRef, ExnRefPre, ExnType, ExternRef, Memory, Result, Tag, Val, format_err,
};
use wasmtime_wasi::I32Exit;

use crate::Host;
pub(crate) use files::Grants;

/// The one import that is a memory.
pub(crate) const BYTES_MEMORY: (&str, &str) = ("ffi-bytes", "memory");
const END_OF_STRINGS: &str = "ffi_end_of_/string_array";
const STDOUT: i64 = 1;
const STDERR: i64 = 2;
const HIGH_SURROGATES: std::ops::Range<u16> = 0xd800..0xdc00;

/// A value of the host that the guest holds as an `externref`.
#[derive(Clone)]
enum Handle {
    Text(VecDeque<u16>),
    Bytes(VecDeque<u8>),
    Texts(VecDeque<String>),
    Instant(Duration),
    Random(Box<StdRng>),
}

pub(crate) struct MoonBitState {
    argv: Vec<String>,
    variables: Vec<(String, String)>,
    grants: Grants,
    pub tag: Option<Tag>,
    pub bytes_memory: Option<Memory>,
    /// The first half of a surrogate pair that is being printed.
    high_surrogate: Option<u16>,
    file_content: Vec<u8>,
    dir_files: Vec<String>,
    error: String,
}

impl MoonBitState {
    pub fn new(argv: Vec<String>, variables: Vec<(String, String)>, grants: Grants) -> Self {
        let (file_content, dir_files, error) = Default::default();
        Self {
            argv,
            variables,
            grants,
            tag: None,
            bytes_memory: None,
            high_surrogate: None,
            file_content,
            dir_files,
            error,
        }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

pub(crate) enum Reply {
    Nothing,
    Int(i64),
    Float(f64),
    Reference(Val),
}

/// One call of an import.
pub(crate) struct Call<'a, 'c> {
    pub caller: &'a mut Caller<'c, Host>,
    pub params: &'a [Val],
}

fn wrong_argument() -> wasmtime::Error {
    format_err!("an import of MoonBit's was given the wrong kind of argument")
}

impl Call<'_, '_> {
    fn state(&mut self) -> &mut MoonBitState {
        &mut self.caller.data_mut().moonbit
    }

    pub fn int(&self, index: usize) -> Result<i64> {
        self.params
            .get(index)
            .and_then(|param| param.i32().map(i64::from).or(param.i64()))
            .ok_or_else(wrong_argument)
    }

    fn handle(&mut self, index: usize) -> Result<&mut Handle> {
        let Some(Val::ExternRef(Some(reference))) = self.params.get(index) else {
            return Err(wrong_argument());
        };
        reference
            .data_mut(&mut *self.caller)?
            .and_then(|data| data.downcast_mut())
            .ok_or_else(wrong_argument)
    }

    pub fn text(&mut self, index: usize) -> Result<String> {
        let Handle::Text(units) = self.handle(index)? else { return Err(wrong_argument()) };
        Ok(String::from_utf16_lossy(units.make_contiguous()))
    }

    fn bytes(&mut self, index: usize) -> Result<&mut [u8]> {
        let Handle::Bytes(bytes) = self.handle(index)? else { return Err(wrong_argument()) };
        Ok(bytes.make_contiguous())
    }

    fn make(&mut self, handle: Handle) -> Result<Reply> {
        // A full heap gives the value back, to be tried again after a collection.
        let made = match ExternRef::new(&mut *self.caller, handle) {
            Err(error) => {
                let (handle, full) =
                    error.downcast::<wasmtime::GcHeapOutOfMemory<Handle>>()?.take_inner();
                self.caller.gc(Some(&full))?;
                ExternRef::new(&mut *self.caller, handle)?
            }
            Ok(made) => made,
        };
        Ok(Reply::Reference(Val::ExternRef(Some(made))))
    }

    fn make_text(&mut self, text: &str) -> Result<Reply> {
        self.make(Handle::Text(text.encode_utf16().collect()))
    }

    /// Calls `action` with the path in the first argument. If it fails, the guest gets -1, and can
    /// ask `get_error_message` for the cause.
    fn on_path(
        &mut self,
        action: impl FnOnce(&mut MoonBitState, &str) -> io::Result<i64>,
    ) -> Result<Reply> {
        let path = self.text(0)?;
        let state = self.state();
        Ok(Reply::Int(action(state, &path).unwrap_or_else(|error| {
            state.error = format!("{path}: {error}");
            -1
        })))
    }
}

fn write_char(fd: i64, c: char) -> Result<Reply> {
    let mut buffer = [0; 4];
    let bytes = c.encode_utf8(&mut buffer).as_bytes();
    if fd == STDERR { io::stderr().write_all(bytes) } else { io::stdout().write_all(bytes) }?;
    Ok(Reply::Nothing)
}

fn print_utf16_unit(call: &mut Call<'_, '_>) -> Result<Reply> {
    let value = call.int(0)?;
    let (unit, high) = (value as u16, call.state().high_surrogate.take());
    if let Some(whole) = char::from_u32(value as u32).filter(|_| value > u16::MAX.into()) {
        return write_char(STDOUT, whole);
    }
    let starts_pair = HIGH_SURROGATES.contains(&unit);
    call.state().high_surrogate = starts_pair.then_some(unit);
    for c in char::decode_utf16(high.into_iter().chain((!starts_pair).then_some(unit))) {
        write_char(STDOUT, c.unwrap_or(char::REPLACEMENT_CHARACTER))?;
    }
    Ok(Reply::Nothing)
}

fn read_char(call: &mut Call<'_, '_>) -> Result<Reply> {
    let mut bytes = Vec::new();
    #[expect(clippy::unbuffered_bytes, reason = "standard input has its own buffer")]
    for byte in call.caller.data().stdin().bytes() {
        bytes.push(byte?);
        let is_incomplete = str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_none());
        if !is_incomplete {
            break;
        }
    }
    Ok(Reply::Int(
        String::from_utf8_lossy(&bytes).chars().next().map_or(-1, |c| u32::from(c).into()),
    ))
}

pub(crate) type Import = fn(&mut Call<'_, '_>) -> Result<Reply>;

/// What an import does, if it is one of MoonBit's.
pub(crate) fn find(module: &str, name: &str) -> Option<Import> {
    let module = module
        .strip_prefix("__moonbit_")
        .and_then(|m| m.strip_suffix("_unstable"))
        .unwrap_or(module);
    Some(match (module, name) {
        ("spectest", "print_char") => print_utf16_unit,
        ("spectest" | "io", "read_char") => read_char,
        ("io", "write_char") => {
            |c| write_char(c.int(0)?, char::from_u32(c.int(1)? as u32).unwrap_or('\u{fffd}'))
        }
        ("io", "flush") => |_| Ok(io::stdout().flush().map(|()| Reply::Nothing)?),
        ("io", "read_bytes_from_stdin") => |c| {
            let mut bytes = Vec::new();
            c.caller.data().stdin().read_to_end(&mut bytes)?;
            c.make(Handle::Bytes(bytes.into()))
        },
        ("sys", "exit") | ("wasi_snapshot_preview1", "proc_exit") => {
            |c| Err(I32Exit(c.int(0)? as i32).into())
        }
        ("sys", "is_windows") => |_| Ok(Reply::Int(0)),
        ("time", "now") => |_| Ok(Reply::Int(crate::inputs::wall_time().as_millis() as i64)),
        ("time", "instant_now") => |c| c.make(Handle::Instant(crate::inputs::monotonic_time())),
        ("time", "instant_elapsed_as_secs_f64") => |c| match c.handle(0)? {
            Handle::Instant(start) => {
                Ok(Reply::Float((crate::inputs::monotonic_time() - *start).as_secs_f64()))
            }
            _ => Err(wrong_argument()),
        },
        ("rand", "stdrng_seed_from_u64") => {
            |c| c.make(Handle::Random(StdRng::seed_from_u64(c.int(0)? as u64).into()))
        }
        ("rand", "stdrng_gen_range") => |c| match (c.int(1)?, c.handle(0)?) {
            (bound @ 1.., Handle::Random(random)) => {
                Ok(Reply::Int(random.gen_range(0..bound as i32).into()))
            }
            _ => Err(wrong_argument()),
        },
        ("exception", "throw") => |c| {
            let tag = c
                .state()
                .tag
                .ok_or_else(|| format_err!("the program threw, and imports no tag"))?;
            let kind = ExnType::from_tag_type(&tag.ty(&*c.caller))?;
            let allocator = ExnRefPre::new(&mut *c.caller, kind);
            let exception = ExnRef::new(&mut *c.caller, &allocator, &tag, &[])?;
            wasmtime::AsContextMut::as_context_mut(c.caller).throw(exception)
        },
        ("fs", _) => {
            return [handles, environment, files, older::find].iter().find_map(|find| find(name));
        }
        ("ffi-bytes", _) => return bytes::find(name),
        _ => return None,
    })
}

/// What to tell the user, if `import` is of a part of moonrun that we do not have.
pub(crate) fn unsupplied_package(import: &str) -> Option<String> {
    let packages = [
        ("moonbitlang/async.", "moonbitlang/async"),
        ("moonbit_v0.", "moonbitlang/async"),
        ("moonbitlang/sqlite.", "moonbitlang/sqlite"),
        ("moonbit:ffi/memory-sanitizer.", "the memory sanitizer"),
    ];
    let (_, package) = packages.iter().find(|(module, _)| import.starts_with(module))?;
    Some(format!(
        "it uses {package}, which only moonrun supplies, and will trap when it calls that; profile its native build with native-sample or native-alloc"
    ))
}

fn handles(name: &str) -> Option<Import> {
    Some(match name {
        "begin_create_string" => |c| c.make_text(""),
        "begin_create_byte_array" => |c| c.make(Handle::Bytes(VecDeque::new())),
        "string_append_char" | "byte_array_append_byte" => |c| {
            match (c.int(1)?, c.handle(0)?) {
                (unit, Handle::Text(units)) => units.push_back(unit as u16),
                (byte, Handle::Bytes(bytes)) => bytes.push_back(byte as u8),
                _ => return Err(wrong_argument()),
            }
            Ok(Reply::Nothing)
        },
        // A builder may be added to after it has been finished, and a reader gets used up.
        "finish_create_string"
        | "finish_create_byte_array"
        | "begin_read_string"
        | "begin_read_byte_array"
        | "begin_read_string_array" => |c| {
            let copy = c.handle(0)?.clone();
            c.make(copy)
        },
        "string_read_char" | "byte_array_read_byte" | "string_array_read_string" => {
            |c| match c.handle(0)? {
                Handle::Text(units) => Ok(Reply::Int(units.pop_front().map_or(-1, i64::from))),
                Handle::Bytes(bytes) => Ok(Reply::Int(bytes.pop_front().map_or(-1, i64::from))),
                Handle::Texts(texts) => {
                    let text = texts.pop_front();
                    c.make_text(text.as_deref().unwrap_or(END_OF_STRINGS))
                }
                _ => Err(wrong_argument()),
            }
        }
        "finish_read_string" | "finish_read_byte_array" | "finish_read_string_array" => {
            |_| Ok(Reply::Nothing)
        }
        _ => return None,
    })
}

fn environment(name: &str) -> Option<Import> {
    Some(match name {
        "args_get" => |c| {
            let argv = c.state().argv.clone();
            c.make(Handle::Texts(argv.into()))
        },
        // Granted folders are relative to it, and the real path must not leak to the guest.
        "current_dir" => |c| c.make_text("."),
        "get_env_var" | "env_get_var" => |c| {
            let name = c.text(0)?;
            let value = c.state().variable(&name).unwrap_or("").to_owned();
            c.make_text(&value)
        },
        "get_env_var_exists" => {
            |c| c.text(0).map(|name| Reply::Int(c.state().variable(&name).is_some().into()))
        }
        "get_env_vars" => |c| {
            let flat = c.state().variables.iter().cloned().flat_map(<[String; 2]>::from).collect();
            c.make(Handle::Texts(flat))
        },
        "set_env_var" | "unset_env_var" => |c| {
            let (name, value) = (c.text(0)?, (c.params.len() > 1).then(|| c.text(1)).transpose()?);
            c.state().variables.retain(|(key, _)| *key != name);
            c.state().variables.extend(value.map(|value| (name, value)));
            Ok(Reply::Nothing)
        },
        _ => return None,
    })
}

fn files(name: &str) -> Option<Import> {
    Some(match name {
        "read_file_to_bytes_new" => |c| {
            c.on_path(|s, path| s.grants.read(path).map(|read| s.file_content = read).and(Ok(0)))
        },
        "read_dir_new" => {
            |c| c.on_path(|s, path| s.grants.list(path).map(|names| s.dir_files = names).and(Ok(0)))
        }
        "write_bytes_to_file_new" => |c| {
            let bytes = c.bytes(1)?.to_vec();
            c.on_path(|s, path| s.grants.write(path, &bytes).and(Ok(0)))
        },
        "create_dir_new" => |c| c.on_path(|s, path| s.grants.create_dir(path).and(Ok(0))),
        "remove_file_new" => |c| c.on_path(|s, path| s.grants.remove_file(path).and(Ok(0))),
        "remove_dir_new" => |c| c.on_path(|s, path| s.grants.remove_dir(path).and(Ok(0))),
        "is_file_new" => |c| c.on_path(|s, path| Ok(s.grants.metadata(path)?.is_file().into())),
        "is_dir_new" => |c| c.on_path(|s, path| Ok(s.grants.metadata(path)?.is_dir().into())),
        "path_exists" => |c| c.on_path(|s, path| Ok(s.grants.metadata(path).is_ok().into())),
        "get_file_content" => |c| {
            let bytes = c.state().file_content.clone();
            c.make(Handle::Bytes(bytes.into()))
        },
        "get_dir_files" => |c| {
            let names = c.state().dir_files.clone();
            c.make(Handle::Texts(names.into()))
        },
        "get_error_message" => |c| {
            let message = c.state().error.clone();
            c.make_text(&message)
        },
        _ => return None,
    })
}
