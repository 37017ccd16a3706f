//! Man pages and completions, from the clap definition that also gives `--help`.

use std::ffi::OsStr;

use clap_complete::Shell;

use crate::{Error, Result};

/// The man page (`man`) or a shell's completions. `prose` opens with its DESCRIPTION section, and
/// the options are put after that.
pub(crate) fn generate(mut command: clap::Command, prose: &str, kind: &OsStr) -> Result<Vec<u8>> {
    let name = command.get_name().to_owned();
    let mut out = Vec::new();
    if kind != "man" {
        let shell: Shell = (kind.to_string_lossy().parse())
            .map_err(|_| Error::new("--generate takes man, bash, zsh or fish"))?;
        clap_complete::generate(shell, &mut command, name, &mut out);
        return Ok(out);
    }

    let usage = command.render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ").replace('-', "\\-");
    let (description, rest) = prose.split_at(prose.find("\n.SH ").map_or(prose.len(), |at| at + 1));
    let page = clap_mangen::Man::new(command);
    out.extend(
        format!(".TH {} 1 \"\" profpipe \"profpipe manual\"\n", name.to_uppercase()).bytes(),
    );
    page.render_name_section(&mut out)?;
    out.extend(format!(".SH SYNOPSIS\n.nf\n{usage}\n.fi\n{description}").bytes());
    page.render_options_section(&mut out)?;
    out.extend(rest.bytes());

    // Each generated section repeats the definition of an apostrophe, which plain text replaces.
    let text =
        String::from_utf8_lossy(&out).replace("\\*(Aq", "\\(aq").replace(".br\n\n.br\n", ".sp\n");
    let lines = text.lines().filter(|line| !line.contains(".ds Aq")).map(str::trim_end);
    Ok(lines.flat_map(|line| line.bytes().chain([b'\n'])).collect())
}
