//! `pprof-list --asm` against objdump, wasm-objdump and perf.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Scratch, data};

/// The mnemonic and the flat value at each address.
fn listed(report: &Value) -> BTreeMap<u64, (String, i64)> {
    let all = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let lines = all(&report["functions"]).into_iter().flat_map(|it| all(&it["lines"]));
    let entry = |it: Value| {
        let mnemonic = it["text"].as_str().unwrap().split(' ').next().unwrap().to_owned();
        (it["address"].as_u64().unwrap(), (mnemonic, it["flat"].as_i64().unwrap()))
    };
    lines.flat_map(|it| all(&it["instructions"])).map(entry).collect()
}

/// The first word after each address of a disassembler's text, past any bytes before a `|`.
fn dumped(text: &str) -> BTreeMap<u64, String> {
    let entry = |line: &str| {
        let (address, rest) = line.split_once(':')?;
        let mnemonic = rest.rsplit('|').next()?.split_whitespace().next()?;
        Some((u64::from_str_radix(address.trim(), 16).ok()?, mnemonic.to_owned()))
    };
    text.lines().filter_map(entry).collect()
}

const LOOP: &str = "#[inline(never)] #[unsafe(no_mangle)]
    fn mix(rounds: u64) -> u64 { (1..rounds).fold(7, |sum: u64, it| sum.rotate_left(5) ^ (sum / it)) }
    fn main() { println!(\"{}\", mix(std::hint::black_box(60_000_000))) }";

#[test]
fn a_rust_loop_has_the_instructions_of_objdump_and_the_costs_of_perf() {
    let s = Scratch::with(&[("app.rs", &LOOP)]);
    s.ok("rustc -O -g app.rs; perf record -N -q -e cpu-clock:u -o perf.data ./app; perf-import perf.data > p");
    let ours = listed(&s.json("pprof-list --asm '^mix$' --sample-type samples --json p"));
    let theirs = dumped(&s.ok("objdump --disassemble=mix --no-show-raw-insn app"));
    assert!(ours.keys().eq(theirs.keys()), "{ours:?} {theirs:?}");
    for (ours, theirs) in ours.values().zip(theirs.values()) {
        // objdump writes the prefixes of a long nop as words of their own.
        let is_padding = ours.0.starts_with("nop") || ours.0 == "xchg";
        assert!(
            is_padding || ours.0.starts_with(theirs) || theirs.starts_with(&ours.0),
            "{ours:?} {theirs}"
        );
    }
    let annotated = s.ok("perf annotate -i perf.data --stdio -n --no-source -s mix");
    let cost = |line: &str| {
        let [count, address, _] = line.splitn(3, ':').map(str::trim).collect::<Vec<_>>()[..] else {
            return None;
        };
        Some((
            u64::from_str_radix(address, 16).ok()?,
            count.parse::<i64>().ok().filter(|&it| it > 0)?,
        ))
    };
    let theirs: BTreeMap<u64, i64> = annotated.lines().filter_map(cost).collect();
    assert!(theirs.values().sum::<i64>() > 50, "{annotated}");
    let costs = ours.iter().map(|(&address, it)| (address, it.1)).filter(|it| it.1 > 0);
    assert_eq!(costs.collect::<BTreeMap<u64, i64>>(), theirs);

    s.ok("mv app recorded; sed -i s/7/9/ app.rs; rustc -O -g app.rs");
    s.fails("pprof-list --asm '^mix$' p", &["another build", "--binary"]);
    let again = s.json("pprof-list --asm '^mix$' --sample-type samples --json --binary recorded p");
    assert_eq!(listed(&again), ours);
}

#[test]
fn aarch64_has_the_instructions_of_objdump() {
    let source = "long mix(long n) { long sum = 7; for (long i = 1; i < n; i++) sum = sum * 31 ^ sum / i; return sum; }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("clang --target=aarch64-linux-gnu -O2 -g -nostdlib -shared -fuse-ld=lld -Wl,-z,noseparate-code,--build-id a.c -o lib.so");
    let theirs =
        dumped(&s.ok("aarch64-linux-gnu-objdump --disassemble=mix --no-show-raw-insn lib.so"));
    let offset = s.ok("aarch64-linux-gnu-objdump -F --disassemble=mix lib.so | sed -n 's/.*<mix> (File Offset: 0x\\(.*\\)):/\\1/p'");
    s.write(
        "text",
        format!(
            "app 1 1.0: 1000 cpu-clock:\n\t{} mix ({})\n\n",
            offset.trim(),
            s.path("lib.so").display()
        ),
    );
    let ours = listed(&s.json("perf-import text | pprof-list --asm mix --binary lib.so --json"));
    assert!(theirs.len() > 8);
    let mnemonics = ours.into_iter().map(|(address, it)| (address, it.0));
    assert_eq!(mnemonics.collect::<BTreeMap<u64, String>>(), theirs);
}

#[test]
fn moonbits_fib_has_the_instructions_of_wasm_objdump() {
    let s = Scratch::new();
    s.ok(&format!(
        "cp {}/moonbit/artifacts/fib.wasm.release.wasm* .; wasm-sample fib.*.wasm | demangle > p",
        data().display()
    ));
    let report = s.json("pprof-list --asm '[.]fib$' --json p");
    let (ours, theirs) = (listed(&report), dumped(&s.ok("wasm-objdump -d fib.*.wasm")));
    assert_eq!(ours.values().map(|it| it.1).sum::<i64>(), report["functions"][0]["flat"]);
    assert!(ours.values().filter(|it| it.0 == "call").count() >= 2, "{ours:?}");
    for (address, (mnemonic, _)) in ours.iter().filter(|it| !it.1.0.starts_with('(')) {
        assert_eq!(Some(mnemonic), theirs.get(address), "{address:x}");
    }
}

#[test]
fn a_call_has_its_samples_once_from_data_and_from_text() {
    let source = "long fib(long n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); } int main(void) { return !fib(39); }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -g a.c -o app; perf record -N -q -g -e cpu-clock:u -o perf.data ./app");
    let calls_from = |import: &str| {
        let report =
            s.json(&format!("{import} | pprof-list --asm --binary app '^(fib|main)$' --json"));
        let mut cums: Vec<i64> = Vec::new();
        for function in report["functions"].as_array().unwrap() {
            let lines = function["lines"].as_array().unwrap().iter();
            let all = lines.filter_map(|it| it["instructions"].as_array()).flatten();
            let calls = all.filter(|it| it["text"].as_str().unwrap().starts_with("call"));
            let whole = function["cum"].as_i64().unwrap();
            for cum in calls.map(|it| it["cum"].as_i64().unwrap()) {
                assert!((whole * 9 / 10..=whole).contains(&cum), "{import}: {function}");
                cums.push(cum);
            }
        }
        cums
    };
    let from_data = calls_from("perf-import perf.data");
    assert_eq!(from_data.len(), 3);
    assert_eq!(calls_from("perf script -i perf.data | perf-import"), from_data);
}
