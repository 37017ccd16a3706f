//! The instructions of a function, from a file that is checked to be the one that was recorded.

mod native;
mod wasm;

use std::ops::Range;
use std::path::Path;

use profpipe_symbols::{CodeId, Locator, SourceFrame};

/// Whether a stack may hold the address after an instruction in place of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// It is a call in machine code.
    Call,
    /// It is anything else.
    Other,
}

/// One instruction.
pub struct Instruction {
    /// As objdump gives them. For WebAssembly they are offsets in the recorded module.
    pub addresses: Range<u64>,
    /// Its text.
    pub text: String,
    /// Whether it is a call.
    pub flow: Flow,
    /// Where it comes from, innermost inlined function first.
    pub frames: Vec<SourceFrame>,
}

/// The code of one object.
pub trait Code {
    /// The address of the byte at `offset` of the file that was recorded.
    fn address_of(&self, offset: u64) -> Option<u64>;

    /// The instructions of the function that has `address`, in order.
    fn function_at(&self, address: u64) -> Option<Vec<Instruction>>;
}

/// Opens the object that was recorded as `path` with `build_id`, or the first of `given` that is the
/// same build. An object with no build id cannot be checked, so only a given file of its name will do.
///
/// # Errors
/// Says why there is no such file.
pub fn open(
    path: &Path,
    build_id: &str,
    given: &[&Path],
    locator: &Locator,
) -> Result<Box<dyn Code>, String> {
    let open = |path: &Path| match CodeId::parse(build_id) {
        Some(id) => wasm::open(path, id),
        None => native::open(path, build_id, locator),
    };
    let not_given =
        if given.is_empty() { "" } else { ", and no file that was given is that build" };
    let mut given =
        given.iter().filter(|it| !build_id.is_empty() || it.file_name() == path.file_name());
    match given.find_map(|it| open(it).ok()) {
        Some(code) => Ok(code),
        None if build_id.is_empty() => {
            Err("it has no build id, so no file is known to be the one that ran".to_owned())
        }
        None => open(path).map_err(|why| why + not_given),
    }
}

const OTHER_BUILD: &str = "that file is another build than the one that ran";
const NOT_FOUND: &str = "there is no such file";
