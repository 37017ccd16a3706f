//! Reads another process's stack.

use profpipe_perf::live::Snapshot;
use profpipe_process::TaskId;
use profpipe_process::proc::copy_memory;

/// How much of a stack is copied.
const STACK_BYTES: usize = 64 << 10;
/// Past the copy, frame pointers are followed through this many pieces of this size.
const MAX_PIECES: usize = 8;
const PIECE_BYTES: usize = 8 << 10;
const MAX_CALLERS: usize = 126;

pub fn copy_stack(thread: TaskId, sp: u64, snapshot: &mut Snapshot) {
    copy_memory(thread, sp, STACK_BYTES, &mut snapshot.stack);
    snapshot.is_full = snapshot.stack.len() == STACK_BYTES;
}

/// Reads a stopped thread that has these general registers, and returns its instruction pointer.
pub fn read(thread: TaskId, registers: &[u64], snapshot: &mut Snapshot) -> Option<u64> {
    let [ip, sp, fp] = snapshot.set_registers(registers)?;
    copy_stack(thread, sp, snapshot);
    follow_frame_pointers(thread, ip, sp, fp, snapshot);
    Some(ip)
}

/// Whether a stopped thread came into the kernel by a system call, and not by an interrupt.
#[cfg(target_arch = "x86_64")]
pub fn is_in_system_call(_: TaskId, registers: &[u64], _ip: u64) -> bool {
    registers.get(libc::ORIG_RAX as usize).is_some_and(|call| call.cast_signed() >= 0)
}

/// Whether a stopped thread is just after a system call, or about to make one again.
#[cfg(target_arch = "aarch64")]
pub fn is_in_system_call(thread: TaskId, _: &[u64], ip: u64) -> bool {
    const SVC: u32 = 0xd400_0001;
    let mut code = Vec::new();
    copy_memory(thread, ip.wrapping_sub(4), 8, &mut code);
    code.as_chunks().0.contains(&SVC.to_le_bytes())
}

/// The caller's frame pointer and the return address, from bytes that start at `start`.
fn frame_at(fp: u64, start: u64, bytes: &[u8]) -> Option<(u64, u64)> {
    let (words, _) = bytes.get(usize::try_from(fp.checked_sub(start)?).ok()?..)?.as_chunks::<8>();
    let [caller, address] = words.first_chunk()?.map(u64::from_le_bytes);
    Some((caller, address))
}

/// Follows frame pointers as the kernel does for perf. They lead on where the copy ends, such as
/// from Go's own stack to a goroutine's. The thread must be stopped.
fn follow_frame_pointers(thread: TaskId, ip: u64, sp: u64, mut fp: u64, snapshot: &mut Snapshot) {
    let mut addresses = vec![ip];
    let (mut piece, mut piece_start, mut pieces) = (Vec::new(), 0, 0);
    while fp != 0 && fp.is_multiple_of(8) && addresses.len() <= MAX_CALLERS {
        match frame_at(fp, sp, &snapshot.stack).or_else(|| frame_at(fp, piece_start, &piece)) {
            Some((caller, address)) => {
                addresses.push(address);
                fp = caller;
            }
            None if piece_start == fp || pieces == MAX_PIECES => break,
            None => {
                copy_memory(thread, fp, PIECE_BYTES, &mut piece);
                (piece_start, pieces) = (fp, pieces + 1);
            }
        }
    }
    snapshot.set_callchain(addresses.into_iter());
}
