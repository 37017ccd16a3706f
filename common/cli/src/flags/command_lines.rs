//! `--command-lines`.

use profpipe_process::CommandLines;

/// The flag of a recorder that follows child processes.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct CommandLinesFlag {
    /// Give samples the label command, with their process's arguments, which can hold secrets
    #[arg(long)]
    command_lines: bool,
}

impl CommandLinesFlag {
    /// What the user has chosen.
    pub fn get(self) -> CommandLines {
        if self.command_lines { CommandLines::Recorded } else { CommandLines::LeftOut }
    }
}
