//! Man pages for outside programs that give [`crate::main`] their prose in roff, not in Markdown.

use profpipe_io::Result;

/// The whole page. `prose` opens with its DESCRIPTION section, and the options are put after that.
pub(crate) fn page_from_roff(mut command: clap::Command, prose: &str) -> Result<String> {
    let name = command.get_name().to_uppercase();
    let usage = command.render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ").replace('-', "\\-");
    let (description, rest) = prose.split_at(prose.find("\n.SH ").map_or(prose.len(), |at| at + 1));
    let page = clap_mangen::Man::new(command);
    let mut out = format!(".TH {name} 1 \"\" profpipe \"profpipe manual\"\n").into_bytes();
    page.render_name_section(&mut out)?;
    out.extend(format!(".SH SYNOPSIS\n.nf\n{usage}\n.fi\n{description}").bytes());
    page.render_options_section(&mut out)?;
    out.extend(rest.bytes());

    // Each generated section repeats the definition of an apostrophe, which plain text replaces.
    let text =
        String::from_utf8_lossy(&out).replace("\\*(Aq", "\\(aq").replace(".br\n\n.br\n", ".sp\n");
    let lines = text.lines().filter(|line| !line.contains(".ds Aq")).map(str::trim_end);
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn options_go_between_the_description_and_the_other_sections() {
        let flag = clap::Arg::new("fast").long("fast").help("Don't wait");
        let command = clap::Command::new("my-tool").about("Do a thing").arg(flag);
        let prose = ".SH DESCRIPTION\nIt does.\n.SH EXAMPLES\nNone.\n";
        let page = super::page_from_roff(command, prose).unwrap();
        let sections: Vec<_> = page.lines().filter_map(|line| line.strip_prefix(".SH ")).collect();
        assert_eq!(sections, ["NAME", "SYNOPSIS", "DESCRIPTION", "OPTIONS", "EXAMPLES"]);
        assert!(page.contains("Don\\(aqt wait"), "{page}");
    }
}
