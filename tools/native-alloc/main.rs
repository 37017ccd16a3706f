//! `native-alloc`: the allocations of an unmodified native program, by call stack.
//!
//! A preloaded library counts allocations by stack in shared memory. This process, the recorder,
//! answers its requests (`server`): how to unwind each new return address (`unwind`), and how to
//! hook the functions that preloading does not reach (`hooks`, `patch`). It follows the sizes of
//! the processes (`heaps`), looks for leaks when one ends (`leaks`), and notes what it could not follow (`coverage`). It then reads the counts
//! (`counts`) and names their frames (`report`).
//!
//! Start with the crate `profpipe-preload`, which explains the whole with an example. The protocol
//! between the two sides is its module `shared`. What differs by processor is in the folders `machine`.

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_env = "gnu"
))]
#[path = "."]
mod linux {
    pub mod counts;
    pub mod coverage;
    pub mod heaps;
    pub mod hooks;
    pub mod jemalloc;
    pub mod leaks;
    #[cfg_attr(target_arch = "x86_64", path = "machine/x86_64.rs")]
    #[cfg_attr(target_arch = "aarch64", path = "machine/aarch64.rs")]
    pub mod machine;
    pub mod patch;
    pub mod process;
    pub mod record;
    pub mod report;
    pub mod requests;
    pub mod seccomp;
    pub mod server;
    pub mod unwind;
}

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use profpipe_cli::{self as cli, CommandLinesFlag, HeapFlags, StreamOutput};
use profpipe_io::Result;
use profpipe_stream::Outcome;

/// Run a native program, and count its allocations by call stack.
#[derive(Parser)]
#[command(
    name = "native-alloc",
    after_help = "Example:\n  native-alloc --retained -- ./server --port 8080 | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    heap: HeapFlags,
    /// Also record the blocks that nothing points to at exit: lost_objects and lost_space
    #[arg(long, conflicts_with = "sample_bytes")]
    leaks: bool,
    /// Count one allocation for every SIZE bytes on average, such as 512k, and scale up
    #[arg(long, value_name = "SIZE", value_parser = profpipe_stream::parse::size)]
    sample_bytes: Option<u64>,
    /// Stop the program after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = profpipe_stream::parse::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    command_lines: CommandLinesFlag,
    #[command(flatten)]
    output: StreamOutput,
    /// The program and its arguments; our own flags go before it
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn run(args: Args) -> Result<Outcome> {
    let out = args.output.start_recording()?;
    cfg_select! {
        all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), target_env = "gnu") => { linux::record::record(&args, out) }
        _ => { drop(out);
            let remedy = "on macOS, record with gperftools' HEAPPROFILE and use gperftools-import, or use Instruments";
            Err(profpipe_io::Error::new("it needs Linux on x86-64 or aarch64, with glibc").remedy(remedy)) }
    }
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/native-alloc.1"), run)
}
