//! The stubs through which an object calls into libraries. They have no symbols, but each jumps
//! through a slot of the global offset table, and a relocation says what that slot is for.

use std::collections::HashMap;

use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};

use crate::{Binary, LinkAddress};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub(crate) enum Target {
    Named(String),
    /// An indirect function of this object, known by the code that chooses its implementation.
    Resolver(LinkAddress),
}

pub(crate) struct Stub {
    pub start: u64,
    pub size: u32,
    pub target: Target,
}

/// The slot of `jmp *slot(%rip)`, which may come after `endbr64` and a `bnd` prefix, or after the
/// `mov $index, %r11d` of mold's stubs.
fn x86_64_slot(address: u64, code: &[u8]) -> Option<u64> {
    let rest = code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code);
    let rest = match rest {
        [0xf2, rest @ ..] | [0x41, 0xbb, _, _, _, _, rest @ ..] | rest => rest,
    };
    let [0xff, 0x25, a, b, c, d, ref after @ ..] = *rest else { return None };
    let next_instruction = address.wrapping_add((code.len() - after.len()) as u64);
    Some(next_instruction.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
}

/// The slot of `adrp x16, page; ldr x17, [x16, #offset]`.
fn aarch64_slot(address: u64, code: &[u8]) -> Option<u64> {
    let [adrp, ldr, ..] = *code.as_chunks::<4>().0 else { return None };
    let (adrp, ldr) = (u32::from_le_bytes(adrp), u32::from_le_bytes(ldr));
    if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    // The page is a signed number of 21 bits, whose lowest two stand apart from the rest.
    let pages = ((adrp >> 5 & 0x7_ffff) << 13 | (adrp >> 29 & 3) << 11).cast_signed() >> 11;
    let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}

/// Gives the slot through which the stub at an address jumps, from its code.
type SlotFinder = fn(u64, &[u8]) -> Option<u64>;

pub(crate) fn stubs(binary: &Binary) -> Vec<Stub> {
    let file = binary.parsed();
    // Stubs are 8, 16 or 24 bytes long, so one may start at each multiple of `step`.
    let (slot_of, step): (SlotFinder, usize) = match file.architecture() {
        Architecture::X86_64 => (x86_64_slot, 8),
        Architecture::Aarch64 => (aarch64_slot, 4),
        _ => return Vec::new(),
    };
    let mut by_slot: HashMap<u64, Vec<(u64, u32)>> = HashMap::new();
    for section in SECTIONS.iter().filter_map(|name| file.section_by_name(name)) {
        let code = section.data().unwrap_or_default();
        let mut end = code.len();
        for start in (0..code.len()).step_by(step).rev() {
            let address = section.address().wrapping_add(start as u64);
            if let Some(slot) = slot_of(address, &code[start..]) {
                by_slot.entry(slot).or_default().push((address, (end - start) as u32));
                end = start;
            }
        }
    }
    let symbols = file.dynamic_symbol_table();
    let mut stubs = Vec::new();
    for (slot, relocation) in file.dynamic_relocations().into_iter().flatten() {
        for &(start, size) in by_slot.get(&slot).into_iter().flatten() {
            let target = match relocation.target() {
                RelocationTarget::Symbol(index) => (symbols.as_ref())
                    .and_then(|symbols| symbols.symbol_by_index(index).ok()?.name().ok())
                    .map(|name| Target::Named(name.to_owned())),
                _ => Some(Target::Resolver(LinkAddress(relocation.addend().cast_unsigned()))),
            };
            stubs.extend(target.map(|target| Stub { start, size, target }));
        }
    }
    stubs
}

#[cfg(test)]
mod tests {
    use super::{aarch64_slot, x86_64_slot};

    #[test]
    fn each_kind_of_stub_gives_the_slot_that_objdump_shows() {
        for (address, code, slot) in [
            (0x1030, &b"\xff\x25\xca\x2f\0\0\x68\0\0\0\0"[..], Some(0x4000)),
            (0x1050, b"\xf3\x0f\x1e\xfa\xf2\xff\x25\x75\x2f\0\0", Some(0x3fd0)),
            (0x1020, b"\xff\x35\xca\x2f\0\0\xff\x25\xcc\x2f\0\0", None),
        ] {
            assert_eq!(x86_64_slot(address, code), slot);
        }
        // adrp x16, 0x20000; ldr x17, [x16, #8]
        assert_eq!(aarch64_slot(0x600, b"\x10\x01\x00\x90\x11\x06\x40\xf9"), Some(0x20008));
    }
}
