//! Downloads binaries and debug files from the servers in `$DEBUGINFOD_URLS`.
//!
//! The download is curl's, which knows the user's proxies and certificates, and adds no TLS library
//! to the build of every tool. The cache is laid out as elfutils' is, so gdb and perf share it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use profpipe_io::{interrupt, note, warn};

use crate::{Binary, same_build_id};

/// An empty file in the cache means that no server had it. It is asked for again after this long.
const MISS_LIFETIME: Duration = Duration::from_secs(600);
/// A server that is silent for this many seconds is given up, unless `$DEBUGINFOD_TIMEOUT` differs.
const DEFAULT_TIMEOUT: u32 = 90;
const CONNECT_SECONDS: u32 = 10;
/// curl's exit statuses for an HTTP error such as 404, and for a `file:` URL that is not there.
const CURL_NOT_FOUND: [i32; 2] = [22, 37];

#[derive(Clone, Copy)]
pub(crate) enum Artifact {
    Executable,
    DebugInfo,
}

impl Artifact {
    fn name(self) -> &'static str {
        match self {
            Self::Executable => "executable",
            Self::DebugInfo => "debuginfo",
        }
    }
}

pub(crate) struct Debuginfod {
    /// The servers that have not failed.
    servers: Mutex<Vec<String>>,
    cache: PathBuf,
    timeout: u32,
}

enum Answer {
    Found,
    NotFound,
    Failed(String),
}

fn is_recent_miss(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| {
        let age = file.modified().ok().and_then(|time| time.elapsed().ok());
        file.len() == 0 && age.is_some_and(|age| age < MISS_LIFETIME)
    })
}

impl Debuginfod {
    /// `None` unless the user has named a server.
    pub fn from_environment() -> Option<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let servers: Vec<String> = (variable("DEBUGINFOD_URLS")?.split_whitespace())
            .filter(|word| word.contains("://"))
            .map(|url| url.trim_end_matches('/').to_owned())
            .collect();
        let cache = variable("DEBUGINFOD_CACHE_PATH").map(PathBuf::from).or_else(|| {
            let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
            Some(
                caches
                    .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
                    .join("debuginfod_client"),
            )
        })?;
        let timeout = variable("DEBUGINFOD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Some(Self {
            servers: Mutex::new(servers),
            cache,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        })
    }

    /// The file from the cache or from a server, if it is that build.
    pub fn fetch(&self, build_id: &str, artifact: Artifact) -> Option<Binary> {
        if build_id.is_empty() || !build_id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        let folder = self.cache.join(build_id);
        let path = folder.join(artifact.name());
        let checked =
            |path: &Path| Binary::map(path).ok().filter(|it| same_build_id(build_id, &it.build_id));
        if let Some(cached) = checked(&path) {
            return Some(cached);
        }
        // The lock is held throughout, so that a dead server is waited for only once.
        let mut servers = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        if servers.is_empty() || is_recent_miss(&path) {
            return None;
        }
        let create = |()| tempfile::NamedTempFile::new_in(&folder);
        let download = match std::fs::create_dir_all(&folder).and_then(create) {
            Ok(file) => file,
            Err(error) => {
                warn(format!("debuginfod is not used: {}: {}", self.cache.display(), error.kind()));
                servers.clear();
                return None;
            }
        };
        interrupt::remove_if_killed(download.path());
        let mut all_answered = true;
        for server in servers.clone() {
            let url = format!("{server}/buildid/{build_id}/{}", artifact.name());
            match self.get(&url, download.path()) {
                Answer::Found if checked(download.path()).is_some() => {
                    note(format!("downloaded {url}"));
                    return download.persist(&path).ok().and_then(|_| checked(&path));
                }
                Answer::Found => warn(format!("{url} is not that build, so it is not used")),
                Answer::NotFound => {}
                Answer::Failed(why) => {
                    warn(format!("the debuginfod server {server} is not used: {why}"));
                    servers.retain(|other| *other != server);
                    all_answered = false;
                }
            }
        }
        if all_answered {
            let _ = std::fs::write(&path, "");
        }
        None
    }

    fn get(&self, url: &str, to: &Path) -> Answer {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail", "--location", "--globoff"]);
        curl.args(["--connect-timeout", &CONNECT_SECONDS.min(self.timeout).to_string()]);
        curl.args(["--speed-limit", "1000", "--speed-time", &self.timeout.to_string()]);
        curl.arg("--output").arg(to).args(["--url", url]).stdin(Stdio::null());
        match curl.output() {
            Err(error) => Answer::Failed(format!("curl cannot be run: {}", error.kind())),
            Ok(ran) if ran.status.success() => Answer::Found,
            Ok(ran) if ran.status.code().is_some_and(|code| CURL_NOT_FOUND.contains(&code)) => {
                Answer::NotFound
            }
            Ok(ran) => Answer::Failed(String::from_utf8_lossy(&ran.stderr).trim().to_owned()),
        }
    }
}
