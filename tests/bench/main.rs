//! `make bench`: has bench-pair time us beside our peers, and prints the ratios.
//!
//! Arguments choose the cases whose titles contain one of them.

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod generated;
mod keys;
mod libraries;
mod rounds;
mod spans;

use std::time::Duration;

use cases::Reading;
use rounds::Ratio;
use support::Scratch;

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let is_wanted = |title: &str| wanted.is_empty() || wanted.iter().any(|it| title.contains(it));
    let seconds = std::env::var("BENCH_SECONDS").map_or(60, |it| it.parse().unwrap());
    let (scratch, mut prepared) = (Scratch::new(), Vec::<&str>::new());
    let mut prepare = |steps: &[&'static str]| {
        for step in steps {
            if !prepared.contains(step) {
                scratch.ok(&format!("DATA={}; {step}", support::data().display()));
                prepared.push(step);
            }
        }
    };
    println!(
        "| case | time | CPU | memory | peer's time | CPU | memory | ratio | in time | in CPU time | target |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|---|--:|--:|---|");
    for case in cases::all().into_iter().filter(|it| is_wanted(&it.title)) {
        if case.title.starts_with("growth") && !scratch.path("plain.folded").exists() {
            generated::write_all(&scratch);
        }
        prepare(case.prepare);
        let [ours, peer] = rounds::measure(&scratch, &case, Duration::from_secs(seconds));
        let [wall, cpu] = [(&ours.wall, &peer.wall), (&ours.cpu, &peer.cpu)]
            .map(|(ours, peer)| Ratio::of(ours, peer, case.reading).text());
        let word = if case.reading == Reading::Speedup { "faster" } else { "as long" };
        let (title, ours, peer) = (case.title, ours.cells(), peer.cells());
        println!("| {title} | {ours} | {peer} | {word} | {wall} | {cpu} | {} |", case.target);
    }
    println!();
    if is_wanted("keys of pprof-browse") {
        prepare(&[cases::TEXT, cases::SAVED]);
        println!("{}", keys::line(&scratch));
    }
    if is_wanted("a span") {
        println!("{}", spans::line());
    }
    libraries::rows(&scratch, is_wanted).iter().for_each(|line| println!("{line}"));
}
