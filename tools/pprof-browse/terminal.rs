//! Takes over the terminal, and gives it back however the program ends.

use std::fs::File;
use std::io::{self, BufWriter, Stdout, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use profpipe_io::{Error, Result, interrupt, thread};
use ratatui::backend::CrosstermBackend;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, kill_current_process_group};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use crate::browser::Browser;
use crate::draw::{self, Palette};

/// The alternate screen, no cursor, and reports of the mouse's buttons and drags.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[2J\x1b[?25l\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?1006l\x1b[?1002l\x1b[?1000l\x1b[?25h\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[2J";

/// The controlling terminal, and its settings as we found them.
static FOUND: OnceLock<(File, Termios)> = OnceLock::new();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Terminal {
    screen: ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    palette: Palette,
}

fn take() -> io::Result<()> {
    let Some((tty, found)) = FOUND.get() else { return Ok(()) };
    let mut raw = found.clone();
    raw.make_raw();
    IS_TAKEN.store(true, Ordering::SeqCst);
    tcsetattr(tty, OptionalActions::Now, &raw)?;
    io::stdout().write_all(ENTER)?;
    io::stdout().flush()
}

/// It takes no lock and allocates nothing, so a signal handler may call it.
fn restore() {
    if let Some((tty, found)) = FOUND.get()
        && IS_TAKEN.swap(false, Ordering::SeqCst)
    {
        let _ = (&mut &*tty).write_all(LEAVE);
        let _ = tcsetattr(tty, OptionalActions::Now, found);
    }
}

/// With SIGHUP ignored, the reader of keys would wait for ever on a terminal that has closed.
fn leave_on_hangup(tty: &File) {
    // No events are asked for, since a hangup is always reported.
    while poll(&mut [PollFd::new(tty, PollFlags::empty())], None).is_err() {}
    std::process::exit(2);
}

/// Does what Ctrl-C does in a shell, except that we stay to show what the recorder delivers.
pub fn interrupt_pipeline() {
    interrupt::survive_first();
    let _ = kill_current_process_group(Signal::INT);
}

impl Terminal {
    pub fn enter() -> Result<Self> {
        let no_terminal = |error: io::Error| {
            Error::new(format!("there is no terminal to take keys from: {error}"))
                .remedy("pprof-top needs none")
        };
        let tty = File::options().read(true).write(true).open("/dev/tty").map_err(no_terminal)?;
        let found = tcgetattr(&tty).map_err(|error| no_terminal(error.into()))?;
        let (tty, _) = FOUND.get_or_init(|| (tty, found));
        thread::spawn(|| leave_on_hangup(tty))?;
        interrupt::restore_if_killed(restore);
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        let terminal =
            Self { screen: ratatui::Terminal::new(backend)?, palette: Palette::of_environment() };
        take()?;
        Ok(terminal)
    }

    pub fn draw(&mut self, browser: &mut Browser) -> io::Result<()> {
        self.screen
            .draw(|frame| draw::screen(browser, frame.area(), frame.buffer_mut(), self.palette))
            .map(drop)
    }

    /// Makes the next drawing a whole one.
    pub fn forget_screen(&mut self) -> io::Result<()> {
        self.screen.swap_buffers();
        self.screen.backend_mut().write_all(CLEAR)
    }

    /// Stops the job as Ctrl-Z does, and returns when it goes on.
    pub fn suspend(&mut self) -> io::Result<()> {
        restore();
        let _ = kill_current_process_group(Signal::TSTP);
        take()?;
        self.forget_screen()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}
