//! Drives V8's profilers through the inspector's protocol, in one process or page.

pub mod agent;
mod buffers;
mod connection;
mod evaluation;
mod scripts;
mod session;
mod snapshot;
mod thread;

use std::sync::Mutex;
use std::time::Duration;

use profpipe_io::{Result, StreamOut};

pub use connection::{Connection, Message, Received, Route};
pub use evaluation::{Runtime, RuntimeFacts};
pub use session::{Host, Session};
pub use thread::{Recorded, Target};

use crate::Args;
use crate::clocks::{self, Clocks};
use crate::collector::{Collector, Timing};
use crate::plan::Plan;

/// What the sessions of a recording share.
pub struct Shared {
    plan: Plan,
    pub collector: Mutex<Collector>,
    /// There are none if the profile has no column for them.
    clocks: Option<Clocks>,
    /// When the recording began, by [`clocks::now`].
    origin: i64,
}

impl Shared {
    /// The recording begins now.
    pub fn new(args: &Args, out: StreamOut, timing: Timing) -> Result<Self> {
        let timing = if clocks::are_readable() { timing } else { Timing::ElapsedOnly };
        let collector = Collector::new(args, out, timing)?;
        let clocks =
            collector.has_cpu_column().then(|| Clocks::start(args.interval)).transpose()?;
        Ok(Self {
            plan: Plan::new(args),
            collector: Mutex::new(collector),
            clocks,
            origin: clocks::now(),
        })
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos((clocks::now() - self.origin).cast_unsigned())
    }

    pub fn into_collector(self) -> Collector {
        self.collector.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
