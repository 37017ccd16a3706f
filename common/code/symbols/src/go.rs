//! Go's `pclntab`, from Go 1.18 on: the table from which its runtime prints stack traces. It is in
//! every Go program, stripped or not, and has names, lines, inlined calls and frame sizes.
//!
//! A header points to tables of names and files, and to a sorted list of functions. Each function
//! points to programs that give a value (a line, a file, a frame size) for each of its addresses.

use std::ops::Range;
use std::sync::OnceLock;

use object::{Object, ObjectSection};

use crate::shared_bytes::SharedBytes;
use crate::{Binary, SourceFrame};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

// Offsets in the record of a function.
const FUNC_NAME: usize = 4;
const FUNC_FRAME_SIZES: usize = 16;
const FUNC_FILES: usize = 20;
const FUNC_LINES: usize = 24;
const FUNC_PROGRAM_COUNT: usize = 28;
const FUNC_UNIT: usize = 32;
/// Which of a function's further programs gives the inlined call that an address is in.
const INLINE_INDEX_PROGRAM: usize = 2;
/// Which of a function's further data is its list of inlined calls.
const INLINE_TREE_DATA: usize = 3;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;

/// The word of the runtime's `moduledata` that holds the address of the first function.
const MODULE_TEXT_WORD: usize = 22;
/// The words among which it has the base of all functions' data. Which one differs by version.
const MODULE_DATA_BASE_WORDS: Range<usize> = 38..46;
/// This many lists of inlined calls must make sense before a base is believed.
const TREES_TO_CHECK: usize = 32;
const MAX_INLINE_DEPTH: usize = 1000;

/// What differs between the two versions of the table.
#[derive(Clone, Copy)]
struct Layout {
    /// The size of a function's record, which ends in its flags, a pad and the count of its data.
    func_bytes: usize,
    call_bytes: usize,
    /// Offsets in the record of an inlined call.
    call_name: usize,
    call_site: usize,
}

const LAYOUT_1_18: Layout = Layout { func_bytes: 40, call_bytes: 20, call_name: 12, call_site: 16 };
const LAYOUT_1_20: Layout = Layout { func_bytes: 44, call_bytes: 16, call_name: 4, call_site: 8 };

/// How a Go function's caller is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GoFrame {
    /// The function has this many bytes on the stack.
    Size(u32),
    /// It starts a goroutine or a thread.
    Outermost,
    /// It switches stacks, so its frame size means nothing.
    SwitchesStacks,
}

pub(crate) struct GoTable {
    binary: Binary,
    table: SharedBytes,
    layout: Layout,
    /// The length of the shortest instruction.
    quantum: u64,
    text: u64,
    count: usize,
    // Where each part starts in `table`.
    names: usize,
    units: usize,
    files: usize,
    programs: usize,
    functions: usize,
    /// The words of `moduledata`.
    module: Vec<u64>,
    data_base: OnceLock<Option<u64>>,
}

