//! A script on a real pseudo-terminal, and the screen that a user would see.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Scratch, wait_until};

pub struct Terminal {
    master: File,
    slave: File,
    child: Child,
    pub emulator: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    /// The screen has 24 rows of 80 columns.
    pub fn start(scratch: &Scratch, script: &str) -> Self {
        let (mut master, mut slave) = (0, 0);
        // SAFETY: the call fills the two descriptors, and the other arguments may be null.
        let status =
            unsafe { libc::openpty(&raw mut master, &raw mut slave, null_mut(), null(), null()) };
        assert_eq!(status, 0);
        // SAFETY: both are new, and nothing else owns them. Their copies are closed on exec.
        let [master, slave] =
            [master, slave].map(|fd| unsafe { File::from_raw_fd(fd) }.try_clone().unwrap());
        set_size(&master, 24, 80);
        let mut command = scratch.command(script);
        let end = || slave.try_clone().unwrap();
        command
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .env("TERM", "xterm-256color")
            .env_remove("NO_COLOR");
        // SAFETY: the calls are safe between fork and exec. They make the terminal the controlling one.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            });
        }
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(24, 80, 0)));
        let (shared, mut output) = (emulator.clone(), master.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut bytes = [0; 8192];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self { child: command.spawn().unwrap(), master, slave, emulator }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits until the screen has all of `words`, with runs of spaces taken for one.
    #[track_caller]
    pub fn shows(&mut self, words: &[&str]) -> &mut Self {
        let started = Instant::now();
        loop {
            let screen = self.emulator.lock().unwrap().screen().contents();
            let text = squeezed(&screen);
            if words.iter().all(|word| text.contains(&squeezed(word))) {
                return self;
            }
            assert!(started.elapsed() < Duration::from_secs(20), "no {words:?} in\n{screen}");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        self.emulator.lock().unwrap().screen_mut().set_size(rows, columns);
        set_size(&self.master, rows, columns);
        self
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes only integers.
        unsafe { libc::kill(-(self.child.id() as i32), signal) };
    }

    /// Waits for the end, and checks that the terminal is as it was.
    #[track_caller]
    pub fn ends(&mut self) -> Option<i32> {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        wait_until(|| !self.emulator.lock().unwrap().screen().alternate_screen());
        // SAFETY: all zeros is a valid `termios`.
        let mut settings: libc::termios = unsafe { std::mem::zeroed() };
        // SAFETY: the call only fills the settings.
        assert_eq!(unsafe { libc::tcgetattr(self.slave.as_raw_fd(), &raw mut settings) }, 0);
        assert_eq!(settings.c_lflag & (libc::ECHO | libc::ICANON), libc::ECHO | libc::ICANON);
        assert!(!self.emulator.lock().unwrap().screen().hide_cursor());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(libc::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<&str>>().join(" ")
}

fn set_size(master: &File, rows: u16, columns: u16) {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request only reads the size.
    assert_eq!(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) }, 0);
}
