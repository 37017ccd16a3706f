//! Runs a script under Node, with `agent.cjs` loaded into each of its processes and workers.
//!
//! When the program instantiates a module, the agent asks for its rewritten form through files in
//! the folder of the preloaded scripts, and waits:
//!
//! ```text
//! THREAD.N.request   from the agent: the path of the calling script, a zero byte, and the module
//! THREAD.N.reply     from us: the module's id and its number of functions, in 4 bytes each,
//!                    and then its new form or nothing
//! THREAD.events      a named pipe that we make before the first reply; see `pipe`
//! ```

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use profpipe_io::{Error, Result, note, thread};
use profpipe_process::node_preload::{ENTRY, HOOKS, INHERIT, Preload};
use profpipe_process::{LaunchOptions, NextTick, Recording, WasmProgram};
use profpipe_stream::{Id, Outcome};
use profpipe_symbols::SymbolMap;
use wasm_encoder::{CustomSection, Section};

use super::pipe::Pipe;
use super::{
    Clock, Listener, MAX_FRAMES, MAX_HASHES, Recorded, Seen, Settings, ThreadId, UNKNOWN_CONTEXT,
    table,
};
use crate::executable::wrong_symbol_map;
use crate::{Guest, Symbols};

const AGENT: &str = include_str!("agent.cjs");
/// An agent waits for about this long until its request is seen.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 64;
/// After the program's end, a pipe that is silent for this long belongs to a process that lives on.
const PATIENCE: Duration = Duration::from_millis(500);

/// Bytes from a thread's pipe. There are none at its end.
type Chunk = (ThreadId, Vec<u8>);

struct Server<'a, L> {
    listener: &'a mut L,
    records: PathBuf,
    symbol_map: Option<SymbolMap>,
    seen: Seen,
    /// The reply for each module, by its bytes.
    replies: IndexMap<&'static [u8], Vec<u8>>,
    /// By the name that the agent has given to its thread.
    pipes: IndexMap<String, Pipe>,
    open_pipes: usize,
    chunks: (SyncSender<Chunk>, Receiver<Chunk>),
    has_used_symbol_map: bool,
}

/// An engine does not know where a module came from. Its file is nearly always beside its loader.
fn find_file(bytes: &[u8], script: &Path) -> Option<PathBuf> {
    let folders = [script.parent()?, Path::new(".")]
        .into_iter()
        .filter_map(|folder| fs::read_dir(folder).ok());
    let mut files = folders.flatten().flatten().map(|entry| entry.path());
    files.find(|path| {
        let is_alike =
            path.metadata().is_ok_and(|it| it.is_file() && it.len() == bytes.len() as u64);
        is_alike && fs::read(path).is_ok_and(|found| found == bytes)
    })
}

