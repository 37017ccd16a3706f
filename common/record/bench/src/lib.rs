//! Times two commands in turn, and counts a sample only if the command did what it should.
#![cfg(unix)]

mod child;
mod command;
mod digest;
mod gate;
mod machine;
mod outputs;
mod results;
mod schedule;
mod session;
mod stdin;
mod summary;
mod sweep;

pub use child::{Finished, run_command};
pub use command::Invocation;
pub use gate::{JudgedCase, Judgement, Limits};
pub use results::Versions;
pub use results::{
    CaseResult, FORMAT_VERSION, Metric, Results, RunStatus, Sample, Side, SideResult, SweepStep,
};
pub use schedule::Extent;
pub use session::{Case, Difference, Method, Session};
pub use summary::{Verdict, change_text, time_text};
pub use sweep::{Growth, Sweep};
