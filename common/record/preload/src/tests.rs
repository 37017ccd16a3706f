//! Runs the library in this process, on stacks that are made by hand. A thread plays the recorder.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};

use crate::bounds::StackReader;
use crate::machine::Entry;
use crate::shared::shadow::Block;
use crate::shared::{
    CfaBase, ONE_OBJECT, Request, Shared, Signature, UNKNOWN_FRAME, UnwindRule, option, slot_state,
};
use crate::sys::{self, PAGE_BYTES, Syscall, syscall};
use crate::{last_walk, live, process, sampling, settings, thread, track};

/// Return addresses, each of which is its own frame id too.
const START: u64 = 1;
const MAIN: u64 = 4;
const PARSE: u64 = 7;
const EMIT: u64 = 9;

/// Each function has a frame of two words, the upper of which is its return address.
fn answer_requests(shared: &Shared) {
    while shared.closed.load(Relaxed) == 0 {
        let count = shared.request_count.load(Acquire);
        for slot in &shared.rpc_slots {
            if slot.state.load(Acquire) == Request::GetUnwindRule as u32 {
                let rule = match slot.value.load(Relaxed) {
                    START => UnwindRule::last(START as u32, CfaBase::Outermost),
                    id => UnwindRule::new(id as u32, CfaBase::Sp, 16, 8, 0).unwrap(),
                };
                slot.value.store(rule.0, Relaxed);
                slot.state.store(slot_state::REPLIED, Release);
                sys::futex_wake(&slot.state);
            }
        }
        sys::futex_wait(&shared.request_count, count);
    }
}

/// Runs `test` as a new process would. The library's state is global, so tests take turns.
fn record(options: u32, sample_bytes: u64, test: impl FnOnce(&Shared) + Send) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let address = sys::map_private(size_of::<Shared>() as u64).unwrap();
    // SAFETY: it is a mapping of that size which is never removed, and zeros are valid for it.
    let shared = unsafe { &*(address as *const Shared) };
    shared.options.store(options, Relaxed);
    shared.sample_bytes.store(sample_bytes, Relaxed);
    shared.stack_count.store(1, Relaxed);
    shared.process_count.store(1, Relaxed);
    process::init().and(last_walk::init()).unwrap();
    settings::adopt(shared);
    std::thread::scope(|scope| {
        scope.spawn(|| answer_requests(shared));
        let result = scope.spawn(|| test(shared)).join();
        shared.closed.store(1, Relaxed);
        result.unwrap();
    });
}

/// Calls an allocator from `callers`, the innermost first. The outermost is always at one address.
#[inline(never)]
fn call(callers: &[u64], signature: Signature, args: [u64; 2], original: impl Fn() -> u64) {
    let mut stack = [[0_u64; 2]; 8];
    let first = stack.len() - callers.len();
    stack[first..].iter_mut().zip(callers).for_each(|(frame, &caller)| frame[1] = caller);
    let frames = std::hint::black_box(&stack)[first..].as_ptr();
    // SAFETY: the frames outlive the call, and without `LEAKS` these blocks are not touched.
    unsafe {
        track::track_call(signature, [args[0], args[1], 0, 0], Entry::new(frames.cast()), original)
    };
}

fn malloc(callers: &[u64], size: u64, pointer: u64) {
    call(callers, Signature::Malloc, [size, 0], || pointer);
}

/// The frames of each stack, with the bytes that it has allocated and those still in use.
fn counted(shared: &Shared) -> Vec<(Vec<u64>, u64, u64)> {
    let stacks = &shared.stacks[1..shared.stack_count.load(Relaxed) as usize];
    let rows = stacks.iter().map(|stack| {
        let frames = &shared.frames[stack.first_frame.load(Relaxed) as usize..];
        let ids =
            frames[..stack.depth.load(Relaxed) as usize].iter().map(|id| id.load(Relaxed).into());
        (ids.collect(), stack.allocated.bytes.load(Relaxed), stack.in_use().1)
    });
    rows.collect()
}

#[test]
fn a_stack_is_told_from_the_last_one_wherever_they_differ() {
    let stacks = [[PARSE, MAIN, START], [EMIT, MAIN, START], [EMIT, PARSE, START]];
    record(0, 0, |shared| {
        for index in [0, 0, 1, 2, 1, 0] {
            malloc(&stacks[index], 100, 0x1000);
        }
        let expected = stacks.iter().zip([300, 200, 100]).map(|(it, sum)| (it.to_vec(), sum, sum));
        assert_eq!(counted(shared), expected.collect::<Vec<_>>());
    });
}

#[test]
fn the_peak_keeps_what_each_stack_held_then() {
    record(option::FOLLOW_FREES | option::PEAK, 0, |shared| {
        malloc(&[PARSE, START], 50, 0x2000);
        malloc(&[EMIT, START], 30, 0x2100);
        call(&[MAIN, START], Signature::Free, [0x2000, 0], || 0);
        malloc(&[PARSE, START], 10, 0x2200);
        assert_eq!(counted(shared), [(vec![PARSE, START], 60, 10), (vec![EMIT, START], 30, 30)]);
        assert_eq!(shared.heap.peak.load(Relaxed), 80);
        let saved = shared.stacks[1].at_peak.load();
        assert_eq!((saved.peak(), saved.held()), (80, (ONE_OBJECT, 50)));
    });
}

