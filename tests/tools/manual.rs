//! The manual and the completions are up to date. `make man` rewrites them.

use std::path::Path;

use crate::support::{ROOT, Scratch, bin_dir, files_in};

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
fn generated_files_are_fresh() {
    let s = Scratch::new();
    for tool in tools() {
        for (kind, file) in [
            ("man", format!("{tool}.1")),
            ("bash", format!("completions/{tool}.bash")),
            ("zsh", format!("completions/_{tool}")),
            ("fish", format!("completions/{tool}.fish")),
        ] {
            let stored = std::fs::read_to_string(Path::new(ROOT).join("man").join(&file))
                .unwrap_or_default();
            assert!(
                s.ok(&format!("{tool} --generate {kind}")) == stored,
                "man/{file} is stale: make man"
            );
        }
    }
}

#[test]
fn help_opens_with_a_purpose_and_ends_with_an_example() {
    let s = Scratch::new();
    let overview =
        std::fs::read_to_string(format!("{ROOT}/man/profpipe.7")).unwrap().replace("\\-", "-");
    for tool in tools() {
        let help = s.ok(&format!("{tool} --help"));
        assert_eq!(help.lines().nth(1), Some(""), "{help}");
        assert!(help.rsplit_once("Example:\n").unwrap().1.contains(&tool), "{help}");
        assert!(overview.contains(&tool), "profpipe(7) does not name {tool}");
    }
}
