//! Writes the callers and callees of the matching functions.

use std::io::{self, Write};

use profpipe_cli::{self as cli, Layout, Rendering, Summary};
use profpipe_io::{Output, Result, escape};
use profpipe_query::callers::{CallGraph, Function};
use profpipe_query::{Profiles, hint_mangled};
use profpipe_stream::Pattern;
use serde::Serialize;

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    functions: &'a [Function<'a>],
}

pub fn report(
    profiles: Profiles,
    column: usize,
    pattern: &Pattern,
    rendering: Rendering,
    out: &mut Output,
) -> Result<profpipe_stream::Header> {
    let mut graph = CallGraph::new(pattern.clone(), column);
    let profile = profiles.for_each(|profile, sample| graph.add(profile, sample))?;
    let functions = graph.functions()?;
    let summary = Summary::new(&profile.header, column, graph.total());
    cli::note_of_runs(&profile.header);
    match rendering {
        Rendering::Json => cli::write_json_report(
            out,
            &profile.header,
            &Json { summary: &summary, functions: &functions },
        )?,
        Rendering::Text => write_text(out, &summary, &functions)?,
    }
    hint_mangled(functions.iter().map(|function| function.name));
    Ok(profile.header)
}

fn write_text(out: &mut Output, summary: &Summary, functions: &[Function<'_>]) -> io::Result<()> {
    writeln!(out, "{}", escape::printable(&summary.headline()))?;
    let layout = Layout::Text(out.screen());
    cli::tables::callers(summary, functions).write(out, layout)
}
