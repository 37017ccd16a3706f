//! The flags that describe cases. Each belongs to the `--case` before it, or with none to all.

use std::path::PathBuf;

use clap::{ArgMatches, Command, FromArgMatches, ValueHint};
use profpipe_bench::{Case, Difference, Invocation, Sweep, SweepStep};
use profpipe_io::{Error, Result};

/// The values of `--allow-different-output`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum DifferenceFlag {
    /// Between the sides, but not between the repetitions of one
    Sides,
    /// In every run
    Any,
}

impl From<DifferenceFlag> for Difference {
    fn from(flag: DifferenceFlag) -> Self {
        match flag {
            DifferenceFlag::Sides => Self::Sides,
            DifferenceFlag::Any => Self::Any,
        }
    }
}

#[derive(clap::Args)]
struct Flags {
    /// A command to time alone
    #[arg(value_name = "COMMAND", conflicts_with_all = ["base", "new"], value_hint = ValueHint::CommandString)]
    command: Option<String>,
    /// The command to compare against
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    base: Vec<String>,
    /// The command to compare; give it several times for several variants
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    new: Vec<String>,
    /// Begin a case; the commands, steps and files after it are its own
    #[arg(long, value_name = "NAME")]
    case: Vec<String>,
    /// Repeat the case for each value, which takes the place of {NAME} in its commands and files
    #[arg(long, value_name = "NAME=VALUE,...")]
    sweep: Vec<Sweep>,
    /// Run this before each run, outside the timing
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    prepare: Vec<String>,
    /// Run this after each run, outside the timing; it must succeed, and finds the run's output in the file $BENCH_STDOUT
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    check: Vec<String>,
    /// Record what this prints as each side's version; give it once, or once for each side
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    version_command: Vec<String>,
    /// A file that the commands read, which must not change
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    input: Vec<PathBuf>,
    /// A file or a folder that the commands write, which must be the same each time
    #[arg(long, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    output_file: Vec<PathBuf>,
    /// The status that the commands must exit with [default: 0]
    #[arg(long, value_name = "N")]
    exit_status: Vec<u8>,
    /// Count runs whose outputs differ
    #[arg(long, value_name = "WHERE", value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "any")]
    allow_different_output: Option<DifferenceFlag>,
    /// Count no run that writes to standard error
    #[arg(long)]
    quiet_stderr: bool,
}

/// The flags, and their positions on the command line.
pub struct Cases(Flags, ArgMatches);

impl FromArgMatches for Cases {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Flags::from_arg_matches(matches)?, matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

impl clap::Args for Cases {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}

impl Cases {
    /// The values of flag `id` that stand after exactly `cases` uses of `--case`.
    fn after<T: Clone>(&self, cases: usize, id: &str, values: &[T]) -> Vec<T> {
        let places = |id: &str| self.1.indices_of(id).into_iter().flatten();
        let is_here = |place: usize| places("case").filter(|&start| start < place).count() == cases;
        places(id)
            .zip(values)
            .filter(|&(place, _)| is_here(place))
            .map(|(_, value)| value.clone())
            .collect()
    }

    /// The values for all cases, and then those of case `number`, which counts from 1.
    fn all<T: Clone>(&self, number: usize, id: &str, values: &[T]) -> Vec<T> {
        [self.after(0, id, values), self.after(number, id, values)].concat()
    }

    fn one<T: Clone>(&self, number: usize, id: &str, values: &[T]) -> Result<Option<T>> {
        if [0, number].iter().any(|&cases| self.after(cases, id, values).len() > 1) {
            let flag = id.replace('_', "-");
            return Err(Error::new(format!("--{flag} is given twice for one case"))
                .remedy("put --case NAME before each case's flags"));
        }
        Ok(self.all(number, id, values).pop())
    }

    /// The values of case `number`, or if it has none, those for all cases.
    fn own_or_shared(&self, number: usize, id: &str, values: &[String]) -> Vec<String> {
        let [shared, own] = [0, number].map(|it| self.after(it, id, values));
        if own.is_empty() { shared } else { own }
    }

