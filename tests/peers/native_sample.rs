//! native-sample and `perf-import --off-cpu` on real programs, against perf.

use std::collections::BTreeMap;

use crate::support::raw_pprof::{real_functions, stacks};
use crate::support::{Job, Scratch, data, says, wait_until};

/// Where the threads of C, C++, Rust and Go programs begin, and the loader before them.
const ENTRY_POINTS: &str = r"^(_start|__libc_start_main|_dl_start.*|_dl_init|_*clone3?|runtime\.(goexit|mstart|rt0_go|mcall|morestack|sigtramp|systemstack)(\.abi0)?)$";

/// Whether a recording has the time in the kernel.
#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Seen,
    Unseen,
}

/// What goes before a command, to run it as root, as an ordinary user, and as in a container.
fn circumstances(s: &Scratch) -> [(&'static str, Kernel); 3] {
    assert_eq!(
        s.ok("id -u"),
        "0\n",
        "these tests compare root with other users, so run them as root"
    );
    s.ok("cc $FIXTURES/programs/deny.c -o deny; cp $(command -v native-sample) .; chmod 777 .");
    let user = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let is_paranoid = s.ok("cat /proc/sys/kernel/perf_event_paranoid") == "2\n";
    [
        ("", Kernel::Seen),
        (user, if is_paranoid { Kernel::Unseen } else { Kernel::Seen }),
        ("./deny perf", Kernel::Seen),
    ]
}

/// The share of each real function in the CPU time, in percent, and the number of equal samples
/// that would be as precise as these are. Time in the kernel is its caller's, or is left out.
fn shares(s: &Scratch, profile: &str, kernel: Kernel) -> (BTreeMap<String, f64>, f64) {
    let filter = if kernel == Kernel::Seen { "--hide" } else { "--ignore" };
    s.ok(&format!("pprof-filter --sample-type cpu --ignore unattributed {filter} 'kernel.kallsyms' {profile} -o user"));
    let stacks = stacks(s, "user");
    let total: f64 = stacks.iter().map(|&(_, nanos)| nanos as f64).sum();
    let squares: f64 = stacks.iter().map(|&(_, nanos)| (nanos as f64).powi(2)).sum();
    let rows = real_functions(&stacks, |_| true).into_iter();
    (
        rows.map(|(name, (flat, _))| (name, flat as f64 * 100.0 / total)).collect(),
        total * total / squares,
    )
}

/// Adds up the shares of names that are one function in `object`. perf and we may choose different
/// ones. The object's debug file has its local names, if it is installed.
fn join_aliases(s: &Scratch, object: &str, shares: BTreeMap<String, f64>) -> BTreeMap<String, f64> {
    let symbols = s.ok(&format!(
        r"debug=/usr/lib/debug/.build-id/$(readelf -n {object} | sed -n 's|.*Build ID: \(..\)|\1/|p').debug
        if [ -f $debug ]; then nm --defined-only $debug; fi
        nm --defined-only {object}; nm -D --defined-only {object}; nm -D --defined-only --without-symbol-versions {object}"
    ));
    let symbols: Vec<(&str, &str)> =
        symbols.lines().filter_map(|line| Some((line.get(..16)?, line.get(19..)?))).collect();
    let mut joined = BTreeMap::new();
    for (name, share) in shares {
        let address = symbols.iter().find(|symbol| symbol.1 == name).map(|symbol| symbol.0);
        let first = symbols.iter().find(|symbol| Some(symbol.0) == address);
        *joined.entry(first.map_or(name, |symbol| symbol.1.to_owned())).or_default() += share;
    }
    joined
}

/// Of the difference of two shares in percent. It goes by the one that varies more, since a small
/// count is far from normal, and too high more often than too low.
fn standard_error(shares: [f64; 2], counts: [f64; 2]) -> f64 {
    let [a, b] = shares.map(|share| share * (100.0 - share));
    (a.max(b) * (1.0 / counts[0] + 1.0 / counts[1])).sqrt()
}

/// perf watches the very run that we sample, so that the two differ by chance alone. That may be by
/// 3 points, or by 4 standard errors where a busy machine leaves ptrace few samples.
/// The manual of native-sample says why perf needs `--buildid-mmap` for that.
fn check_against_perf(s: &Scratch, name: &str, command: &str) {
    for (prefix, kernel) in circumstances(s) {
        s.ok(&format!(
            "rm -f ours; perf record -q -N --buildid-mmap -o perf.data -e cpu-clock -g -F 4999 -- {prefix} ./native-sample --interval 250us -o ours -- {command} > printed
            perf script --no-demangle --no-inline --comms {name} | perf-import -o theirs"
        ));
        let ((ours, our_count), (theirs, their_count)) =
            (shares(s, "ours", kernel), shares(s, "theirs", kernel));
        let objects = [
            format!("$(PATH=.:/usr/bin command -v {name})"),
            "$(cc -print-file-name=libc.so.6)".to_owned(),
        ];
        let [ours, theirs] = [ours, theirs]
            .map(|shares| objects.iter().fold(shares, |shares, it| join_aliases(s, it, shares)));
        let mut largest: Vec<(&String, &f64)> = theirs.iter().collect();
        largest.sort_by(|a, b| b.1.total_cmp(a.1));
        assert!(largest.len() >= 5 && our_count > 50.0, "{command}: {our_count} {largest:?}");
        let mut worst = 0.0_f64;
        for (function, share) in largest.into_iter().take(10) {
            let found = ours.get(function).unwrap_or(&0.0);
            let error = standard_error([*found, *share], [our_count, their_count]);
            worst = worst.max((found - share).abs());
            assert!(
                (found - share).abs() < (4.0 * error).max(3.0),
                "{prefix} {command}: {function} has {found}, and {share} in perf"
            );
        }
        let total = |filter: &str| {
            s.json(&format!("pprof-filter --ignore unattributed {filter} ours | pprof-top --sample-type samples --json"))
                ["total"]
                .as_f64()
                .unwrap()
        };
        let whole = total(&format!("--focus '{ENTRY_POINTS}'")) * 100.0 / total("");
        println!(
            "{name} {prefix}: within {worst:.1} points from {our_count:.0} samples, and {whole:.2}% of the stacks are whole"
        );
        assert!(
            whole >= 99.0,
            "{prefix} {command}: {}",
            s.ok(&format!("pprof-filter --ignore '{ENTRY_POINTS}' ours | folded-export"))
        );
    }
}

#[test]
fn sqlite_agrees_with_perf() {
    let query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 1500000) select count(distinct i * 7 % 1000), max(printf('%d', i)) from n;";
    check_against_perf(
        &Scratch::with(&[("q.sql", &query)]),
        "sqlite3",
        "sqlite3 :memory: '.read q.sql'",
    );
}

