//! One Markdown table, of workload by backend.

use std::io::{self, Write};

use profpipe_bench::{CaseResult, Judgement, change_text, time_text};
use profpipe_cli::{Align, Cell, Layout, Table};
use profpipe_io::escape;

use crate::backend::Backend;

pub fn case_name(workload: &str, backend: Backend) -> String {
    format!("{workload} on {}", backend.name())
}

fn cell(case: &CaseResult) -> Option<String> {
    let [base, new] =
        [&case.base, case.new.as_ref()?].map(|side| time_text(side.times(case.metric)[0]));
    Some(format!("{base} → {new}, {}", change_text(case)?))
}

pub fn write(
    out: &mut impl Write,
    judgement: &Judgement<'_>,
    workloads: &[String],
    backends: &[Backend],
) -> io::Result<()> {
    let results = judgement.results;
    let headings = ["workload"].into_iter().chain(backends.iter().map(|backend| backend.name()));
    let mut table = Table::new(headings.map(|heading| (heading, Align::Left)));
    for workload in workloads {
        let measured = |&backend: &Backend| {
            let case = results.cases.iter().find(|case| case.name == case_name(workload, backend));
            Cell::from(case.and_then(cell).unwrap_or_else(|| "not measured".to_owned()))
        };
        table.row([workload.as_str().into()].into_iter().chain(backends.iter().map(measured)));
    }
    if !results.cases.is_empty() {
        table.write(out, Layout::Markdown)?;
        out.write_all(judgement.markdown_remarks().as_bytes())?;
    }
    let failure = results.error.iter().filter(|_| !results.cases.is_empty());
    failure
        .into_iter()
        .try_for_each(|error| writeln!(out, "\n**Failed:** {}", escape::markdown(error)))
}
