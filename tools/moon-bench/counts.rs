//! Compares a figure that is the same on every run, so that one run a side is enough.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use profpipe_cli::{Align, Cell, Layout, Table};
use profpipe_demangle::Demangler;
use profpipe_io::{Error, Input, Result, escape};
use profpipe_query::Profiles;
use profpipe_stats::Gate;
use profpipe_stream::units::{Scale, percent_change};
use profpipe_stream::{Profile, Sample};
use serde::Serialize;

use crate::Args;
use crate::backend::{Backend, installed_tool};
use crate::build::{Build, Origin};
use crate::metric::Count;
use crate::project::Project;
use crate::table::case_name;

/// The Markdown names this many functions of each case.
const NAMED_FUNCTIONS: usize = 5;

#[derive(Serialize)]
struct Change {
    name: String,
    base: i64,
    new: i64,
}

#[derive(Serialize)]
struct CaseChange {
    #[serde(flatten)]
    total: Change,
    /// Those that have changed, the largest change first.
    functions: Vec<Change>,
}

#[derive(Serialize)]
pub struct Report {
    metric: Count,
    unit: String,
    cases: Vec<CaseChange>,
    /// In percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_increase: Option<f64>,
    /// The cases that have risen beyond that.
    failed: Vec<String>,
}

/// What one program has counted.
struct Side {
    by_function: BTreeMap<String, i64>,
    unit: String,
    printed: Vec<u8>,
}

fn read(path: &Path, printed: Vec<u8>) -> Result<Side> {
    let mut by_function: BTreeMap<String, i64> = BTreeMap::new();
    let profiles = Profiles::open(Box::new([Input::open(path)].into_iter()))?;
    let profile = profiles.for_each(|profile: &Profile, sample: &Sample| {
        // The real function, since the two sides may differ in what is inlined.
        let leaf = sample.stack.first().and_then(|&leaf| profile[leaf].lines.last());
        let name = leaf.map_or("", |line| &profile[profile[line.function].shown_name()]);
        let name = Demangler::default().name(name).unwrap_or_else(|| name.to_owned());
        *by_function.entry(name).or_default() += sample.values[profile.header.default_column()];
        Ok::<(), Error>(())
    })?;
    if let Some(reason) = profile.header.incomplete_reasons().next() {
        return Err(Error::new(format!("its count is incomplete: {reason}")));
    }
    let unit = profile.header.sample_types[profile.header.default_column()].unit.clone();
    Ok(Side { by_function, unit, printed })
}

fn measure(
    args: &Args,
    count: Count,
    build: &Build<'_>,
    workload: &str,
    backend: Backend,
) -> Result<Side> {
    let (artifact, folder) = (build.artifact(workload, backend)?, build.folder());
    let (tool, flags) = count.tool(backend).expect("the backends have been checked");
    let profile = artifact.with_extension("pb.gz");
    let mut command = Command::new(installed_tool(tool));
    command.args(flags).arg("-o").arg(&profile);
    if count != Count::Size {
        let timeout = args.bench.method(Default::default()).timeout;
        command.args(args.runners.grants(backend));
        command.args(timeout.map(|it| format!("--duration={}ms", it.as_millis())));
    }
    // A program's own path is among its arguments, so both sides get the same.
    command.arg(Path::new(".").join(artifact.strip_prefix(&folder).unwrap_or(&artifact)));
    let ran = command
        .current_dir(folder)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| Error::from(error).in_file(tool))?;
    if !ran.status.success() {
        let said = String::from_utf8_lossy(&ran.stderr);
        return Err(Error::new(format!(
            "{tool} failed ({}): {}",
            ran.status,
            said.lines().last().unwrap_or_default()
        )));
    }
    read(&profile, ran.stdout)
}

pub fn compare(
    args: &Args,
    count: Count,
    project: &Project,
    origins: &[Origin; 2],
    limit: Option<f64>,
) -> Result<Report> {
    let builds = [Build::new(project, &origins[0])?, Build::new(project, &origins[1])?];
    let mut report = Report {
        metric: count,
        unit: String::new(),
        cases: Vec::new(),
        max_increase: limit,
        failed: Vec::new(),
    };
    for (workload, &backend) in project
        .workloads
        .iter()
        .flat_map(|it| args.backends.iter().map(move |backend| (it, backend)))
    {
        let name = case_name(workload, backend);
        let [base, new] = builds.each_ref().map(|build| {
            measure(args, count, build, workload, backend).map_err(|it| it.within(&name))
        });
        let (base, new) = (base?, new?);
        if base.printed != new.printed {
            return Err(Error::new("the two sides do not print the same").within(name));
        }
        let value = |side: &Side, name: &String| side.by_function.get(name).copied().unwrap_or(0);
        let names: std::collections::BTreeSet<&String> =
            base.by_function.keys().chain(new.by_function.keys()).collect();
        let change = |name: &String| Change {
            name: name.clone(),
            base: value(&base, name),
            new: value(&new, name),
        };
        let mut functions: Vec<Change> =
            names.into_iter().map(change).filter(|it| it.base != it.new).collect();
        functions.sort_by_key(|it| std::cmp::Reverse(it.new.abs_diff(it.base)));
        let total = Change {
            name,
            base: base.by_function.values().sum(),
            new: new.by_function.values().sum(),
        };
        if limit.is_some_and(|limit| {
            (total.new - total.base) as f64 * 100.0 > total.base as f64 * limit
        }) {
            report.failed.push(total.name.clone());
        }
        report.unit = new.unit;
        report.cases.push(CaseChange { total, functions });
    }
    Ok(report)
}

impl Report {
    pub fn gate(&self) -> Gate {
        if self.failed.is_empty() { Gate::Pass } else { Gate::Fail }
    }

    fn table<'a>(&self, heading: &str, changes: impl Iterator<Item = &'a Change>) -> Table {
        let numbers = ["base", "new", "change", "change%"].map(|it| (it, Align::Right));
        let mut table = Table::new([(heading, Align::Left)].into_iter().chain(numbers));
        for Change { name, base, new } in changes {
            // The unit is fine enough to show the change.
            let figures = [*base, *new, new - base].into_iter().map(i128::from);
            let scale = Scale::for_table(&self.unit, 0, figures);
            let relative = percent_change((*base).into(), (*new).into());
            let cells = [
                name.clone(),
                scale.format(*base),
                scale.format(*new),
                scale.format_change((new - base).into()),
                relative,
            ];
            table.row(cells.map(Cell::from));
        }
        table
    }

    /// As Markdown.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.table("case", self.cases.iter().map(|case| &case.total))
            .write(out, Layout::Markdown)?;
        for CaseChange { total, functions } in
            self.cases.iter().filter(|case| !case.functions.is_empty())
        {
            writeln!(
                out,
                "\nThe functions that changed most in {}:\n",
                escape::markdown(&total.name)
            )?;
            self.table("function", functions.iter().take(NAMED_FUNCTIONS))
                .write(out, Layout::Markdown)?;
        }
        match (self.max_increase, &self.failed[..]) {
            (None, _) => Ok(()),
            (Some(limit), []) => writeln!(out, "\n**Pass:** no case rose by more than {limit}%."),
            (Some(limit), failed) => writeln!(
                out,
                "\n**Fail:** {} rose by more than {limit}%.",
                escape::markdown(&failed.join(", "))
            ),
        }
    }
}
