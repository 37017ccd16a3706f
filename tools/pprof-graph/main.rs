//! `pprof-graph`: the call graph, as DOT.

mod dot;
mod graph;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Report, Summary, hint_mangled};
use profpipe_io::{Error, Result};
use profpipe_totals::{Frames, Granularity, Stacks};

use graph::{Graph, Pruning};

/// Write the call graph as DOT, for Graphviz to draw.
#[derive(Parser)]
#[command(
    name = "pprof-graph",
    after_help = "Example:\n  demangle cpu.pb.gz | pprof-graph | dot -Tsvg > graph.svg"
)]
struct Args {
    #[command(flatten)]
    report: Report,
    /// Show at most N functions; 0 is all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 80)]
    nodes: usize,
    /// Leave out functions whose cum value is less than this share of the total
    #[arg(long, value_name = "PERCENT", default_value = "0.5%", value_parser = profpipe_stream::parse::percentage)]
    min_percent: f64,
    /// Leave out calls with less than this share
    #[arg(long, value_name = "PERCENT", default_value = "0.1%", value_parser = profpipe_stream::parse::percentage)]
    min_edge_percent: f64,
}

fn run(args: Args) -> Result<()> {
    let reading = args.report.open()?;
    let column = reading.column;
    let mut stacks = Stacks::new(Frames::new(Granularity::Function), column);
    let (profile, page) =
        reading.weighted_samples(|profile, sample| stacks.add(profile, sample))?;
    let summary = Summary::of_means(&profile.header, column, stacks.total);
    if stacks.iter().len() == 0 {
        return Err(Error::new(format!("nothing to draw: {} sums to 0", summary.sample_type)));
    }
    let pruning = Pruning {
        nodes: cli::row_limit(args.nodes),
        node_share: args.min_percent / 100.0,
        edge_share: args.min_edge_percent / 100.0,
    };
    let (graph, all) = Graph::pruned(&stacks, pruning);
    page.picture(|marks| dot::write(&graph, all, &stacks.frames, &summary, marks))?;
    hint_mangled(graph.nodes.keys().map(|&node| stacks.frames.name(node)));
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-graph.1"), run)
}
