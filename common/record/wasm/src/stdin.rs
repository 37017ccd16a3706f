//! The guest's standard input. Every instance of `--iterations` must read the same, and a pipe can be
//! read only once, so what one instance reads is kept for the next.

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::{AsyncRead, ReadBuf};
use wasmtime_wasi::cli::{IsTerminal, StdinStream};
use wasmtime_wasi::p2::{InputStream, Pollable, StreamError, StreamResult};

/// A guest may ask for any length.
const LONGEST_READ: usize = 64 << 10;

#[derive(Default)]
struct Kept {
    bytes: Vec<u8>,
    /// How far the current instance has read.
    position: usize,
    /// Whether the input has ended after `bytes`. A terminal would go on after that.
    has_ended: bool,
}

/// Reads our own standard input only when the guest asks, and holds all that it has read in memory.
#[derive(Clone, Default)]
pub(crate) struct Replay(Arc<Mutex<Kept>>);

impl Replay {
    pub fn rewind(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).position = 0;
    }
}

impl Read for Replay {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.position == kept.bytes.len() && !kept.has_ended && !buffer.is_empty() {
            let count = io::stdin().read(buffer)?;
            kept.bytes.extend_from_slice(&buffer[..count]);
            kept.has_ended = count == 0;
        }
        let count = Read::read(&mut &kept.bytes[kept.position..], buffer)?;
        kept.position += count;
        Ok(count)
    }
}

impl IsTerminal for Replay {
    fn is_terminal(&self) -> bool {
        io::IsTerminal::is_terminal(&io::stdin())
    }
}

impl StdinStream for Replay {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        Box::new(self.clone())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Replay {
    async fn ready(&mut self) {}
}

impl InputStream for Replay {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let mut buffer = vec![0; size.min(LONGEST_READ)];
        match Read::read(self, &mut buffer) {
            Ok(0) if size > 0 => Err(StreamError::Closed),
            Ok(count) => Ok(Bytes::from(buffer).slice(..count)),
            Err(error) => Err(StreamError::LastOperationFailed(error.into())),
        }
    }
}

impl AsyncRead for Replay {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let count = Read::read(&mut *self, buffer.initialize_unfilled());
        Poll::Ready(count.map(|count| buffer.advance(count)))
    }
}
