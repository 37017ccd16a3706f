//! `demangle`: readable function names, in a profile or in text.

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_demangle::{Demangler, Detail, Language, Signatures, shorten};
use profpipe_io::{Block, Error, Format};
use profpipe_query::FilterResult;
use profpipe_stream::{Function, FunctionId, IdMap, LocationId, Profile, StringId};

/// Make MoonBit, Rust and C++ function names readable.
#[derive(Parser)]
#[command(
    name = "demangle",
    after_help = "Example:\n  perf-import perf.data | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Keep what changes between builds: hashes, serial numbers and clone suffixes
    #[arg(long)]
    full: bool,
    /// Leave out the parameter and return types of C++ functions
    #[arg(short = 'p', long)]
    no_params: bool,
    /// Leave out template arguments, parameters and return types, of readable names too
    #[arg(long, conflicts_with = "full")]
    short: bool,
    /// Demangle this language only
    #[arg(long, value_enum)]
    language: Option<LanguageFlag>,
    /// Filter plain text instead of a profile, as c++filt does
    #[arg(long, conflicts_with_all = ["gzip", "no_gzip"])]
    text: bool,
    #[command(flatten)]
    output: StreamOutput,
}

#[derive(Clone, Copy, ValueEnum)]
enum LanguageFlag {
    Moonbit,
    Rust,
    Cpp,
}

fn run(args: Args) -> profpipe_io::Result<()> {
    let demangler = Demangler {
        detail: if args.full { Detail::Full } else { Detail::Stable },
        signatures: if args.no_params || args.short { Signatures::Drop } else { Signatures::Keep },
        only: args.language.map(|language| match language {
            LanguageFlag::Moonbit => Language::MoonBit,
            LanguageFlag::Rust => Language::Rust,
            LanguageFlag::Cpp => Language::Cpp,
        }),
    };
    if args.text {
        return filter_text(args, demangler);
    }
    let out = args.output.start()?;
    let readable = |symbol: &str| match demangler.name(symbol) {
        name if args.short => {
            Some(shorten(name.as_deref().unwrap_or(symbol))).filter(|it| it != symbol)
        }
        name => name,
    };
    let mut functions: IdMap<FunctionId, FunctionId> = IdMap::default();
    let mut locations: IdMap<LocationId, LocationId> = IdMap::default();
    args.inputs.profiles()?.transform(out, |profile, sample| {
        for location in &mut sample.stack {
            *location = locations.memo(*location, || {
                profile.with_functions(*location, |profile, id| {
                    functions.memo(id, || rename(profile, id, readable))
                })
            });
        }
        Ok(FilterResult::Keep)
    })
}

fn rename(
    profile: &mut Profile,
    id: FunctionId,
    readable: impl Fn(&str) -> Option<String>,
) -> FunctionId {
    let function = profile[id];
    let symbol = function.shown_name();
    let Some(name) = readable(&profile[symbol]) else { return id };
    let name = profile.string(&name);
    let system_name =
        if function.system_name == StringId::EMPTY { symbol } else { function.system_name };
    profile.function(Function { name, system_name, ..function })
}

fn filter_text(args: Args, demangler: Demangler) -> profpipe_io::Result<()> {
    let is_text = |head: &[u8]| !head.contains(&0) && Format::certain(head) != Some(Format::Pprof);
    let mut out = profpipe_io::Output::open_rewriting(args.output.to.path.as_deref(), is_text)?;
    let (mut block, mut filtered, is_short) = (Block::default(), Vec::new(), args.short);
    for input in args.inputs.open() {
        let mut text = input?.verbatim_text()?;
        if Format::certain(text.head()) == Some(Format::Pprof) {
            let error = Error::new("this is a profile, not text").remedy("leave out --text");
            return Err(error.in_file(&text.name));
        }
        while let Some(lines) = text.read_block(&mut block)? {
            filtered.clear();
            demangler.text_with(lines.bytes(), &mut filtered, |name| {
                if is_short { shorten(&name) } else { name }
            });
            out.write_all(&filtered)?;
            out.flush()?;
        }
    }
    out.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/demangle.1"), run)
}
