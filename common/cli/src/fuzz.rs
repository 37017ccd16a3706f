//! Under `--cfg fuzzing`, every tool is a fuzz target: libFuzzer calls its `run` over and over.
//!
//! The command line is libFuzzer's. The tool's own is in `$PROFPIPE_FUZZ`, where `@@` is the input.
//! `@@/NAME` is a folder that has the input under that name, for files that a tool looks for itself.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::process::ExitCode;

use clap::Parser;

type Callback = extern "C" fn(*const u8, usize) -> c_int;
type Trial = &'static dyn Fn(&[u8]);

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        argc: *mut c_int,
        argv: *mut *mut *mut c_char,
        callback: Callback,
    ) -> c_int;
}

thread_local! {
    static TRIAL: Cell<Option<Trial>> = const { Cell::new(None) };
}

extern "C" fn try_input(bytes: *const u8, len: usize) -> c_int {
    // SAFETY: libFuzzer passes a live buffer of that length.
    let input = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(bytes, len) } };
    TRIAL.get().into_iter().for_each(|trial| trial(input));
    0
}

pub(crate) fn drive<Args: Parser>(run: &dyn Fn(Args)) -> ExitCode {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let place = std::env::temp_dir().join(format!("fuzz-{}", std::process::id()));
    let line = std::env::var("PROFPIPE_FUZZ").expect("PROFPIPE_FUZZ is set");
    let marker = line.split_whitespace().find(|word| word.starts_with("@@")).unwrap_or("@@");
    let path = match marker.strip_prefix("@@/") {
        Some(name) => {
            std::fs::create_dir_all(&place).expect("the folder can be made");
            place.join(name)
        }
        None => place.clone(),
    };
    let line = line.replace(marker, &place.to_string_lossy());
    let matches = Args::command().get_matches_from(line.split_whitespace());
    let trial: &dyn Fn(&[u8]) = &|input| {
        std::fs::write(&path, input).expect("the input can be written");
        run(Args::from_arg_matches(&matches).expect("the flags were parsed"));
    };
    // SAFETY: only the lifetime changes, and it is used only inside the call of the driver below.
    TRIAL.set(Some(unsafe { std::mem::transmute::<&dyn Fn(&[u8]), Trial>(trial) }));
    let mut words: Vec<*mut c_char> = std::env::args()
        .filter_map(|word| CString::new(word).ok())
        .map(CString::into_raw)
        .collect();
    let (mut argc, mut argv) = (words.len() as c_int, words.as_mut_ptr());
    // SAFETY: the arguments are C strings that are never freed.
    ExitCode::from(unsafe { LLVMFuzzerRunDriver(&raw mut argc, &raw mut argv, try_input) } as u8)
}
