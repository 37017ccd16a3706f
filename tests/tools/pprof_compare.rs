//! `pprof-compare`, on profiles whose values are planted.

use serde_json::{Value, json};

use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

fn counts(stacks: &[(&str, i64)]) -> Vec<u8> {
    let add = |profile: Pprof, &(stack, value): &(&str, i64)| profile.sample(stack, &[value], "");
    stacks.iter().fold(Pprof::new("instructions/count"), add).finish()
}

fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["rows"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()
}

#[test]
fn each_name_is_a_column_of_the_mean_of_its_runs() {
    let s = Scratch::with(&[
        ("a1", &counts(&[("main;_ZN3app5parse17h0123456789abcdefE", 10), ("main;gone", 4)])),
        ("a2", &counts(&[("main;_ZN3app5parse17h0123456789abcdefE", 30)])),
        ("b.pb.gz", &counts(&[("main;_ZN3app5parse17hfedcba9876543210E", 7), ("main", 1)])),
        ("c", &counts(&[("main;app::parse", 5)])),
    ]);
    let command = "pprof-compare a=a1 b.pb.gz a=a2 c=- < c";
    let report = s.json(&format!("{command} --json"));
    assert_eq!(report["columns"], json!(["a", "b", "c"]));
    assert_eq!(report["total"]["values"], json!([22, 8, 5]));
    let csv = "a,b,c,name\n20,7,5,app::parse\n2,0,0,gone\n0,1,0,main\n";
    assert_eq!(s.ok(&format!("{command} --csv")), csv);
    says(&s.ok(&format!("{command} --sort cum --tsv")), &["22\t8\t5\tmain"]);
    says(
        &s.ok(&format!("{command} --shares --markdown")),
        &["| - | 12.50% | - | main |", "2, 1, 1 runs"],
    );
    s.ok("mkdir x y; cp a1 x/p; cp a2 y/p");
    assert_eq!(s.json("pprof-compare x/p y/p --json")["columns"], json!(["x/p", "y/p"]));
    s.write("other", Pprof::new("cpu/nanoseconds").sample("main", &[1], "").finish());
    s.fails("pprof-compare c other", &["other: ", "--sample-type"]);
}

#[test]
fn functions_that_move_or_share_a_name_pair_up_in_every_column() {
    let s = Scratch::new();
    for (build, blank_lines) in [("a", 0), ("b", 3), ("c", 7)] {
        let gap = "\n".repeat(blank_lines);
        s.write(
            &format!("{build}.js"),
            format!("{gap}{{function f(){{1}}}}\n{{function f(){{1234}}}}\n[()=>123456]"),
        );
        s.ok(&format!("mkdir {build}; mv {build}.js {build}/app.js; size-import {build}/app.js -o {build}.pb.gz"));
    }
    let rows = s.ok("pprof-compare a.pb.gz b.pb.gz c.pb.gz --tsv");
    says(&rows, &["18\t18\t18\tf ", "15\t15\t15\tf ", "10\t10\t10\t(anonymous (bundle):10:2)"]);
}

#[test]
fn growth_names_the_quadratic_function_while_it_is_small() {
    let s = Scratch::new();
    for n in [1024_i64, 2048, 4096] {
        let stacks = [
            ("m;scan", 1000 * n),
            ("m;sort", 10 * n * i64::from(n.ilog2())),
            ("m;pairs", n * n / 180),
            ("m", 9999),
        ];
        s.write(&n.to_string(), counts(&stacks));
        s.write(&format!("fine{n}"), counts(&stacks[..2]));
    }
    let report = s.json("pprof-compare --growth 4096 1024 2048 --json");
    for (name, exponent) in
        [("m", 0.0), ("scan", 1.0), ("sort", 1.0 + 1.2_f64.log2() / 2.0), ("pairs", 2.0)]
    {
        assert!(
            (row(&report, name)["exponent"].as_f64().unwrap() - exponent).abs() < 0.001,
            "{name}"
        );
    }
    // At n = 40960, pairs has 9.3 million of 57 million.
    let pairs = row(&report, "pairs");
    assert!(pairs["shares"][2].as_f64().unwrap() < 2.0);
    assert_eq!(pairs["share_at_10x"].as_f64().unwrap().round(), 16.0);
    let ran = s.run("pprof-compare --max-exponent 1.3 1024 2048 4096");
    assert_eq!(ran.status, 1);
    says(&ran.stdout, &["fail", "pairs grows with the exponent 2.00"]);
    s.ok("pprof-compare --max-exponent 1.3 1024=fine1024 2048=fine2048 4096=fine4096");
    s.fails("pprof-compare --growth small=1024 large=2048", &["'small'"]);
    s.fails("pprof-compare --growth 1k=1024 1000=2048", &["two input sizes"]);
}

#[test]
fn a_gate_does_not_pass_on_too_little() {
    let s = Scratch::new();
    s.ok("for n in 1 2 4; do echo \"m;f $n\" | folded-import -o $n.pb.gz; done");
    let gate = "pprof-compare --max-exponent 1.3 1.pb.gz 2.pb.gz 4.pb.gz";
    assert_eq!(
        ["", "--strict", "--allow-inconclusive"].map(|it| s.run(&format!("{gate} {it}")).status),
        [3, 1, 0]
    );
    s.run("pprof-filter --focus nothing 4.pb.gz > 8.pb.gz");
    s.fails(&format!("{gate} 8.pb.gz"), &["8.pb.gz", "no samples"]);
}

#[test]
fn the_markdown_of_a_diff_has_only_changes_and_shows_them() {
    let s = Scratch::with(&[
        ("a", &counts(&[("m;same", 5), ("m;large", 10_000_000)])),
        ("b", &counts(&[("m;same", 5), ("m;large", 10_000_100)])),
    ]);
    for sides in ["a b", "--base a a a --new b b b"] {
        let markdown = s.ok(&format!("pprof-diff {sides} | pprof-top --markdown"));
        says(&markdown, &["| 10000000 | 10000100 | +100 | +0.001% |"]);
        assert_eq!(markdown.lines().filter(|line| line.starts_with('|')).count(), 3, "{markdown}");
    }
}
