//! `native-sample --resident`, on known touches and on real programs. It needs perf events.

use crate::support::{Job, Rows, Scratch, wait_until};

const MB: i64 = 1 << 20;
const USERS: [&str; 2] = ["", "setpriv --reuid 65534 --regid 65534 --clear-groups"];

/// Records the process of the file `pid` as `$recorder`, and returns when that has begun.
const ATTACH: &str = "native-sample --resident --pid $(cat pid) -o p & recorder=$!
    until grep -q perf_event /proc/$recorder/maps; do kill -0 $recorder; sleep 0.01; done; sleep 0.5";

type Sizes<'a> = &'a [(&'a str, i64)];

fn touches() -> Scratch {
    let s = Scratch::new();
    s.ok("cc -O2 -g -pthread $FIXTURES/programs/touches.c -o app; head -c 40M /dev/zero > data");
    s.ok("cp $(command -v native-sample) .; chmod -R a+rwX .");
    s
}

/// Each is within 5 points of its share, and the total, of which the C library has 1 MB, within 5%.
#[track_caller]
fn assert_megabytes(s: &Scratch, flags: &str, expected: &[(&str, i64)]) {
    let total = s.json(&format!("pprof-top --json {flags}"))["total"].as_i64().unwrap();
    let rows: Rows = s.top(&format!("pprof-top {flags}"));
    let whole = (1 + expected.iter().map(|(_, size)| size).sum::<i64>()) * MB;
    assert!((total - whole).abs() * 20 <= whole, "{total} for {whole}: {rows:?}");
    for (name, size) in expected {
        let found = rows.get(*name).map_or(0, |row| row.1);
        assert!((found - size * MB).abs() * 20 <= whole, "{name} should have {size} MB: {rows:?}");
    }
}

#[test]
fn known_touches_have_their_shares_at_the_peak_and_at_the_end() {
    let s = touches();
    let keep = ("keep_60", 60);
    let cases: [(&str, Sizes, Option<Sizes>); 12] = [
        ("keep_60 pass_100 unmap rest", &[keep, ("pass_100", 100)], Some(&[keep, ("pass_100", 0)])),
        (
            "pass_100 give_back rest reuse_40 keep_60 heap_20 rest",
            &[("reuse_40", 40), keep, ("heap_20", 20)],
            None,
        ),
        ("scatter_64 keep_60 rest", &[("scatter_64", 64), keep], None),
        ("long_400 scatter_64 keep_60 rest", &[("long_400", 400), ("scatter_64", 64), keep], None),
        ("first_50 rest second_50 rest", &[("first_50", 50), ("second_50", 50)], None),
        ("read_zeros rest write_zeros_100 rest", &[("write_zeros_100", 100)], None),
        ("keep_60 pass_100 rest fork_often", &[keep, ("pass_100", 100)], None),
        ("keep_60 huge_80 rest", &[keep, ("huge_80", 80)], None),
        ("heap_20 read_zeros populate_50 rest", &[("heap_20", 20), ("(unattributed)", 50)], None),
        ("grow_64 keep_60 rest", &[("grow_64", 64), keep], None),
        ("alternate_50 keep_60 rest", &[("stay", 50), ("churn", 0), keep], None),
        ("keep_60 fork_3 rewrite rest", &[keep, ("copy_10", 30)], Some(&[keep, ("rewrite", 0)])),
    ];
    for user in USERS {
        for (steps, at_peak, at_end) in cases {
            s.ok(&format!("{user} ./native-sample --resident ./app {steps} > p"));
            assert_megabytes(&s, "p", at_peak);
            assert_megabytes(&s, "--sample-type resident_space p", at_end.unwrap_or(at_peak));
        }
    }
}

#[test]
fn a_program_that_exits_at_its_peak_fails_a_budget_under_that() {
    let s = touches();
    s.ok("native-sample --resident -o p sh -c './app keep_60 pass_100; true'");
    assert_megabytes(&s, "p", &[("keep_60", 60), ("pass_100", 100)]);
    assert_eq!(s.run("pprof-check --max-total 100MB p").status, 1);
    s.ok("pprof-check --max-total 200MB p");
}

#[test]
fn the_label_type_tells_the_kinds_apart_and_a_timeline_adds_up() {
    let s = touches();
    s.ok("native-sample --resident --timeline 100ms -o p ./app file_40 shared_30 thread heap_20 keep_60 rest rest");
    let kinds = [("file", 40), ("shared", 30), ("stack", 6), ("heap", 20), ("anonymous", 60)];
    assert_megabytes(&s, "--by label:type --sample-type resident_space p", &kinds);
    assert!(s.top("pprof-top --by label:type --sample-type resident_space p")["stack"].0 > 5 * MB);
    s.ok("native-sample --resident --timeline 100ms -o p ./app pass_100 rest unmap rest");
    let changes = s.json("pprof-top --json --by time --sample-type resident_space p");
    let falls =
        changes["rows"].as_array().unwrap().iter().map(|row| row["value"].as_i64().unwrap().min(0));
    assert!(falls.sum::<i64>() < -95 * MB, "{changes}");
}

#[test]
fn what_was_there_before_attaching_is_unattributed() {
    let s = touches();
    let _program = Job::start(&s, "echo $$ > pid; exec ./app keep_60 await pass_100 rest");
    wait_until(|| s.path("ready").exists());
    s.ok(&format!("{ATTACH}; touch go; wait $recorder"));
    assert_megabytes(&s, "p", &[("(unattributed)", 60), ("pass_100", 100)]);
}

#[test]
fn a_redis_that_is_being_filled_has_its_keys_in_set() {
    let s = Scratch::new();
    let _server = Job::start(
        &s,
        "echo $$ > pid; exec redis-server --port 0 --unixsocket socket --save '' > log",
    );
    wait_until(|| s.run("redis-cli -s socket ping").stdout == "PONG\n");
    s.ok(&format!(
        "{ATTACH}
        redis-benchmark -q -s socket -t set -r 100000000 -n 200000 -d 500 -P 32 > printed
        sleep 0.3; awk '/VmRSS/ {{ print $2 * 1024 }}' /proc/$(cat pid)/status > size
        kill -TERM $recorder; wait $recorder || true"
    ));
    let size: i64 = s.ok("cat size").trim().parse().unwrap();
    let total =
        s.json("pprof-top --json --sample-type resident_space p")["total"].as_i64().unwrap();
    assert!((total - size).abs() * 20 <= size, "{total} for {size}");
    assert!(s.top("pprof-top p")["readQueryFromClient"].1 * 10 > size * 7);
}

#[test]
fn a_go_program_has_the_largest_holder_that_its_own_heap_profile_has() {
    let source = "package main
        import (\"os\"; \"runtime\"; \"runtime/pprof\"; \"strings\")
        //go:noinline
        func names() (all []string) { for i := 0; i < 100000; i++ { all = append(all, strings.Repeat(\"n\", 1000)) }; return }
        //go:noinline
        func table() []int { all := make([]int, 4<<20); for i := range all { all[i] = i }; return all }
        func main() {
            a, b := names(), table()
            runtime.GC()
            file, _ := os.Create(\"heap\")
            pprof.WriteHeapProfile(file)
            runtime.KeepAlive(a); runtime.KeepAlive(b)
        }";
    let s = Scratch::with(&[("a.go", &source)]);
    s.ok("go build -o app a.go; native-sample --resident -o p ./app");
    let (ours, theirs) = (s.top("pprof-top p"), s.top("pprof-top --sample-type inuse_space heap"));
    for name in ["main.names", "main.table"] {
        assert!((ours[name].1 - theirs[name].1).abs() * 4 < theirs[name].1, "{ours:?} {theirs:?}");
    }
}
