//! Runs a lexer on each of several threads, and delivers their batches in the input's order.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use profpipe_io::{Arrival, Block, Error, Result, Text, thread};
use profpipe_stream::Id;

use super::lexer::{Batch, Lexer, LexerId};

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
    pub fn spawn(text: Text, threads: usize) -> Result<Self> {
        let (queue, tickets) = sync_channel(QUEUE);
        let arrival = text.arrival;
        let text = Arc::new(Mutex::new(Some(text)));
        for index in 0..threads {
            let (text, queue) = (Arc::clone(&text), queue.clone());
            match thread::spawn(move || work(Lexer::new(LexerId::from_index(index)), &text, &queue))
            {
                // One thread can do all the work.
                Err(error) if index == 0 => return Err(error),
                _ => {}
            }
        }
        Ok(Self { tickets, arrival, busy: false })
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
                let wait = if self.busy { Duration::ZERO } else { PAUSE };
                self.busy = false;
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