    fn version_commands(&self, number: usize, sides: usize) -> Result<Vec<String>> {
        let commands = self.own_or_shared(number, "version_command", &self.0.version_command);
        if commands.len() > 1 && commands.len() != sides.max(2) {
            return Err(Error::new(format!(
                "--version-command is given {} times for one case",
                commands.len()
            ))
            .remedy("give it once, or once for each side"));
        }
        Ok(commands)
    }

    /// Case `number`, with one value of its sweep if it has one.
    fn case(&self, number: usize, step: Option<(&Sweep, &str)>) -> Result<(Case, Vec<String>)> {
        let flags = &self.0;
        let fill = |texts: Vec<String>| -> Vec<String> {
            let fill =
                |text: String| step.map_or(text.clone(), |(sweep, value)| sweep.fill(&text, value));
            texts.into_iter().map(fill).collect()
        };
        let fill_paths = |paths: Vec<PathBuf>| -> Vec<PathBuf> {
            let fill = |path: PathBuf| match step.zip(path.to_str()) {
                Some(((sweep, value), text)) => text.replace(&sweep.placeholder(), value).into(),
                None => path,
            };
            paths.into_iter().map(fill).collect()
        };
        let first = flags.command.clone().or(self.one(number, "base", &flags.base)?);
        let new = self.own_or_shared(number, "new", &flags.new);
        let name = flags.case.get(number - 1);
        let refuse = |error: Error| Err(name.into_iter().fold(error, Error::within));
        if first.is_none() && new.len() > 1 {
            return refuse(Error::new("several --new need a --base to be compared with"));
        }
        let given: Vec<String> = first.into_iter().chain(new).collect();
        if given.is_empty() || given.iter().any(|text| text.trim().is_empty()) {
            return refuse(
                Error::new("there is no command to time")
                    .remedy("give --base COMMAND --new COMMAND, or one COMMAND"),
            );
        }
        let steps = self.all(number, "prepare", &flags.prepare);
        let (texts, prepare) = (fill(given.clone()), fill(steps.clone()));
        if let Some((sweep, _)) = step.filter(|_| texts == given && prepare == steps) {
            return refuse(Error::new(format!(
                "no command has {} for --sweep to fill",
                sweep.placeholder()
            )));
        }
        let plain_name = name.map_or("benchmark", String::as_str).to_owned();
        let case = Case {
            name: step.map_or(plain_name.clone(), |(sweep, value)| {
                let lead = name.map(|name| format!("{name}, ")).unwrap_or_default();
                format!("{lead}{}={value}", sweep.parameter)
            }),
            commands: match step {
                Some((sweep, value)) => sweep.commands(&given, value)?,
                None => Invocation::alike(&given.iter().map(String::as_str).collect::<Vec<_>>())?,
            },
            prepare,
            check: fill(self.all(number, "check", &flags.check)),
            inputs: fill_paths(self.all(number, "input", &flags.input)),
            output_files: fill_paths(self.all(number, "output_file", &flags.output_file)),
            exit_status: self.one(number, "exit_status", &flags.exit_status)?.unwrap_or(0),
            allowed: flags.allow_different_output.map(Difference::from),
            quiet_stderr: flags.quiet_stderr,
            sweep: step.map(|(sweep, value)| SweepStep {
                case: plain_name,
                parameter: sweep.parameter.clone(),
                value: value.to_owned(),
            }),
        };
        Ok((case, self.version_commands(number, texts.len())?))
    }

    /// Each case, with its version commands.
    pub fn resolve(&self) -> Result<Vec<(Case, Vec<String>)>> {
        let mut cases = Vec::new();
        for number in 1..=self.0.case.len().max(1) {
            match &self.one(number, "sweep", &self.0.sweep)? {
                None => cases.push(self.case(number, None)),
                Some(sweep) => {
                    cases.extend(sweep.values.iter().map(|it| self.case(number, Some((sweep, it)))))
                }
            }
        }
        cases.into_iter().collect()
    }
}
