//! Downloads binaries and debug files from the servers in `$DEBUGINFOD_URLS`.
//!
//! The download is curl's, which knows the user's proxies and certificates, and adds no TLS library
//! to the build of every tool. The cache is laid out as elfutils' is, so gdb and perf share it,
//! and the variables are those of debuginfod-client-config(7).

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use profpipe_io::{interrupt, note, warn};

use crate::{Binary, same_build_id};

/// An empty file in the cache means that no server had it. It is asked for again after this many
/// seconds, unless the cache's file `cache_miss_s` has another number.
const DEFAULT_MISS_SECONDS: u64 = 600;
/// A server that is silent for this many seconds is given up, unless `$DEBUGINFOD_TIMEOUT` differs.
const DEFAULT_TIMEOUT: i64 = 90;
const CONNECT_SECONDS: i64 = 10;
const DEFAULT_RETRIES: i64 = 2;
/// curl's exit status for a `file:` URL that is not there.
const CURL_NO_FILE: i32 = 37;
/// The same for a file over the limit on size.
const CURL_TOO_LARGE: i32 = 63;
/// The same for a limit on time.
const CURL_TIMED_OUT: i32 = 28;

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
    /// The arguments for curl that the environment asks for.
    options: Vec<String>,
    retries: i64,
}

enum Answer {
    Found,
    NotFound,
    /// The file is over a limit that the user has set.
    OverLimit(&'static str),
    /// The server may answer if it is asked again.
    Unavailable(String),
    Failed(String),
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn number(name: &str) -> Option<i64> {
    variable(name)?.trim().parse().ok()
}

/// A limit of 0 or less is none.
fn curl_options() -> Vec<String> {
    let timeout = number("DEBUGINFOD_TIMEOUT").unwrap_or(DEFAULT_TIMEOUT);
    let max_size = number("DEBUGINFOD_MAXSIZE").filter(|&bytes| bytes > 0);
    let limits = [
        ("--connect-timeout", Some(CONNECT_SECONDS.min(timeout))),
        ("--speed-limit", (timeout > 0).then_some(1000)),
        ("--speed-time", Some(timeout)),
        ("--max-time", number("DEBUGINFOD_MAXTIME")),
        ("--max-filesize", max_size),
    ];
    let limits = limits.into_iter().filter_map(|(flag, limit)| {
        Some([flag.to_owned(), limit.filter(|&limit| limit > 0)?.to_string()])
    });
    // curl reads the file itself, so that a token in it is on no command line.
    let headers = variable("DEBUGINFOD_HEADERS_FILE").map(|path| format!("@{path}"));
    let headers =
        headers.into_iter().chain(max_size.map(|it| format!("X-DEBUGINFOD-MAXSIZE: {it}")));
    limits.chain(headers.map(|header| ["--header".to_owned(), header])).flatten().collect()
}

impl Debuginfod {
    /// `None` unless the user has named a server.
    pub fn from_environment() -> Option<Self> {
        let servers: Vec<String> = (variable("DEBUGINFOD_URLS")?.split_whitespace())
            .filter(|word| word.contains("://"))
            .map(|url| url.trim_end_matches('/').to_owned())
            .collect();
        let home = std::env::home_dir();
        let oldest = home.as_ref().map(|home| home.join(".debuginfod_client_cache"));
        let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = (variable("DEBUGINFOD_CACHE_PATH").map(PathBuf::from))
            .or(oldest.filter(|path| path.is_dir()))
            .or_else(|| {
                Some(caches.or(home.map(|it| it.join(".cache")))?.join("debuginfod_client"))
            })?;
        let retries = number("DEBUGINFOD_RETRY_LIMIT").unwrap_or(DEFAULT_RETRIES);
        Some(Self { servers: Mutex::new(servers), cache, options: curl_options(), retries })
    }

    fn is_recent_miss(&self, path: &Path) -> bool {
        let setting = std::fs::read_to_string(self.cache.join("cache_miss_s")).unwrap_or_default();
        let lifetime = Duration::from_secs(setting.trim().parse().unwrap_or(DEFAULT_MISS_SECONDS));
        path.metadata().is_ok_and(|file| {
            let age = file.modified().ok().and_then(|time| time.elapsed().ok());
            file.len() == 0 && age.is_some_and(|age| age < lifetime)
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
        if servers.is_empty() || self.is_recent_miss(&path) {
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
            let mut answer = self.get(&url, download.path());
            for _ in 0..self.retries {
                if matches!(answer, Answer::Unavailable(_)) {
                    answer = self.get(&url, download.path());
                }
            }
            match answer {
                Answer::Found if checked(download.path()).is_some() => {
                    note(format!("downloaded {url}"));
                    return download.persist(&path).ok().and_then(|_| checked(&path));
                }
                Answer::Found => warn(format!("{url} is not that build, so it is not used")),
                Answer::NotFound => {}
                Answer::OverLimit(limit) => {
                    warn(format!("{url} is not downloaded, since it is over ${limit}"));
                    all_answered = false;
                }
                Answer::Failed(why) | Answer::Unavailable(why) => {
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
        curl.args(["--write-out", "%{http_code} %{exitcode}"]).args(&self.options);
        curl.arg("--output").arg(to).args(["--url", url]).stdin(Stdio::null());
        if variable("DEBUGINFOD_VERBOSE").or_else(|| variable("DEBUGINFOD_PROGRESS")).is_some() {
            note(format!("asking for {url}"));
        }
        let (status, code, complaint) = match run(curl) {
            Ok(answer) => answer,
            Err(error) => return Answer::Failed(format!("curl cannot be run: {}", error.kind())),
        };
        match (status, code) {
            (0, _) => Answer::Found,
            (CURL_NO_FILE, _) | (_, 404 | 410) => Answer::NotFound,
            (CURL_TOO_LARGE, _) | (_, 406) => Answer::OverLimit("DEBUGINFOD_MAXSIZE"),
            (CURL_TIMED_OUT, 200) if number("DEBUGINFOD_MAXTIME") > Some(0) => {
                Answer::OverLimit("DEBUGINFOD_MAXTIME")
            }
            (_, 401 | 403) => Answer::Failed(format!(
                "it refuses with the status {code}; put your credentials in $DEBUGINFOD_HEADERS_FILE"
            )),
            (_, 429 | 500..) => Answer::Unavailable(format!("it answers with the status {code}")),
            _ => Answer::Failed(complaint),
        }
    }
}

/// curl's exit status, the server's status, and what curl has said. A recording collects every child
/// of its process, so curl prints its own status, and that of the wait is only for an old curl.
fn run(mut curl: Command) -> std::io::Result<(i32, u16, String)> {
    let mut child = curl.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let printed = child.stdout.take().map(std::io::read_to_string).transpose()?.unwrap_or_default();
    let complaint = child.stderr.take().map(std::io::read_to_string).transpose()?;
    let waited = child.wait().ok().and_then(|status| status.code());
    let (code, status) = printed.split_once(' ').unwrap_or_default();
    let status = status.parse().ok().or(waited).unwrap_or(-1);
    Ok((status, code.parse().unwrap_or(0), complaint.unwrap_or_default().trim().to_owned()))
}
