//! `make bench`: times us beside our peers in one run, and prints the ratios.
//!
//! Arguments choose the cases whose titles contain one of them.

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod measure;

use measure::compare;
use support::Scratch;

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let scratch = Scratch::new();
    let mut prepared: Vec<&str> = Vec::new();
    println!("| case | ours | memory | peer | memory | result | target |");
    println!("|---|--:|--:|--:|--:|--:|---|");
    for case in cases::all() {
        if !wanted.is_empty() && !wanted.iter().any(|word| case.title.contains(word)) {
            continue;
        }
        for &step in case.prepare {
            if !prepared.contains(&step) {
                scratch.ok(&format!("DATA={}; {step}", support::data().display()));
                prepared.push(step);
            }
        }
        let (ours, peer) = compare(&scratch, &case.ours, &case.peer, case.rounds);
        let ratio = peer.seconds / ours.seconds;
        let result = match case.reading {
            cases::Reading::Speedup => format!("{ratio:.1}x faster"),
            cases::Reading::Cost => format!("{:.2}x as long", 1.0 / ratio),
        };
        println!("| {} | {ours} | {peer} | {result} | {} |", case.title, case.target);
    }
}