#[derive(Clone, Copy)]
struct Function {
    entry: u64,
    len: u64,
    /// Where its record is in the table.
    record: usize,
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn words(bytes: &[u8], size: usize) -> impl Iterator<Item = u64> {
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks_exact(size).map(word)
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Runs a program as far as `offset` in its function. A program is pairs of a change to the value
/// and the number of instructions for which the new value holds.
fn run(mut program: &[u8], quantum: u64, offset: u64) -> Option<i32> {
    let (mut value, mut end) = (-1_i32, 0_u64);
    loop {
        let zigzag = varint(&mut program).filter(|&change| change != 0 || end == 0)?;
        value = value.wrapping_add((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        end = end.checked_add(u64::from(varint(&mut program)?) * quantum)?;
        if offset < end {
            return Some(value);
        }
    }
}

/// `moduledata` has no symbol in a stripped program. It opens with the addresses of the table and
/// of the table's names.
fn find_module(binary: &Binary, opening: [u64; 2], word: usize) -> Option<Vec<u64>> {
    let pattern: Vec<u8> =
        opening.iter().flat_map(|it| it.to_le_bytes()[..word].to_vec()).collect();
    [".go.module", ".noptrdata", ".data"].iter().find_map(|name| {
        let (_, data) = binary.section(name)?;
        let start = memchr::memmem::find(&data, &pattern)?;
        Some(words(&data[start..], word).take(MODULE_DATA_BASE_WORDS.end).collect())
    })
}

impl GoTable {
    /// `None` unless `binary` is a little-endian Go program.
    pub fn load(binary: &Binary) -> Option<Self> {
        let (address, table) =
            binary.section(".gopclntab").or_else(|| binary.section(".data.rel.ro.gopclntab"))?;
        let layout = match u32_at(&table, 0)? {
            MAGIC_1_18 => LAYOUT_1_18,
            MAGIC_1_20 => LAYOUT_1_20,
            _ => return None,
        };
        let [.., quantum, word @ (4 | 8)] = *table.first_chunk::<8>()? else { return None };
        let header: Vec<u64> = words(&table[8..], word.into()).take(8).collect();
        let [count, _, text, names, units, files, programs, functions] = header[..] else {
            return None;
        };
        if header[3..].iter().chain([&count]).any(|&offset| offset > table.len() as u64) {
            return None;
        }
        let module = find_module(binary, [address, address.wrapping_add(names)], word.into());
        let module = module.unwrap_or_default();
        // Since Go 1.26, the header leaves the address of the text to `moduledata`.
        let text =
            Some(text).filter(|&text| text != 0).or(module.get(MODULE_TEXT_WORD).copied())?;
        Some(Self {
            binary: binary.clone(),
            table,
            layout,
            quantum: quantum.into(),
            text,
            count: count as usize,
            names: names as usize,
            units: units as usize,
            files: files as usize,
            programs: programs as usize,
            functions: functions as usize,
            module,
            data_base: OnceLock::new(),
        })
    }

    /// Whether there is no C code beside the Go code.
    pub fn is_whole_program(&self, binary: &Binary) -> bool {
        let file = binary.parsed();
        file.section_by_name(".text").is_some_and(|text| text.address() == self.text)
            && file.section_by_name(".eh_frame").is_none()
    }

    fn number(&self, at: usize) -> Option<usize> {
        u32_at(&self.table, at).map(|number| number as usize)
    }

    /// The list has an offset in the text and the place of a record for each function.
    fn nth(&self, index: usize) -> Option<Function> {
        let at = self.functions + 8 * index;
        let (start, end) = (self.number(at)?, self.number(at + 8)?);
        Some(Function {
            entry: self.text.checked_add(start as u64)?,
            len: end.checked_sub(start)? as u64,
            record: self.functions + self.number(at + 4)?,
        })
    }

    fn function_at(&self, address: u64) -> Option<Function> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            let function = self.nth(middle)?;
            match address.checked_sub(function.entry) {
                None => high = middle,
                Some(offset) if offset < function.len => return Some(function),
                Some(_) => low = middle + 1,
            }
        }
        None
    }

    /// The addresses of the function that holds `address`.
    pub fn function_range(&self, address: u64) -> Option<std::ops::Range<u64>> {
        self.function_at(address).map(|it| it.entry..it.entry.saturating_add(it.len))
    }

    /// The value at `offset` of the program that `field` of the function's record points to.
    fn value(&self, function: Function, field: usize, offset: u64) -> Option<u32> {
        let program = self.number(function.record + field).filter(|&program| program != 0)?;
        run(self.table.get(self.programs + program..)?, self.quantum, offset)?.try_into().ok()
    }

    fn frame(&self, function: Function, name: usize, offset: u64) -> Option<SourceFrame> {
        let file = self.value(function, FUNC_FILES, offset).and_then(|index| {
            let unit = self.number(function.record + FUNC_UNIT)?;
            self.table.text_at(self.files + self.number(self.units + 4 * (unit + index as usize))?)
        });
        Some(SourceFrame {
            name: self.table.text_at(self.names + name)?.to_owned(),
            file: file.unwrap_or("").to_owned(),
            line: self.value(function, FUNC_LINES, offset).unwrap_or(0),
            declaration: None,
        })
    }

    /// Where a function's list of inlined calls is, from the base of all functions' data.
    fn inline_tree(&self, function: Function) -> Option<u64> {
        let further = function.record + self.layout.func_bytes;
        let programs = self.number(function.record + FUNC_PROGRAM_COUNT)?;
        let has_tree = programs > INLINE_INDEX_PROGRAM
            && usize::from(*self.table.get(further - 1)?) > INLINE_TREE_DATA;
        let tree = u32_at(&self.table, further + 4 * (programs + INLINE_TREE_DATA))?;
        (has_tree && tree != u32::MAX).then_some(tree.into())
    }

    /// The name of an inlined call's function, and the offset of an instruction at its call site.
    fn inlined_call(&self, function: Function, base: u64, index: u32) -> Option<(usize, u64)> {
        let calls = self.binary.bytes_at(base.checked_add(self.inline_tree(function)?)?)?;
        let call = calls.get(index as usize * self.layout.call_bytes..)?;
        let name = u32_at(call, self.layout.call_name)? as usize;
        let site = u64::from(u32_at(call, self.layout.call_site)?);
        let starts_a_name = name > 0 && self.table.get(self.names + name - 1) == Some(&0);
        (starts_a_name && site < function.len).then_some((name, site))
    }

    fn data_base(&self) -> Option<u64> {
        *self.data_base.get_or_init(|| {
            let functions = (0..self.count).map_while(|index| self.nth(index));
            let with_trees: Vec<Function> = functions
                .filter(|&it| self.inline_tree(it).is_some())
                .take(TREES_TO_CHECK)
                .collect();
            let mut candidates = self.module.get(MODULE_DATA_BASE_WORDS)?.iter().copied();
            candidates.find(|&base| {
                with_trees.iter().all(|&function| self.inlined_call(function, base, 0).is_some())
            })
        })
    }

    /// What runs at `address`, innermost inlined function first.
    pub fn frames(&self, address: u64) -> Option<Vec<SourceFrame>> {
        let function = self.function_at(address)?;
        let own_name = self.number(function.record + FUNC_NAME)?;
        let inline_index = self.layout.func_bytes + 4 * INLINE_INDEX_PROGRAM;
        let (mut frames, mut offset) = (Vec::new(), address - function.entry);
        while self.inline_tree(function).is_some() && frames.len() < MAX_INLINE_DEPTH {
            let Some(index) = self.value(function, inline_index, offset) else { break };
            let call = self.data_base().and_then(|base| self.inlined_call(function, base, index));
            let Some((name, site)) = call else {
                // The line is that of an unknown inlined function, so only the name is certain.
                let name = self.table.text_at(self.names + own_name)?.to_owned();
                return Some(vec![SourceFrame { name, ..SourceFrame::default() }]);
            };
            frames.push(self.frame(function, name, offset)?);
            offset = site;
        }
        frames.push(self.frame(function, own_name, offset)?);
        // C functions that Go's own linker has placed are listed too, with no lines.
        (frames[0].line != 0).then_some(frames)
    }

    /// The name of the function whose first instruction is at `address`.
    pub fn name_starting_at(&self, address: u64) -> Option<&str> {
        let function = self.function_at(address).filter(|it| it.entry == address)?;
        self.table.text_at(self.names + self.number(function.record + FUNC_NAME)?)
    }

    /// How the caller of the function at `address` is found.
    pub fn stack_frame(&self, address: u64) -> Option<GoFrame> {
        let function = self.function_at(address)?;
        let flags = *self.table.get(function.record + self.layout.func_bytes - 3)?;
        if flags & FLAG_TOP_FRAME != 0 {
            Some(GoFrame::Outermost)
        } else if flags & FLAG_WRITES_SP != 0 {
            Some(GoFrame::SwitchesStacks)
        } else {
            self.value(function, FUNC_FRAME_SIZES, address - function.entry).map(GoFrame::Size)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::run;

    #[test]
    fn a_program_gives_each_offset_its_value() {
        // 0 for 4 bytes, then 200 for 130, then 199 for 1, and the end.
        let program = [2, 4, 0x90, 0x03, 0x82, 0x01, 1, 1, 0];
        for (offset, value) in [(3, Some(0)), (4, Some(200)), (134, Some(199)), (135, None)] {
            assert_eq!(run(&program, 1, offset), value, "{offset}");
        }
    }
}
