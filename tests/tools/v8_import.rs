use crate::support::{Scratch, rows};

fn node(id: u32, name: &str, line: i32, rest: &str) -> String {
    let url = if line < 0 { "" } else { "file:///my%20app/a.js" };
    format!(
        r#"{{"id":{id},"callFrame":{{"functionName":"{name}","scriptId":"1","url":"{url}","lineNumber":{line},"columnNumber":{line}}}{rest}}}"#
    )
}

fn profile(rest: &str) -> String {
    let nodes = [
        node(1, "(root)", -1, r#","children":[2,900000]"#),
        node(
            2,
            "f",
            0,
            r#","hitCount":3,"children":[4],"positionTicks":[{"line":2,"ticks":1},{"line":3,"ticks":1}]"#,
        ),
        node(900_000, "", 4, r#","hitCount":1"#),
        node(4, "", 9, ""),
    ];
    format!(r#"{{"nodes":[{}],"startTime":1000,"endTime":1400.5{rest}}}"#, nodes.join(","))
}

const FIRST: &str = "(anonymous /my app/a.js:5:5)";
const SECOND: &str = "(anonymous /my app/a.js:10:10)";

#[test]
fn a_sample_lasts_until_the_next_in_time() {
    // In time order: f at 10, SECOND at 30, FIRST at 40, f at 100. The mean interval is 30.
    let s = Scratch::with(&[(
        "p",
        &profile(r#","samples":[2,900000,4,2],"timeDeltas":[10,30,-10,70]"#),
    )]);
    let expected =
        rows(&[("f", 50_000, 60_000), (FIRST, 60_000, 60_000), (SECOND, 10_000, 10_000)]);
    assert_eq!(s.top("v8-import p | pprof-top"), expected);
    let lines = s.top("v8-import --lines p | pprof-top --by line --sample-type samples");
    assert_eq!(
        (lines["f /my app/a.js:2"].0, lines["f /my app/a.js:3"].0, lines["f /my app/a.js:1"]),
        (1, 1, (0, 1))
    );
    assert_eq!(
        s.json("cat p p | v8-import - p | pprof-top --json --sample-type samples")["total"],
        12
    );
}

#[test]
fn long_stretches_without_samples_are_noted_in_a_profile_and_in_a_trace() {
    let noted = "V8 took no samples for 75% of the time, in stretches of up to 600ms";
    // In microseconds: the profiler's start, one wait, and then 200 waits of a millisecond.
    for (start, wait, is_noted) in
        [(1000, 600_000, true), (1000, 400_000, false), (600_000, 1000, false)]
    {
        let deltas = format!(r#""timeDeltas":[{start},{wait}{}]"#, ",1000".repeat(200));
        let samples = format!(r#""samples":[2{}]"#, ",2".repeat(201));
        let chunk = profile(&format!(",{samples}"));
        let trace = format!(
            r#"[{{"name":"ProfileChunk","ph":"P","id":1,"pid":1,"tid":1,"ts":1,"args":{{"data":{{"cpuProfile":{chunk},{deltas}}}}}}}]"#
        );
        let s = Scratch::with(&[("p", &profile(&format!(",{samples},{deltas}"))), ("t", &trace)]);
        for import in ["v8-import p", "trace-import t"] {
            let stderr = s.succeeds(&format!("{import} -o out")).stderr;
            let is_right = if is_noted { stderr.contains(noted) } else { stderr.is_empty() };
            assert!(is_right, "{import}, {start}, {wait}: {stderr}");
        }
    }
}

#[test]
fn times_that_go_far_back_are_sorted_too() {
    // The last sample is the earliest, so it lasts 500 us, and each of the others 1.
    let (samples, deltas) = ("2,".repeat(99), "1,".repeat(98));
    let s = Scratch::with(&[(
        "p",
        &profile(&format!(r#","samples":[{samples}4],"timeDeltas":[500,{deltas}-598]"#)),
    )]);
    assert_eq!(s.top("v8-import p | pprof-top")[SECOND].0, 500_000);
}

#[test]
fn hit_counts_stand_in_for_missing_samples() {
    let s = Scratch::with(&[("p", &profile(""))]);
    assert_eq!(
        s.top("v8-import p | pprof-top"),
        rows(&[("f", 300_375, 300_375), (FIRST, 100_125, 100_125)])
    );
}

#[test]
fn the_old_form_counts_seconds_and_lines_from_1() {
    let old = r#"{"head":{"functionName":"(root)","url":"","id":1,"children":[{"children":[],"functionName":"f","url":"a.js","lineNumber":7,"id":2}]},
        "startTime":1.5,"endTime":2.5,"samples":[2,2]}"#;
    let s = Scratch::with(&[("p", &old)]);
    assert_eq!(
        s.top("v8-import p | pprof-top --by line"),
        rows(&[("f a.js:7", 1_000_000_000, 1_000_000_000)])
    );
}

#[test]
fn a_heap_profile_may_be_very_deep() {
    let depth = 200_000;
    let open = r#"{"callFrame":{"functionName":"f\u00e9\ud83d\ude00\n"},"selfSize":0,"children":["#
        .repeat(depth);
    let text = format!(
        r#"{{"head":{open}{{"selfSize":64,"callFrame":{{"functionName":"leaf"}}}}{},"samples":[{{"size":1}}]}}"#,
        "]}".repeat(depth)
    );
    let s = Scratch::with(&[("p", &text), ("cpu", &profile(""))]);
    assert_eq!(
        s.top("v8-import p | pprof-top --sample-type inuse_space"),
        rows(&[("leaf", 64, 64), ("fé😀\n", 0, 64)])
    );
    s.fails("v8-import p cpu > out", &["cpu: it has samples/count", "pprof-merge"]);
}

#[test]
fn stacks_that_v8_has_cut_are_told_of() {
    let chain = |root: &str, depth: usize, weight: &str| {
        let open =
            |name: &str| format!(r#"{{"callFrame":{{"functionName":"{name}"}},"children":["#);
        let leaf = format!(r#"{{"callFrame":{{"functionName":"leaf"}},"{weight}":9}}"#);
        let inner = open("down").repeat(depth - 2);
        let times = if weight == "hitCount" { r#""startTime":1,"endTime":2,"# } else { "" };
        format!(
            r#"{{{times}"head":{}{}{inner}{leaf}{}}}"#,
            open("(root)"),
            open(root),
            "]}".repeat(depth)
        )
    };
    for (root, depth, weight, is_cut) in [
        ("down", 255, "hitCount", true),
        ("main", 255, "hitCount", false),
        ("down", 128, "hitCount", false),
        ("down", 128, "selfSize", true),
        ("down", 100, "selfSize", false),
    ] {
        let s = Scratch::with(&[("p", &chain(root, depth, weight))]);
        let said = s.succeeds("v8-import p -o out").stderr;
        assert_eq!(said.contains("100% of the total"), is_cut, "{root} {depth} {weight}: {said}");
        let status = s.run("pprof-check --max down=100% out").status;
        assert_eq!(status, if is_cut { 3 } else { 0 }, "{root} {depth} {weight}");
    }
}

#[test]
fn bad_input_is_named() {
    let cycle = format!(
        r#"{{"nodes":[{},{}]}}"#,
        node(1, "a", 0, r#","parent":2"#),
        node(2, "b", 0, r#","parent":1"#)
    );
    let twice = format!(r#"{{"nodes":[{},{}]}}"#, node(1, "a", 0, ""), node(1, "b", 0, ""));
    for (text, words) in [
        (profile(r#","samples":[2,7],"timeDeltas":[1,1]"#), "samples[1] is 7"),
        (profile(r#","samples":[2,2],"timeDeltas":[1]"#), "2 samples and 1 times"),
        (profile("")[..200].to_owned(), "byte 200: the JSON ends too early"),
        ("{\n\"nodes\": [\n{\"id\": x}]}".to_owned(), "line 3: expected a number, found `x}]}`"),
        (cycle, "cycle"),
        (twice, "two nodes have the id 1"),
        (String::new(), "empty"),
        ("{}".to_owned(), "no V8 profile"),
        (r#"{"traceEvents":[]}"#.to_owned(), "trace-import"),
        (format!(r#"{{"x":{}"#, "[".repeat(3 << 20)), "deeper than the limit"),
    ] {
        Scratch::with(&[("p", &text)]).fails("v8-import p | pprof-top", &["v8-import: p: ", words]);
    }
}

#[test]
fn a_heap_profile_is_live_by_default_and_can_have_its_objects_counted() {
    // As V8 writes 73 samples of 40-byte objects at an interval of 512 kB, and one of an 8 MB array.
    // 73 / (1 - exp(-40 / 524288)) is 956862.
    let samples = vec![r#"{"size":524320,"nodeId":2}"#; 73].join(",");
    let children = [(2, "small", 956_862 * 40), (3, "large", 8_000_016)]
        .map(|(id, name, bytes)| node(id, name, 0, &format!(r#","selfSize":{bytes}"#)));
    let head =
        node(1, "(root)", -1, &format!(r#","selfSize":0,"children":[{}]"#, children.join(",")));
    let s = Scratch::with(&[
        ("h", &format!(r#"{{"head":{head},"samples":[{samples},{{"size":8000016,"nodeId":3}}]}}"#)),
        ("old", &format!(r#"{{"head":{head}}}"#)),
        ("cpu", &profile("")),
    ]);
    let bytes = "large 8000016\nsmall 38274480\n";
    for (flags, column, expected) in [
        ("", "inuse_space", bytes),
        ("--allocated", "alloc_space", bytes),
        ("--live", "inuse_space", bytes),
        ("--objects --allocated", "alloc_objects", "large 1\nsmall 956862\n"),
        ("--objects --live --sample-bytes 524288", "inuse_objects", "large 1\nsmall 956862\n"),
        ("--objects --live", "inuse_space", bytes),
    ] {
        let ran =
            s.succeeds(&format!("v8-import {flags} h | folded-export --sample-type {column}"));
        assert_eq!(ran.stdout, expected, "{flags}");
        assert_eq!(ran.stderr, "");
    }
    s.fails("v8-import --objects old > out", &["no list of samples"]);
    s.fails("v8-import --live cpu > out", &["no heap profile"]);
}

#[test]
fn functions_of_one_name_have_a_row_each_by_definition() {
    let nodes = [
        node(1, "(root)", -1, r#","children":[2,3,4]"#),
        node(
            2,
            "parse",
            2,
            r#","hitCount":3,"positionTicks":[{"line":4,"ticks":1},{"line":5,"ticks":2}]"#,
        ),
        node(3, "parse", 8, r#","hitCount":2"#),
        node(4, "", 4, r#","hitCount":1"#),
    ];
    let s = Scratch::with(&[("p", &format!(r#"{{"nodes":[{}]}}"#, nodes.join(",")))]);
    assert_eq!(
        s.top("v8-import --lines p | pprof-top --sample-type samples --by definition"),
        rows(&[("parse /my app/a.js:3", 3, 3), ("parse /my app/a.js:9", 2, 2), (FIRST, 1, 1)])
    );
}

#[test]
fn the_sources_and_the_data_of_a_source_map_are_urls() {
    let map =
        r#"{"version": 3, "names": [], "mappings": "AAEA,UAAU", "sources": ["my%20src/a.ts"]}"#;
    let escaped = map.replace('%', "%25");
    let s = Scratch::with(&[("my src/a.ts", &"\n\nfunction f() {}\n"), ("a b.map", &map)]);
    let folder = s.path("").canonicalize().unwrap().display().to_string();
    let nodes = node(1, "f", 0, r#","hitCount":1"#).replace("/my%20app", &folder);
    s.write("p", format!(r#"{{"nodes":[{nodes}]}}"#));
    for url in [
        "a%20b.map".to_owned(),
        format!("data:application/json,{escaped}"),
        format!(
            "data:application/json;charset=utf-8,{}",
            escaped.replace(' ', "%20").replace('"', "%22")
        ),
    ] {
        s.write("a.js", format!("function f(){{}}\n//# sourceMappingURL={url}\n"));
        let found = s
            .top("v8-import p | pprof-symbolize | pprof-top --sample-type samples --by definition");
        assert_eq!(found, rows(&[(&format!("f {folder}/my src/a.ts:3"), 1, 1)]), "{url}");
    }
}

#[test]
fn idle_time_is_left_out_of_a_profile_and_a_trace_unless_asked_for() {
    let nodes = [
        node(1, "(root)", -1, r#","children":[2,3]"#),
        node(2, "(idle)", -1, ""),
        node(3, "serve", 0, ""),
    ];
    let nodes = nodes.join(",");
    let profile = format!(r#"{{"nodes":[{nodes}],"samples":[3,2,2,3],"timeDeltas":[1,1,1,1]}}"#);
    let trace = format!(
        r#"[{{"name":"CpuProfile","ph":"I","ts":1,"args":{{"data":{{"cpuProfile":{profile}}}}}}}]"#
    );
    let s = Scratch::with(&[("p", &profile), ("t", &trace)]);
    for import in ["v8-import p", "trace-import t", "v8-import --timeline 1ms p"] {
        assert_eq!(s.ok(&format!("{import} | folded-export")), "serve 2000\n");
        assert_eq!(s.ok(&format!("{import} --idle | folded-export")), "(idle) 2000\nserve 2000\n");
    }
}

#[test]
fn a_nested_node_may_repeat_an_id_that_no_sample_has() {
    let text = r#"{"head":{"id":0,"functionName":"app","children":[{"id":0,"functionName":"main",
        "children":[{"id":1,"functionName":"knead"}]}]},"samples":[1,1]}"#;
    let s = Scratch::with(&[("p", &text), ("used", &text.replace("[1,1]", "[1,0]"))]);
    assert_eq!(s.ok("v8-import p | folded-export --sample-type samples"), "app;main;knead 2\n");
    s.fails("v8-import used > out", &["two nodes have the id 0"]);
}
