//! `size-import`: the bytes of a built file, as a profile.

mod call_graph;
mod functions;
mod native;
mod script;
mod sizes;
mod wasm;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_convert::Import;
use profpipe_io::{Error, Format, Input, Result};
use profpipe_stream::{GZIP_MAGIC, Header, ValueType};

use sizes::{Detail, Sizes};
use wasm::Callers;

/// Turn a WebAssembly module, a native binary or a JavaScript bundle into a profile of its bytes.
#[derive(Parser)]
#[command(
    name = "size-import",
    after_help = "Example:\n  size-import app.wasm | demangle | pprof-top"
)]
struct Args {
    /// Files to measure; none, or -, is standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// Put each WebAssembly function under those that alone keep it in the module
    #[arg(long)]
    retained: bool,
    /// Do not divide a function by its lines and what is inlined, so that flat is its whole size
    #[arg(long)]
    no_lines: bool,
    /// The source map of a JavaScript bundle [default: the one that it names, or FILE.map]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    source_map: Option<PathBuf>,
    #[command(flatten)]
    output: StreamOutput,
}

fn measure(args: &Args, mut input: Input, import: &mut Import) -> Result<()> {
    let mut bytes = Vec::new();
    input.bytes.read_to_end(&mut bytes)?;
    let path = Path::new(&input.name);
    let detail = if args.no_lines { Detail::Functions } else { Detail::Lines };
    let mut sizes = Sizes::new(&mut import.profile, path, detail);
    let is_wasm = bytes.starts_with(b"\0asm");
    if args.retained && !is_wasm {
        return Err(Error::new("--retained needs a WebAssembly module, whose calls are all known"));
    }
    if args.source_map.is_some() && (is_wasm || native::is_binary(&bytes)) {
        return Err(Error::new("--source-map is for JavaScript, and this is a binary"));
    }
    if is_wasm {
        let callers = if args.retained { Callers::Dominators } else { Callers::None };
        wasm::measure(&mut sizes, &bytes, path, callers)?;
    } else if native::is_binary(&bytes) {
        native::measure(&mut sizes, &bytes, path)?;
    } else if bytes.starts_with(&GZIP_MAGIC)
        || matches!(Format::certain(&bytes), Some(Format::Compressed(_)))
    {
        return Err(Error::new("it is compressed, and packed bytes belong to no function")
            .remedy("unpack it first"));
    } else if !script::has_extension(path) && bytes.iter().take(512).any(|&byte| byte == 0) {
        return Err(Error::new("it is neither WebAssembly, ELF, Mach-O nor JavaScript"));
    } else {
        // Bundles are named by their hashes, and the functions of two builds must pair up.
        let name = if args.files.len() > 1 { &input.name } else { "(bundle)" };
        script::measure(&mut sizes, &bytes, path, name, args.source_map.as_deref())?;
    }
    sizes.into_tree().write(import, Vec::new())
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?);
    for input in (Inputs { files: args.files.clone() }).open() {
        let input = input?;
        let name = input.name.clone();
        import.begin(Header::new([ValueType::new("size", "bytes")]))?;
        measure(&args, input, &mut import).map_err(|error| error.in_file(name))?;
    }
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/size-import.1"), run)
}
