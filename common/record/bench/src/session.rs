//! Runs cases, and checks each repetition.

use std::ffi::OsString;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use profpipe_io::{Error, Result, despite_closed_pipe, interrupt};
use profpipe_process::Leftovers;
use profpipe_stats::Gate;
use profpipe_stream::Outcome;

use crate::child::{Finished, Memory, run_command, run_with_input};
use crate::digest::{self, Digests};
use crate::machine::Machine;
use crate::outputs::Outputs;
use crate::schedule::{self, Schedule};
use crate::stdin::SharedInput;
use crate::{
    CaseResult, Extent, FORMAT_VERSION, Invocation, Judgement, Limits, Metric, Results, RunStatus,
    Side, SideResult, SweepStep, Versions,
};

/// This much of what a version command prints is kept.
const VERSION_BYTES: u64 = 4096;

/// How commands are timed.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// How often each command is timed.
    pub extent: Extent,
    /// Which time is compared.
    pub metric: Metric,
    /// How often each is run before that.
    pub warmups: u32,
    /// When a command is killed.
    pub timeout: Option<Duration>,
    /// What the results are held against.
    pub limits: Limits,
}

/// How much the outputs may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    /// Between the sides, but not between the repetitions of one
    Sides,
    /// In every run
    Any,
}

/// One comparison.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "each is bench-pair's flag of that name")]
pub struct Case {
    pub name: String,
    /// The base, and then the new ones.
    pub commands: Vec<Invocation>,
    pub prepare: Vec<String>,
    pub check: Vec<String>,
    pub inputs: Vec<PathBuf>,
    pub output_files: Vec<PathBuf>,
    pub exit_status: u8,
    pub allowed: Option<Difference>,
    pub quiet_stderr: bool,
    pub sweep: Option<SweepStep>,
}

/// The results so far.
pub struct Session {
    method: Method,
    input: SharedInput,
    /// For each case of the results.
    versions: Vec<Versions>,
    /// Its status is a failure until [`close`](Self::close) is told otherwise.
    pub results: Results,
}

