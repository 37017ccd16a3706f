//! Filters, merges, diffs and callers, against Go's pprof.

use crate::go_pprof::{columns, corpus, go_top, without_zeros};
use crate::support::{Scratch, data};

/// Checks the last column of `reference` after our `command`, and after Go's `arguments`.
fn agree(s: &Scratch, reference: &str, command: &str, arguments: &str) -> usize {
    let column = columns(s, reference).pop().unwrap();
    let ours = without_zeros(
        s.top(&format!("{command} | pprof-top --by function --sample-type {}", column.0)),
    );
    assert_eq!(ours, go_top(s, arguments, &column), "{command}");
    ours.len()
}

fn file(name: &str) -> String {
    data().join(format!("corpus/pprof/{name}.pb.gz")).display().to_string()
}

#[test]
fn frame_filters_equal_gos_on_every_file() {
    let s = Scratch::new();
    let mut rows = 0;
    for file in corpus() {
        for filter in [
            "--focus=alloc",
            "--ignore='^runtime.gc|libc'",
            "--hide='runtime|cpp'",
            "--show='main|e$'",
            "--show-from='spin|mix|Lock|o.*t'",
            "--prune-from='mix|Lock|sort|m.*c'",
            "--focus=a --ignore=gc --hide=sync --show-from=e --prune-from=str",
        ] {
            let go = filter.replace("-from", "_from");
            rows +=
                agree(&s, &file, &format!("pprof-filter {filter} {file}"), &format!("{go} {file}"));
        }
    }
    assert!(rows > 5000, "{rows}");
}

#[test]
fn label_filters_equal_gos() {
    let s = Scratch::new();
    let mut rows = 0;
    for name in [
        "go126-cpu-a",
        "go126-heap-a",
        "parca-labels",
        "pprofutils-labelframes",
        "pprof-cppbench-heap",
    ] {
        let file = file(name);
        let keys = s.ok(&format!(
            "pprof -tags -symbolize=none {file} | sed -n 's/^ *\\([^ ]*\\): Total.*/\\1/p'"
        ));
        let key = keys.lines().next().unwrap();
        for filter in [
            format!("--tag-focus='{key}=a,[0-4]'"),
            "--tag-ignore=e,:.*[a-m]$".to_owned(),
            "--tag-focus=bytes=1kb:".to_owned(),
            "--tag-ignore=16b:64b".to_owned(),
            format!("--tag-root={key}"),
            format!("--tag-leaf={key},absent --hide=runtime"),
        ] {
            let go = filter.replace("tag-", "tag");
            // Go spells a numeric label in the unit of the report, which here is the smallest.
            if key != "bytes" || filter.contains("focus") || filter.contains("ignore") {
                rows += agree(
                    &s,
                    &file,
                    &format!("pprof-filter {filter} {file}"),
                    &format!("{go} {file}"),
                );
            }
        }
    }
    assert!(rows > 1000, "{rows}");
}

#[test]
fn merges_and_diffs_equal_gos() {
    let s = Scratch::new();
    for file in corpus() {
        agree(
            &s,
            &file,
            &format!("pprof-merge {file} {file} {file}"),
            &format!("{file} {file} {file}"),
        );
    }
    for (base, new) in [
        ("go126-cpu-a", "go126-cpu-b"),
        ("go126-heap-a", "go126-heap-b"),
        ("parca-labels", "pprofutils-labelframes"),
        ("go126-block-a", "go126-mutex-a"),
        ("parca-alloc-objects", "go126-allocs-a"),
        ("speedscope-simple", "pprof-cppbench-cpu"),
    ] {
        let (base, new) = (file(base), file(new));
        assert!(
            agree(&s, &new, &format!("pprof-merge {base} {new}"), &format!("{base} {new}")) > 0
        );
        for normalize in ["", "--normalize"] {
            let diff = format!("pprof-diff {normalize} {base} {new}");
            assert!(agree(&s, &new, &diff, &format!("{normalize} -diff_base {base} {new}")) > 0);
            s.ok(&format!("{diff} -o diff.pb.gz"));
            agree(&s, &new, "cat diff.pb.gz", "diff.pb.gz");
        }
    }
}

#[test]
fn callers_and_callees_equal_gos() {
    let s = Scratch::new();
    for (name, function) in [
        ("go126-cpu-a", "main.main.func1"),
        ("parca-labels", "runtime.mallocgc"),
        ("pprofutils-labelframes", "runtime.systemstack"),
    ] {
        let arguments = format!("'^{function}$' {}", file(name));
        let text = s.ok(&format!("pprof -symbolize=none -sample_index=samples -peek {arguments}"));
        let edge = |line: &str| {
            let (numbers, name) = line.split_once("|   ")?;
            Some((
                name.trim_end_matches(" (inline)").to_owned(),
                numbers.split_whitespace().next()?.parse::<i64>().ok()?,
            ))
        };
        let mut theirs: Vec<_> = text.lines().filter_map(edge).collect();
        let report = &s.json(&format!("pprof-peek --json --sample-type samples {arguments}"))["functions"]
            [0];
        let edges =
            ["callers", "callees"].into_iter().flat_map(|side| report[side].as_array().unwrap());
        let mut ours: Vec<_> = edges
            .map(|e| (e["name"].as_str().unwrap().to_owned(), e["value"].as_i64().unwrap()))
            .collect();
        ours.sort();
        theirs.sort();
        assert!(ours.len() > 2);
        assert_eq!(ours, theirs, "{name}");
    }
}