#[test]
fn a_realloc_counts_once_and_keeps_its_block_if_it_fails() {
    record(option::FOLLOW_FREES, 0, |shared| {
        malloc(&[PARSE, START], 50, 0x3000);
        call(&[EMIT, START], Signature::Realloc, [0x3000, 1 << 40], || 0);
        assert_eq!(counted(shared), [(vec![PARSE, START], 50, 50)]);
        call(&[EMIT, START], Signature::Realloc, [0x3000, 70], || {
            malloc(&[MAIN, START], 70, 0x3100);
            0x3100
        });
        assert_eq!(counted(shared), [(vec![PARSE, START], 50, 0), (vec![EMIT, START], 70, 70)]);
    });
}

#[test]
fn the_program_runs_on_without_its_recorder() {
    record(0, 0, |shared| {
        shared.closed.store(1, Relaxed);
        malloc(&[0xdead, START], 8, 0x4000);
        assert_eq!(counted(shared), [(vec![UNKNOWN_FRAME.into()], 8, 8)]);
    });
}

#[test]
fn samples_add_up_to_the_bytes_allocated() {
    record(0, 4096, |_| {
        // Each size gets at least 23,000 samples, so 5% is over seven standard deviations.
        for size in [24, 4096, 100_000] {
            let sampled =
                (0..4_000_000).filter(|_| sampling::should_sample(thread::current(), size));
            let estimate = sampled.count() as u64 * sampling::weight(size).1;
            assert!(estimate.abs_diff(4_000_000 * size) < 200_000 * size, "{size}: {estimate}");
        }
    });
}

#[test]
fn blocks_in_one_granule_are_kept_apart() {
    let pointers = [0x7000_0000, 0x7000_0008, 0x7000_0009];
    for (id, pointer) in (0..).zip(pointers) {
        assert!(matches!(live::insert(pointer, Block::new(id, 1 << 40)), Ok(None)));
    }
    for (id, pointer) in (0..).zip(pointers) {
        assert_eq!(live::remove(pointer).map(|it| (it.stack_id(), it.size())), Some((id, 1 << 40)));
        assert!(live::remove(pointer).is_none());
    }
}

#[test]
fn a_walk_reads_nothing_past_the_end_of_a_coroutines_stack() {
    const LARGEST_PAGE: u64 = 16 * PAGE_BYTES;
    let end = sys::map_private(2 * LARGEST_PAGE).unwrap() + LARGEST_PAGE;
    // SAFETY: the mapping is this test's own, and its lower half stays readable.
    let entry = unsafe {
        syscall(Syscall::Mprotect, [end, LARGEST_PAGE, 0]).unwrap();
        Entry::new((end - 16) as *const _)
    };
    let mut stack = StackReader::new(thread::current(), entry);
    assert_eq!([end - 8, end - 4, end].map(|address| stack.read(address)), [Some(0), None, None]);
}

#[test]
fn a_rule_keeps_its_offsets_or_is_refused() {
    let rule = UnwindRule::new(0xff_ffff, CfaBase::Fp, 4096, 8, 16).unwrap();
    let offsets = (rule.cfa_offset(), rule.return_address_offset(), rule.saved_fp_offset());
    assert_eq!((rule.frame_id(), offsets), (0xff_ffff, (4096, 8, 16)));
    assert!(rule.has_base(CfaBase::Fp) && !rule.is_last());
    assert!(UnwindRule::new(1, CfaBase::Sp, 1 << 24, 8, 0).is_none());
}

#[test]
fn a_module_uses_only_earlier_layers() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let declared = |line: &'static str| {
        line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')
    };
    let mut later: Vec<&str> = Vec::new();
    for layer in include_str!("lib.rs").rsplit("\n\n") {
        let modules: Vec<&str> = layer.lines().filter_map(declared).collect();
        later.extend(&modules);
        for module in modules {
            let files = folder
                .join(module)
                .read_dir()
                .map(|all| all.map(|it| it.unwrap().path()).collect());
            for file in files.unwrap_or_else(|_| vec![folder.join(format!("{module}.rs"))]) {
                let text = std::fs::read_to_string(&file).unwrap();
                let code: String = text.lines().filter(|it| !it.trim().starts_with("//")).collect();
                for path in code.split("crate::").skip(1) {
                    let is_list = path.starts_with('{');
                    let names =
                        path.split(if is_list { &['}'][..] } else { &[':', ';'] }).next().unwrap();
                    let is_later = |name: &&str| *name != module && later.contains(name);
                    assert_eq!(names.split(['{', ',', ' ']).find(is_later), None, "{file:?}");
                }
            }
        }
    }
}
