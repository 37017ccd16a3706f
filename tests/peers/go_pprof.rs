//! Go's pprof is the reference for what a profile means.

use crate::support::{Rows, Scratch, data, files_in};

/// The columns of a profile, as Go reads them.
pub fn columns(s: &Scratch, file: &str) -> Vec<(String, String)> {
    let raw = s.ok(&format!("pprof -raw -symbolize=none {file}"));
    let line =
        raw.lines().skip_while(|line| *line != "Samples:").nth(1).unwrap().replace("[dflt]", "");
    line.split(' ')
        .map(|column| column.rsplit_once('/').unwrap())
        .map(|(n, u)| (n.into(), u.into()))
        .collect()
}

/// Flat and cum as Go prints them, in the column's own unit.
pub fn go_top(s: &Scratch, arguments: &str, (name, unit): &(String, String)) -> Rows {
    let text = s.ok(&format!("pprof -top -trim=false -nodefraction=0 -symbolize=none -sample_index={name} -unit={unit} {arguments}"));
    let mut rows = Rows::new();
    for line in text.lines().skip_while(|line| !line.contains("flat%")).skip(1) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let value = |word: &str| word.trim_end_matches(char::is_alphabetic).parse::<i64>().unwrap();
        let name = line.splitn(4, '%').nth(3).unwrap().trim();
        let row = rows
            .entry(
                name.trim_end_matches(" (inline)").trim_end_matches(" (partial-inline)").to_owned(),
            )
            .or_default();
        *row = (row.0 + value(words[0]), row.1 + value(words[3]));
    }
    without_zeros(rows)
}

pub fn without_zeros(mut rows: Rows) -> Rows {
    rows.retain(|_, values| *values != (0, 0));
    rows
}

pub fn corpus() -> Vec<String> {
    files_in(data().join("corpus/pprof"))
}

#[test]
fn flat_and_cum_equal_gos_on_every_file() {
    let s = Scratch::new();
    for file in corpus() {
        for column in columns(&s, &file) {
            let ours = s.top(&format!("pprof-top {file} --by function --sample-type {}", column.0));
            assert_eq!(without_zeros(ours), go_top(&s, &file, &column), "{file} {column:?}");
        }
    }
}

#[test]
fn lines_and_files_equal_gos() {
    let s = Scratch::new();
    for name in ["go126-cpu-a.pb.gz", "parca-labels.pb.gz", "pprof-java-cpu.pb.gz"] {
        let file = data().join("corpus/pprof").join(name).display().to_string();
        let column = columns(&s, &file).pop().unwrap();
        let both = |ours: &str, theirs: &str| {
            [
                s.top(&format!("pprof-top {file} --by {ours}")),
                go_top(&s, &format!("{theirs} {file}"), &column),
            ]
        };
        let [ours, theirs] = both("line", "-lines");
        assert_eq!(ours, theirs, "{name}");
        // Go gives a file one row for each function in it, so only flat can be added up.
        let flat =
            |rows: Rows| rows.into_iter().map(|(file, row)| (file, row.0)).collect::<Vec<_>>();
        let [ours, theirs] = both("file", "-files").map(flat);
        assert_eq!(ours, theirs, "{name}");
    }
}

#[test]
fn the_table_prints_gos_numbers() {
    let s = Scratch::new();
    for name in ["go126-cpu-a.pb.gz", "go126-heap-a.pb.gz", "parca-fgprof.pb.gz"] {
        let file = data().join("corpus/pprof").join(name).display().to_string();
        let table = |command: &str| {
            s.ok(&format!("{command} {file} | sed -n '/flat%/,$p' | tail -n +2 | tr -s ' ' | sed 's/^ //' | cut -d ' ' -f 1-6"))
        };
        assert_eq!(
            table("pprof-top -n 0 --by function"),
            table("pprof -top -trim=false -symbolize=none"),
            "{name}"
        );
    }
}

#[test]
fn go_reads_what_passed_through_us_as_it_reads_the_original() {
    let s = Scratch::new();
    for file in corpus() {
        s.ok(&format!("demangle --language moonbit {file} -o a.pb.gz; demangle --language moonbit --no-gzip a.pb.gz -o a.pb"));
        let view = |file: &str| {
            s.ok(&format!(
                "pprof -traces -addresses -symbolize=none {file} | sed /^profpipe.diff/d | sort"
            ))
        };
        let original = view(&file);
        assert!(view("a.pb.gz") == original && view("a.pb") == original, "{file}");
    }
}

#[test]
fn go_reads_our_imports_with_our_numbers() {
    let s = Scratch::new();
    for file in files_in(data().join("corpus/perf")) {
        s.ok(&format!("perf-import {file} | demangle -o a.pb.gz"));
        let column = columns(&s, "a.pb.gz").pop().unwrap();
        let ours = s.top(&format!("pprof-top a.pb.gz --by function --sample-type {}", column.0));
        assert_eq!(ours, go_top(&s, "a.pb.gz", &column), "{file}");
    }
}

#[test]
fn go_disassembles_our_samples_onto_the_right_instructions() {
    let source = "static volatile long sum;
        __attribute__((noinline)) void cold(void) { sum = 1; }
        __attribute__((noinline)) void hot(void) { for (long i = 0; i < 200000000; i++) sum += i; }
        int main(void) { cold(); hot(); }";
    let s = Scratch::with(&[("app.c", &source)]);
    for link in ["-fPIE -pie", "-no-pie", "-fPIE -pie -fuse-ld=lld", "-no-pie -fuse-ld=lld"] {
        s.ok(&format!("cc -O1 -g {link} app.c -o app; native-sample -o p ./app"));
        let ours =
            s.json("pprof-top --by address --sample-type samples --json p")["rows"][0].take();
        let address = ours["name"].as_str().unwrap().split(['+', ' ']).nth(1).unwrap();
        assert!(s.ok(&format!("addr2line -f -e app {address}")).starts_with("hot\n"), "{link}");
        let listing = s.ok("pprof -sample_index=samples -disasm hot app p");
        let instruction = format!("{}:", address.trim_start_matches("0x"));
        let words = |line: &'_ str| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        let row = listing.lines().map(words).find(|it| it.get(2) == Some(&instruction));
        assert_eq!(
            row.map(|it| it[0].clone()),
            Some(ours["flat"].to_string()),
            "{link}\n{listing}"
        );
    }
}
