//! pprof-graph against Go's `pprof -dot`, and in Graphviz.

use std::collections::BTreeSet;

use crate::go_pprof::{columns, corpus};
use crate::support::{Scratch, says};

/// The tooltip of each call, as in `a -> b (10)`, without the value.
fn edges(dot: &str) -> BTreeSet<String> {
    let calls = dot.lines().filter(|line| line.split(' ').nth(1) == Some("->"));
    let tooltip = |line: &str| {
        let text = line.split_once(" tooltip=\"").unwrap().1;
        let text = text.split_once(")\" ").unwrap().0;
        text.rsplit_once(" (").unwrap().0.replace("&amp;", "&")
    };
    calls
        .filter(|line| {
            !line.contains(" -> N0 ") && !line.contains(r#"label=" 0"#)
                || line.contains(r#"label=" 0."#)
        })
        .map(tooltip)
        .collect()
}

#[test]
fn the_edges_are_gos_on_every_file() {
    let (s, mut compared) = (Scratch::new(), 0);
    for file in corpus() {
        for (name, _) in columns(&s, &file) {
            // In a diff, a call with no change makes Go's score for its function a NaN, and Go then
            // drops the function first, however large it is. So there, no number of them is set.
            let count = if file.contains("diff") { 0 } else { 80 };
            let theirs = s.ok(&format!(
                "pprof -dot -symbolize=none -taghide=. -nodecount={count} -sample_index={name} {file}"
            ));
            let ours = s.run(&format!("pprof-graph -n {count} --sample-type {name} {file}")).stdout;
            let (ours, theirs) = (edges(&ours), edges(&theirs));
            let differing: Vec<&String> = ours.symmetric_difference(&theirs).collect();
            assert!(differing.is_empty(), "{file} {name}: {differing:#?}");
            compared += ours.len();
        }
    }
    assert!(compared > 1000);
}

#[test]
fn graphviz_draws_names_as_text() {
    let s = Scratch::with(&[("a", &"main;a\\N\"<b>&amp{x|y} 7\nmain 3\n")]);
    let svg = s.ok("folded-import a | pprof-graph | dot -Tsvg");
    says(&svg, &["a\\N&quot;&lt;b&gt;&amp;amp{x|y}", "7 (70.00%)"]);
}
