//! What the user's PROGRAM is, and the command that starts it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use profpipe_io::{Error, Result};
use profpipe_process::node_preload::Preload;
use profpipe_v8::WASM_HOST;

use crate::Args;

/// Linux reads no more of a `#!` line.
const HEAD_BYTES: u64 = 256;
const SCRIPT_EXTENSIONS: [&str; 6] = ["js", "mjs", "cjs", "ts", "mts", "cts"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProgramKind {
    /// Node runs it.
    Script,
    /// Our host runs it under Node.
    Wasm,
    /// It runs by itself, and may start Node.
    Executable,
    Deno,
    /// It has no V8.
    Bun,
}

impl ProgramKind {
    /// A script or a module comes before a command of the same name on the PATH.
    pub fn of(program: &Path) -> io::Result<Self> {
        let has_script_name =
            program.extension().is_some_and(|ours| SCRIPT_EXTENSIONS.iter().any(|it| ours == *it));
        let is_bare_name = !program.as_os_str().as_encoded_bytes().contains(&b'/');
        match program.file_name().and_then(|name| name.to_str()) {
            Some("deno") => return Ok(Self::Deno),
            Some("bun" | "bunx") => return Ok(Self::Bun),
            _ => {}
        }
        if is_bare_name && !program.is_file() {
            return Ok(Self::Executable);
        }
        let file = File::open(program)?;
        let is_executable = file.metadata()?.permissions().mode() & 0o111 != 0;
        let mut head = Vec::new();
        file.take(HEAD_BYTES).read_to_end(&mut head)?;
        let first_line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let is_node = |word: &[u8]| word == b"node" || word == b"nodejs";
        let is_for_another_interpreter = first_line.starts_with(b"#!")
            && !first_line.split(|&byte| byte == b'/' || byte.is_ascii_whitespace()).any(is_node);
        let is_binary = head.contains(&0);
        Ok(if head.starts_with(b"\0asm") {
            Self::Wasm
        } else if is_executable && !has_script_name && (is_binary || is_for_another_interpreter) {
            Self::Executable
        } else {
            Self::Script
        })
    }
}

pub fn refusal_of_bun() -> Error {
    Error::new("Bun has no V8, and cannot be recorded")
        .remedy("run: bun --cpu-prof --cpu-prof-name=app.cpuprofile SCRIPT; v8-import app.cpuprofile | pprof-top")
}

pub fn node(args: &Args) -> &Path {
    args.node.as_deref().unwrap_or(Path::new("node"))
}

pub fn arguments(args: &Args) -> &[OsString] {
    profpipe_cli::split_program(&args.program).map_or(&[], |(_, arguments)| arguments)
}

pub fn command(
    args: &Args,
    program: &Path,
    kind: ProgramKind,
    preload: &Preload,
) -> Result<Command> {
    if !matches!(kind, ProgramKind::Script | ProgramKind::Wasm) {
        return executable(args, program, preload);
    }
    let mut command = Command::new(node(args));
    preload.apply(&mut command, &[]);
    command.args(&args.node_arg);
    if kind == ProgramKind::Wasm {
        command.arg("--no-warnings").arg(preload.add("wasm-host.cjs", WASM_HOST)?);
        command.args(args.grants.words());
    } else {
        command.arg("--");
    }
    command.arg(program).args(arguments(args));
    Ok(command)
}

fn executable(args: &Args, program: &Path, preload: &Preload) -> Result<Command> {
    let mut command =
        Command::new(if program.is_file() { Path::new(".").join(program) } else { program.into() });
    preload.apply(command.args(arguments(args)), &args.node_arg);
    // A command finds Node by its name, so the chosen one must have that name.
    if let Some(node) = args.node.as_deref().filter(|node| *node != Path::new("node")) {
        let node = std::path::absolute(node)?;
        let Some(folder) = node.parent().filter(|_| node.ends_with("node") && node.is_file())
        else {
            return Err(Error::new("with a command, --node must be the path of a file named node")
                .in_file(node.display()));
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = [folder.to_owned()].into_iter().chain(std::env::split_paths(&path));
        command.env("PATH", std::env::join_paths(folders).map_err(Error::new)?);
    }
    Ok(command)
}
