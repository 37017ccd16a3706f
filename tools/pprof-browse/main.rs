//! `pprof-browse`: a profile in the terminal, with views that share one selected function.

mod browser;
mod draw;
mod flame;
mod keys;
mod list;
mod pages;
mod query;
mod shelf;
mod store;
mod strip;
mod terminal;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use profpipe_cli::{self as cli, Inputs};
use profpipe_io::{Error, Result};
use profpipe_stream::select_column;
use ratatui::crossterm::event;

use browser::Browser;
use keys::Next;
use store::Store;
use terminal::Terminal;

/// A profile that is read this quickly is shown whole from the start.
const FIRST_WAIT: Duration = Duration::from_millis(350);
/// How often a stream that is still coming is counted again, at most.
const REFRESH: Duration = Duration::from_millis(500);
/// With no key for this long, the user is taken to be reading.
const PAUSE: Duration = Duration::from_millis(100);

/// Explore a profile in the terminal: ranking, flame graph, callers and source.
#[derive(Parser)]
#[command(
    name = "pprof-browse",
    after_help = "Example:\n  native-sample -- ./app | demangle | pprof-browse"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// The column to start with, such as cpu or alloc_space [default: the profile's own]
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,
    #[command(flatten)]
    source_path: cli::SourcePathFlag,
}

fn browse(browser: &mut Browser) -> Result<()> {
    let mut terminal = Terminal::enter()?;
    let mut refreshed = Instant::now();
    loop {
        if refreshed.elapsed() >= REFRESH && browser.catch_up() {
            // The programs that feed us may have written on the screen.
            terminal.forget_screen()?;
            terminal.draw(browser)?;
            refreshed = Instant::now();
        }
        terminal.draw(browser)?;
        if !browser.is_live() && !event::poll(PAUSE)? {
            browser.prepare(|| event::poll(Duration::ZERO).unwrap_or(true));
        }
        while !browser.is_live()
            || event::poll(REFRESH.saturating_sub(refreshed.elapsed()).max(REFRESH / 5))?
        {
            match keys::handle(browser, &event::read()?) {
                Next::Nothing if refreshed.elapsed() < REFRESH => continue,
                Next::Nothing | Next::Draw => {}
                Next::Repaint => terminal.forget_screen()?,
                Next::Suspend => terminal.suspend()?,
                Next::Interrupt => terminal::interrupt_pipeline(),
                Next::Quit => return Ok(()),
            }
            break;
        }
    }
}

fn run(args: Args) -> Result<()> {
    let files = args.inputs.files.clone();
    let profiles = args.inputs.profiles()?;
    let column = select_column(&profiles.profile().header, args.sample_type.as_deref());
    let column = column.map_err(|error| profiles.blame(error))?;
    if !std::io::stdout().is_terminal() {
        let error = Error::new("the output is not a terminal");
        return Err(error.remedy("pprof-top writes a report to a file or a pipe"));
    }
    let store = Store::fill_from(profiles, FIRST_WAIT)?;
    let folders = args.source_path.folders();
    let mut browser = Browser::new(store.clone(), column, files, folders);
    browse(&mut browser)?;
    writeln!(std::io::stdout(), "{}", browser.command())?;
    let mut store = store::lock(&store);
    cli::Marks::of(&store.profile.header).lines().into_iter().for_each(profpipe_io::warn);
    store.take_failure().map_or(Ok(()), Err)
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-browse.1"), run)
}
