//! The table of fuzz targets, which the tests of bad input use too.

use super::Scratch;

/// Each target's command with `@@` for its input, and its seeds.
pub fn targets() -> Vec<(String, Vec<Vec<u8>>)> {
    let s = Scratch::new();
    let target = |line: &str| {
        let [_, command, seeds] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let seed = |path: &str| {
            s.ok(&format!("gzip -dcf $FIXTURES/{path} > seed"));
            s.read("seed")
        };
        (
            command
                .replace(" formats/", " $FIXTURES/formats/")
                .replace(" moonbit/", " $FIXTURES/moonbit/"),
            s.ok(&format!("cd $FIXTURES; ls {seeds}")).lines().map(seed).collect(),
        )
    };
    include_str!("../fuzz/targets.tsv").lines().map(target).collect()
}
