//! The machine that a result was measured on.

use serde::{Deserialize, Serialize};

/// What is not known is null.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    os: String,
    arch: String,
    kernel: Option<String>,
    cpu: Option<String>,
    cores: Option<usize>,
    memory_bytes: Option<u64>,
}

impl Machine {
    pub fn current() -> Self {
        let (cpu, memory_bytes) = cfg_select! {
            target_os = "linux" => { profpipe_process::proc::processor_and_memory() }
            _ => { (None, None) }
        };
        Self {
            os: std::env::consts::OS.to_owned(),
            arch: std::env::consts::ARCH.to_owned(),
            kernel: Some(rustix::system::uname().release().to_string_lossy().into_owned()),
            cpu,
            cores: std::thread::available_parallelism().ok().map(usize::from),
            memory_bytes,
        }
    }
}
