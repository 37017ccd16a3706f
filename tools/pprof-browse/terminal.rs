//! Takes over the terminal, and gives it back however the program ends.

use std::fs::File;
use std::io::{self, BufWriter, Stdout, Write};
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use profpipe_io::{Error, Result, interrupt};
use ratatui::backend::CrosstermBackend;

use crate::browser::Browser;
use crate::draw::{self, Palette};

/// The alternate screen, no cursor, and reports of the mouse's buttons and drags.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[2J\x1b[?25l\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?1006l\x1b[?1002l\x1b[?1000l\x1b[?25h\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[2J";

/// The controlling terminal, and its settings as we found them.
static FOUND: OnceLock<(File, libc::termios)> = OnceLock::new();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Terminal {
    screen: ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    palette: Palette,
}

fn apply(tty: &File, settings: &libc::termios) {
    // SAFETY: the descriptor is open, and the call only reads the settings.
    unsafe { libc::tcsetattr(tty.as_raw_fd(), libc::TCSANOW, settings) };
}

fn take() -> io::Result<()> {
    let Some((tty, found)) = FOUND.get() else { return Ok(()) };
    let mut raw = *found;
    // SAFETY: the call only changes flags in our copy of the settings.
    unsafe { libc::cfmakeraw(&raw mut raw) };
    IS_TAKEN.store(true, Ordering::SeqCst);
    apply(tty, &raw);
    io::stdout().write_all(ENTER)?;
    io::stdout().flush()
}

/// It takes no lock and allocates nothing, so a signal handler may call it.
fn restore() {
    if let Some((tty, found)) = FOUND.get()
        && IS_TAKEN.swap(false, Ordering::SeqCst)
    {
        let _ = (&mut &*tty).write_all(LEAVE);
        apply(tty, found);
    }
}

/// With SIGHUP ignored, the reader of keys would wait for ever on a terminal that has closed.
fn leave_on_hangup(tty: &File) {
    // No events are asked for, since a hangup is always reported.
    let mut watched = libc::pollfd { fd: tty.as_raw_fd(), events: 0, revents: 0 };
    // SAFETY: the pointer is to one live `pollfd`.
    while unsafe { libc::poll(&raw mut watched, 1, -1) } <= 0 {}
    std::process::exit(2);
}

fn signal_pipeline(signal: libc::c_int) {
    // SAFETY: it touches no memory. Group 0 is our own, which the terminal would have signalled.
    unsafe { libc::kill(0, signal) };
}

/// Does what Ctrl-C does in a shell, except that we stay to show what the recorder delivers.
pub fn interrupt_pipeline() {
    interrupt::survive_first();
    signal_pipeline(libc::SIGINT);
}

impl Terminal {
    pub fn enter() -> Result<Self> {
        let no_terminal = |error: io::Error| {
            Error::new(format!("there is no terminal to take keys from: {error}"))
                .remedy("pprof-top needs none")
        };
        let tty = File::options().read(true).write(true).open("/dev/tty").map_err(no_terminal)?;
        // SAFETY: all zeros is a valid `termios`.
        let mut found: libc::termios = unsafe { std::mem::zeroed() };
        // SAFETY: the descriptor is open, and the call only fills the settings.
        if unsafe { libc::tcgetattr(tty.as_raw_fd(), &raw mut found) } != 0 {
            return Err(no_terminal(io::Error::last_os_error()));
        }
        let (tty, _) = FOUND.get_or_init(|| (tty, found));
        std::thread::spawn(|| leave_on_hangup(tty));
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
        signal_pipeline(libc::SIGTSTP);
        take()?;
        self.forget_screen()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}
