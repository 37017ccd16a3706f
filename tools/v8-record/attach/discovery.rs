//! Finds the WebSocket of an inspector's target, from the list that it serves over HTTP.

use std::time::Duration;

use profpipe_io::{Error, Result, plural};
use profpipe_stream::Pattern;
use serde::{Deserialize, Serialize};
use tungstenite::http::Uri;

pub const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TARGETS_NAMED: usize = 10;

/// Where a target's WebSocket is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    /// `HOST:PORT`.
    pub authority: String,
    pub path: String,
    /// The page's title, or the script's name. It may be empty.
    pub title: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InspectorTarget {
    r#type: String,
    title: String,
    url: String,
    web_socket_debugger_url: String,
}

/// `address` is `PORT`, `HOST:PORT`, or a URL of `http` or `ws`.
pub fn find(address: &str, page: Option<&Pattern>) -> Result<Endpoint> {
    let port = address.trim_start_matches(':').parse::<u16>();
    let full = port.map_or_else(|_| address.to_owned(), |port| format!("127.0.0.1:{port}"));
    let unusable = || {
        Error::new("it is no address of an inspector")
            .remedy("give PORT, HOST:PORT, or the ws:// URL that the program printed")
    };
    let uri: Uri = full.parse().map_err(|_| unusable())?;
    let (Some(host), Some(port), None | Some("http" | "ws")) =
        (uri.host(), uri.port_u16(), uri.scheme_str())
    else {
        return Err(unusable());
    };
    let authority = format!("{host}:{port}");
    // Chromium prints the URL of the browser itself, which runs no JavaScript.
    let names_target = uri.path().len() > 1 && !uri.path().starts_with("/devtools/browser");
    if uri.scheme_str() == Some("ws") && names_target && page.is_none() {
        return Ok(Endpoint { authority, path: uri.path().to_owned(), title: String::new() });
    }
    let target = choose(list(&authority)?, page)?;
    // Only the path is taken, so that we never connect to another host than the user named.
    let uri: Uri = target.web_socket_debugger_url.parse().map_err(|_| {
        Error::new("its target offers no WebSocket").remedy("close any debugger that is attached")
    })?;
    let title = match &*target.r#type {
        "node" | "deno" => target.title.rsplit('/').next().unwrap_or_default().to_owned(),
        _ => target.title,
    };
    Ok(Endpoint { authority, path: uri.path().to_owned(), title })
}

/// As [`find`], for an inspector that lists its target a while after it has begun to listen.
#[cfg(target_os = "linux")]
pub fn find_when_listed(address: &str, may_wait: impl Fn() -> bool) -> Result<Endpoint> {
    loop {
        match find(address, None) {
            Err(_) if may_wait() && !profpipe_io::interrupt::happened() => {
                std::thread::sleep(Duration::from_millis(5));
            }
            found => return found,
        }
    }
}

/// The URLs of the shared workers of a page's origin. The browser does not say which pages use them.
pub fn shared_workers(page: &Endpoint) -> Vec<String> {
    let origin = |url: &str| {
        let parts: Vec<&str> = url.trim_start_matches("blob:").splitn(4, '/').take(3).collect();
        parts.join("/")
    };
    let targets = list(&page.authority).unwrap_or_default();
    let ours = targets.iter().find(|target| target.web_socket_debugger_url.ends_with(&page.path));
    let ours = ours.filter(|target| target.r#type == "page").map(|target| origin(&target.url));
    let shared = targets.into_iter().filter(|target| target.r#type == "shared_worker");
    shared.map(|target| target.url).filter(|url| Some(origin(url)) == ours).collect()
}

fn list(authority: &str) -> Result<Vec<InspectorTarget>> {
    let config = ureq::config::Config::builder().proxy(None).max_redirects(0);
    let agent = config.timeout_global(Some(TIMEOUT)).build().new_agent();
    let body = agent.get(format!("http://{authority}/json/list")).call();
    let body = body.and_then(|mut response| response.body_mut().read_to_vec());
    let targets = match body {
        Ok(body) => serde_json::from_slice(&body).map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    targets.map_err(|why| {
        Error::new(format!("no inspector answers there ({why})"))
            .remedy("start Node with --inspect, or Chromium with --remote-debugging-port")
    })
}

/// Without a pattern, only pages and Node count, and not a browser's extensions or workers.
fn choose(mut targets: Vec<InspectorTarget>, page: Option<&Pattern>) -> Result<InspectorTarget> {
    let is_main = |target: &InspectorTarget| matches!(&*target.r#type, "page" | "node");
    let matches = |target: &InspectorTarget| {
        page.map_or(is_main(target), |it| it.is_match(&target.title) || it.is_match(&target.url))
    };
    let mut chosen: Vec<InspectorTarget> =
        targets.extract_if(.., |target| matches(target)).collect();
    // A page's own workers have URLs much like its own.
    if chosen.iter().any(is_main) {
        chosen.retain(is_main);
    }
    let names = |targets: &[InspectorTarget]| {
        let name =
            |target: &InspectorTarget| format!("'{:.60}' at {:.100}", target.title, target.url);
        targets.iter().take(MAX_TARGETS_NAMED).map(name).collect::<Vec<_>>().join(", ")
    };
    match chosen.len() {
        1 => Ok(chosen.remove(0)),
        0 if targets.is_empty() => Err(Error::new("it has no page")),
        0 => Err(Error::new(format!("no page matches; it has {}", names(&targets)))
            .remedy("choose one with --page")),
        count => {
            Err(Error::new(format!("{} match: {}", plural(count as u64, "page"), names(&chosen)))
                .remedy("choose one with --page"))
        }
    }
}
