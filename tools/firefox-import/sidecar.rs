//! The `.syms.json` file that samply writes beside a profile.

use std::path::PathBuf;

use foldhash::HashMap;
use profpipe_cli::Inputs;
use profpipe_io::{Error, Format, Result};
use profpipe_json::Json;
use profpipe_symbols::{SourceFrame, name_outermost};

use crate::tables::Library;

/// An index of the strings that names none of them.
const NO_STRING: i64 = -1;

struct Position {
    /// These two are indexes of the strings.
    function: i64,
    file: i64,
    line: i64,
}

#[derive(Default)]
struct Symbol {
    start: i64,
    size: i64,
    name: i64,
    /// Innermost first. samply keeps those of the first address that it looked up in the symbol.
    frames: Vec<Position>,
    first_address: Option<i64>,
}

#[derive(Default)]
pub struct Object {
    debug_id: String,
    code_id: String,
    symbols: Vec<Symbol>,
    /// An index of `symbols`, by address.
    known: HashMap<i64, i64>,
    /// The indexes of `symbols`, by their starts.
    in_order: Vec<usize>,
    /// An index of `Sidecar::strings`.
    strings: usize,
}

#[derive(Default)]
pub struct Sidecar {
    objects: Vec<Object>,
    strings: Vec<Vec<String>>,
}

/// The 32 digits of an id, without the dashes and the age that some spellings add.
fn digits(id: &str) -> String {
    id.chars().filter(char::is_ascii_hexdigit).take(32).collect::<String>().to_lowercase()
}

impl Sidecar {
    pub fn read(files: Vec<PathBuf>) -> Result<Self> {
        let mut sidecar = Self::default();
        if files.is_empty() {
            return Ok(sidecar);
        }
        profpipe_json::each_document(Inputs { files }, Format::Firefox, |json| {
            let (mut strings, number) = (None, sidecar.strings.len());
            json.object()?;
            while let Some(key) = json.key()? {
                match key {
                    b"string_table" => strings = Some(json.list(Json::text)?),
                    b"data" => sidecar.objects.extend(json.list(|json| read_object(json, number))?),
                    _ => json.skip()?,
                }
            }
            let missing =
                || Error::new("it has no `string_table`, so it is no .syms.json file of samply");
            sidecar.strings.push(strings.ok_or_else(missing)?);
            Ok(())
        })?;
        Ok(sidecar)
    }

    pub fn object(&self, library: &Library) -> Option<&Object> {
        let debug_id = digits(&library.breakpad_id);
        self.objects.iter().find(|object| {
            (!library.code_id.is_empty() && object.code_id == library.code_id)
                || (debug_id.contains(|digit| digit != '0') && object.debug_id == debug_id)
        })
    }

    /// What runs at `address`, innermost first.
    pub fn frames(&self, object: &Object, address: i64) -> Option<Vec<SourceFrame>> {
        let string =
            |index: i64| self.strings[object.strings].get(usize::try_from(index).ok()?).cloned();
        let exact = object
            .known
            .get(&address)
            .and_then(|&index| object.symbols.get(usize::try_from(index).ok()?));
        let enclosing = || {
            let after =
                object.in_order.partition_point(|&index| object.symbols[index].start <= address);
            let symbol = &object.symbols[object.in_order[after.checked_sub(1)?]];
            (address.saturating_sub(symbol.start) < symbol.size).then_some(symbol)
        };
        let frame = |&Position { function, file, line }: &Position| SourceFrame {
            name: string(function).unwrap_or_default(),
            file: string(file).unwrap_or_default(),
            line: line.try_into().unwrap_or(0),
            declaration: None,
        };
        let symbol = exact.or_else(enclosing)?;
        let mut frames: Vec<SourceFrame> = symbol.frames.iter().map(frame).collect();
        // At any other address, the inlined frames and the line would be wrong.
        if symbol.first_address != Some(address) {
            frames = frames
                .pop()
                .map(|outermost| SourceFrame { line: 0, ..outermost })
                .into_iter()
                .collect();
        }
        name_outermost(&mut frames, &string(symbol.name)?);
        Some(frames)
    }
}

fn read_object(json: &mut Json, strings: usize) -> Result<Object> {
    let mut object = Object { strings, ..Object::default() };
    let mut known: Vec<(i64, i64)> = Vec::new();
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"debug_id" => object.debug_id = digits(&json.text()?),
            b"code_id" => object.code_id = json.text()?.to_lowercase(),
            b"symbol_table" => object.symbols = json.list(read_symbol)?,
            b"known_addresses" => json.each(|json| match json.list(Json::integer)?[..] {
                [address, index] => {
                    known.push((address, index));
                    Ok(())
                }
                _ => Err(json.error("a known address needs an address and an index")),
            })?,
            _ => json.skip()?,
        }
    }
    for &(address, index) in &known {
        if let Some(symbol) =
            usize::try_from(index).ok().and_then(|index| object.symbols.get_mut(index))
        {
            symbol.first_address.get_or_insert(address);
        }
    }
    object.known = known.into_iter().collect();
    object.in_order = (0..object.symbols.len()).collect();
    object.in_order.sort_by_key(|&index| object.symbols[index].start);
    Ok(object)
}

fn read_symbol(json: &mut Json) -> Result<Symbol> {
    let mut symbol = Symbol { name: NO_STRING, ..Symbol::default() };
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"rva" => symbol.start = json.integer()?,
            b"size" => symbol.size = json.integer_or(0)?,
            b"symbol" => symbol.name = json.integer()?,
            b"frames" => symbol.frames = json.list(read_position)?,
            _ => json.skip()?,
        }
    }
    Ok(symbol)
}

fn read_position(json: &mut Json) -> Result<Position> {
    let mut position = Position { function: NO_STRING, file: NO_STRING, line: 0 };
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"function" => position.function = json.integer_or(NO_STRING)?,
            b"file" => position.file = json.integer_or(NO_STRING)?,
            b"line" => position.line = json.integer_or(0)?,
            _ => json.skip()?,
        }
    }
    Ok(position)
}
