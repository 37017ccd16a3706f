//! Takes the library out of the environment of a program that could not load it.
//!
//! Its path is in the recorder's `/proc`, which a process cannot reach once it has become another
//! user or has entered a container. The loader would then print an error among the program's output.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;

use crate::shared::Shared;
use crate::sys::{self, AT_FDCWD, Syscall, syscall};

const VARIABLE: &[u8] = b"LD_PRELOAD=";

/// A changed copy of an environment, in a mapping of its own.
pub struct Environment {
    pub address: u64,
    len: u64,
}

impl Drop for Environment {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the `exec` that it was for has failed.
        let _ = unsafe { syscall(Syscall::Munmap, [self.address, self.len]) };
    }
}

/// The environment to use in place of `variables`, if that names the library in vain.
///
/// # Safety
/// `variables` must be null, or an array of strings that ends with a null.
pub unsafe fn without_unreachable_library(
    shared: &Shared,
    variables: *const *const c_char,
) -> Option<Environment> {
    const R_OK: u64 = 4;
    let path = shared.library_path.each_ref().map(|byte| byte.load(Relaxed));
    let path = CStr::from_bytes_until_nul(&path).ok()?;
    // SAFETY: the call only reads the path, which ends with a zero.
    let reached = unsafe { syscall(Syscall::Faccessat, [AT_FDCWD, path.as_ptr() as u64, R_OK]) };
    if reached.is_ok() || variables.is_null() {
        return None;
    }
    // SAFETY: the array is read up to its null, and each string ends with a zero.
    let variable =
        |index: usize| unsafe { Some(CStr::from_ptr((*variables.add(index)).as_ref()?)) };
    let all = || (0..).map_while(variable);
    let (index, old) = all().enumerate().find(|(_, it)| it.to_bytes().starts_with(VARIABLE))?;
    let others = || {
        let libraries = old.to_bytes()[VARIABLE.len()..].split(|byte| b": ".contains(byte));
        libraries.filter(|library| !library.is_empty() && *library != path.to_bytes())
    };

    let (slots, text_len) = (all().count() + 1, old.count_bytes() + 2);
    let len = (slots * size_of::<u64>() + text_len) as u64;
    let address = sys::map_private(len)?;
    // SAFETY: the two are parts of the new mapping, which is zeros, and do not overlap.
    let (pointers, text) = unsafe {
        let (pointers, text) = (address as *mut u64, (address as *mut u64).add(slots).cast::<u8>());
        (
            core::slice::from_raw_parts_mut(pointers, slots),
            core::slice::from_raw_parts_mut(text, text_len),
        )
    };
    let list = others().flat_map(|library| [&b":"[..], library]).skip(1).flatten();
    text.iter_mut().zip(VARIABLE.iter().chain(list)).for_each(|(place, byte)| *place = *byte);
    let kept = all().enumerate().filter_map(|(at, variable)| match at == index {
        true => others().next().map(|_| text.as_ptr() as u64),
        false => Some(variable.as_ptr() as u64),
    });
    pointers.iter_mut().zip(kept).for_each(|(place, pointer)| *place = pointer);
    Some(Environment { address, len })
}
