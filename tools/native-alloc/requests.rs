//! What the recorder does for each of the library's requests.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use indexmap::IndexSet;
use profpipe_heap::Allocations;
use profpipe_io::Error;
use profpipe_preload::shared::{
    NO_MORE_PATCHES, RegionToLock, Request, RpcSlot, Shared, Signature, option,
};
use profpipe_process::proc::{Memory, RegionDetails};
use profpipe_process::{CommandLines, TaskId};
use profpipe_stream::Program;

use super::coverage::Coverage;
use super::heaps::Heaps;
use super::hooks::{ObjectKind, Wanted};
use super::jemalloc::Jemalloc;
use super::patch::{ObjectToPatch, Patcher, Prepared};
use super::unwind::Objects;
use super::{leaks, process, seccomp};

/// The reply to a request that has no result.
const NO_RESULT: u64 = 0;

/// A thread that is applying patches.
struct Patching {
    targets: Vec<ObjectToPatch>,
    /// The index of the one that it was sent last.
    current: usize,
}

/// Answers the requests, and holds all that the recorder has learnt from them.
pub struct Responder {
    pub objects: Objects,
    pub coverage: Coverage,
    pub heaps: Heaps,
    /// The last program that has taken the place of its launcher, after the peak up to then.
    pub last_launched: Option<(u64, String)>,
    /// By stack id.
    pub lost: HashMap<u32, Allocations>,
    pub registered_processes: u64,
    /// By the number that their processes are told. The first is the unknown one.
    pub programs: IndexSet<Program>,
    command_lines: CommandLines,
    /// The first failure to hook an executable's own allocator.
    pub failure: Option<Error>,
    patcher: Patcher,
    /// By thread id.
    patching: HashMap<TaskId, Patching>,
    /// The regions that each thread in `mlockall` has yet to lock.
    locking: HashMap<TaskId, Vec<(Range<u64>, RegionToLock)>>,
}

impl Responder {
    pub fn new(wanted: Wanted, command_lines: CommandLines) -> Self {
        Self {
            objects: Objects::default(),
            coverage: Coverage::default(),
            heaps: Heaps::default(),
            last_launched: None,
            locking: HashMap::default(),
            lost: HashMap::default(),
            registered_processes: 0,
            programs: [Program::default()].into(),
            command_lines,
            failure: None,
            patcher: Patcher { wanted, hooks: HashMap::default() },
            patching: HashMap::default(),
        }
    }

    /// Carries out the request in `slot`, and returns the reply.
    pub fn answer(&mut self, shared: &Shared, request: Request, slot: &RpcSlot) -> u64 {
        let thread_id = TaskId(slot.thread_id.load(Relaxed));
        let (pid, process) = (slot.pid.load(Relaxed), slot.process.load(Relaxed));
        let argument = slot.value.load(Relaxed);
        match request {
            Request::GetUnwindRule => return self.objects.unwind_rule(thread_id, argument).0,
            Request::GetPatches => return self.send_patches(thread_id, argument as usize, slot),
            Request::Register => {
                self.registered_processes += 1;
                let before = self.coverage.register(pid);
                self.find_targets(thread_id, argument);
                let can_be_inspected = self.patching.contains_key(&thread_id);
                let program = thread_id.program(self.command_lines).filter(|_| can_be_inspected);
                let launcher = before.and_then(|id| shared.processes.get(id as usize));
                if launcher
                    .is_some_and(|it| it.pid.load(Relaxed) == pid && !it.is_forked.load(Relaxed))
                {
                    self.last_launched = program
                        .as_ref()
                        .map(|it| (shared.heap.peak.load(Relaxed), it.name.clone()));
                }
                return self.programs.insert_full(program.unwrap_or_default()).0 as u64;
            }
            Request::FindNewLibraries => self.find_targets(thread_id, argument),
            Request::ReportPatchFailure => {
                self.fail_to_hook(
                    thread_id,
                    &io::Error::from_raw_os_error(argument as i32).to_string(),
                );
            }
            Request::BeginExec => {
                let path = Memory::open(thread_id).ok().and_then(|memory| memory.string(argument));
                let path = path.filter(|path| !path.is_empty() && !path.contains(char::is_control));
                self.coverage.begin_exec(pid, process, path.unwrap_or_else(|| "a program".into()));
                self.heaps.depart(shared, process);
            }
            Request::CancelExec => {
                self.coverage.cancel_exec(pid);
                self.heaps.come_back(shared, process);
            }
            Request::Terminate => {
                self.heaps.measure(shared, process);
                self.heaps.depart(shared, process);
                self.scan(shared, thread_id, process, argument);
            }
            Request::CheckFilter => return self.check_filter(thread_id, process, argument).into(),
            Request::GetRegionToLock => return self.send_region(thread_id, argument, slot) as u64,
        }
        NO_RESULT
    }

