//! Notices that the reader of a recorder's output has gone, also while there is nothing to write.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

static OUTPUT: Mutex<Option<OwnedFd>> = Mutex::new(None);

/// Makes the next recording end when nobody reads what is standard output now.
pub fn watch_reader_of_stdout() {
    if let Ok(mut output) = OUTPUT.lock() {
        *output = std::io::stdout().as_fd().try_clone_to_owned().ok();
    }
}

/// It holds the output open, so the reader sees no end until this is dropped.
pub(crate) struct ReaderWatch(Option<OwnedFd>);

impl ReaderWatch {
    pub fn take() -> Self {
        Self(OUTPUT.lock().ok().and_then(|mut output| output.take()))
    }

    pub fn has_gone(&self) -> bool {
        self.0.as_ref().is_some_and(|output| {
            let mut polled = [PollFd::new(output, PollFlags::empty())];
            poll(&mut polled, Some(&Timespec::default())).is_ok()
                && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        })
    }
}
