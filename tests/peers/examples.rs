//! Runs the examples of every page and of the README, on programs that fit them.

use crate::support::manual::{self, Example};
use crate::support::terminal::Terminal;
use crate::support::{Job, ROOT, Scratch, files_in, says, wait_until};

const PROGRAMS: &str = "cp $FIXTURES/programs/app.c .
    build() { cc -O2 -g -fno-omit-frame-pointer app.c \"$@\"; }
    build -o app; build -o old; build -DWORK=100000 -o new; build -DWORK=1500000 -DLEAK -DWORDS=128 -o worse; build -DSERVER -DWORK=100 -o server
    cc -O1 -g $FIXTURES/programs/words.c -o words";

const LOADER: &str = "WebAssembly.instantiate(require('fs').readFileSync('app.wasm'), new Proxy({}, { get: () => new Proxy({}, { get: () => () => 0 }) }))
    .then((it) => it.instance.exports._start());";

const JAVA: &str = "class App { static long blend(int n) { long x = 1; for (int i = 0; i < n; i++) x = x * 31 + i % 7; return x; }
    public static void main(String[] words) { long sum = 0; for (int i = 0; i < 300; i++) sum += blend(1000000); System.out.println(sum); } }";

const RUST: &str = "#[inline(never)] fn whisk() -> u64 { let (mut x, mut i) = (1, 0); while i < 200_000_000 { x ^= (x >> 3) ^ i; i += 1 } x }
    fn main() { assert!(whisk() != 7) }
    #[test] fn tasted() { let (mut x, mut i) = (1_u64, 0); while i < 200_000_000 { x ^= (x >> 5) ^ i; i += 1 } assert!(x != 7) }";

/// Standard output is a file, since perf would send its data down a pipe. Nothing waits 30 seconds.
/// Failures, and our notes and warnings, are added to `noise`.
#[track_caller]
fn run(s: &Scratch, commands: &str, noise: &mut String) -> String {
    if commands.contains("pprof-browse") {
        let mut terminal = Terminal::start(s, commands);
        assert_eq!(terminal.shows(&["cpu: "]).press("q").ends(), Some(0));
        return String::new();
    }
    let start = |job: &str| {
        s.ok("rm -f up");
        let job = Job::start(s, &format!("echo $$ > pid; {job}"));
        wait_until(|| s.path("up").exists());
        s.ok("sleep 0.1");
        job
    };
    let node = "exec node --inspect-port=0 -e \"require('fs').writeFileSync('up', ''); setInterval(Date, 1)\"";
    let _server = commands.contains("SERVER_PID").then(|| start("touch up; exec ./server"));
    let _node = commands.contains("NODE_PID").then(|| start(node));
    let commands = commands.replace("30s", "1s").replace("sleep 30", "sleep 1");
    let ran = s.run(&format!(
        "SERVER_PID=$(cat pid); NODE_PID=$SERVER_PID; {{ {commands}\n}} > printed; cat printed"
    ));
    if ran.status != 0 {
        *noise += &format!("{commands}\n    exited with {}: {}\n", ran.status, ran.stderr);
    }
    let is_ours = |line: &&str| line.contains(": note: ") || line.contains(": warning: ");
    noise
        .extend(ran.stderr.lines().filter(is_ours).map(|line| format!("{commands}\n    {line}\n")));
    ran.stdout
}

