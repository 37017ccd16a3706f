//! The flags that describe cases. Each belongs to the `--case` before it, or with none to all.

use std::path::PathBuf;

use clap::{ArgMatches, Command, FromArgMatches, ValueHint};
use profpipe_bench::{Case, Difference, Invocation};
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
    /// The command to compare
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    new: Vec<String>,
    /// Begin a case; the commands, steps and files after it are its own
    #[arg(long, value_name = "NAME")]
    case: Vec<String>,
    /// Run this before each run, outside the timing
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    prepare: Vec<String>,
    /// Run this after each run, outside the timing; it must succeed, and finds the run's output in the file $BENCH_STDOUT
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    check: Vec<String>,
    /// Record what this prints as each side's version; give it twice for one command a side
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

    fn version_commands(&self, number: usize) -> Result<Vec<String>> {
        let [shared, own] =
            [0, number].map(|it| self.after(it, "version_command", &self.0.version_command));
        let commands = if own.is_empty() { shared } else { own };
        if commands.len() > 2 {
            return Err(Error::new("--version-command is given more than twice for one case"));
        }
        Ok(commands)
    }

    /// Each case, with its version commands.
    pub fn resolve(&self) -> Result<Vec<(Case, Vec<String>)>> {
        let flags = &self.0;
        let case = |number: usize| {
            let (base, new) =
                (self.one(number, "base", &flags.base)?, self.one(number, "new", &flags.new)?);
            let texts: Vec<&str> =
                [&flags.command, &base, &new].into_iter().flatten().map(String::as_str).collect();
            let name = flags.case.get(number - 1);
            if texts.is_empty() || texts.iter().any(|text| text.trim().is_empty()) {
                let error = Error::new("there is no command to time")
                    .remedy("give --base COMMAND --new COMMAND, or one COMMAND");
                return Err(name.into_iter().fold(error, Error::within));
            }
            let case = Case {
                name: name.map_or("benchmark", String::as_str).to_owned(),
                commands: Invocation::alike(&texts)?,
                prepare: self.all(number, "prepare", &flags.prepare),
                check: self.all(number, "check", &flags.check),
                inputs: self.all(number, "input", &flags.input),
                output_files: self.all(number, "output_file", &flags.output_file),
                exit_status: self.one(number, "exit_status", &flags.exit_status)?.unwrap_or(0),
                allowed: flags.allow_different_output.map(Difference::from),
                quiet_stderr: flags.quiet_stderr,
            };
            Ok((case, self.version_commands(number)?))
        };
        (1..=flags.case.len().max(1)).map(case).collect()
    }
}
