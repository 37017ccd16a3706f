//! Spans under Node, and in Prometheus's own parser.

use crate::support::{Scratch, says};

#[test]
fn performance_measure_labels_each_thread() {
    let script = "const spin = (ms) => { for (const end = performance.now() + ms; performance.now() < end; ) for (let i = 0; i < 1e4; i++); };
        function lex() { spin(30); }
        function check() { spin(10); }
        const { isMainThread, Worker } = require('worker_threads'), name = isMainThread ? 'main' : 'worker';
        const start = performance.now();
        for (let i = 0; i < 40; i++) { performance.mark('a'); lex(); performance.measure(`${name} lex`, 'a'); check(); }
        performance.measure(name, { start });
        if (isMainThread) new Worker(__filename);";
    let s = Scratch::with(&[("a.js", &script)]);
    s.ok("v8-record -o p a.js");
    let (spans, all) = (s.top("pprof-top p --by label:span"), s.top("pprof-top p"));
    let inner = s.top("pprof-filter --tag-focus span=lex p | pprof-top");
    assert!(inner["lex"].1 * 100 > all["lex"].1 * 97, "{inner:?}");
    // The spans have 80 starts, so a clock that is off by a tenth of the interval moves 8 samples.
    let counts = s.top("pprof-filter --tag-focus span=lex p | pprof-top --sample-type samples");
    assert!(counts.get("check").map_or(0, |it| it.1) < 4, "{counts:?}");
    for name in ["main", "worker"] {
        assert_eq!(spans[name].1, spans[name].0 + spans[&format!("{name} lex")].0);
    }
    assert!((spans["main"].0 + spans["worker"].0) * 100 > all["check"].1 * 97, "{spans:?}");
}

#[test]
fn the_moonbit_package_labels_samples_under_v8_and_runs_without() {
    let s = Scratch::new();
    s.ok("gzip -dc $FIXTURES/moonbit/kitchen.js.gz > m.js; gzip -dc $FIXTURES/moonbit/kitchen.wasm-gc.gz > m.wasm");
    for program in ["m.js", "m.wasm"] {
        // V8 may compile each copy of the loop differently, so the program's own times are the truth.
        s.ok(&format!("v8-record --wall -o p {program} > printed"));
        let both = ["pprof-top p --by label:span", "span-import --mixed printed | pprof-top"]
            .map(|it| s.top(it));
        for name in ["chop", "stir ½", "taste"] {
            let [ours, own] = both
                .each_ref()
                .map(|rows| rows[name].1 as f64 / (rows["cook"].1 + rows["taste"].1) as f64);
            assert!((ours - own).abs() < 0.075, "{program} {name}: {both:?}");
        }
    }
    let loader = "let text = '';
        const imports = { spectest: { print_char: (it) => (text += String.fromCharCode(it)) },
            __moonbit_time_unstable: { instant_now: () => process.hrtime.bigint(), instant_elapsed_as_secs_f64: (it) => Number(process.hrtime.bigint() - it) / 1e9 } };
        new WebAssembly.Instance(new WebAssembly.Module(require('fs').readFileSync('m.wasm')), imports).exports._start();
        console.log(text);";
    s.write("loader.js", loader);
    for script in ["loader.js", "m.js"] {
        says(
            &s.ok(&format!(
                "node {script} | span-import --mixed | folded-export --sample-type calls"
            )),
            &["cook;chop 10"],
        );
    }
}

#[test]
fn prometheus_reads_the_summary_with_its_labels_whole() {
    let label = "a \"b\" \\ {c}\n# é";
    let line = |ms: u32| format!("{}\n", serde_json::json!({"label": label, "duration_ms": ms}));
    let s = Scratch::with(&[("lines", &(line(1) + &line(1500)))]);
    let text = s.ok("span-import lines | span-stats --prometheus -o text; promtool check metrics < text; cat text");
    let span = r#"span="a \"b\" \\ {c}\n# é""#;
    says(
        &text,
        &[
            &format!("_sum{{{span}}} 1.501000000\n"),
            &format!("{span},quantile=\"0.99\"}} 1.500000000\n"),
        ],
    );
    assert_ne!(s.run("sed 's/\\\\\"/\"/' text | promtool check metrics").status, 0);
}
