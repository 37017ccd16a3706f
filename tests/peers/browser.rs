//! Our pictures in Chromium.

use crate::support::{ROOT, Scratch};

#[test]
fn a_flame_graph_zooms_searches_and_keeps_names_as_text() {
    let s = Scratch::with(&[
        ("a", &"main;parse;lex 20\nmain;parse 5\nmain;<script>&\" 75\n"),
        ("b", &"main;parse;lex 20\nmain;parse 5\n"),
    ]);
    s.ok("folded-import a | pprof-flame > plain.svg; pprof-diff <(folded-import a) <(folded-import b) | pprof-flame > diff.svg");
    for picture in ["plain.svg", "diff.svg"] {
        let seen = s.json(&format!(
            "NODE_PATH={ROOT}/target/peers/node_modules node {ROOT}/tests/peers/flame.cjs {picture}"
        ));
        let expected = serde_json::json!({"errors": [], "scripts": 1, "label": "<script>&\"",
            "before": 20, "matched": "Matched: 20.0%", "zoomed": 80, "reset": 20});
        assert_eq!(seen, expected, "{picture}");
    }
}