#[test]
fn the_examples_run() {
    let s = Scratch::with(&[
        ("app.raku", &"sub square($n) { $n * $n }\nsay square(7);\n"),
        ("package.json", &r#"{"scripts":{"build":"node app.js"}}"#),
        (".npmrc", &"update-notifier=false\n"),
        ("loader.cjs", &LOADER),
        ("Makefile", &"app: app.c\n\tcc -O2 -g -fno-omit-frame-pointer app.c -o app\n"),
        (
            "app.py",
            &"def tally(n):\n    return sum(i * i for i in range(n))\nfor _ in range(30): tally(200000)\n",
        ),
        ("App.java", &JAVA),
        (
            "app.go",
            &"package main\n\n//go:noinline\nfunc churn() (x int) {\n\tfor i := range 200000000 {\n\t\tx = x*31 + i\n\t}\n\treturn\n}\nfunc main() { println(churn()) }\n",
        ),
        (
            "Cargo.toml",
            &"[workspace]\n[package]\nname = 'stir'\nedition = '2024'\n[[bin]]\nname = 'stir'\npath = 'stir.rs'\n",
        ),
        ("stir.rs", &RUST),
        ("pid", &""),
        ("app.folded", &"main;parse 7\nmain 3\n"),
        ("offcpu.folded", &"main;read 1200\n"),
    ]);
    s.ok(&format!("{PROGRAMS}; javac App.java; node $FIXTURES/programs/leak.js; cp $FIXTURES/formats/spans.trace.json trace.json
        node --cpu-prof --cpu-prof-name app.cpuprofile --heap-prof --heap-prof-name app.heapprofile -e 'kept = Array.from(Array(1e5), String)'; cd $FIXTURES/moonbit
        cp spans.wasm.release.wasm $OLDPWD/app.wasm; cp spans.wasm-gc.release.wasm $OLDPWD/app.gc.wasm; grep -v sourceMappingURL timed.js.release.js > $OLDPWD/app.js
        gzip -dc oven.js.release.js.gz > $OLDPWD/oven.js; gzip -dc oven.wasm.gz > $OLDPWD/oven.wasm; cd $OLDPWD; cp $FIXTURES/formats/bpftrace.stacks stacks.txt
        mkdir -p module/cmd/oven kept/js/release/build/cmd/oven; touch module/moon.mod
        echo 1 > kept/js/release/build/cmd/oven/oven.js; cp -r kept module/_build; mkdir runs; folded-import offcpu.folded -o runs/1.pb.gz"));
    let (mut printed, mut noise) = (String::new(), String::new());
    for example in manual::cookbook() {
        match example {
            Example::Commands(commands) => {
                printed += &run(&s, &commands, &mut noise);
            }
            // What is shown of a MoonBit file is from the source of a program that the commands run.
            Example::File { name, text } if name.ends_with(".mbt") => {
                let source =
                    std::fs::read_to_string(format!("{ROOT}/fixtures/moonbit/{name}")).unwrap();
                says(&source, &text.lines().skip(1).collect::<Vec<_>>());
            }
            Example::File { name, text } if name.ends_with(".toml") => s.write(&name, text),
            Example::File { .. } => {}
        }
    }

    // The overview's first section answers each question with a command on a line of its own.
    let overview = manual::page("profpipe");
    let questions = overview.split("\n## ").nth(1).unwrap();
    let answers = questions.lines().filter_map(|line| line.strip_prefix("  `")?.strip_suffix('`'));
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let blocks = manual::code_blocks(&readme).flat_map(|(language, text)| {
        text.lines().filter_map(
            move |line| if language == "sh" { Some(line) } else { line.strip_prefix("$ ") },
        )
    });
    // `make` and `cargo` are what runs this test.
    let commands: Vec<&str> = answers
        .chain(blocks)
        .filter(|line| !line.starts_with("make") && !line.starts_with("cargo"))
        .collect();
    assert!(commands.len() > 25);
    commands.iter().for_each(|command| printed += &run(&s, command, &mut noise));

    s.ok("firefox-export cpu.pb.gz > cpu.firefox.json");
    for path in files_in(format!("{ROOT}/tools")) {
        let page = manual::page(path.rsplit('/').next().unwrap()).replace("\\\n", " ");
        let blocks = manual::code_blocks(&page).filter(|block| block.0 == "sh");
        let commands: Vec<&str> = blocks.flat_map(|block| block.1.lines()).collect();
        assert!(!commands.is_empty(), "{path} has no example");
        commands.iter().for_each(|command| printed += &run(&s, command, &mut noise));
    }
    assert!(noise.is_empty(), "healthy programs got messages:\n{noise}");
    says(
        &printed,
        &[
            "buffer[i % 64]",
            "+3000",
            ".recent -> Array",
            "render",
            "faster",
            "cc1",
            "py::tally",
            "App.blend",
            "main.churn",
            "stir::whisk",
            "stir::tasted",
            "query_database",
            "square",
            "knead",
            "is_repeated",
            "code section",
            "$n ** 3",
            "new version: v",
        ],
    );
}

#[test]
fn the_readme_shows_what_the_demo_prints() {
    let printed =
        Scratch::new().ok("perf-import $FIXTURES/perf/json.perf.gz | demangle | pprof-top -n 4");
    says(&std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap(), &[&printed]);
}

#[test]
fn the_makefile_gates_pass_a_better_build_and_stop_a_worse_one() {
    let s = Scratch::with(&[("Makefile", &manual::cookbook_file("Makefile"))]);
    s.ok(&format!("{PROGRAMS}; make time-gate regression-gate leak-gate peak-gate allocation-gate; mv worse new"));
    for (gate, words) in [
        ("time-gate", "slower"),
        ("regression-gate", "parse"),
        ("leak-gate", "50kB"),
        ("peak-gate", "50kB"),
        ("allocation-gate", "(total)"),
    ] {
        let ran = s.run(&format!("make {gate} 2>&1"));
        says(&ran.stdout, &[words, "Error 1"]);
    }
}

#[test]
fn bisecting_finds_the_commit_that_made_it_slower() {
    let s = Scratch::with(&[("bisect.sh", &manual::cookbook_file("bisect.sh"))]);
    let found = s.ok(r#"cp $FIXTURES/programs/app.c .; git init -q; git config user.name a; git config user.email a@example.com
        for commit in 1 2 3 4 5; do
            printf '# %s\n.PHONY: app\napp:\n\tcc -O2 -DWORK=%s app.c -o app\n' $commit $((commit < 4 ? 100000 : 400000)) > Makefile
            git add Makefile; git commit -qm "commit $commit"
            [ $commit != 1 ] || { make -s app; cp app good; }
        done
        git bisect start HEAD HEAD~4; git bisect run sh bisect.sh; git log -1 --format='found %s' bisect/bad"#);
    says(&found, &["found commit 4"]);
}

#[test]
fn the_rust_example_of_spans_builds_and_runs() {
    let page = manual::page("profpipe-spans");
    let block =
        |start: &str| manual::code_blocks(&page).find(|it| it.1.starts_with(start)).unwrap().1;
    let dependency = block("[dependencies]").replace("../profpipe", ROOT);
    let manifest = format!("[workspace]\n[package]\nname = 'app'\nedition = '2024'\n{dependency}");
    let s =
        Scratch::with(&[("Cargo.toml", &manifest), ("src/main.rs", &block("#[profpipe_spans"))]);
    s.ok(&format!("cp {ROOT}/Cargo.lock .; CARGO_TARGET_DIR=target cargo run -q --offline"));
    let calls = s.top("pprof-top --sample-type calls spans.pb");
    assert_eq!([calls["app::parse"], calls["request"]], [(1000, 1000), (1000, 2000)]);
}