    fn check_filter(&mut self, thread_id: TaskId, process: u32, filter: u64) -> bool {
        let is_allowed =
            Memory::open(thread_id).is_ok_and(|it| seccomp::allows_library(&it, filter));
        if !is_allowed {
            let name =
                thread_id.program(CommandLines::LeftOut).map_or("a process".into(), |it| it.name);
            self.coverage.begin_scan(process);
            self.coverage.miss(format!(
                "{name} was recorded no further once it had installed a seccomp filter, which forbids system calls that recording needs"
            ));
        }
        is_allowed
    }

    fn send_region(&mut self, thread_id: TaskId, index: u64, reply: &RpcSlot) -> RegionToLock {
        if index == 0 {
            let regions = thread_id.regions_in_detail().unwrap_or_default().into_iter();
            // The kernel's own regions, such as `[vvar]`, cannot be locked.
            let own = regions.filter(|(region, details)| {
                !process::is_ours(region, details)
                    && !region.path.to_string_lossy().starts_with("[v")
            });
            let list = own.map(|(region, details)| {
                match details.has(RegionDetails::READ) && region.inode == 0 {
                    true => (region.addresses, RegionToLock::Anonymous),
                    false => (region.addresses, RegionToLock::Other),
                }
            });
            self.locking.insert(thread_id, list.collect());
        }
        let next = self.locking.get_mut(&thread_id).and_then(Vec::pop);
        let (addresses, kind) = next.unwrap_or((0..0, RegionToLock::NoMore));
        reply.range.set(addresses);
        kind
    }

    /// Lists the objects of a thread's process that have functions to hook, and are not patched.
    fn find_targets(&mut self, thread_id: TaskId, trampoline: u64) {
        let regions = thread_id.regions();
        self.objects.forget_regions();
        if !process::has_library_at(&regions, trampoline) {
            self.patching.remove(&thread_id);
            return self.coverage.miss(
                "a process cannot be inspected through /proc, so its stacks are unknown and some of its allocations may be missed",
            );
        }
        let targets = self.patcher.targets(&mut self.objects, thread_id, &regions, trampoline);
        self.patching.insert(thread_id, Patching { targets, current: 0 });
    }

    fn send_patches(&mut self, thread_id: TaskId, index: usize, reply: &RpcSlot) -> u64 {
        let Some(patching) =
            self.patching.get_mut(&thread_id).filter(|it| index < it.targets.len())
        else {
            self.patching.remove(&thread_id);
            return NO_MORE_PATCHES;
        };
        patching.current = index;
        match self.patcher.prepare(&self.objects, &patching.targets[index], reply) {
            Ok(Prepared { stub_area, left_out }) => {
                if !left_out.is_empty() {
                    let names = left_out.join(", ");
                    self.fail_to_hook(
                        thread_id,
                        &format!("no jump can be put at the start of {names}"),
                    );
                }
                stub_area
            }
            Err(reason) => {
                self.fail_to_hook(thread_id, reason);
                NO_RESULT
            }
        }
    }

