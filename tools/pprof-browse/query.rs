//! Which samples are shown. The filters and the command that is printed come from the same steps.

use profpipe_io::{Error, Result};
use profpipe_query::filter::{Filter, Rules};
use profpipe_query::phases::Phase;
use profpipe_spans::stream::Columns;
use profpipe_stream::{Header, Pattern};

/// One flag of pprof-filter.
#[derive(Clone, PartialEq, Eq)]
pub enum Step {
    Focus(String),
    Ignore(String),
    Hide(String),
    Label(String),
    HideStdlib,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Query {
    pub column: usize,
    pub steps: Vec<Step>,
    /// From and to, in nanoseconds.
    pub phase: Option<(i64, i64)>,
}

pub fn regex(pattern: &str) -> Result<Pattern> {
    pattern.parse::<Pattern>().map_err(Error::new)
}

fn moment(nanos: i64) -> String {
    let mut units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us")].into_iter();
    let (size, unit) = units.find(|(size, _)| nanos % size == 0).unwrap_or((1, "ns"));
    format!("{}{unit}", nanos / size)
}

impl Query {
    /// The steps of each pprof-filter. One filter keeps what any of its `--focus` flags matches, and
    /// selects samples before it hides frames, so some steps need a further filter.
    fn stages(&self) -> Vec<Vec<&Step>> {
        let mut stages: Vec<Vec<&Step>> = Vec::new();
        let must_follow = |step: &Step, earlier: &Step| {
            matches!(
                (earlier, step),
                (Step::Focus(_), Step::Focus(_))
                    | (Step::Hide(_), Step::Focus(_) | Step::Ignore(_))
                    | (Step::HideStdlib, Step::Focus(_) | Step::Ignore(_) | Step::Hide(_))
            )
        };
        for step in &self.steps {
            match stages.last_mut() {
                Some(stage) if !stage.iter().any(|earlier| must_follow(step, earlier)) => {
                    stage.push(step)
                }
                _ => stages.push(vec![step]),
            }
        }
        stages
    }

    pub fn filters(&self, header: &Header) -> Result<Vec<Filter>> {
        let filter = |stage: Vec<&Step>| {
            let mut rules = Rules { leaf_columns: Columns::of_leaf(header), ..Rules::default() };
            for step in stage {
                match step {
                    Step::Focus(pattern) => rules.focus.push(regex(pattern)?),
                    Step::Ignore(pattern) => rules.ignore.push(regex(pattern)?),
                    Step::Hide(pattern) => rules.hide.push(regex(pattern)?),
                    Step::Label(selector) => {
                        rules.tag_focus.push(selector.parse().map_err(Error::new)?)
                    }
                    Step::HideStdlib => rules.hide_stdlib = true,
                }
            }
            Ok(Filter::new(&rules))
        };
        self.stages().into_iter().map(filter).collect()
    }

    pub fn phase(&self) -> Option<Phase> {
        let (from, to) = self.phase.unzip();
        Phase::new(from, to)
    }

    /// The words of each pprof-filter command.
    pub fn commands(&self) -> Vec<Vec<String>> {
        let flags = |step: &Step| -> Vec<String> {
            match step {
                Step::Focus(pattern) => vec!["--focus".into(), pattern.clone()],
                Step::Ignore(pattern) => vec!["--ignore".into(), pattern.clone()],
                Step::Hide(pattern) => vec!["--hide".into(), pattern.clone()],
                Step::Label(selector) => vec!["--tag-focus".into(), selector.clone()],
                Step::HideStdlib => vec!["--hide-stdlib".into()],
            }
        };
        let mut stages: Vec<Vec<String>> = self
            .stages()
            .into_iter()
            .map(|stage| stage.into_iter().flat_map(flags).collect())
            .collect();
        if let Some((from, to)) = self.phase {
            stages.resize(stages.len().max(1), Vec::new());
            stages[0].extend(["--from".into(), moment(from), "--to".into(), moment(to)]);
        }
        stages.iter_mut().for_each(|stage| stage.insert(0, "pprof-filter".into()));
        stages
    }
}
