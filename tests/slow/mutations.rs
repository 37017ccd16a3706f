//! Every reader, on damaged copies of its seeds.

use crate::support::Scratch;
use crate::support::fuzz::targets;

fn mutated(seed: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    const PIECES: [&[u8]; 10] = [
        b"-1",
        b"0",
        b"9223372036854775807",
        b"1e400",
        b"4294967296",
        b"null",
        b"[",
        b"\"",
        b"\\",
        b"\xff\xff\xff\xff\x7f",
    ];
    let mut bytes = seed.to_vec();
    for _ in 0..random.usize(1..4) {
        let (at, from) = (random.usize(..=bytes.len()), random.usize(..seed.len()));
        let digits = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let end = bytes.len().min(at + random.usize(..20));
        match random.u8(..4) {
            0 => {
                _ = bytes
                    .splice(at..at + digits, PIECES[random.usize(..PIECES.len())].iter().copied())
            }
            1 => _ = bytes.splice(at..at, seed[from..].iter().copied().take(end - at)),
            2 => _ = bytes.drain(at..end),
            _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
        }
    }
    bytes
}

#[test]
fn damaged_input_is_read_or_refused() {
    let (s, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    let named_input = regex::Regex::new(r"@@/(\S+)").unwrap();
    for (command, seeds) in targets() {
        let in_folder = "$$(mkdir -p folder; cp $$input folder/$1; echo folder)";
        let command = named_input.replace(&command, in_folder).replace("@@", "$input");
        for seed in &seeds {
            s.write("seed", seed);
            s.ok(&format!("input=seed; {command} > out"));
        }
        (0..100).for_each(|trial| {
            s.write(&format!("in/{trial}"), mutated(&seeds[trial % seeds.len()], &mut random))
        });
        let trials = format!("for input in in/*; do timeout 10 {command} > out 2> said; status=$?
            if [ $status -gt 2 ] || grep -qE 'internal error|aborted' said || {{ [ $status = 2 ] && [ ! -s said ]; }}; then echo $input $status; cat said; fi; done");
        assert_eq!(s.run(&trials).stdout, "", "{command}");
    }
}