    /// Notes that some functions of the object that the process is patching stay as they are.
    fn fail_to_hook(&mut self, thread_id: TaskId, reason: &str) {
        let Some(Patching { targets, current }) = self.patching.get(&thread_id) else { return };
        let (path, kind) = (targets[*current].path.display(), targets[*current].kind);
        match kind {
            ObjectKind::Executable => {
                let remedy = if self.patcher.wanted.named.is_empty() {
                    "link it with the C library's malloc; for MoonBit, set MOON_CC=cc"
                } else {
                    "build it with -falign-functions=16"
                };
                let error = Error::new(format!("its own allocator cannot be hooked: {reason}"));
                self.failure.get_or_insert(error.in_file(path).remedy(remedy));
            }
            ObjectKind::Glibc | ObjectKind::Musl => self.coverage.miss(format!(
                "{path} cannot be hooked, so a plugin or a child may have been missed: {reason}"
            )),
            ObjectKind::OtherLibrary => {
                self.coverage.miss(format!("the allocator in {path} cannot be hooked: {reason}"));
            }
        }
    }

    fn scan(&mut self, shared: &Shared, thread_id: TaskId, process: u32, shadow: u64) {
        let Some(record) = shared.processes.get(process as usize) else { return };
        if self.patcher.wanted.options & option::LEAKS == 0 || !self.coverage.begin_scan(process) {
            return;
        }
        let is_loaders = |stack_id: u32| {
            let first = shared.stacks.get(stack_id as usize).map(|it| it.first_frame.load(Relaxed));
            let leaf = first.and_then(|first| shared.frames.get(first as usize));
            let object = leaf.and_then(|leaf| self.objects.frame(leaf.load(Relaxed)));
            let name = object.and_then(|(id, _)| self.objects.get(id).0.file_name());
            name.is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"))
        };
        let is_inherited = |stack_id: u32| shared.is_of_another(stack_id, process);
        let kept = match leaks::scan(
            thread_id,
            record,
            shadow,
            is_loaders,
            is_inherited,
            &mut self.lost,
        ) {
            Ok(kept) => kept,
            Err(error) => {
                let reason = format!("a process could not be scanned for leaks: {error}");
                return self.coverage.miss(reason);
            }
        };
        let jemallocs = if kept.count > 0 { self.jemallocs(thread_id) } else { Vec::new() };
        if jemallocs.contains(&Jemalloc::Stripped) {
            self.coverage.miss(
                "jemalloc is linked in without its symbols, so its own records may hide leaks; run a build that is not stripped",
            );
        }
        self.coverage.possibly_lost += kept.possibly_lost;
    }

    /// The copies of jemalloc in the process of a thread.
    fn jemallocs(&mut self, thread_id: TaskId) -> Vec<Jemalloc> {
        let regions = thread_id.regions();
        let files = regions.iter().filter(|region| region.inode != 0 && region.is_executable);
        let ids = files.map(|region| self.objects.intern(region));
        ids.filter_map(|id| self.patcher.hooks.get(&id)?.jemalloc).collect()
    }

    /// Notes the allocators whose blocks or leaks cannot be seen.
    pub fn check_allocators(&mut self) {
        for (&id, hooks) in &self.patcher.hooks {
            let path = self.objects.get(id).0.display();
            if let Some(name) = hooks.hidden_allocator {
                self.coverage.miss(format!(
                    "{path} has {name} in it without its symbols, so its blocks are not seen; run a build that is not stripped, or use native-sample --resident"
                ));
            }
            if hooks.has_sanitizer && self.patcher.wanted.options & option::LEAKS != 0 {
                self.coverage.miss(format!(
                    "{path} has a sanitizer's allocator, whose memory hides leaks; run a build without it"
                ));
            }
        }
    }

    /// Notes which functions of `--alloc-fn` and `--free-fn` were not hooked, or not everywhere.
    pub fn check_named_functions(&mut self) {
        let hooks = || self.patcher.hooks.values();
        for (index, (arg, signature)) in self.patcher.wanted.named.iter().enumerate() {
            if !hooks().any(|hooks| hooks.found.contains(&index)) {
                let flag = if *signature == Signature::UserAlloc { "alloc" } else { "free" };
                self.coverage.miss(format!(
                    "--{flag}-fn: the program has no function {}; it must not be inlined or stripped",
                    arg.name
                ));
            }
        }
        for copy in hooks().flat_map(|hooks| &hooks.copies) {
            self.coverage.miss(format!(
                "calls of {copy}, a copy that the compiler made, are missed; mark the function noipa"
            ));
        }
    }
}
