//! A command, and the executables that it names.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

/// A command with one of these needs a shell.
const SHELL_METACHARACTERS: &[char] =
    &['|', '&', ';', '<', '>', '(', ')', '$', '`', '*', '?', '[', '{', '~', '#', '!', '\n'];

const EXECUTE_BITS: u32 = 0o111;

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

    /// A script for `sh`.
    pub fn of_script(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            argv: ["sh", "-c", text].map(str::to_owned).into(),
            folder: None,
        }
    }

    /// Parses commands that are to be compared. A shell takes time too, so if one of them needs a
    /// shell, all get one.
    pub fn alike(texts: &[&str]) -> Vec<Self> {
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
        texts
            .iter()
            .map(direct)
            .collect::<Option<_>>()
            .unwrap_or_else(|| texts.iter().map(|text| Self::of_script(text)).collect())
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
            (["./a", "./d | ./e"], &["sh", "-c", "./a"]),
            (["./a", "X=1 ./d"], &["sh", "-c", "./a"]),
            (["./a", "not-on-the-path"], &["sh", "-c", "./a"]),
        ] {
            assert_eq!(Invocation::alike(&texts)[0].argv, first_argv, "{texts:?}");
        }
    }
}