/// rustix has no call for this on macOS.
fn make_named_pipe(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the pointer is to a live C string.
    if unsafe { libc::mkfifo(path.as_ptr(), 0o600) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

fn forward(path: &Path, thread: ThreadId, chunks: &SyncSender<Chunk>) -> Option<()> {
    let (mut pipe, mut buffer) = (File::open(path).ok()?, vec![0; CHUNK_BYTES]);
    loop {
        match pipe.read(&mut buffer) {
            Ok(len @ 1..) => chunks.send((thread, buffer[..len].to_vec())).ok()?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return None,
        }
    }
}

impl<L: Listener> Server<'_, L> {
    fn add_module(&mut self, bytes: &[u8], script: &Path) -> Result<()> {
        let id = self.seen.symbols.len() as u32;
        let path =
            find_file(bytes, script).unwrap_or_else(|| format!("wasm://wasm/{}", id + 1).into());
        let mut guest = Guest::parse(&path, bytes.to_vec())
            .map_err(|error| Guest::invalid(error).in_file(path.display()))?;
        guest.take_names_from_glue(script);
        self.has_used_symbol_map |=
            self.symbol_map.as_ref().is_some_and(|map| guest.sections.take_names(map));
        let guest: &'static Guest = Box::leak(Box::new(guest));
        let mut reply = [id, guest.sections.function_count() as u32].map(u32::to_le_bytes).concat();
        let rewritten =
            self.listener.instrument(guest).map_err(|error| error.in_file(path.display()))?;
        self.seen.symbols.push(if rewritten.is_some() {
            Symbols::new(guest)
        } else {
            Symbols::quiet(guest)
        });
        if let Some(rewritten) = rewritten {
            reply.extend(rewritten);
            // The program's own stack traces keep their names.
            if let Some(names) = guest.custom_section("name") {
                CustomSection { name: "name".into(), data: names.into() }.append_to(&mut reply);
            }
        }
        self.replies.insert(&guest.bytes, reply);
        Ok(())
    }

    fn open_pipe(&mut self, name: &str) -> Result<()> {
        let (path, thread) =
            (self.records.join(format!("{name}.events")), ThreadId::from_index(self.pipes.len()));
        make_named_pipe(&path).map_err(Error::of_temporary_file)?;
        self.pipes.insert(name.to_owned(), Pipe::default());
        self.open_pipes += 1;
        let chunks = self.chunks.0.clone();
        thread::spawn(move || {
            forward(&path, thread, &chunks);
            chunks.send((thread, Vec::new())).is_ok()
        })?;
        Ok(())
    }

    fn answer_requests(&mut self) -> Result<()> {
        for entry in fs::read_dir(&self.records)? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let Some(name) = name.to_str().and_then(|name| name.strip_suffix(".request")) else {
                continue;
            };
            let request = fs::read(&path)?;
            let mut parts = request.splitn(2, |&byte| byte == 0);
            let (script, bytes) =
                (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            if !self.replies.contains_key(bytes) {
                self.add_module(bytes, Path::new(std::ffi::OsStr::from_bytes(script)))?;
            }
            let thread = name.split('.').next().unwrap_or(name);
            if !self.pipes.contains_key(thread) {
                self.open_pipe(thread)?;
            }
            let unfinished = path.with_extension("unfinished");
            fs::write(&unfinished, &self.replies[bytes]).map_err(Error::of_temporary_file)?;
            fs::remove_file(&path)?;
            fs::rename(unfinished, path.with_extension("reply"))?;
        }
        Ok(())
    }

    /// Passes on the next chunk's events. Returns whether one came within `timeout`.
    fn receive(&mut self, timeout: Duration) -> bool {
        let Ok((thread, bytes)) = self.chunks.1.recv_timeout(timeout) else { return false };
        self.open_pipes -= usize::from(bytes.is_empty());
        self.pipes[thread.index()]
            .read(&bytes, &mut self.seen, |seen, event| self.listener.event(seen, thread, event));
        true
    }
}

fn prepare(clock: Clock) -> Result<Preload> {
    let preload = Preload::new()?;
    let settings = serde_json::json!({
        "recorder": std::process::id(),
        "option": preload.option(),
        "readsClock": clock == Clock::Read,
        "maxFrames": MAX_FRAMES,
        "maxHashes": MAX_HASHES,
        "unknownContext": UNKNOWN_CONTEXT,
        "bridge": table::bridge(),
    });
    for (name, text) in [
        ("settings.json", &settings.to_string()[..]),
        ("hooks.cjs", HOOKS),
        ("inherit.cjs", INHERIT),
        ("frames.cjs", include_str!("frames.cjs")),
        ("sender.cjs", include_str!("sender.cjs")),
        (ENTRY, AGENT),
    ] {
        preload.add(name, text)?;
    }
    Ok(preload)
}

/// Runs the script that `flags` name, and gives `listener` its modules and their events. `check` is
/// called at the end, if there were any modules.
pub fn record_under_node<L: Listener>(
    wasm: &WasmProgram,
    settings: Settings,
    listener: &mut L,
    check: impl FnOnce(&L) -> Result<()>,
) -> Result<Recorded> {
    let script = wasm.module.display();
    let mut head = [0; 4];
    let mut file =
        File::open(&wasm.module).map_err(|error| Error::of_launch(error).in_file(&script))?;
    if file.read_exact(&mut head).is_ok() && head == *b"\0asm" {
        return Err(Error::new("--node takes the script that loads this module").in_file(script));
    }
    let preload = prepare(settings.clock)?;
    let mut server = Server {
        listener,
        records: preload.records(),
        symbol_map: wasm.symbol_map.as_deref().map(SymbolMap::open).transpose()?,
        seen: Seen::default(),
        replies: IndexMap::new(),
        pipes: IndexMap::new(),
        open_pipes: 0,
        chunks: sync_channel(CHUNKS_AHEAD),
        has_used_symbol_map: false,
    };
    let mut command = Command::new("node");
    preload.apply(command.arg("--").arg(&wasm.module).args(&wasm.args), &[]);
    let recording = Recording::launch(&mut command, LaunchOptions::lasting(wasm.duration))?;
    let ending = recording.run(|now| {
        server.listener.tick(&server.seen, now)?;
        let until = Instant::now() + POLL_INTERVAL.min(settings.interval.unwrap_or(Duration::MAX));
        while let Some(timeout) = until.checked_duration_since(Instant::now()) {
            server.receive(timeout);
        }
        server.answer_requests().map(|()| NextTick::After(Duration::ZERO))
    })?;
    let (outcome, has_survivors) = (&ending.outcome, !ending.left_running.is_empty());
    let deadline = Instant::now() + PATIENCE;
    while server.open_pipes > 0
        && !(has_survivors && Instant::now() > deadline)
        && server.receive(PATIENCE)
    {}

    let Server { listener, mut seen, pipes, has_used_symbol_map, .. } = server;
    let lacks_room = preload.lack_of_room().map(|reason| seen.add_gap(reason)).is_some();
    if has_survivors {
        preload.abandon()?;
    } else if *outcome == Outcome::Exited(0) && pipes.values().any(|pipe| pipe.is_busy) {
        seen.add_gap(
            "a process or a worker was stopped before it had sent its last events".to_owned(),
        );
    }
    match (seen.symbols.is_empty(), &wasm.symbol_map) {
        (true, _) if lacks_room => {}
        (true, _) if outcome.failed() => {
            note(format!("{script}: it instantiated no WebAssembly module"))
        }
        (true, _) => {
            return Err(Error::new("it instantiated no WebAssembly module")
                .in_file(script)
                .remedy("v8-record profiles JavaScript"));
        }
        (false, Some(path)) if !has_used_symbol_map => return Err(wrong_symbol_map(path)),
        (false, _) => check(listener).map_err(|error| error.in_file(script))?,
    }
    Ok(Recorded { seen, ending })
}