/// What is added to the environment.
type Variables = [(&'static str, OsString)];

/// The hashes of standard output and of the output files.
type OutputDigests = (String, Digests);

impl Session {
    /// From here on, Ctrl-C ends the current case as a failure.
    ///
    /// # Errors
    /// Fails if standard input cannot be made ready for the runs.
    pub fn start(mut method: Method) -> Result<Self> {
        // The last warm-up is the run in which the memory of several processes is added up.
        method.warmups = method.warmups.max(method.limits.max_memory.is_some().into());
        let input = SharedInput::of_stdin()?;
        interrupt::end_recording_on_first();
        let results = Results {
            version: FORMAT_VERSION,
            status: RunStatus::Failed,
            error: None,
            arguments: std::env::args_os()
                .skip(1)
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            started_unix_seconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            machine: Machine::current(),
            warmups: method.warmups,
            cases: Vec::new(),
        };
        Ok(Self { method, input, versions: Vec::new(), results })
    }

    /// Notes how the run ended, lets `write` put out the results, and returns the gate's verdict.
    ///
    /// # Errors
    /// Fails if `ended` is an error, if `write` fails other than by a closed pipe, or if a limit
    /// has nothing to go by.
    pub fn close(
        mut self,
        ended: Result<()>,
        write: impl FnOnce(&Judgement<'_>) -> Result<()>,
    ) -> Result<Gate> {
        self.results.error = ended.as_ref().err().map(Error::to_string);
        self.results.status = if ended.is_ok() { RunStatus::Ok } else { RunStatus::Failed };
        let judgement =
            Judgement::new(&self.results, self.method.limits).with_versions(self.versions);
        let written = despite_closed_pipe(write(&judgement));
        ended.and(written)?;
        judgement.conclude()
    }

    /// Measures a case, and adds a result for each new command. `scripts` has one that prints the
    /// version of any side, one for each, or none.
    ///
    /// # Errors
    /// Fails if a command fails, times out or gives other output than it should.
    pub fn measure(&mut self, case: &Case, scripts: &[String]) -> Result<&CaseResult> {
        let found = self.repeat(case, scripts).map_err(|error| error.within(&case.name))?;
        for (result, versions) in found {
            self.versions.push(versions);
            self.results.cases.push(result);
        }
        Ok(&self.results.cases[self.results.cases.len() - 1])
    }

    fn repeat(
        &self,
        case: &Case,
        version_scripts: &[String],
    ) -> Result<Vec<(CaseResult, Versions)>> {
        let Method { warmups, extent, metric, limits, .. } = self.method;
        let commands = case.commands.len();
        let mut versions: Vec<Option<String>> = vec![None; commands];
        let pair = |number: u32| {
            let schedule = Schedule::new(extent, limits, commands);
            let variant = (commands > 2).then_some(number);
            let result = CaseResult {
                name: variant.map_or(case.name.clone(), |it| format!("{}, new {it}", case.name)),
                metric,
                sampling: schedule.sampling,
                new: (commands > 1).then(SideResult::default),
                variant,
                sweep: case.sweep.clone(),
                ..CaseResult::default()
            };
            (schedule, result)
        };
        let mut pairs: Vec<(Schedule, CaseResult)> =
            (1..commands.max(2) as u32).map(pair).collect();
        let mut before: Option<(Digests, Vec<Digests>)> = None;
        let mut first: Vec<Option<OutputDigests>> = vec![None; case.commands.len()];
        let mut began: Option<Instant> = None;
        // The warm-up rounds have negative numbers.
        for round in -i64::from(warmups).. {
            if let Ok(rounds) = u32::try_from(round) {
                let elapsed = began.get_or_insert_with(Instant::now).elapsed();
                let done = pairs
                    .iter_mut()
                    .map(|(schedule, result)| schedule.is_done(result, rounds, elapsed));
                // Each schedule must see each round.
                if done.filter(|is_done| !is_done).count() == 0 {
                    break;
                }
            }
            let memory = if round == -1 { Memory::Watched } else { Memory::Unwatched };
            for side in schedule::order(round, commands) {
                let variables = side_variables(case, side);
                for script in &case.prepare {
                    self.run_script("--prepare", script, &variables)?;
                }
                if let Some(script) = version_scripts.get(side).or(version_scripts.first())
                    && versions[side].is_none()
                {
                    versions[side] = Some(self.version(script, &variables)?);
                }
                if before.is_none() {
                    before = Some(digest_unchanging_files(case)?);
                }
                let (mut finished, produced) = self.run_once(case, &case.commands[side], memory)?;
                self.check(case, &mut finished, variables)?;
                compare_outputs(case, side, &produced, &first)?;
                first[side].get_or_insert(produced);
                for (_, result) in pairs
                    .iter_mut()
                    .enumerate()
                    .filter(|(index, _)| side == 0 || side == index + 1)
                    .map(|it| it.1)
                {
                    result.record(if side == 0 { Side::Base } else { Side::New }, round, &finished);
                }
            }
        }

        let (inputs, executables) = before.unwrap_or_default();
        let (inputs_after, executables_after) = digest_unchanging_files(case)?;
        let digests =
            || executables.iter().zip(&executables_after).chain([(&inputs, &inputs_after)]);
        if let Some(path) =
            digests().find_map(|(before, after)| digest::first_difference(before, after))
        {
            return Err(Error::new(format!("{path} changed while it was measured")));
        }
        let finish = |(new, (_, mut result)): (usize, (Schedule, CaseResult))| {
            for (side, index) in
                std::iter::once(&mut result.base).chain(&mut result.new).zip([0, new])
            {
                let command = &case.commands[index];
                (side.command, side.argv) = (command.text.clone(), command.argv.clone());
                (side.stdout_sha256, side.output_files) = first[index].clone().unwrap_or_default();
                side.executables.clone_from(&executables[index]);
            }
            result.inputs.clone_from(&inputs);
            result.summarize();
            (
                result,
                Versions { base: versions[0].clone(), new: versions.get(new).cloned().flatten() },
            )
        };
        Ok((1..).zip(pairs).map(finish).collect())
    }

    /// What it leaves running is spared, since a prepare step may start a server.
    fn run_script(&self, flag: &str, script: &str, variables: &Variables) -> Result<Finished> {
        let script = Invocation::of_script(script)?;
        let mut program = program(&script)?;
        program.envs(variables.iter().cloned());
        let finished = run_command(&mut program, self.method.timeout, Leftovers::Spared)?;
        expect_status(&format!("{flag} "), &script, 0, finished)
    }

    /// What `script` prints. Some programs give their version on standard error.
    fn version(&self, script: &str, variables: &Variables) -> Result<String> {
        let finished = self.run_script("--version-command", script, variables)?;
        let mut printed: Vec<u8> = Vec::new();
        finished.stdout.chain(finished.stderr).take(VERSION_BYTES).read_to_end(&mut printed)?;
        Ok(String::from_utf8_lossy(&printed).trim().to_owned())
    }

    fn check(
        &self,
        case: &Case,
        run: &mut Finished,
        mut variables: Vec<(&'static str, OsString)>,
    ) -> Result<()> {
        if case.check.is_empty() {
            return Ok(());
        }
        let mut stdout = tempfile::NamedTempFile::new().map_err(Error::of_temporary_file)?;
        run.stdout.rewind()?;
        std::io::copy(&mut run.stdout, &mut stdout)?;
        variables.push(("BENCH_STDOUT", stdout.path().into()));
        case.check
            .iter()
            .try_for_each(|script| self.run_script("--check", script, &variables).map(drop))
    }

    fn run_once(
        &self,
        case: &Case,
        command: &Invocation,
        memory: Memory,
    ) -> Result<(Finished, OutputDigests)> {
        let outputs = Outputs::before_run(&case.output_files)?;
        let mut program = program(command)?;
        program.stdin(self.input.for_run()?);
        let finished =
            run_with_input(&mut program, self.method.timeout, Leftovers::Killed, memory)?;
        self.input.after_run(&command.text)?;
        let mut finished = expect_status("", command, case.exit_status, finished)?;
        if finished.left_running > 0 {
            return Err(Error::new(format!(
                "`{}` left processes running, so its time is not that of all its work",
                command.text
            ))
            .remedy("end a command that has `&` with `wait`, and start a server with --prepare"));
        }
        let files = outputs.after_run(&command.text)?;
        if case.quiet_stderr && finished.stderr.metadata()?.len() > 0 {
            let error = Error::new(format!(
                "`{}` wrote to standard error, against --quiet-stderr",
                command.text
            ));
            return Err(error.remedy(format!("it said: {}", finished.stderr_tail()?)));
        }
        let produced = (digest::of_reader(&finished.stdout)?, files);
        Ok((finished, produced))
    }
}

/// What starts `command`, unless Ctrl-C has been pressed.
fn program(command: &Invocation) -> Result<Command> {
    if interrupt::happened() {
        return Err(Error::new("it was interrupted"));
    }
    let mut program = Command::new(&command.argv[0]);
    program.args(&command.argv[1..]);
    if let Some(folder) = &command.folder {
        program.current_dir(folder);
    }
    Ok(program)
}

/// Fails unless `command` has exited with `status`. `what` comes before the command in the error.
fn expect_status(
    what: &str,
    command: &Invocation,
    status: u8,
    mut finished: Finished,
) -> Result<Finished> {
    let how = match &finished.outcome {
        Outcome::Exited(found) if *found == i32::from(status) => return Ok(finished),
        Outcome::Exited(found) if status == 0 && command.only_closed_a_pipe(*found) => {
            return Ok(finished);
        }
        Outcome::Stopped => "timed out".to_owned(),
        Outcome::Exited(found) => format!("exited with status {found}, not {status}"),
        other => other.to_string(),
    };
    let (error, stderr_tail) =
        (Error::new(format!("{what}`{}` {how}", command.text)), finished.stderr_tail()?);
    Err(if stderr_tail.is_empty() {
        error
    } else {
        error.remedy(format!("it said: {stderr_tail}"))
    })
}

/// What the scripts around a run are told of its side. The timed commands are told nothing.
fn side_variables(case: &Case, side: usize) -> Vec<(&'static str, OsString)> {
    let words = shlex::split(&case.commands[side].text).unwrap_or_default();
    let program = words.into_iter().find(|word| !word.contains('=')).unwrap_or_default();
    vec![("BENCH_SIDE", ["base", "new"][side.min(1)].into()), ("BENCH_PROGRAM", program.into())]
}

/// The hashes of the inputs, and of each command's executables.
fn digest_unchanging_files(case: &Case) -> Result<(Digests, Vec<Digests>)> {
    let executables = |command: &Invocation| {
        let mut paths = command.executables();
        paths.retain(|path| {
            let mut outputs = case.output_files.iter().filter_map(|it| it.canonicalize().ok());
            !outputs.any(|output| path.canonicalize().is_ok_and(|path| path.starts_with(output)))
        });
        digest::of_files(&paths)
    };
    Ok((
        digest::of_files(&case.inputs)?,
        case.commands.iter().map(executables).collect::<Result<_>>()?,
    ))
}

/// Checks a run's output against the `first` output of each side that it must match.
fn compare_outputs(
    case: &Case,
    side: usize,
    produced: &OutputDigests,
    first: &[Option<OutputDigests>],
) -> Result<()> {
    let must_match = |other: usize| {
        case.allowed.is_none() || (case.allowed == Some(Difference::Sides) && other == side)
    };
    let order = [side].into_iter().chain(0..first.len()).filter(|&other| must_match(other));
    for (other, (stdout, files)) in
        order.filter_map(|other| Some((other, first.get(other)?.as_ref()?)))
    {
        let stdout = (*stdout != produced.0).then_some("standard output");
        if let Some(what) =
            stdout.or(digest::first_difference(files, &produced.1).map(String::as_str))
        {
            let [ours, theirs] = [side, other].map(|side| &case.commands[side].text);
            let from =
                if other == side { "its own first run".to_owned() } else { format!("`{theirs}`") };
            return Err(Error::new(format!(
                "the output of `{ours}` differs from that of {from}, in {what}"
            ))
            .remedy(
                "times compare only for the same work; --allow-different-output lifts this check",
            ));
        }
    }
    Ok(())
}
