use crate::support::proto::Pprof;
use crate::support::{Scratch, rows};

#[test]
fn each_kind_of_column_comes_back_unchanged() {
    for column in ["cpu/nanoseconds", "samples/count", "inuse_space/bytes", "delay/nanoseconds"] {
        let profile = Pprof::new(column)
            .sample("main;read", &[900_000_001], "tid=1 pid=1 comm=app")
            .sample("main;parse;parse", &[7], "tid=1 pid=1 comm=app")
            .sample("work;<a \"b\">", &[4096], "tid=2 pid=1 comm=worker");
        let s = Scratch::with(&[("p", &profile.finish())]);
        s.ok("firefox-export p | firefox-import > back");
        assert_eq!(s.ok("folded-export back"), s.ok("folded-export p"), "{column}");
        assert_eq!(
            s.top("pprof-top back --by label:comm"),
            rows(&[("app", 900_000_008, 900_000_008), ("worker", 4096, 4096)])
        );
        let report = s.json("pprof-top back --json");
        assert_eq!(
            format!(
                "{}/{}",
                report["sample_type"].as_str().unwrap(),
                report["unit"].as_str().unwrap()
            ),
            column
        );
    }
}

#[test]
fn samples_lie_in_their_intervals() {
    let at = |seconds: i64| format!("time:{}:nanoseconds", seconds * 1_000_000_000);
    let profile = Pprof::new("cpu/nanoseconds")
        .sample("write", &[250_000_000], &at(4))
        .sample("read", &[900_000_000], &at(1))
        .sample("parse", &[600_000_000], &at(2));
    let s = Scratch::with(&[("p", &profile.finish())]);
    let samples = &s.json("firefox-export p")["threads"][0]["samples"];
    let numbers = |key: &str| {
        samples[key].as_array().unwrap().iter().map(|it| it.as_f64().unwrap()).collect::<Vec<f64>>()
    };
    let seconds: Vec<(i64, f64)> =
        numbers("time").into_iter().map(|time| time as i64 / 1000).zip(numbers("weight")).collect();
    assert_eq!(seconds, [(0, 900.0), (1, 600.0), (3, 250.0)]);
}

#[test]
fn a_diff_is_refused() {
    let s = Scratch::with(&[("a", &Pprof::folded("f 1")), ("b", &Pprof::folded("f 2"))]);
    s.fails("pprof-diff a b | firefox-export", &["cannot hold the negative values of a diff"]);
}

#[test]
fn a_renamed_thread_stays_one_thread() {
    let profile = Pprof::new("samples/count").sample("a", &[1], "pid=7 tid=7 comm=sh").sample(
        "b",
        &[2],
        "pid=7 tid=7 comm=cc",
    );
    let threads = &Scratch::with(&[("p", &profile.finish())]).json("firefox-export p")["threads"];
    assert_eq!((threads.as_array().unwrap().len(), &threads[0]["name"]), (1, &"cc".into()));
}
