//! The right answers that come with the data.

use crate::support::{Scratch, data, files_in};

/// The command that gives a corpus file as a stream, and the flags that choose the row's column.
fn reading(file: &str, sample_type: &str) -> Option<(String, String)> {
    let path = data().join("corpus").join(file).display().to_string();
    let column = format!("--sample-type {sample_type}");
    Some(match (file.split_once('/')?.0, sample_type) {
        ("perf", "period") => (format!("perf-import {path}"), String::new()),
        ("perf", _) => (format!("perf-import {path}"), column),
        ("folded", _) if file.contains("differential") => {
            let side = if sample_type == "before" { "tag-focus" } else { "tag-ignore" };
            (
                format!("folded-import --diff {path} | pprof-filter --{side} pprof::base=true"),
                String::new(),
            )
        }
        ("folded", _) => (format!("folded-import {path}"), column),
        ("pprof", _) => (format!("cat {path}"), column),
        ("cpuprofile", _) => (format!("v8-import --idle {path}"), column),
        ("heapprofile", _) => (format!("v8-import {path}"), String::new()),
        ("chrome-trace", "samples") => (format!("trace-import --idle {path}"), column),
        ("chrome-trace", _) => (format!("trace-import --idle {path}"), String::new()),
        ("speedscope", _) => (format!("speedscope-import {path}"), String::new()),
        ("firefox", _) => (format!("firefox-import {path}"), column),
        _ => return None,
    })
}

#[test]
fn totals_and_top_leaves_are_as_expected() {
    let s = Scratch::new();
    let mut checked = 0;
    for row in std::fs::read_to_string(data().join("corpus/expected.tsv")).unwrap().lines().skip(1)
    {
        let [file, sample_type, total, leaf, value, _] = row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{row}")
        };
        // speedscope counts clang's summary rows as work. One of them has the compiler's own total.
        let is_summary = leaf == "Total ExecuteCompiler";
        let (total, leaf) = if is_summary { (value, "") } else { (total, leaf) };
        let (source, column) = reading(file, sample_type).expect(row);
        let scale = match sample_type.rsplit('/').next().unwrap() {
            "seconds" => 1e9,
            "microseconds" => 1e3,
            _ => 1.0,
        };
        let ran = s.succeeds(&format!("{source} | pprof-top --by function --json {column}"));
        let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        // The first has been trimmed and lacks some nodes, and the others end inside a span.
        let cut = ["chrome141", "events-simple.json", "events-simple-partial"];
        let is_cut = cut.iter().any(|name| file.contains(name));
        let marks = ["incomplete", "stacks"].map(|key| report.get(key).is_some());
        assert!(marks == [is_cut, false] || file.starts_with("perf/"), "{file}: {marks:?}");
        assert_eq!(ran.stderr.contains("warning"), marks.contains(&true), "{file}: {}", ran.stderr);
        // Whole numbers are exact. The total of fractions is rounded, and their leaf is within 1.
        let found = report[if sample_type == "before" { "base_total" } else { "total" }].as_i64();
        assert_eq!(
            found,
            (total.parse().ok().filter(|_| scale == 1.0))
                .or_else(|| Some((total.parse::<f64>().unwrap() * scale).round() as i64)),
            "{row}"
        );
        if !leaf.is_empty() {
            let top = &report["rows"][0];
            assert_eq!(top["name"], leaf, "{row}");
            assert!(
                (top["flat"].as_f64().unwrap() - value.parse::<f64>().unwrap() * scale).abs()
                    < 1.0 + f64::from(scale == 1e9),
                "{row}"
            );
        }
        checked += 1;
    }
    assert!(checked >= 187, "only {checked} rows");
}

#[test]
fn the_small_cases_give_their_stacks() {
    let s = Scratch::new();
    let mut checked = 0;
    for file in files_in(data().join("corpus/cases")) {
        let (stem, source) = match file.rsplit_once('/').unwrap().1.split_once('.').unwrap() {
            (stem, "perf") => (stem, "perf-import"),
            (stem, "folded") => (stem, "folded-import"),
            (stem, "cpuprofile") => (stem, "v8-import --idle"),
            (stem, "json") => (stem, "trace-import"),
            (stem, "pb.gz") => (stem, "cat"),
            _ => continue,
        };
        let column = if source == "cat" { "" } else { "--sample-type samples" };
        let expected =
            std::fs::read_to_string(data().join(format!("corpus/cases/{stem}.expected"))).unwrap();
        assert_eq!(s.ok(&format!("{source} {file} | folded-export {column}")), expected, "{stem}");
        checked += 1;
    }
    assert!(checked >= 10, "only {checked} cases");
}
