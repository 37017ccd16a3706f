//! Reads another process's stack.

use profpipe_perf::live::Snapshot;

/// How much of a stack is copied.
const STACK_BYTES: usize = 64 << 10;
/// Past the copy, frame pointers are followed through this many pieces of this size.
const MAX_PIECES: usize = 8;
const PIECE_BYTES: usize = 8 << 10;
const MAX_CALLERS: usize = 126;

/// Replaces `bytes` with up to `len` bytes at `address`. There are fewer where the memory ends.
fn read(tid: i32, address: u64, len: usize, bytes: &mut Vec<u8>) {
    bytes.clear();
    bytes.reserve(len);
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: len };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: len };
    // SAFETY: the buffer has room for `len` bytes, and the kernel has written as many as it returns.
    unsafe {
        let copied = libc::process_vm_readv(tid, &raw const local, 1, &raw const remote, 1, 0);
        bytes.set_len(copied.max(0).cast_unsigned());
    }
}

pub fn copy_stack(tid: i32, sp: u64, snapshot: &mut Snapshot) {
    read(tid, sp, STACK_BYTES, &mut snapshot.stack);
    snapshot.is_full = snapshot.stack.len() == STACK_BYTES;
}

/// The caller's frame pointer and the return address, from bytes that start at `start`.
fn frame_at(fp: u64, start: u64, bytes: &[u8]) -> Option<(u64, u64)> {
    let (words, _) = bytes.get(usize::try_from(fp.checked_sub(start)?).ok()?..)?.as_chunks::<8>();
    let [caller, address] = words.first_chunk()?.map(u64::from_le_bytes);
    Some((caller, address))
}

/// Follows frame pointers as the kernel does for perf. They lead on where the copy ends, such as
/// from Go's own stack to a goroutine's. The thread must be stopped.
pub fn follow_frame_pointers(tid: i32, ip: u64, sp: u64, mut fp: u64, snapshot: &mut Snapshot) {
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
                read(tid, fp, PIECE_BYTES, &mut piece);
                (piece_start, pieces) = (fp, pieces + 1);
            }
        }
    }
    snapshot.set_callchain(addresses.into_iter());
}
