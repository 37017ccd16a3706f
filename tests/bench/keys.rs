//! How long pprof-browse takes from a key to its screen, on the Go build.

use std::time::{Duration, Instant};

use profpipe_stats::median;

use crate::support::Scratch;
use crate::support::terminal::Terminal;

/// What each key does, and what its screen shows. The last one leads back to the start.
const KEYS: [(&str, &str, &str); 8] = [
    ("sort", "s", "--sort cum"),
    ("sort again", "s", "$ pprof-top go"),
    ("callers", "3", "pprof-peek"),
    ("source", "4", "pprof-list"),
    ("flame graph", "2", "pprof-flame"),
    ("ranking", "1", "pprof-top"),
    ("ignore", "i", "--ignore"),
    ("clear", "c", "$ pprof-top go"),
];
/// A user who reads, and one who does not.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::ZERO];

pub fn line(scratch: &Scratch) -> String {
    PAUSES.map(|pause| after(scratch, pause)).join("\n")
}

fn after(scratch: &Scratch, pause: Duration) -> String {
    let mut terminal = Terminal::start(scratch, "pprof-browse go.pb.gz");
    terminal.resize(50, 200).shows(&["pprof-top"]);
    std::thread::sleep(PAUSES[0]);
    let mut times = KEYS.map(|_| Vec::new());
    for _ in 0..3 {
        for ((_, key, shown), times) in KEYS.iter().zip(&mut times) {
            std::thread::sleep(pause);
            let start = Instant::now();
            terminal.press(key).shows(&[shown]);
            times.push(start.elapsed().as_secs_f64() * 1000.0);
        }
    }
    terminal.press("q").ends();
    let figures =
        KEYS.iter().zip(times).map(|(key, it)| format!("{} {:.0} ms", key.0, median(&it).unwrap()));
    format!(
        "keys of pprof-browse, each after {pause:?}: {}; the target is 30 ms",
        figures.collect::<Vec<_>>().join(", ")
    )
}
