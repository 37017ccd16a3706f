//! Writes the listings.

use std::io::{self, Write};

use profpipe_cli::{Layout, Summary, Tone, tables};
use profpipe_io::{Output, Screen, escape};
use profpipe_query::listing::Listing;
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
    writeln!(out, "{}", escape::printable(&summary.headline()))?;
    for listing in listings {
        let file = listing.path.as_deref().unwrap_or(listing.file);
        let title = if file.is_empty() {
            listing.name.to_owned()
        } else {
            format!("{} in {file}", listing.name)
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
