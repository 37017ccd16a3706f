//! Fresh recordings, against `perf report`.

use std::collections::BTreeMap;

use crate::support::{Rows, Scratch};

fn record(flags: &str) -> Scratch {
    let s = Scratch::new();
    s.ok("cc -O2 -g -fno-omit-frame-pointer -pthread $FIXTURES/programs/spin.c -o spin");
    s.ok(&format!("perf record -q -N -o perf.data -F 499 {flags} ./spin"));
    s
}

/// Samples and period by `key`, without what has no symbol.
fn report(s: &Scratch, key: &str) -> BTreeMap<String, (i64, i64)> {
    let text = s.ok(&format!(
        "perf report --stdio --no-children -g none --sort {key} -F sample,period,{key} -t '|'"
    ));
    let mut rows = BTreeMap::<String, (i64, i64)>::new();
    for line in text.lines().filter(|line| !line.starts_with('#') && line.contains('|')) {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let name = cells[2].trim_start_matches("[.] ").trim_start_matches("[k] ");
        let row = rows.entry(name.to_owned()).or_default();
        *row = (row.0 + cells[0].parse::<i64>().unwrap(), row.1 + cells[1].parse::<i64>().unwrap());
    }
    rows.retain(|name, _| !name.starts_with("0x"));
    rows
}

fn flat(rows: &Rows, name: &str) -> i64 {
    rows.get(name).map_or(0, |row| row.0)
}

#[test]
fn a_recording_agrees_with_perf_report() {
    let s = record("-e cpu-clock -g");
    for (key, by) in [("sym", "function"), ("comm", "label:comm")] {
        let top = format!("perf script | perf-import | demangle | pprof-top --by {by}");
        let (samples, cpu) = (s.top(&format!("{top} --sample-type samples")), s.top(&top));
        let expected = report(&s, key);
        assert!(expected.len() >= 2);
        for (name, values) in expected {
            assert_eq!((flat(&samples, &name), flat(&cpu, &name)), values, "{name}");
        }
    }
}

#[test]
fn inlined_frames_and_source_lines_are_read() {
    let s = record("-e cpu-clock:u --call-graph dwarf,1024");
    let heavy = report(&s, "sym")["heavy"].0;
    for fields in ["", "-F +srcline"] {
        let rows = s.top(&format!(
            "perf script --inline {fields} | perf-import | pprof-top --sample-type samples"
        ));
        assert!(rows["mix"].0 > 0);
        assert_eq!(rows["heavy"].1, heavy);
    }
    let lines = s.top("perf script -F +srcline | perf-import | pprof-top --by line");
    assert!(lines.contains_key("main spin.c:31"), "{lines:?}");
}

#[test]
fn any_selection_of_fields_gives_the_same_numbers() {
    const FIELDS: [&str; 8] = ["comm", "tid", "pid", "cpu", "misc", "time", "period", "event"];
    const ENDINGS: [&str; 6] =
        ["", ",dso", ",symoff,dso", ",addr,dso", ",dso,iregs", ",weight,symoff"];
    for call_graph in ["-g", ""] {
        let s =
            record(&format!("-e cpu-clock:u --sample-cpu -d -W --intr-regs=ax,bx {call_graph}"));
        let (by_symbol, by_comm) = (report(&s, "sym"), report(&s, "comm"));
        let total: i64 = by_comm.values().map(|values| values.0).sum();
        // Every third subset, so that each ending meets many.
        for (round, subset) in (0..256).step_by(3).enumerate() {
            let chosen: Vec<&str> =
                (0..8).filter(|bit| subset >> bit & 1 == 1).map(|bit| FIELDS[bit]).collect();
            let fields = chosen.iter().map(|field| format!("{field},")).collect::<String>()
                + "ip,sym"
                + ENDINGS[round % 6];
            let ran = s.succeeds(&format!("perf script -F {fields} > t; perf-import t -o p"));
            let context = format!("{fields} {call_graph}\n{}{}", s.ok("head -n 5 t"), ran.stderr);
            let is_unexpected = |line: &str| line.contains("warning") && !line.contains("kernel");
            assert!(!ran.stderr.lines().any(is_unexpected), "{context}");
            assert_eq!(
                s.json("pprof-top p --json --sample-type samples")["total"],
                total,
                "{context}"
            );
            let (samples, period) = by_symbol["heavy"];
            assert_eq!(
                flat(&s.top("pprof-top p"), "heavy"),
                if chosen.contains(&"period") { period } else { samples },
                "{context}"
            );
            // With no id after it, the 7 that ends this name reads as one.
            if chosen.contains(&"comm") && (chosen.contains(&"tid") || chosen.contains(&"pid")) {
                let comms = s.top("pprof-top p --sample-type samples --by label:comm");
                assert_eq!(
                    flat(&comms, "io:2 [x] 7"),
                    by_comm["io:2 [x] 7"].0,
                    "{context}{comms:?}"
                );
            }
        }
    }
}
