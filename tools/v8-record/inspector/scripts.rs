//! Fetches the scripts, source maps and modules that exist only inside the program.
//!
//! V8 tells of them through its debugger, which makes some code slower. So that is switched on only
//! when a thread's sampling is over, and only if one of its frames needs it. Deno is the exception: it
//! tells of no script once the program has ended.

use std::path::Path;
use std::time::Duration;

use data_encoding::BASE64;
use profpipe_io::Result;
use profpipe_symbols::SourceMap;
use profpipe_v8::file_of_script;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Host, Message, Route, Runtime, Session, Target};
use crate::clocks::lock;
use crate::sources::Compiled;

/// The thread runs on meanwhile, and may get blocked.
const PATIENCE: Duration = Duration::from_secs(5);

/// The event `Debugger.scriptParsed`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Parsed {
    script_id: String,
    url: String,
    /// Its name before a `sourceURL` comment has changed it.
    embedder_name: String,
    start_line: i64,
    start_column: i64,
    #[serde(rename = "sourceMapURL")]
    source_map_url: String,
    script_language: String,
    execution_context_aux_data: Value,
}

/// `reference` as an absolute URL.
fn resolve(base: &str, reference: &str) -> String {
    let base = base.split(['?', '#']).next().unwrap_or(base);
    let kept = match reference {
        _ if reference.contains("://") => 0,
        _ if reference.starts_with("//") => base.find("//").unwrap_or(0),
        _ if reference.starts_with('/') => {
            base.match_indices('/').nth(2).map_or(base.len(), |it| it.0)
        }
        _ => base.rfind('/').map_or(0, |at| at + 1),
    };
    [&base[..kept], reference].concat()
}

impl Session<'_> {
    fn call(&mut self, target: Target, method: &str, params: Value) -> Result<Value> {
        Ok(self
            .request_within(PATIENCE, target, (method, params), |_| Ok(false))?
            .unwrap_or_default())
    }

    /// Has a thread of Deno tell of its scripts from now on.
    pub(super) fn hear_of_scripts(&mut self, route: &Route) {
        if matches!(self.host, Host::Running(Runtime::Deno) | Host::Waiting(Runtime::Deno)) {
            self.connection.send(route, "Debugger.setSkipAllPauses", &json!({ "skip": true }));
            self.connection.send(route, "Debugger.enable", &json!({}));
        }
    }

    pub(super) fn note_script(&mut self, route: Route, event: &Message) -> Result<()> {
        let script: Parsed = event.params()?;
        let is_useful =
            !script.source_map_url.is_empty() || script.script_language == "WebAssembly";
        self.scripts.extend(is_useful.then_some((route, script)));
        Ok(())
    }

    pub(super) fn fetch_scripts(&mut self, target: Target) -> Result<()> {
        let (collector, thread) = (&self.shared.collector, &mut self.recorded.threads[target.0]);
        let missing = lock(collector).missing_sources(&mut thread.samples)?;
        if missing.is_empty() {
            return Ok(());
        }
        let route = thread.route.clone();
        self.connection.send(&route, "Debugger.setSkipAllPauses", &json!({ "skip": true }));
        if self.call(target, "Debugger.enable", json!({}))?.is_null() {
            return Ok(());
        }
        let own: Vec<_> = self.scripts.extract_if(.., |(from, _)| *from == route).collect();
        for (_, script) in own {
            let files = [&script.embedder_name, &script.url].map(|url| file_of_script(url));
            let Some(file) = files.into_iter().find(|file| missing.contains(file)) else {
                continue;
            };
            let source = self.call(
                target,
                "Debugger.getScriptSource",
                json!({ "scriptId": script.script_id }),
            )?;
            if source.is_null() {
                break;
            } else if let Some(module) = source["bytecode"].as_str() {
                let bytes = BASE64.decode(module.as_bytes()).unwrap_or_default();
                lock(collector).sources.add_module(file, &bytes);
            } else if let Some(text) = source["scriptSource"].as_str() {
                let (map, start) = (
                    Some(self.fetch_map(target, &file, &script)?),
                    (script.start_line, script.start_column),
                );
                lock(collector).sources.add_script(Compiled {
                    file,
                    text: text.to_owned(),
                    start,
                    map,
                });
            }
        }
        Ok(())
    }

    /// A page fetches a map as DevTools has it do, with its own cookies and its own network.
    fn fetch_map(
        &mut self,
        target: Target,
        file: &str,
        script: &Parsed,
    ) -> Result<Result<SourceMap, String>> {
        let named = &script.source_map_url;
        let is_served =
            self.host == Host::Running(Runtime::Browser) && script.url.starts_with("http");
        if named.starts_with("data:") || !is_served {
            return Ok(SourceMap::load(named, Path::new(file)));
        }
        let options = json!({ "disableCache": false, "includeCredentials": true });
        let mut params = json!({ "url": resolve(&script.url, named), "options": options });
        if let Some(frame) = script.execution_context_aux_data.get("frameId") {
            params["frameId"] = frame.clone();
        }
        let resource = self.call(target, "Network.loadNetworkResource", params)?["resource"].take();
        let Some(handle) = resource.get("stream").filter(|_| resource["success"] == true) else {
            let status = resource["httpStatusCode"].as_u64().map(|it| format!(" (status {it})"));
            return Ok(Err(format!(
                "the page cannot load {named:.80}{}",
                status.unwrap_or_default()
            )));
        };
        let mut bytes = Vec::new();
        loop {
            let part = self.call(target, "IO.read", json!({ "handle": handle }))?;
            let data = part["data"].as_str().unwrap_or_default().as_bytes();
            match part["base64Encoded"] == true {
                true => bytes.extend(BASE64.decode(data).unwrap_or_default()),
                false => bytes.extend(data),
            }
            if part["eof"] != false {
                break;
            }
        }
        self.call(target, "IO.close", json!({ "handle": handle }))?;
        Ok(SourceMap::parse(&bytes, Path::new(file)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reference_is_resolved_against_its_script() {
        for (reference, url) in [
            ("a.map", "https://host/js/a.map"),
            ("/a.map", "https://host/a.map"),
            ("//other/a.map", "https://other/a.map"),
            ("http://other/a.map", "http://other/a.map"),
        ] {
            assert_eq!(super::resolve("https://host/js/a.js?v=1/2", reference), url);
        }
    }
}
