//! Writes the listings.

use std::io::{self, Write};

use profpipe_analysis::units::{Scale, percent, share};
use profpipe_cli::{Cell, Layout, Summary, Table, Tone};
use profpipe_io::{Output, Screen, escape};
use profpipe_query::listing::Listing;
use serde::Serialize;

#[derive(Serialize)]
pub struct Json<'a> {
    #[serde(flatten)]
    pub summary: &'a Summary,
    pub functions: &'a [Listing<'a>],
}

pub fn text(out: &mut Output, summary: &Summary, listings: &[Listing<'_>]) -> io::Result<()> {
    let (scale, screen) = (Scale::auto(&summary.unit), out.screen().map(Screen::unbounded));
    let value = |value: i128| {
        if value == 0 { Cell(".".to_owned(), Tone::Faint) } else { summary.cell(&scale, value) }
    };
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

        let mut table = Table::numbers_then(&["flat", "cum", "line"], "source");
        let mut next: Option<i64> = None;
        for line in &listing.lines {
            if next.is_some_and(|next| next != line.line) && listing.path.is_some() {
                table.row([Cell::default(), Cell::default(), Cell("...".to_owned(), Tone::Faint)]);
            }
            next = line.line.checked_add(1);
            let number = if line.line == 0 { "?".to_owned() } else { line.line.to_string() };
            let text = line.source.as_deref().unwrap_or("").replace('\t', "    ");
            table.row([value(line.flat), value(line.cum), Cell(number, Tone::Faint), text.into()]);
        }
        table.write(out, Layout::Text(screen))?;
    }
    Ok(())
}
