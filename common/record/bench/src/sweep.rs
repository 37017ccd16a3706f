//! A case that is repeated for each value of a parameter, and how its time grows with that value.

use std::str::FromStr;

use profpipe_io::Result;
use profpipe_stats::{Exponent, Noise, Point};
use serde::Serialize;

use crate::{CaseResult, Invocation, Results};

/// The shell variable that carries a value which a shell would take for syntax.
const VARIABLE: &str = "BENCH_VALUE";

/// A parameter and its values.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// What stands between the braces of its placeholder.
    pub parameter: String,
    /// In the order in which they are measured.
    pub values: Vec<String>,
}

impl FromStr for Sweep {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let parts = text
            .split_once('=')
            .filter(|(name, values)| is_name(name) && !values.split(',').any(str::is_empty));
        let (parameter, values) =
            parts.ok_or("write a name and its values, as in n=1000,2000,4000")?;
        Ok(Self {
            parameter: parameter.to_owned(),
            values: values.split(',').map(str::to_owned).collect(),
        })
    }
}

/// Whether a shell reads `value` as it is, wherever it stands.
fn is_plain(value: &str) -> bool {
    value.chars().all(|c| c.is_alphanumeric() || "_.:+/@%-".contains(c))
}

impl Sweep {
    /// The commands of `templates` for `value`. Whether they need a shell does not depend on it.
    ///
    /// # Errors
    /// As for [`Invocation::alike`].
    pub fn commands(&self, templates: &[String], value: &str) -> Result<Vec<Invocation>> {
        let parse = |value: &str| {
            let texts: Vec<String> = templates.iter().map(|it| self.fill(it, value)).collect();
            Invocation::alike(&texts.iter().map(String::as_str).collect::<Vec<_>>())
        };
        let is_direct = |it: &Invocation| shlex::split(&it.text).as_ref() == Some(&it.argv);
        if is_plain(value) || !parse("0")?.iter().all(is_direct) {
            return parse(value);
        }
        let direct = |template: &String| {
            let words = shlex::split(template).unwrap_or_default();
            let argv = words.iter().map(|it| it.replace(&self.placeholder(), value)).collect();
            Invocation { folder: None, ..Invocation::of_words(argv, Default::default()) }
        };
        Ok(templates.iter().map(direct).collect())
    }

    /// `{n}`.
    pub fn placeholder(&self) -> String {
        format!("{{{}}}", self.parameter)
    }

    /// `command` with `value` in each placeholder, where it stays a part of one word. `${n}` is the
    /// shell's own.
    pub fn fill(&self, command: &str, value: &str) -> String {
        let is_plain = is_plain(value);
        let (placeholder, mut rest) = (self.placeholder(), command);
        let (mut filled, mut quote) = (String::new(), None);
        // Quoting begins anew inside parentheses. These are the quotes around each open one.
        let mut outer: Vec<Option<char>> = Vec::new();
        while let Some(c) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix(&placeholder).filter(|_| !filled.ends_with('$'))
            {
                // A shell never reads a variable's value as syntax, even if the quotes are misjudged.
                filled += &match quote {
                    _ if is_plain => value.to_owned(),
                    None => format!("\"${VARIABLE}\""),
                    Some('"') => format!("${{{VARIABLE}}}"),
                    Some(_) => format!("'\"${VARIABLE}\"'"),
                };
                rest = after;
                continue;
            }
            let escaped =
                rest[c.len_utf8()..].chars().next().filter(|_| c == '\\' && quote != Some('\''));
            let len = c.len_utf8() + escaped.map_or(0, char::len_utf8);
            filled += &rest[..len];
            rest = &rest[len..];
            quote = match (quote, c) {
                (None, '\'' | '"') => Some(c),
                (None | Some('"'), '(') if quote.is_none() || filled.ends_with("$(") => {
                    outer.push(quote);
                    None
                }
                (None, ')') => outer.pop().flatten(),
                (Some(open), _) if open == c => None,
                _ => quote,
            };
        }
        if is_plain || filled == command {
            return filled;
        }
        format!("{VARIABLE}='{}'; {filled}", value.replace('\'', r"'\''"))
    }
}

/// How the time of one command grows over a sweep.
#[derive(Serialize)]
pub struct Growth<'a> {
    /// The case that is swept.
    pub case: &'a str,
    /// `base`, `new`, or `new 2`.
    pub side: String,
    /// Of its medians.
    #[serde(flatten)]
    pub exponent: Exponent,
}

impl CaseResult {
    /// What its new command is called in a table.
    pub fn new_side_name(&self) -> String {
        self.variant.map_or("new".to_owned(), |number| format!("new {number}"))
    }

    /// Whether an earlier result has the same base.
    pub fn repeats_base(&self) -> bool {
        self.variant.is_some_and(|number| number > 1)
    }
}

impl Results {
    /// The growth of each command in each sweep whose values are sizes. The values are measured one
    /// after another, so the drift of the machine is their noise, and each counts as one run.
    pub fn growth(&self) -> Vec<Growth<'_>> {
        let mut series: Vec<((&str, String), Vec<Point>)> = Vec::new();
        for (case, step) in self.cases.iter().filter_map(|it| Some((it, it.sweep.as_ref()?))) {
            let base = (!case.repeats_base()).then(|| ("base".to_owned(), &case.base));
            for (side, result) in
                base.into_iter().chain(case.new.iter().map(|it| (case.new_side_name(), it)))
            {
                let (key, size) =
                    ((step.case.as_str(), side), Point::size_of(&step.value).unwrap_or(0.0));
                let point = Point { size, cost: result.times(case.metric)[0] as f64 };
                match series.iter_mut().find(|it| it.0 == key) {
                    Some((_, points)) => points.push(point),
                    None => series.push((key, vec![point])),
                }
            }
        }
        series.retain(|(_, points)| points.iter().all(|it| it.size > 0.0));
        let growth = series.into_iter().filter_map(|((case, side), points)| {
            Some(Growth { case, side, exponent: Exponent::of(&points, Noise::Timed)? })
        });
        growth.collect()
    }
}