#[test]
fn python_agrees_with_perf() {
    let script = "import difflib, argparse\nlines = open(argparse.__file__).read()\nfor _ in range(10): difflib.SequenceMatcher(None, lines[:20000], lines[9000:29000]).ratio()\n";
    check_against_perf(&Scratch::with(&[("a.py", &script)]), "python3", "/usr/bin/python3 a.py");
}

#[test]
fn a_rust_program_agrees_with_perf() {
    let s = Scratch::new();
    s.ok("rustc -O -g $FIXTURES/programs/words.rs -o words");
    check_against_perf(&s, "words", "sh -c './words; ./words; ./words'");
}

#[test]
fn a_go_program_agrees_with_perf() {
    let s = Scratch::new();
    s.ok("CGO_ENABLED=0 go build -o gofmt cmd/gofmt; mkdir src; for n in 1 2 3 4 5; do cp -r $(go env GOROOT)/src/go/types src/$n; done; chmod -R a+rX src");
    check_against_perf(&s, "gofmt", "./gofmt -l src");
}

#[test]
fn a_static_c_program_agrees_with_perf() {
    let s = Scratch::new();
    s.ok(&format!("cd {}/moonbit; cc -O2 -static -w -fwrapv -fno-strict-aliasing -Irt artifacts/json.native.release.c rt/mbt_rt.c -lm -o $OLDPWD/json", data().display()));
    check_against_perf(&s, "json", "./json");
}

#[test]
fn an_ordinary_user_sees_the_kernels_time_and_can_measure_waits() {
    let s = Scratch::new();
    let [_, (user, _), _] = circumstances(&s);
    s.ok(&format!(
        "{user} ./native-sample --method perf -o p dd if=/dev/urandom of=/dev/null bs=1M count=100"
    ));
    assert_eq!(s.json("pprof-top --json p")["rows"][0]["name"], "(kernel)");
    s.ok("cc -O2 $FIXTURES/programs/waits.c -o waits");
    let took = s.json(&format!("{user} ./native-sample --wall -o q ./waits"))[0].as_f64().unwrap();
    assert!((s.top("pprof-top q")["few_long"].1 as f64 / took - 1.0).abs() < 0.05);
}

