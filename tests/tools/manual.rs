//! The generated parts of the manual are current, and its links lead somewhere.

#[path = "../man/roff.rs"]
mod roff;

use std::path::Path;

use crate::support::manual::page;
use crate::support::{ROOT, Scratch, bin_dir, files_in};

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap_or_default()
}

/// The names of all pages, such as `pprof-top`.
fn pages() -> Vec<String> {
    let name = |path: &String| Some(path.rsplit('/').next()?.strip_suffix(".md")?.to_owned());
    let pages: Vec<String> = files_in(format!("{ROOT}/man")).iter().filter_map(name).collect();
    assert!(pages.len() > tools().len());
    pages
}

/// The tools of this build. Without the feature `wasm`, some are left out.
fn tools() -> Vec<String> {
    let names = files_in(format!("{ROOT}/tools"))
        .into_iter()
        .map(|path| path.rsplit('/').next().unwrap().to_owned());
    let tools: Vec<String> =
        names.filter(|name| cfg!(feature = "wasm") || !name.starts_with("wasm-")).collect();
    assert!(tools.iter().all(|tool| bin_dir().join(tool).exists()));
    tools
}

#[test]
fn each_tools_page_has_its_current_options() {
    let s = Scratch::new();
    for tool in tools() {
        for (kind, file) in [("markdown", format!("{tool}.md")), ("man", format!("{tool}.1"))] {
            let generated = s.ok(&format!("{tool} --generate {kind} < $TESTS/../man/{tool}.md"));
            assert!(generated == read(&format!("man/{file}")), "man/{file} is stale: make man");
        }
    }
}

#[test]
fn each_roff_page_is_made_from_its_markdown() {
    for name in pages() {
        let markdown = page(&name);
        let title = markdown.lines().next().unwrap();
        let section = title.strip_prefix(&format!("# {name}(")).unwrap().trim_end_matches(')');
        let file = format!("man/{name}.{section}");
        let generated = roff::markdown_to_roff(&markdown).unwrap();
        assert!(generated == read(&file), "{file} is stale: make man");
    }
}

#[test]
fn completions_name_the_flags() {
    let s = Scratch::new();
    for tool in tools() {
        for (shell, flag) in [("bash", "--version"), ("zsh", "--version"), ("fish", "-l version")] {
            let completions = s.ok(&format!("{tool} --generate {shell}"));
            assert!(completions.contains(&tool) && completions.contains(flag), "{completions}");
        }
    }
}

#[test]
fn links_lead_to_files() {
    let pages = pages().into_iter().map(|name| format!("man/{name}.md"));
    for file in pages.chain(["README.md".to_owned()]) {
        let folder = Path::new(ROOT).join(&file).parent().unwrap().to_owned();
        for link in read(&file).split("](").skip(1) {
            let target = link.split([')', '#']).next().unwrap();
            let exists = target.starts_with("https://") || folder.join(target).exists();
            assert!(exists, "{file} links to {target}, which does not exist");
        }
    }
}

#[test]
fn the_readme_and_the_overview_link_every_tool() {
    let (readme, overview) = (read("README.md"), page("profpipe"));
    for tool in tools() {
        assert!(readme.contains(&format!("](man/{tool}.md)")), "the README does not link {tool}");
        assert!(overview.contains(&format!("]({tool}.md)")), "profpipe(7) does not link {tool}");
    }
}

#[test]
fn help_opens_with_a_purpose_and_ends_with_an_example() {
    let s = Scratch::new();
    for tool in tools() {
        let help = s.ok(&format!("{tool} --help"));
        assert_eq!(help.lines().nth(1), Some(""), "{help}");
        assert!(help.rsplit_once("Example:\n").unwrap().1.contains(&tool), "{help}");
    }
}
