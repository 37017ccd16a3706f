//! Writes the callers and callees of the matching functions.

use profpipe_cli::{Reading, Rendering, Summary, hint_mangled, tables};
use profpipe_io::Result;
use profpipe_query::callers::{CallGraph, Function};
use profpipe_stream::Pattern;
use serde::Serialize;

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    functions: &'a [Function<'a>],
}

pub fn report(reading: Reading, pattern: Pattern, rendering: Rendering) -> Result<()> {
    let (mut graph, column) = (CallGraph::new(pattern, reading.column), reading.column);
    let (profile, page) = reading.weighted_samples(|profile, sample| graph.add(profile, sample))?;
    let mut functions = graph.functions()?;
    let summary = Summary::of_means(&profile.header, column, graph.total());
    match rendering {
        Rendering::Json => {
            for Function { flat, cum, callers, callees, .. } in &mut functions {
                let edges = callers.iter_mut().chain(callees).map(|edge| &mut edge.value);
                edges.chain([flat, cum]).for_each(|value| *value = summary.mean(*value));
            }
            page.json(&Json { summary: &summary, functions: &functions })?;
        }
        Rendering::Table(layout) => {
            let table = tables::callers(&summary, &functions);
            page.text(layout, vec![summary.headline()], |out| table.write(out, layout))?;
        }
    }
    hint_mangled(functions.iter().map(|function| function.name));
    Ok(())
}
