//! `moon-bench`: MoonBit workloads under two toolchains, on each backend.

mod backend;
mod build;
mod counts;
mod manifests;
mod metric;
mod project;
mod table;
mod toolchain;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_bench::{Case, Session};
use profpipe_cli::{self as cli, BenchFlags, OutputPath};
use profpipe_io::{Error, Result, Status, warn};

use backend::{Backend, Runners};
use build::{Build, Origin};
use metric::{Comparison, MetricFlag};
use project::{BUILD_FOLDERS, Project};
use toolchain::Toolchain;

/// Build MoonBit workloads with a baseline and a patch, and compare them on each backend.
#[derive(Parser)]
#[command(
    name = "moon-bench",
    after_help = "Example:\n  moon-bench --patched-moon ./moon-patched --backends wasm,native bench"
)]
struct Args {
    /// The MoonBit module, whose workloads are the packages in cmd/
    #[arg(value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    module: PathBuf,
    /// The baseline toolchain [default: $MOON_HOME, or ~/.moon]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    baseline_moon: Option<PathBuf>,
    /// The patched toolchain [default: the baseline's]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, required_unless_present_any = ["mooncakes_patched", "no_build"])]
    patched_moon: Option<PathBuf>,
    /// The baseline's dependencies, in place of .mooncakes
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, requires = "mooncakes_patched")]
    mooncakes_baseline: Option<PathBuf>,
    /// The patched dependencies
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, requires = "mooncakes_baseline")]
    mooncakes_patched: Option<PathBuf>,
    /// Build nothing, and run the programs that exist
    #[arg(long, conflicts_with = "mooncakes_patched")]
    no_build: bool,
    /// With --no-build, the baseline's build folder [default: the module's _build]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, requires = "no_build")]
    baseline_build: Option<PathBuf>,
    /// With --no-build, the patched build folder [default: the module's _build]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, requires = "no_build")]
    patched_build: Option<PathBuf>,
    /// These packages of cmd/ [default: all but main]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    workloads: Vec<String>,
    /// These backends [default: all that have the metric]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    backends: Vec<Backend>,
    /// What to compare
    #[arg(long, value_enum, default_value = "wall")]
    metric: MetricFlag,
    #[command(flatten)]
    runners: Runners,
    #[command(flatten)]
    bench: BenchFlags,
    /// Write JSON, as bench-pair does
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: OutputPath,
}

fn measure(
    args: &Args,
    project: &Project,
    origins: &[Origin; 2],
    session: &mut Session,
) -> Result<()> {
    let builds = origins
        .iter()
        .map(|origin| Build::new(project, origin))
        .collect::<Result<Vec<Build<'_>>>>()?;
    // All is built first, so that a fault shows before the long part.
    let mut workloads: Vec<Vec<Case>> = Vec::new();
    for workload in &project.workloads {
        let case = |&backend: &Backend| {
            let inputs = builds
                .iter()
                .map(|build| build.artifact(workload, backend))
                .collect::<Result<Vec<PathBuf>>>()?;
            let command = |(artifact, build): (&PathBuf, &Build<'_>)| {
                args.runners.command(backend, artifact, &build.folder())
            };
            let commands = inputs.iter().zip(&builds).map(command).collect();
            Ok(Case {
                name: table::case_name(workload, backend),
                commands,
                inputs,
                ..Case::default()
            })
        };
        workloads.push(args.backends.iter().map(case).collect::<Result<_>>()?);
    }
    for cases in workloads {
        let mut printed: Option<String> = None;
        for case in &cases {
            let digest = &session.measure(case, &[])?.base.stdout_sha256;
            if printed.get_or_insert_with(|| digest.clone()) != digest {
                session.results.cases.pop();
                return Err(Error::new(format!(
                    "{} and {} do not print the same",
                    cases[0].name, case.name
                )));
            }
        }
    }
    Ok(())
}

fn origins(args: &Args, project: &Project) -> Result<[Origin; 2]> {
    if args.no_build {
        let [own, older] = BUILD_FOLDERS.map(|name| project.root().join(name));
        let own = if !own.is_dir() && older.is_dir() { older } else { own };
        let folders =
            [&args.baseline_build, &args.patched_build].map(|it| it.clone().unwrap_or(own.clone()));
        return Ok(folders.map(Origin::Built));
    }
    let baseline = args.baseline_moon.clone().unwrap_or_else(Toolchain::installed);
    let patched = args.patched_moon.as_ref().unwrap_or(&baseline);
    Ok([
        Toolchain::new("baseline", &baseline, args.mooncakes_baseline.as_deref())?,
        Toolchain::new("patched", patched, args.mooncakes_patched.as_deref())?,
    ]
    .map(Origin::Toolchain))
}

fn run(mut args: Args) -> Result<Status> {
    args.backends = args.metric.backends(&args.backends)?;
    let mut out = args.output.open()?;
    let project = Project::open(&args.module, &args.workloads)?;
    let origins = origins(&args, &project)?;
    let limit = args.bench.method(Default::default()).limits.max_increase;
    if origins[0].is_same_as(&origins[1]) {
        let remedy = match args.no_build {
            true => "name another folder with --baseline-build",
            false => "name another toolchain or other dependencies for the patched side",
        };
        if limit.is_some() {
            return Err(Error::new("both sides are the same build, so there is no patch to judge")
                .remedy(remedy));
        }
        warn(format!("both sides run the same programs, which shows only noise; {remedy}"));
    }
    let metric = match args.metric.comparison() {
        Comparison::Times(metric) => metric,
        Comparison::Counts(count) => {
            let report = counts::compare(&args, count, &project, &origins, limit)?;
            if args.json { cli::write_json(&mut out, &report) } else { report.write(&mut out) }?;
            return out.finish().map(|()| args.bench.verdict.status(report.gate()));
        }
    };
    let mut session = Session::start(args.bench.method(metric))?;
    let ended = measure(&args, &project, &origins, &mut session);
    let gate = session.close(ended, |judgement| {
        if judgement.has_nothing_to_show() && out.replaces_file() {
            return Ok(());
        }
        if args.json {
            cli::write_json(&mut out, judgement)
        } else {
            table::write(&mut out, judgement, &project.workloads, &args.backends)
        }?;
        out.finish()
    })?;
    Ok(args.bench.verdict.status(gate))
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/moon-bench.1"), run)
}
