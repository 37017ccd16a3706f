//! `make bench`: has bench-pair time us beside our peers, and prints the ratios.
//!
//! Arguments choose the cases whose titles contain one of them.

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod generated;
mod libraries;
mod spans;

use cases::{Case, Outputs, Reading};
use serde_json::Value;
use support::Scratch;

/// The peer is the base, so a change is ours against it.
fn measure(scratch: &Scratch, case: &Case) -> Value {
    let outputs = match case.outputs {
        Outputs::Equal => "",
        Outputs::Steady => "--allow-different-output=sides",
        Outputs::Varying => "--allow-different-output",
    };
    let (rounds, warmups) = (case.rounds, usize::from(case.rounds > 3));
    let flags = format!("--json --samples {rounds} --warmups {warmups} {outputs}");
    scratch.json(&format!("bench-pair {flags} --base '{}' --new '{}'", case.peer, case.ours))["cases"][0].take()
}

fn cost(side: &Value) -> String {
    let figure = |key: &str| side[key].as_f64().unwrap();
    format!(
        "{:.3} s | {:.0} MB",
        figure("median_nanos") / 1e9,
        figure("peak_memory_bytes") / 1_048_576.0
    )
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let is_wanted =
        |case: &Case| wanted.is_empty() || wanted.iter().any(|word| case.title.contains(word));
    let cases: Vec<Case> = cases::all().into_iter().filter(is_wanted).collect();
    let scratch = Scratch::new();
    if cases.iter().any(|case| case.title.starts_with("growth")) {
        generated::write_all(&scratch);
    }
    let mut prepared: Vec<&str> = Vec::new();
    println!("| case | ours | memory | peer | memory | result | 95% interval | target |");
    println!("|---|--:|--:|--:|--:|--:|--:|---|");
    if wanted.is_empty() || wanted.iter().any(|word| "a span".contains(word)) {
        println!("{}", spans::row());
    }
    let has_wanted_word =
        |title: &str| wanted.is_empty() || wanted.iter().any(|word| title.contains(word));
    for row in libraries::rows(&scratch, has_wanted_word) {
        println!("{row}");
    }
    for case in cases {
        for &step in case.prepare {
            if !prepared.contains(&step) {
                scratch.ok(&format!("DATA={}; {step}", support::data().display()));
                prepared.push(step);
            }
        }
        let result = measure(&scratch, &case);
        let ratio = |percent: &Value| match (case.reading, 1.0 + percent.as_f64().unwrap() / 100.0)
        {
            (Reading::Speedup, ratio) => format!("{:.1}", 1.0 / ratio),
            (Reading::Cost, ratio) => format!("{ratio:.2}"),
        };
        let word = if matches!(case.reading, Reading::Speedup) { "faster" } else { "as long" };
        let ends = result["change"]["interval_percent"].as_array().into_iter().flatten();
        let mut ends: Vec<String> = ends.map(ratio).collect();
        if matches!(case.reading, Reading::Speedup) {
            ends.reverse();
        }
        let (median, interval) = (ratio(&result["change"]["median_percent"]), ends.join(" to "));
        let (ours, peer) = (cost(&result["new"]), cost(&result["base"]));
        println!(
            "| {} | {ours} | {peer} | {median}x {word} | {interval} | {} |",
            case.title, case.target
        );
    }
}
