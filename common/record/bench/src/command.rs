//! A command, and the executables that it names.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use profpipe_io::{Error, Result, warn};
use profpipe_process::Leftovers;
use profpipe_stream::Outcome;

use crate::run_command;

/// A command with one of these needs a shell.
const SHELL_METACHARACTERS: &[char] =
    &['|', '&', ';', '<', '>', '(', ')', '$', '`', '*', '?', '[', '{', '~', '#', '!', '\n'];

const EXECUTE_BITS: u32 = 0o111;

/// The status that a shell gives to a program which wrote to a closed pipe.
const CLOSED_PIPE_STATUS: i32 = 128 + rustix::process::Signal::PIPE.as_raw();

/// A shell, with its flags.
type Shell = &'static [&'static str];

const PLAIN_SHELL: Shell = &["sh"];

/// The first shell in which `script` succeeds, and in which a pipeline fails if any of its commands
/// does. Not every `sh` can do that. The flags for bash make it read a script as those others would.
fn shell_that_runs(script: &str) -> Option<Shell> {
    let shells: [Shell; 2] =
        [&["sh", "-o", "pipefail"], &["bash", "--posix", "-O", "xpg_echo", "-o", "pipefail"]];
    shells.into_iter().find(|shell| {
        let mut trial = Command::new(shell[0]);
        trial.args(&shell[1..]).args(["-c", script]);
        run_command(&mut trial, None, Leftovers::Spared)
            .is_ok_and(|it| it.outcome == Outcome::Exited(0))
    })
}

static PIPEFAIL_SHELL: LazyLock<Shell> = LazyLock::new(|| {
    shell_that_runs(":").unwrap_or_else(|| {
        warn("sh has no pipefail and there is no bash, so only the last command of a pipeline is checked");
        PLAIN_SHELL
    })
});

/// A shell in which `&>` redirects. In others it starts the command in the background.
static REDIRECTING_SHELL: LazyLock<Option<Shell>> =
    LazyLock::new(|| shell_that_runs(r#"test -z "$(echo text &> /dev/null)""#));

fn has_pipeline(script: &str) -> bool {
    script.replace("||", "").contains('|')
}

/// The one shell for all of `scripts`.
fn shell_for(scripts: &[&str]) -> Result<Shell> {
    if let Some(script) = scripts.iter().find(|script| script.contains("&>")) {
        return REDIRECTING_SHELL.ok_or_else(|| {
            Error::new(format!("sh would run `{script}` in the background, and there is no bash"))
                .remedy("write `> FILE 2>&1` in place of `&> FILE`")
        });
    }
    Ok(if scripts.iter().any(|script| has_pipeline(script)) {
        *PIPEFAIL_SHELL
    } else {
        PLAIN_SHELL
    })
}

/// A program with its arguments.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// As the user wrote it.
    pub text: String,
    /// What is started.
    pub argv: Vec<String>,
    /// Where it runs, if not here.
    pub folder: Option<PathBuf>,
}

fn find_executable(word: &str) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & EXECUTE_BITS != 0)
    };
    if word.contains('/') {
        return Some(PathBuf::from(word)).filter(is_executable);
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(word))
        .find(is_executable)
}

impl Invocation {
    /// A program that is started as it is, in `folder`.
    pub fn of_words(argv: Vec<String>, folder: PathBuf) -> Self {
        Self {
            text: shlex::try_join(argv.iter().map(String::as_str)).unwrap_or_default(),
            argv,
            folder: Some(folder),
        }
    }

    /// A script for `sh`. A failure anywhere in one of its pipelines is that pipeline's failure.
    pub(crate) fn of_script(text: &str) -> Result<Self> {
        Ok(Self::in_shell(shell_for(&[text])?, text))
    }

    fn in_shell(shell: &[&str], text: &str) -> Self {
        let argv = shell.iter().copied().chain(["-c", text]).map(str::to_owned).collect();
        Self { text: text.to_owned(), argv, folder: None }
    }

    /// Whether `status` only means that a command stopped reading early, as in `yes | head`. That
    /// is no failure, unless it may have made the shell skip what follows an `&&`.
    pub(crate) fn only_closed_a_pipe(&self, status: i32) -> bool {
        let may_skip_work = self.text.split_once('|').is_some_and(|(_, rest)| rest.contains("&&"));
        status == CLOSED_PIPE_STATUS && has_pipeline(&self.text) && !may_skip_work
    }

    /// Parses commands that are to be compared. A shell takes time too, so if one of them needs a
    /// shell, all get one.
    ///
    /// # Errors
    /// Fails if no shell here reads them as they are meant.
    pub fn alike(texts: &[&str]) -> Result<Vec<Self>> {
        let direct = |text: &&str| {
            let argv = shlex::split(text).filter(|_| !text.contains(SHELL_METACHARACTERS))?;
            // A prepare step may yet build a program that is named by its path.
            let first = argv.first().filter(|first| !first.contains('='))?;
            (first.contains('/') || find_executable(first).is_some()).then(|| Self {
                text: (*text).to_owned(),
                argv: argv.clone(),
                folder: None,
            })
        };
        if let Some(all) = texts.iter().map(direct).collect() {
            return Ok(all);
        }
        let shell = shell_for(texts)?;
        Ok(texts.iter().map(|text| Self::in_shell(shell, text)).collect())
    }

    /// The program of each simple command, and any other executable that is named by its path.
    pub(crate) fn executables(&self) -> Vec<PathBuf> {
        let mut found: Vec<PathBuf> = Vec::new();
        for simple in self.text.split(['|', '&', ';', '(', ')', '`', '\n']) {
            let simple = simple.split('>').next().unwrap_or(simple);
            let words = shlex::split(simple)
                .unwrap_or_else(|| simple.split_whitespace().map(str::to_owned).collect());
            let words = words.iter().skip_while(|word| word.contains('=')).enumerate();
            let programs = words
                .filter(|(at, word)| *at == 0 || word.contains('/'))
                .filter_map(|(_, word)| find_executable(word));
            found.extend(programs);
        }
        found.extend(self.argv.first().and_then(|first| find_executable(first)));
        found.sort();
        found.dedup();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::Invocation;

    #[test]
    fn all_commands_get_a_shell_or_none_does() {
        for (texts, first_argv) in [
            (["./a 'b c'", "./d"], &["./a", "b c"][..]),
            (["./a", "./d || ./e"], &["sh", "-c", "./a"]),
            (["./a", "X=1 ./d"], &["sh", "-c", "./a"]),
            (["./a", "not-on-the-path"], &["sh", "-c", "./a"]),
        ] {
            assert_eq!(Invocation::alike(&texts).unwrap()[0].argv, first_argv, "{texts:?}");
        }
    }
}