#[test]
fn totals_are_those_of_time_for_every_user() {
    let rules = "all: $(addsuffix .o,1 2 3 4 5 6 7 8 9 10 11 12)\n\t@:\n%.o:\n\tcc -O2 -c app.c -o /dev/null\n";
    let s = Scratch::with(&[("Makefile", &rules)]);
    s.ok("cp $FIXTURES/programs/lost.c app.c; cc -O1 -pthread $FIXTURES/programs/crowd.c -o crowd");
    for (prefix, _) in circumstances(&s) {
        for command in ["make -s -j2", "./crowd threads", "./crowd processes"] {
            let times = s.ok(&format!(
                "rm -f p times; {prefix} ./native-sample -o p -- /usr/bin/time -o times -f '%U %S' {command}; cat times"
            ));
            // It prints hundredths of a second, and rounds each down.
            let theirs =
                times.split_whitespace().map(|it| it.parse::<f64>().unwrap() + 0.005).sum::<f64>();
            let ours = s.json("pprof-top --json p")["total"].as_f64().unwrap() / 1e9;
            assert!(
                (ours - theirs).abs() < 0.015 + 0.03 * theirs,
                "{prefix} {command}: {ours} for {theirs}"
            );
        }
    }
}

#[test]
fn recordings_that_share_little_locked_memory_all_get_perf_events() {
    let s = Scratch::new();
    // The allowance is each user's, so this one is nobody else's. The outer recording takes all of it.
    let user = "prlimit --memlock=$((40960 * $(getconf _NPROCESSORS_ONLN))) setpriv --reuid 65533 --regid 65533 --clear-groups";
    s.ok("cc -O2 -pthread $FIXTURES/programs/phases.c -o app; cp $(command -v native-sample) .; chmod 777 .");
    s.ok(&format!("{user} ./native-sample --method perf -o outer -- ./native-sample --method perf -o inner ./app"));
    assert!(s.top("pprof-top inner")["first"].1 > 200_000_000);
}

/// Both methods watch the same seconds of a server that shares its only core with them.
#[test]
fn ptrace_agrees_with_perf_events_on_a_busy_redis() {
    let s = Scratch::new();
    let core = "taskset -c $(python3 -c 'import os; print(min(os.sched_getaffinity(0)))')";
    let _server = Job::start(
        &s,
        &format!(
            "echo $$ > pid; exec {core} redis-server --port 0 --unixsocket socket --save '' > log"
        ),
    );
    wait_until(|| s.run("redis-cli -s socket ping").stdout == "PONG\n");
    let _load = Job::start(&s, "exec redis-benchmark -s socket -l -t sadd -r 10000 -P 16 > load");
    let record = format!("{core} native-sample --pid $(cat pid) --duration 5s");
    s.ok(&format!("{record} --method perf -o theirs & {record} --method ptrace -o ours; wait $!"));
    let ((ours, our_count), (theirs, their_count)) =
        (shares(&s, "ours", Kernel::Seen), shares(&s, "theirs", Kernel::Seen));
    let is_marked = s.json("pprof-top --json ours").get("incomplete").is_some();
    // An older kernel, or a machine that is busy with other tests, may leave it too few good samples.
    assert!(!is_marked || our_count < 1000.0, "it is marked with {our_count} samples");
    for (function, share) in theirs.iter().filter(|&(_, &share)| share > 2.0 && !is_marked) {
        let found = ours.get(function).unwrap_or(&0.0);
        let error = standard_error([*found, *share], [our_count, their_count]);
        // Up to 5 points may be misplaced with no mark. The manual tells of 5 more for this call.
        let allowed = if function.ends_with("epoll_wait") { 10.0 } else { 5.0 };
        assert!(
            (found - share).abs() < allowed + 3.0 * error,
            "{function} has {found}, and {share} by perf events"
        );
    }
}

#[test]
fn a_runtime_with_no_names_gets_the_command_that_gives_them() {
    let s = Scratch::with(&[
        (
            "a.py",
            &"def tally(n):\n    return sum(i * i for i in range(n))\nfor _ in range(60): tally(200000)\n",
        ),
        (
            "a.js",
            &"function tally() { let x = 1; for (let i = 0; i < 2e8; i++) x = (x * 31 + i) | 0; } tally();",
        ),
    ]);
    for command in ["python3.12 a.py", "node a.js"] {
        let said = s.succeeds(&format!("native-sample -o p -- {command}")).stderr;
        let advice =
            said.lines().find_map(|line| line.split_once("for those, run: ")).expect(&said).1;
        says(
            &s.ok(&format!("{} | pprof-top -n 0", advice.replace("COMMAND", command))),
            &["tally"],
        );
    }
    // Node buffers this file until it exits.
    let stacks = s.ok("native-sample -- node --perf-prof a.js | folded-export");
    assert!(stacks.contains("tally"), "{stacks}");
}

