//! Machine code.

use std::path::Path;

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, OpKind};
use object::{Architecture, Object};
use profpipe_demangle::{Demangler, shorten};
use profpipe_symbols::{ElfSymbols, LinkAddress, Locator, Unusable};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use crate::{Code, Flow, Instruction, NOT_FOUND, OTHER_BUILD};

/// The length of an instruction, its text, and the address that it jumps to or calls.
type Decoded = (usize, String, Option<u64>);

struct Native {
    symbols: ElfSymbols,
    decode: fn(&[u8], u64) -> Vec<Decoded>,
}

pub fn open(path: &Path, build_id: &str, locator: &Locator) -> Result<Box<dyn Code>, String> {
    let binary = locator.binary(path, build_id).map_err(|why| match why {
        Unusable::OtherBuild => OTHER_BUILD,
        _ => NOT_FOUND,
    })?;
    if binary.is_debug_only() {
        return Err("only its debug file was found, which has no code".to_owned());
    }
    let decode = match binary.parsed().architecture() {
        Architecture::X86_64 => x86_64,
        Architecture::Aarch64 => aarch64,
        other => return Err(format!("it is for {other:?}, and only x86-64 and aarch64 are read")),
    };
    Ok(Box::new(Native { symbols: ElfSymbols::find(&binary, locator), decode }))
}

/// In the syntax of objdump and perf.
fn x86_64(code: &[u8], start: u64) -> Vec<Decoded> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(7);
    let decode = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        let is_branch =
            instruction.op_count() > 0 && instruction.op0_kind() == OpKind::NearBranch64;
        (instruction.len(), text, is_branch.then(|| instruction.near_branch_target()))
    };
    Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().map(decode).collect()
}

fn aarch64(code: &[u8], start: u64) -> Vec<Decoded> {
    const PAGE_BYTES: u64 = 4096;
    let decode = |(word, address): (&[u8; 4], u64)| {
        let Ok(instruction) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
            return (word.len(), format!(".inst {:#010x}", u32::from_le_bytes(*word)), None);
        };
        let from =
            if instruction.opcode == Opcode::ADRP { address & !(PAGE_BYTES - 1) } else { address };
        let target = instruction.operands.iter().find_map(|operand| match *operand {
            Operand::PCOffset(offset) => Some(from.wrapping_add_signed(offset)),
            _ => None,
        });
        // The decoder does not know the address, and writes a distance from `$`.
        let text = instruction.to_string();
        let text = text
            .split_once('$')
            .zip(target)
            .map_or(text.clone(), |((head, _), to)| format!("{head}{to:#x}"));
        (word.len(), text, target.filter(|_| instruction.opcode != Opcode::ADRP))
    };
    code.as_chunks().0.iter().zip((start..).step_by(4)).map(decode).collect()
}

impl Code for Native {
    fn address_of(&self, offset: u64) -> Option<u64> {
        self.symbols.binary().address_of(offset)
    }

    fn function_at(&self, address: u64) -> Option<Vec<Instruction>> {
        let (symbols, address) = (&self.symbols, LinkAddress(address));
        let range = symbols
            .symbol_at(address)
            .map(|it| it.range())
            .or_else(|| symbols.function_range(address))?;
        let code = symbols.binary().bytes_at(range.start)?;
        let code = &code[..code.len().min((range.end - range.start) as usize)];
        let name_of = |target: u64| {
            let name = symbols
                .symbol_at(LinkAddress(target))
                .filter(|_| !range.contains(&target) || target == range.start)?
                .name();
            Some(format!(
                " <{}>",
                shorten(&Demangler::default().name(name).unwrap_or(name.to_owned()))
            ))
        };
        let mut next = range.start;
        let describe = |(len, text, target): Decoded| {
            let addresses = next..next + len as u64;
            let frames = symbols
                .frames(LinkAddress(std::mem::replace(&mut next, addresses.end)))
                .unwrap_or_default();
            let is_call = text
                .split(' ')
                .take(2)
                .any(|it| it.starts_with("call") || it == "bl" || it.starts_with("blr"));
            Instruction {
                addresses,
                flow: if is_call { Flow::Call } else { Flow::Other },
                text: text + &target.and_then(name_of).unwrap_or_default(),
                frames,
            }
        };
        Some((self.decode)(code, range.start).into_iter().map(describe).collect())
    }
}
