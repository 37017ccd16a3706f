//! Writes the listings.

use std::collections::BTreeSet;
use std::io::{self, Write};

use profpipe_cli::{Layout, Summary, Tone, tables};
use profpipe_io::{Output, Screen, escape, plural, warn};
use profpipe_query::listing::Listing;
use profpipe_query::sources::Sources;
use profpipe_stream::units::{Scale, percent, share};
use serde::Serialize;

#[derive(Serialize)]
pub struct Json<'a> {
    #[serde(flatten)]
    pub summary: &'a Summary,
    pub functions: &'a [Listing<'a>],
}

pub fn text(out: &mut Output, summary: &Summary, listings: &[Listing<'_>]) -> io::Result<()> {
    let (scale, screen) = (Scale::auto(&summary.unit), out.screen().map(Screen::unbounded));
    for listing in listings {
        let file = listing.path.as_deref().unwrap_or(listing.file);
        let title = if file.is_empty() {
            listing.name.to_owned()
        } else {
            format!("{} in {file}", listing.plain_name)
        };
        writeln!(out, "\n{}", Tone::Strong.paint(&escape::printable(&title), screen))?;
        let (flat, cum) =
            (summary.cell(&scale, listing.flat).0, summary.cell(&scale, listing.cum).0);
        let totals = format!(
            "flat {flat}, cum {cum} ({} of the total)",
            percent(share(listing.cum, summary.whole))
        );
        writeln!(out, "{}", escape::printable(&totals))?;

        tables::listing(summary, listing).write(out, Layout::Text(screen))?;
    }
    Ok(())
}

/// Warns of the files that were missing or too short, and of functions without lines.
pub fn warn_of_gaps(sources: &Sources) {
    let name = |files: &BTreeSet<String>| {
        let more =
            if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
        files.first().map(|first| format!("{first}{more}"))
    };
    if sources.missing.len() == 1 && sources.missing.contains("-e") {
        warn("the code of -e is known only in the profile of one run of moarvm-record");
    } else if let Some(files) = name(&sources.missing) {
        warn(format!("cannot find {files}; say where the source is with --source-path"));
    }
    if let Some(files) = name(&sources.short) {
        warn(format!("the profile names lines past the end of {files}; is it another version?"));
    }
    sources.warn_of_edits();
    if sources.without_lines > 0 {
        let functions = plural(sources.without_lines, "function");
        warn(format!(
            "the profile has no source lines for {functions}; build with -g, and use perf-import perf.data or pprof-symbolize"
        ));
    }
}
