//! Names come from the code that really ran.

use crate::support::{Job, Scratch, has_frame, says, wait_until};

const METHODS: [&str; 2] = ["", "--method ptrace"];
const LOOP: &str = "#include <unistd.h>
    __attribute__((noinline)) void NAME(long rounds) { for (volatile long i = 0; i < rounds; i++) {} }
    int main(int count, char **words) { do NAME(30000000); while (count > 1); }";

#[test]
fn a_program_that_was_replaced_keeps_its_own_names() {
    let s = Scratch::with(&[("app.c", &LOOP)]);
    for method in METHODS {
        let mut job = Job::start(
            &s,
            &format!(
            "cc -O1 -DNAME=running app.c -o app; cc -O1 -DNAME=upgraded app.c -o next; ./app serve &
            until [ \"$(readlink /proc/$!/exe)\" = $PWD/app ]; do sleep 0.01; done
            mv next app; exec native-sample {method} --pid $! --duration 300ms -o p"
        ),
        );
        assert_eq!(job.status(), Some(0));
        job.signal(libc::SIGKILL);
        let rows = s.top("pprof-top p");
        assert!(
            rows.contains_key("running") && !rows.contains_key("upgraded"),
            "{method}: {rows:?}"
        );
    }
}

#[test]
fn builds_that_overwrite_each_other_never_lend_their_names() {
    let s = Scratch::with(&[("app.c", &format!("const char padding[SIZE] = {{1}};\n{LOOP}"))]);
    for (method, id) in [("", "sha1"), ("", "none"), ("--method ptrace", "sha1")] {
        s.ok(&format!(
            "cc -O1 -Wl,--build-id={id} -DNAME=large_loop -DSIZE=9000000 app.c -o large; cc -O1 -Wl,--build-id={id} -DNAME=small_loop -DSIZE=9 app.c -o small
            native-sample {method} -o p -- sh -c 'for i in 1 2 3 4; do cp large app; ./app & echo $! >> large.ids; wait; cp small app; ./app; done'"
        ));
        let of_large = "pid=\"^($(paste -sd'|' large.ids))$\"";
        let stacks = |filter: &str| {
            s.succeeds(&format!("pprof-filter {filter} {of_large} p | folded-export")).stdout
        };
        assert!(!stacks("--tag-focus").contains("small_loop"), "{method} {id}");
        let others = stacks("--tag-ignore");
        assert!(
            others.contains("small_loop") && !others.contains("large_loop"),
            "{method} {id}: {others}"
        );
    }
}

#[test]
fn names_that_are_written_at_exit_arrive_and_a_live_report_moves_meanwhile() {
    let s = Scratch::new();
    s.ok("cc -O1 $FIXTURES/programs/late_names.c -o app");
    for flags in ["", "--method ptrace", "--wall --timeline 10ms"] {
        s.ok("rm -f stop; : > out");
        let mut job = Job::start(
            &s,
            &format!(
                "native-sample {flags} ./app 2> log | demangle | tee p | pprof-top --live --json > out"
            ),
        );
        wait_until(|| s.ok("cat out").matches(".map]").count() >= 2);
        s.write("stop", "");
        assert_eq!(job.status(), Some(0));
        s.ok("rm $(grep ^/tmp/perf- log)");
        let last = s.json("tail -n 1 out");
        assert_eq!(last["rows"][0]["name"], "countdown", "{flags}");
        assert!(!last.to_string().contains(".map]"), "{flags}: {last}");
        let cpu = s.json("pprof-top --json --sample-type cpu p");
        let ratio = cpu["total"].as_f64().unwrap() / cpu["measured"]["cpu"].as_f64().unwrap();
        assert!((0.97..1.2).contains(&ratio), "{flags}: {ratio}");
    }
}

#[test]
fn a_stack_that_is_deeper_than_its_copy_is_whole() {
    let source =
        "__attribute__((noinline)) long descend(int depth) { volatile char room[300]; room[0] = 1;
            if (depth) return descend(depth - 1) + room[0];
            for (volatile long i = 0; i < 2000000000; i++) {} return 0; }
        int main(void) { return descend(2000) != 2000; }";
    let s = Scratch::with(&[("app.c", &source)]);
    for (method, layout) in METHODS
        .into_iter()
        .flat_map(|it| [(it, "-fomit-frame-pointer"), (it, "-fno-omit-frame-pointer")])
    {
        // Outer frames are believed only while the recorder keeps up, and these stacks are much work.
        s.ok(&format!(
            "cc -O1 {layout} app.c -o app; native-sample {method} --interval 5ms -o p ./app"
        ));
        let rows = s.top("pprof-top p");
        assert!(rows["main"].1 * 10 > rows["descend"].1 * 7, "{method} {layout}: {rows:?}");
    }
}

#[test]
fn a_perf_map_that_is_older_than_its_process_is_ignored() {
    let s = Scratch::new();
    s.ok("cc -O1 $FIXTURES/programs/late_names.c -o app");
    s.write("start", "echo 0 7fffffffffff stale > /tmp/perf-$$.map; touch -d yesterday /tmp/perf-$$.map; echo $$ > pid; exec ./app");
    s.ok("native-sample --duration 300ms -o p -- sh start; rm /tmp/perf-$(cat pid).map");
    let stacks = s.ok("folded-export p");
    says(&stacks, &[".map]"]);
    assert!(!has_frame(&stacks, "stale"), "{stacks}");
}
