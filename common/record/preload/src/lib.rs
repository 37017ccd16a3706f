//! The library that `native-alloc` preloads into every process of the profiled program.
//!
//! This code runs inside `malloc`, so it cannot allocate or parse files. It only counts, and asks
//! the *recorder* (the `native-alloc` process) for everything else. The two talk through one block
//! of shared memory ([`shared`]), which also holds all the counts, so the profile survives a crash.
//! The library takes no lock: it cannot deadlock the program, and a fork is safe at any moment.
//!
//! # Start-up
//!
//! The constructor ([`start`]) maps the shared memory and sends the request `Register` ([`rpc`]). The
//! library's own `malloc`, `free` and so on shadow those of the C library ([`interpose`]).
//! Preloading does not reach an allocator that is linked into the executable, the other entry
//! points of a shared one, or a plugin that binds straight to the C library. So the library also
//! asks for jumps to write over those functions ([`patch`], [`trampoline`]). Either way, every call
//! arrives in [`track::track_call`]. A few functions that do not allocate are hooked in the same
//! way, to learn of `exec`, of `exit` and of new libraries ([`events`]). The library keeps out of
//! the way of `mlockall` and of seccomp filters ([`restrictions`]).
//!
//! # How a stack is found
//!
//! Each hooked function begins by putting the frame pointer, `fp`, under its return address, and
//! passes the address of those two words on as an [`Entry`](machine::Entry). The walk starts from
//! there, so our own frames are never unwound.
//!
//! The program need not have frame pointers, so the stack is unwound with the compiler's unwind
//! tables (`.eh_frame`). The library never reads those tables. For each return address that it has
//! not seen before, it sends the request `GetUnwindRule` and sleeps. The recorder finds the file
//! that is mapped there, looks the address up in the file's tables, and replies with one word, an
//! [`UnwindRule`](shared::UnwindRule). It holds a *frame id*, the recorder's number for that place
//! in that file, and says where the caller's registers are. The library caches the rule, so a warm
//! walk costs one cache lookup and one or two reads of the stack for each frame ([`unwind`]). No
//! read leaves readable memory ([`bounds`]), and the frames that a stack shares with the one before
//! it are not walked again ([`last_walk`]).
//!
//! Suppose that `main` calls `parse`, which calls `malloc(100)`:
//!
//! ```text
//! return address   its rule                         next step
//! in parse         frame 7, caller's sp = sp+32     sp += 32; read the next return address
//! in main          frame 4, caller's sp = fp+16     sp = fp+16; read the next return address
//! in _start        frame 1, outermost               stop
//! ```
//!
//! The frame ids `[7, 4, 1]` are hashed, and the hash is looked up in the shared table of stacks,
//! where it is inserted if it is new ([`stacks`]). That entry's counters gain one object and 100
//! bytes ([`count`]). The recorder later reads the table and turns frame ids into names and lines.
//!
//! # Options
//!
//! With `--retained`, `--peak`, `--temporary` or `--leaks`, each block's stack and size are
//! remembered by its address ([`live`]), so that `free` can credit the stack that allocated it. For
//! `--leaks`, a process waits at its end while the recorder reads its memory ([`moves`]).
//! With `--sample-bytes`, most calls only decrease a countdown and walk no stack ([`sampling`]).
//!
//! # The modules
//!
//! They are declared below in layers, from the lowest up. A module uses only those of earlier
//! layers, and a test holds them to that.
//!
//! # The two builds
//!
//! The recorder depends on this crate for [`shared`] alone. Its build script compiles the crate
//! again with `--cfg preloaded`, into the `.so` that travels inside its binary. Only that build
//! exports `malloc` and has a constructor, so the recorder and the tests keep their own allocator.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(preloaded), allow(dead_code, reason = "only the exports lead to it"))]

// What the recorder and the library agree on.
#[allow(missing_docs, reason = "the plain fields of the layout need no sentence each")]
pub mod shared;

// The processor's instructions, and what the user has asked for.
mod machine;
mod settings;

// System calls, and the state of a thread.
mod sys;
mod thread;

// Which stack memory is readable, the environment for `exec`, the live blocks, the state of a
// process, what its memory is for, and what is sampled.
mod bounds;
mod environment;
mod live;
mod process;
mod ranges;
mod sampling;

// Calls of the original functions, the wait for `realloc` at exit, and requests to the recorder.
mod call;
mod moves;
mod rpc;

// A walk of the stack.
mod unwind;

// The stacks that need no walk.
mod known_walks;

// A walk that reuses the one before.
mod last_walk;

// The table of stacks.
mod stacks;

// The counts of a stack.
mod count;

// One call of an allocator.
mod track;

// The exported `malloc` and its family, and the export for spans.
mod interpose;
mod marks;

// Jumps over the functions that those do not shadow, and the exports that do not allocate.
mod patch;
mod restrictions;

// The patched functions that do not allocate.
mod events;

// Where a patched function arrives.
mod trampoline;

// The constructor.
mod start;

#[cfg(test)]
mod tests;