#[test]
fn a_process_in_a_container_is_named_by_perf_import_while_it_runs() {
    let s = Scratch::new();
    s.ok("cc -O1 -fno-omit-frame-pointer $FIXTURES/programs/late_names.c -o app");
    let _job = Job::start(
        &s,
        "echo $$ > outer; exec unshare -mpf --kill-child sh -c 'mount --bind . /tmp && exec /tmp/app serve' > log",
    );
    wait_until(|| s.path("perf-1.map").exists() && s.path("outer").exists());
    let stacks = s.ok("outer=$(cat outer); perf record -q -N -g -e cpu-clock -o perf.data -p $(cat /proc/$outer/task/$outer/children) sleep 0.3
        perf-import perf.data | folded-export");
    says(&stacks, &[";main;countdown "]);
}

#[test]
fn the_map_of_a_namespace_that_has_ended_is_found_by_its_addresses() {
    let s = Scratch::with(&[(
        "a.js",
        &"function hotLoop() { let x = 1; for (let i = 0; i < 5e8; i++) x = (x * 31 + i) | 0; } hotLoop();",
    )]);
    // The shells use up ids, so that Node gets one that no other test does.
    let stacks = s.ok("perf record -q -N -g -e cpu-clock -o perf.data unshare -pf sh -c '(:); (:); (:); node --perf-basic-prof a.js; true'
        perf-import perf.data | folded-export; rm /tmp/perf-5.map");
    says(&stacks, &["hotLoop"]);
}

#[test]
fn children_that_nobody_waits_for_are_in_an_ordinary_users_total() {
    let source = "#include <signal.h>\n#include <time.h>\n#include <unistd.h>
        int main(void) {
            signal(SIGCHLD, SIG_IGN);
            for (int i = 0; i < 10; i++) if (!fork()) { while (clock() < CLOCKS_PER_SEC / 20) {} return 0; }
            wait(0);
        }";
    let s = Scratch::with(&[("a.c", &source)]);
    let (user, _) = circumstances(&s)[1];
    let report = s.json(&format!(
        "cc -include sys/wait.h a.c -o app; {user} ./native-sample ./app | pprof-top --json"
    ));
    assert!((4.8e8..5.8e8).contains(&report["total"].as_f64().unwrap()), "{report}");
}

#[test]
fn off_cpu_time_goes_to_the_function_that_waits() {
    let s = Scratch::new();
    s.ok("cc -O2 $FIXTURES/programs/waits.c -o waits");
    for perf in ["perf", "perf-6.12"] {
        let record =
            "record -q -N -o perf.data --call-graph dwarf -e context-switches -c 1 --switch-events";
        let took = s.json(&format!("{perf} {record} ./waits"))[0].as_f64().unwrap();
        for import in [
            "perf-import --off-cpu perf.data",
            &format!("{perf} script --show-switch-events | perf-import --off-cpu"),
        ] {
            let found = s.top(&format!("{import} | pprof-top"))["few_long"].1;
            assert!((found as f64 / took - 1.0).abs() < 0.05, "{import}: {found} of {took}");
        }
    }
}

#[test]
fn a_busy_redis_loses_no_request() {
    let s = Scratch::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let _server = Job::start(
        &s,
        &format!("echo $$ > pid; exec redis-server --bind 127.0.0.1 --port {port} --save '' > log"),
    );
    wait_until(|| s.run(&format!("redis-cli -p {port} ping")).stdout == "PONG\n");
    for flags in ["--method perf", "--method ptrace --wall"] {
        // The client adds 1 with each request, in batches, until the recording has ended.
        let sent = s.ok(&format!(
            "redis-cli -p {port} set count 0 > printed; native-sample {flags} --pid $(cat pid) --duration 2s -o p & recorder=$!
            sent=0; while kill -0 $recorder 2> printed; do redis-benchmark -q -p {port} -n 20000 -c 1 incr count > printed; sent=$((sent + 20000)); done
            wait $recorder; echo $sent"
        ));
        assert_eq!(s.ok(&format!("redis-cli -p {port} get count")), sent);
        assert!(s.top("pprof-top p").contains_key("aeMain"));
    }
}

#[test]
fn generated_code_is_named_from_its_perf_map() {
    let s = Scratch::with(&[(
        "a.js",
        &"function hotLoop(n) { let x = 1; for (let i = 0; i < n; i++) x = (x * 31 + i) | 0; return x; }
        for (let i = 0; i < 300; i++) hotLoop(1e6); console.log(process.pid);",
    )]);
    for method in ["perf", "ptrace"] {
        s.ok(&format!("pid=$(native-sample --method {method} -o p node --perf-basic-prof --no-turbo-inlining a.js); rm /tmp/perf-$pid.map"));
        says(s.json("pprof-top p --json")["rows"][0]["name"].as_str().unwrap(), &["hotLoop"]);
    }
}
