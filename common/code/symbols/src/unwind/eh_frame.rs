//! Reads rules from DWARF call frame information. Nothing here allocates, so a signal handler may
//! use it.

use gimli::{
    BaseAddresses, CfaRule, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Operation, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};

use super::{Cfa, FramePointer, Machine, Register, Rule, Saved};
use crate::Role;

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Entry<'a> = FrameDescriptionEntry<Reader<'a>>;

const POINTER_BYTES: u8 = 8;
/// A PLT stub is this long. Its tables say after how many bytes it has pushed a word.
const STUB_BYTES: u64 = 16;

/// Room to work out a rule in.
#[derive(Default)]
pub struct Scratch(Box<UnwindContext<usize>>);

/// An object's `.eh_frame` with its index, `.eh_frame_hdr`.
pub struct EhFrame<'a> {
    pub(super) section: gimli::EhFrame<Reader<'a>>,
    pub(super) bases: BaseAddresses,
    index: &'a [u8],
    machine: Machine,
}

impl<'a> EhFrame<'a> {
    /// Takes the address and the bytes of each section. The index may be empty.
    pub fn new(machine: Machine, frames: (u64, &'a [u8]), index: (u64, &'a [u8])) -> Self {
        let mut section = gimli::EhFrame::new(frames.1, LittleEndian);
        section.set_address_size(POINTER_BYTES);
        section.set_vendor(vendor(machine));
        let bases = BaseAddresses::default().set_eh_frame(frames.0).set_eh_frame_hdr(index.0);
        Self { section, bases, index: index.1, machine }
    }

    /// The address of `.eh_frame`, as its index gives it.
    pub fn address_in_index(index: (u64, &[u8])) -> Option<u64> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.0);
        let header = EhFrameHdr::new(index.1, LittleEndian).parse(&bases, POINTER_BYTES).ok()?;
        header.eh_frame_ptr().direct().ok()
    }

    /// The entry of the function at `address`, found through the index.
    pub(super) fn entry(&self, address: u64) -> Option<Entry<'a>> {
        let header = EhFrameHdr::new(self.index, LittleEndian).parse(&self.bases, POINTER_BYTES);
        let cie = gimli::EhFrame::cie_from_offset;
        header.ok()?.table()?.fde_for_address(&self.section, &self.bases, address, cie).ok()
    }

    /// The rule at `address`, if the index has its function.
    pub fn rule(&self, address: u64, scratch: &mut Scratch) -> Option<Rule> {
        rule_in(self.machine, &self.section, &self.bases, &self.entry(address)?, address, scratch)
    }
}

/// On aarch64, the tables have an instruction that says where a return address is signed.
pub(super) fn vendor(machine: Machine) -> gimli::Vendor {
    if machine == Machine::Aarch64 { gimli::Vendor::AArch64 } else { gimli::Vendor::Default }
}

/// The rule that `entry` of `section` has for `address`.
pub(super) fn rule_in<'a>(
    machine: Machine,
    section: &impl UnwindSection<Reader<'a>>,
    bases: &BaseAddresses,
    entry: &Entry<'a>,
    address: u64,
    scratch: &mut Scratch,
) -> Option<Rule> {
    let row = entry.unwind_info_for_address(section, bases, &mut scratch.0, address).ok()?;
    let operations = |expression: &UnwindExpression<usize>| {
        let mut operations = expression.get(section).ok()?.operations(entry.cie().encoding());
        Some(std::iter::from_fn(move || operations.next().ok().flatten()))
    };
    let cfa = match row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => {
            Cfa::Offset(machine.register(register.0)?, offset.try_into().ok()?)
        }
        CfaRule::Expression(expression) => computed_cfa(machine, operations(expression)?, address)?,
    };
    let place = |rule: &RegisterRule<usize>| match rule {
        &RegisterRule::Offset(offset) => Some(Saved::AtCfa(offset.try_into().ok()?)),
        RegisterRule::Register(other) => machine.register(other.0).map(Saved::InRegister),
        RegisterRule::Expression(expression) => {
            let mut operations = operations(expression)?;
            let (base, offset) = register_offset(machine, operations.next()?)?;
            operations.next().is_none().then_some(Saved::AtRegister(base, offset))
        }
        _ => None,
    };
    let caller = if entry.is_signal_trampoline() { Role::Sampled } else { Role::Return };
    // Until aarch64's tables say otherwise, the return address is in the register where the call left it.
    let column = entry.cie().return_address_register();
    let unmoved =
        machine.register(column.0).filter(|_| machine == Machine::Aarch64).map(Saved::InRegister);
    let (saved, frame_pointer) = (Default::default(), FramePointer::Kept);
    let mut rule = Rule { cfa, return_address: unmoved, saved, caller, frame_pointer };
    for (register, saved) in row.registers() {
        match (machine.register(register.0), saved) {
            (_, RegisterRule::SameValue) => {}
            (_, RegisterRule::Undefined) if *register == column => rule.return_address = None,
            _ if *register == column => rule.return_address = Some(place(saved)?),
            (None | Some(Register::SP), _) => {}
            (Some(register), _) => rule.saved.extend(place(saved).map(|place| (register, place))),
        }
    }
    rule.frame_pointer = machine.frame_pointer(&rule);
    Some(rule)
}

fn register_offset(machine: Machine, operation: Operation<Reader<'_>>) -> Option<(Register, i32)> {
    let Operation::RegisterOffset { register, offset, .. } = operation else { return None };
    Some((machine.register(register.0)?, offset.try_into().ok()?))
}

/// Recognises the few expressions that toolchains write for a CFA.
fn computed_cfa<'a>(
    machine: Machine,
    mut operations: impl Iterator<Item = Operation<Reader<'a>>>,
    address: u64,
) -> Option<Cfa> {
    let (base, offset) = register_offset(machine, operations.next()?)?;
    match operations.next() {
        None => Some(Cfa::Offset(base, offset)),
        // Signal frames, realigned stacks and hand-written cryptography store it.
        Some(Operation::Deref { .. }) => match (operations.next(), operations.next()) {
            (None, _) => Some(Cfa::Stored(base, offset, 0)),
            (Some(Operation::PlusConstant { value }), None) => {
                Some(Cfa::Stored(base, offset, value.try_into().ok()?))
            }
            _ => None,
        },
        // For all PLT stubs together: rsp + 8 + (((rip & 15) >= N) << 3).
        Some(Operation::RegisterOffset { .. }) => {
            let Operation::UnsignedConstant { value: pushed_at } = operations.nth(2)? else {
                return None;
            };
            let pushed = if address % STUB_BYTES >= pushed_at { POINTER_BYTES.into() } else { 0 };
            Some(Cfa::Offset(base, offset.checked_add(pushed)?))
        }
        Some(_) => None,
    }
}
