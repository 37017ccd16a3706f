//! What holds for every importer.

use serde_json::json;

use crate::support::Scratch;

/// Each importer with a file of these stacks, which are root first and count 1 each.
fn files(stacks: &[Vec<&str>]) -> Vec<(&'static str, String)> {
    let mut names = stacks.concat();
    names.sort_unstable();
    names.dedup();
    let number = |name: &&str| names.binary_search(name).unwrap();
    let each =
        |entry: &dyn Fn(&[&str]) -> String| stacks.iter().map(|it| entry(it)).collect::<String>();
    let leaf_first = |stack: &[&str], frame: &dyn Fn(&&str) -> String| {
        stack.iter().rev().map(frame).collect::<String>()
    };
    let (mut frames, mut prefixes, mut leaves) = (Vec::new(), Vec::new(), Vec::new());
    for stack in stacks {
        for (depth, name) in stack.iter().enumerate() {
            prefixes.push((depth > 0).then(|| frames.len() - 1));
            frames.push(number(name));
        }
        leaves.push(frames.len() - 1);
    }
    let all: Vec<usize> = (0..names.len()).collect();
    let firefox = json!({"meta": {"preprocessedProfileVersion": 49, "interval": 1}, "threads": [{
        "stringArray": names, "samples": {"stack": leaves}, "frameTable": {"func": all},
        "funcTable": {"name": all, "fileName": all}, "stackTable": {"frame": frames, "prefix": prefixes}}]});
    let samples: Vec<Vec<usize>> =
        stacks.iter().map(|it| it.iter().map(number).collect()).collect();
    let shared: Vec<_> = names.iter().map(|name| json!({"name": name, "file": name})).collect();
    let speedscope = json!({"shared": {"frames": shared}, "profiles": [{"samples": samples, "weights": vec![1; stacks.len()]}]});
    let node = |(id, (&frame, parent)): (usize, (&usize, &Option<usize>))| {
        json!({"id": id, "parent": parent, "selfSize": u8::from(leaves.contains(&id)),
            "callFrame": {"functionName": names[frame], "url": names[frame]}})
    };
    let nodes: Vec<_> = frames.iter().zip(&prefixes).enumerate().map(node).collect();
    let go = each(&|it| {
        format!("1 @{}\n", leaf_first(it, &|name| format!(" {:#x}", 16 + 16 * number(name))))
    });
    vec![
        ("folded", each(&|it| format!("{} 1\n", it.join(";")))),
        (
            "stacks",
            each(&|it| format!("@[\n{}]: 1\n", leaf_first(it, &|name| format!("    {name}\n")))),
        ),
        (
            "stacks",
            each(&|it| {
                format!("{}{:17}\n\n", leaf_first(it, &|name| format!("{:14}a`{name}\n", "")), 1)
            }),
        ),
        ("gperftools", format!("goroutine profile: total {}\n{go}", stacks.len())),
        ("firefox", firefox.to_string()),
        ("speedscope", speedscope.to_string()),
        ("v8", json!({"nodes": nodes}).to_string()),
    ]
}

#[test]
fn stacks_that_are_cut_at_any_limit_are_marked_and_whole_ones_are_not() {
    let chain: Vec<&str> = "main a b c d e f g h i j k".split(' ').collect();
    for (limit, marks) in [(7, json!(["cut"])), (10, json!(["cut"])), (12, json!(null))] {
        let innermost = |depth: usize| chain[depth.saturating_sub(limit)..depth].to_vec();
        for (tool, text) in files(&[2, 6, 11, 12].map(innermost)) {
            let report =
                Scratch::with(&[("f", &text)]).json(&format!("{tool}-import f | pprof-top --json"));
            assert_eq!(report["stacks"], marks, "{tool}, {limit}");
        }
    }
}

#[test]
fn counts_by_function_alone_have_absent_stacks() {
    for (_, text) in files(&[vec!["a"], vec!["b"]]).iter().filter(|(tool, _)| *tool == "stacks") {
        let report = Scratch::with(&[("f", text)]).json("stacks-import f | pprof-top --json");
        assert_eq!(report["stacks"], json!(["absent"]));
    }
}

#[test]
fn the_private_parts_of_urls_enter_no_profile() {
    let url = "https://me:secret@host/a.js?token=secret#secret";
    let mut files = files(&[vec!["main", url]]);
    // Its frames are addresses.
    files.retain(|(tool, _)| *tool != "gperftools");
    files.extend([
        ("trace", json!([{"ph": "X", "name": url, "ts": 0, "dur": 1}]).to_string()),
        ("span", format!("GET {url}\t5\n")),
        ("callgrind", format!("events: Time\nfl={url}\nfn=require::{url}\n1 1\n")),
    ]);
    for (tool, text) in files {
        let stream =
            Scratch::with(&[("f", &text)]).ok(&format!("{tool}-import f | tr -cd '[:print:]'"));
        assert!(
            stream.contains("https://host/a.js") && !stream.contains("secret"),
            "{tool}: {stream}"
        );
    }
}

#[test]
fn text_that_was_pasted_with_colours_and_an_indent_reads_the_same() {
    let s = Scratch::new();
    for (tool, file) in [
        ("folded-import", "stacks.folded"),
        ("stacks-import", "bpftrace.stacks"),
        ("stacks-import", "dtrace.stacks"),
        ("stacks-import", "sample.stacks"),
        ("gperftools-import", "heap.legacy"),
        ("callgrind-import", "bakery.callgrind"),
        ("span-import --unit ms", "spans.tsv"),
        ("span-import", "hotpath.txt"),
    ] {
        s.ok(&format!(
            r#"cp $FIXTURES/formats/{file} f; sed $'s/.*/\e[1;32m    &\e[0m/' f > pasted
            {tool} f > a; {tool} pasted > b; cmp a b"#
        ));
    }
}

#[test]
fn compression_that_is_not_read_is_named() {
    let s = Scratch::with(&[("f", &"BZh11AY&SY 3\n")]);
    for tool in ["folded", "stacks", "span", "callgrind", "gperftools", "v8", "trace", "moarvm"] {
        s.fails(&format!("{tool}-import f > p"), &["bzip2 -dc"]);
    }
    s.fails("span-import --mixed f > p", &["bzip2 -dc"]);
}
