//! Spans and MoarVM profiles against their expected files, and a fresh profile from Rakudo.

use serde_json::Value;

use crate::support::{Scratch, data, files_in, says};

fn expected_in(folder: &str) -> Vec<(String, Value)> {
    let files = files_in(data().join(folder));
    let read = |file: &String| {
        Some((
            file.strip_suffix(".expected.json")?.to_owned(),
            serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap(),
        ))
    };
    files.iter().filter_map(read).collect()
}

/// All that `expected` says is in `ours`.
#[track_caller]
fn holds(ours: &Value, expected: &Value, place: &str) {
    match expected {
        Value::Object(keys) => keys
            .iter()
            .filter(|(key, _)| !["file", "note"].contains(&key.as_str()) || place.contains('['))
            .for_each(|(key, value)| holds(&ours[key], value, &format!("{place}.{key}"))),
        Value::Array(rows) => {
            assert_eq!(ours.as_array().map(Vec::len), Some(rows.len()), "{place}");
            rows.iter()
                .enumerate()
                .for_each(|(row, value)| holds(&ours[row], value, &format!("{place}[{row}]")));
        }
        // MoarVM quotes some sizes, and sqlite3 passes that on.
        Value::String(digits) if ours.is_number() => {
            assert_eq!(ours.to_string(), *digits, "{place}")
        }
        _ => assert_eq!(ours, expected, "{place}"),
    }
}

#[test]
fn every_moarvm_file_is_matched() {
    let (s, all) = (Scratch::new(), expected_in("moarvm"));
    assert!(all.len() >= 18);
    for (stem, expected) in all {
        holds(&s.json(&format!("moarvm-stats --json --db db {stem}.gz")), &expected, &stem);
        holds(&s.json("moarvm-stats --json db"), &expected, &stem);
        assert_eq!(
            s.ok("sqlite3 db 'SELECT sum(entries) FROM calls'").trim(),
            expected["calls"]["entries"].to_string()
        );
        if stem.ends_with(".sql") && !stem.contains("quoted") {
            s.ok(&format!("rm -f made; zcat {stem}.gz | sqlite3 made; sqlite3 made .dump > dump"));
            ["made", "dump"].iter().for_each(|form| {
                holds(&s.json(&format!("moarvm-stats --json {form}")), &expected, &stem)
            });
        }
        let total = |column: &str| {
            s.json(&format!("moarvm-import {stem}.gz | pprof-top --json --sample-type {column}"))["total"].as_i64().unwrap()
        };
        assert_eq!(
            [total("calls"), total("wall") / 1000, total("alloc_objects")].map(Value::from),
            [
                &expected["calls"]["entries"],
                &expected["calls"]["exclusive_time"],
                &expected["allocations"]["count"]
            ]
            .map(Value::clone)
        );
    }
}

#[test]
fn a_fresh_raku_profile_goes_through_the_reports() {
    let s = Scratch::with(&[("app.raku", &"sub square($n) { $n * $n }\nsquare($_) for ^5000;\n")]);
    for form in ["sql", "json"] {
        s.ok(&format!("raku --profile=p.{form} app.raku; moarvm-import p.{form} -o p"));
        assert_eq!(s.top("pprof-top --sample-type calls p")["square"].0, 5000);
        says(&s.ok("pprof-flame --sample-type calls p"), &["square"]);
        says(&s.ok("pprof-list --sample-type calls '^square' p"), &["5000", "sub square($n)"]);
    }
}

#[test]
fn every_span_file_is_matched() {
    let (s, all) = (Scratch::new(), expected_in("spans"));
    assert!(all.len() >= 3);
    for (stem, expected) in all {
        let (unit, report) = (
            expected["unit"].as_str().unwrap(),
            std::fs::read_to_string(format!("{stem}.report.txt")).unwrap(),
        );
        s.ok(&format!("span-import --unit {unit} {stem}.samples.tsv | pprof-merge -o p"));
        assert_eq!(s.ok("span-stats --hotpath p"), report);
        let (ours, again) = (
            s.json("span-stats --json p"),
            s.json(&format!("span-import {stem}.report.txt | span-stats --json")),
        );
        assert_eq!(ours["invalid_clock_samples"], expected["invalid_clock_samples"]);
        for (index, row) in expected["rows"].as_array().unwrap().iter().enumerate() {
            let ours = &ours["rows"][index];
            assert_eq!(ours["label"], row["label"]);
            for (place, key) in ["p50", "p95", "p99"].into_iter().enumerate() {
                let exact = row["exact_p50_p95_p99"][place].as_u64().unwrap()
                    * if unit == "ms" { 1_000_000 } else { 1 };
                assert!(
                    ours[key].as_u64().unwrap().abs_diff(exact) <= exact / 100,
                    "{stem}: {ours}"
                );
            }
            for key in ["label", "calls", "total", "min", "max", "total_saturated"] {
                assert_eq!(again["rows"][index][key], ours[key], "{stem}: {key}");
            }
        }
    }
}

/// fib(41) makes 2 * F(42) - 1 calls, and F(42) is 267914296.
#[test]
fn moonbits_fib_has_the_count_of_its_formula() {
    for backend in ["wasm", "wasm-gc"] {
        let module = format!("{}/moonbit/artifacts/fib.{backend}.release.wasm", data().display());
        let rows =
            Scratch::new().top(&format!("wasm-calls --count-only {module} | demangle | pprof-top"));
        assert_eq!(rows["@bench/fib.fib"].0, 2 * 267_914_296 - 1);
    }
}
