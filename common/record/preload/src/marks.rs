//! The function through which a program marks its spans. `profpipe-marks` describes it.

use crate::settings::shared;
use crate::shared::spans::OpenSpans;
use crate::thread;

/// # Safety
/// `name` must be null, or point to `len` bytes.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn profpipe_mark_v1(spans: OpenSpans, name: *const u8, len: usize) -> OpenSpans {
    let Some(shared) = shared() else { return OpenSpans::NONE };
    // SAFETY: the caller vouches for it.
    let name = (!name.is_null()).then(|| unsafe { core::slice::from_raw_parts(name, len) });
    let open = &thread::current().spans;
    open.replace(shared.spans.mark(open.get(), spans, name))
}
