//! Seeded folded stacks, each file with ten times as much of one thing as the plain one.

use crate::support::Scratch;

pub const DIMENSIONS: [&str; 4] = ["samples", "stacks", "depth", "symbols"];
const PLAIN: [usize; 4] = [400_000, 20_000, 10, 2_000];

fn folded([samples, stacks, depth, symbols]: [usize; 4]) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut stack = |_| {
        (0..depth)
            .map(|_| format!("fn_{:05}", random.usize(..symbols)))
            .collect::<Vec<_>>()
            .join(";")
    };
    let stacks: Vec<String> = (0..stacks).map(&mut stack).collect();
    (0..samples).flat_map(|_| [&*stacks[random.usize(..stacks.len())], " 1\n"]).collect()
}

pub fn write_all(scratch: &Scratch) {
    scratch.write("plain.folded", folded(PLAIN));
    for (index, name) in DIMENSIONS.iter().enumerate() {
        let mut sizes = PLAIN;
        sizes[index] *= 10;
        scratch.write(&format!("{name}.folded"), folded(sizes));
    }
}
