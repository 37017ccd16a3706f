//! Runs a lexer on each of several threads, and delivers their batches in the input's order.

use std::num::NonZeroUsize;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use profpipe_cli as cli;
use profpipe_io::{Arrival, Block, Error, Result, Text};
use profpipe_stream::Id;

use crate::lexer::{Batch, Lexer, LexerId};

/// Each lexer keeps its own copy of the distinct lines, and reading is serial, so more gain little.
const DEFAULT_MAX_THREADS: usize = 4;
const MAX_THREADS: usize = 64;
/// Batches that may be under way.
const QUEUE: usize = 64;
/// A live input that is silent for this long is idle.
const PAUSE: Duration = Duration::from_millis(20);

type Ticket = Receiver<Result<Batch>>;

pub enum Delivery {
    Batch(Batch),
    /// A live input has nothing more for now.
    Idle,
}

pub struct Workers {
    tickets: Receiver<Ticket>,
    arrival: Arrival,
    /// Whether the last delivery was a batch.
    busy: bool,
}

impl Workers {
    /// The threads are never joined: after an error, one may be waiting for input for ever.
    pub fn spawn(text: Text, threads: Option<NonZeroUsize>) -> Self {
        let threads = cli::thread_count(threads, DEFAULT_MAX_THREADS);
        let (queue, tickets) = sync_channel(QUEUE);
        let arrival = text.arrival;
        let text = Arc::new(Mutex::new(Some(text)));
        for index in 0..threads.min(MAX_THREADS) {
            let (text, queue) = (Arc::clone(&text), queue.clone());
            thread::spawn(move || work(Lexer::new(LexerId::from_index(index)), &text, &queue));
        }
        Self { tickets, arrival, busy: false }
    }
}

/// A ticket is queued while the input is still locked, which is what keeps the order.
fn work(mut lexer: Lexer, text: &Mutex<Option<Text>>, queue: &SyncSender<Ticket>) -> Option<()> {
    let mut block = Block::default();
    loop {
        let mut input = text.lock().ok()?;
        let read = input.as_mut()?.read_block(&mut block).transpose();
        if !matches!(read, Some(Ok(_))) {
            *input = None;
        }
        let (read, (result, ticket)) = (read?, sync_channel(1));
        queue.send(ticket).ok()?;
        drop(input);
        result.send(read.map(|block| lexer.lex(block))).ok()?;
    }
}

impl Iterator for Workers {
    type Item = Result<Delivery>;

    fn next(&mut self) -> Option<Self::Item> {
        let ticket = match self.arrival {
            Arrival::Stored => self.tickets.recv().ok()?,
            Arrival::Live => {
                let wait = if std::mem::take(&mut self.busy) { Duration::ZERO } else { PAUSE };
                match self.tickets.recv_timeout(wait) {
                    Ok(ticket) => ticket,
                    Err(RecvTimeoutError::Timeout) => return Some(Ok(Delivery::Idle)),
                    Err(RecvTimeoutError::Disconnected) => return None,
                }
            }
        };
        self.busy = true;
        let lost = |_| Err(Error::new("a parsing thread stopped"));
        Some(ticket.recv().unwrap_or_else(lost).map(Delivery::Batch))
    }
}
