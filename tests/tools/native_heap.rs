//! The peak, the temporary blocks and the leaks of native programs, against their source.

use std::io::Cursor;

use profpipe_stream::{LabelValue, keys};

use crate::native_alloc::built;
use crate::support::{Scratch, says};

/// Asserts which functions have objects and bytes in the columns of `p` that begin with `prefix`.
#[track_caller]
pub fn assert_leaves(s: &Scratch, prefix: &str, expected: &[(&str, i64, i64)]) {
    let [objects, bytes] = ["objects", "space"]
        .map(|measure| s.top(&format!("pprof-top p --sample-type {prefix}_{measure}")));
    let leaves = objects.iter().filter(|(_, row)| row.0 != 0);
    let found: Vec<_> = leaves.map(|(name, row)| (name.as_str(), row.0, bytes[name].0)).collect();
    assert_eq!(found, expected, "{prefix}");
}

#[test]
fn the_peak_is_the_spike_and_the_temporary_blocks_are_the_churn() {
    let s = built("$P/peak.c");
    s.ok("native-alloc --retained --temporary --peak -o p ./app");
    assert_leaves(&s, "peak", &[("cache", 100, 100_000), ("spike", 200, 2_000_000)]);
    assert_leaves(&s, "temp", &[("churn", 20_000, 100_000_000)]);
    assert_leaves(&s, "inuse", &[("cache", 200, 200_000)]);
    for (flag, total) in [("--peak", 2_100_000), ("--temporary", 100_000_000), ("--leaks", 0)] {
        let report = s.json(&format!("native-alloc {flag} ./app | pprof-top --json"));
        assert_eq!(report["total"], total, "{flag} sets the default column");
    }
}

#[test]
fn a_sampled_peak_says_when_it_is_rough() {
    let s = built("$P/peak.c");
    says(
        &s.succeeds("native-alloc --peak --sample-bytes 64k -o p ./app").stderr,
        &["noise from sampling"],
    );
    // Every block is far larger than this gap.
    assert_eq!(s.succeeds("native-alloc --peak --sample-bytes 10 -o p ./app").stderr, "");
    assert_leaves(&s, "peak", &[("cache", 100, 100_000), ("spike", 200, 2_000_000)]);
}

#[test]
fn heaps_add_up_while_their_processes_run() {
    let s = built("$P/peak.c");
    s.ok("native-alloc --peak -- sh -c './app; ./app; exec ./app' | pprof-filter --tag-focus process=app -o p");
    assert_leaves(&s, "peak", &[("cache", 100, 100_000), ("spike", 200, 2_000_000)]);

    let source = "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>
        void *volatile sink;
        int main(void) {
            for (int depth = 0; depth < 3 && (sink = malloc(1000000)) && !fork(); depth++) {}
            wait(0);
        }";
    s.write("a.c", source);
    s.ok("cc a.c -o app; native-alloc --peak -o p ./app");
    assert_leaves(&s, "peak", &[("main", 3, 3_000_000)]);
    assert_eq!(s.top("pprof-top p --by label:pid").len(), 3);
}

#[test]
fn a_timeline_keeps_a_spike_that_is_shorter_than_its_interval() {
    let s = built("$P/peak.c");
    s.ok("native-alloc --peak --timeline 30ms -o p ./app slowly");
    assert_leaves(&s, "peak", &[("cache", 100, 100_000), ("spike", 200, 2_000_000)]);
    let (_, samples) = profpipe_stream::read_all(Cursor::new(s.read("p"))).unwrap();
    for sample in &samples {
        let time = sample.labels.iter().find(|label| label.key == keys::TIME).unwrap();
        let LabelValue::Number { value, .. } = time.value else { panic!("{time:?}") };
        assert!(value > 0 && value % 30_000_000 == 0, "{value}");
    }
    let trace = s.json("trace-export p");
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let highest = events.filter(|event| event["name"] == "highest in each interval");
    let highest: Vec<i64> = highest.filter_map(|event| event["args"]["bytes"].as_i64()).collect();
    assert_eq!(highest.iter().max(), Some(&2_100_000));
    // The program then sleeps, and holds only its cache.
    assert!(highest.contains(&200_000), "{highest:?}");
}

#[test]
fn lost_blocks_are_those_that_nothing_points_to() {
    let s = built("$P/lost.c");
    assert_eq!(s.succeeds("native-alloc --leaks -o p ./app").stderr, "");
    let lost = [
        ("lost_alone", 3, 3000),
        ("lost_by_ended_thread", 1, 88),
        ("lost_large", 1, 1 << 20),
        ("lost_ring", 2, 80),
        ("lost_with_its_holder", 1, 77),
    ];
    assert_leaves(&s, "lost", &lost);
}

#[test]
fn a_clean_cpp_program_passes_a_gate_of_zero() {
    let source = r#"#include <iostream>
        #include <map>
        #include <thread>
        auto *names = new std::map<int, std::string>;
        int main() {
            std::thread([] { (*names)[1] = std::string(100, 'x'); }).join();
            try { names->at(2); } catch (std::exception &error) { std::cout << error.what(); }
        }"#;
    let s = Scratch::with(&[("a.cpp", &source)]);
    s.ok("c++ -O2 -pthread a.cpp -o app; native-alloc --leaks ./app | pprof-check --max-total 0");
}

#[test]
fn a_program_that_dies_before_the_scan_is_not_clean() {
    let s = built("$P/endings.c");
    for how in ["crash", "kill"] {
        s.run(&format!("ulimit -c 0; native-alloc --leaks -o p ./app {how}"));
        says(&s.ok("pprof-top p"), &["incomplete", "leaks were not looked for"]);
    }
    // The shell hides the death from the recorder's status.
    s.ok("native-alloc --leaks -o p -- sh -c './app kill; true'");
    s.fails("pprof-check --max-total 1MB p", &["leaks were not looked for"]);
    // `_exit` is an orderly end. The last of the 100 blocks is still held.
    assert_eq!(s.run("native-alloc --leaks -o p ./app exit").status, 3);
    assert_leaves(&s, "lost", &[("before", 99, 990)]);
}

#[test]
fn a_heap_that_exec_replaces_is_said_to_be_unscanned() {
    let source = "#include <stdlib.h>\n#include <unistd.h>
        void *volatile sink;
        int main(int argc, char **argv) { sink = malloc(60); sink = NULL; execv(argv[1], argv + 1); }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O2 a.c -o app");
    let replaced = s.succeeds("native-alloc --leaks -o p ./app /bin/true");
    says(&replaced.stderr, &["a process called exec", "not counted"]);
    assert_eq!(s.succeeds("native-alloc --leaks -o p ./app missing").stderr, "");
    assert_leaves(&s, "lost", &[("main", 1, 60)]);
}

#[test]
fn a_block_that_another_thread_is_moving_still_holds_its_pointers() {
    let source = "#include <pthread.h>\n#include <stdlib.h>
        void **volatile table;
        volatile int rounds;
        void *resize(void *unused) {
            table = calloc(1000, 8);
            for (int i = 0; i < 1000; i++) table[i] = malloc(8);
            for (;; rounds++) table = realloc(table, 8000 + rounds % 2 * (1 << 20));
        }
        int main(void) { pthread_t thread; pthread_create(&thread, NULL, resize, NULL); while (rounds < 100); }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O2 -pthread a.c -o app; for run in {1..10}; do native-alloc --leaks ./app | pprof-check --max-total 0; done");
}

#[test]
fn large_blocks_with_pointers_only_into_their_middle_are_noted() {
    let source = "#include <stdlib.h>
        char *volatile held[5];
        __attribute__((noipa)) void hold(void) {
            held[0] = (char *)malloc(3000000) + 2000000;
            held[2] = malloc(4000000), held[1] = held[2] + 2000000;
            held[3] = (char *)malloc(5000000) + 64;
            held[4] = (char *)malloc(60000) + 30000;
        }
        int main(void) { hold(); }";
    let s = Scratch::with(&[("a.c", &source)]);
    let ran = s.succeeds("cc -O2 a.c -o app; native-alloc --leaks -o p ./app");
    says(&ran.stderr, &["3000000 more bytes are possibly lost, in 1 large block;"]);
    s.ok("pprof-check --max-total 0 p");
}

#[test]
fn a_number_over_half_of_a_stale_pointer_hides_no_leak() {
    let source = "#include <stdlib.h>
        volatile unsigned long sink, half;
        __attribute__((noipa)) void lose(void) {
            for (int i = 0; i < 45; i++) {
                sink = (unsigned long)malloc(100000000);
                if (sink >> 32 != (sink + 100000000) >> 32) half = (sink >> 32) + 1;
            }
            sink = 0;
        }
        int main(void) {
            lose();
            volatile unsigned long slots[] = { half << 32, half << 32 | 7 };
            exit(0);
        }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O2 a.c -o app; native-alloc --leaks -o p ./app");
    assert_leaves(&s, "lost", &[("lose", 45, 4_500_000_000)]);
}

#[test]
fn a_forked_child_is_scanned_for_its_own_blocks() {
    let source = "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>
        void *volatile *volatile table, *volatile sink;
        __attribute__((noipa)) void keep(void) { table[3] = malloc(50); }
        __attribute__((noipa)) void lose(void) { sink = malloc(60); sink = malloc(70); }
        int main(void) { table = calloc(8, 8); if (fork()) wait(NULL); else keep(), lose(); }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O2 a.c -o app; native-alloc --leaks -o p ./app");
    assert_leaves(&s, "lost", &[("lose", 1, 60)]);
}

#[test]
fn a_table_that_is_freed_keeps_none_of_its_rows() {
    let source = "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>
        void *volatile *volatile rows, *volatile buffer, *volatile spare;
        __attribute__((noipa)) void lose(void) { for (int i = 10; i < 990; i++) rows[i] = malloc(1000); }
        __attribute__((noipa)) void reuse(char how) {
            if (how == 'g') buffer = realloc(buffer, 8000);
            if (how == 'n') spare = realloc(spare, 8000);
        }
        int main(int argc, char **argv) {
            buffer = malloc(16);
            if (argv[1][0] != 'c') rows = calloc(1000, 8);
            if (argc > 2 && fork()) return wait(NULL), 0;
            if (!rows) rows = calloc(1000, 8);
            lose(), free((void *)rows), rows = 0, reuse(argv[1][0]);
        }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O2 a.c -o app");
    for words in ["grow", "new", "childs fork", "parents fork"] {
        s.ok(&format!("native-alloc --leaks --retained -o p ./app {words}"));
        assert_leaves(&s, "lost", &[("lose", 980, 980_000)]);
    }
    // The parent still has the table that its child has freed.
    assert_eq!(s.top("pprof-top --sample-type inuse_space p")["main"].0, 8016);
}

#[test]
fn realloc_keeps_what_a_program_has_put_beyond_its_size() {
    let source = "#include <malloc.h>\n#include <string.h>
        int main(void) {
            mallopt(M_MMAP_THRESHOLD, 0), mallopt(M_TOP_PAD, 0);
            for (size_t size = 1; size < 300000; size += size / 2 + 1) {
                char *block = malloc(size);
                size_t usable = malloc_usable_size(block);
                block = realloc(memset(block, 7, usable), 400000);
                if (block[usable - 1] != 7) return 1;
                free(block);
            }
        }";
    Scratch::with(&[("a.c", &source)]).ok("cc a.c -o app; native-alloc --leaks -o p ./app");
}

#[test]
fn the_blocks_of_a_pool_count_in_place_of_its_chunks() {
    let source = "#include <stdlib.h>
        struct Pool { char *next; } pool;
        void *volatile sink;
        __attribute__((noipa)) void *take(struct Pool *pool, double weight, size_t size) {
            if (!pool->next) pool->next = malloc(1 << 16);
            return weight == 0.5 ? (pool->next += size) - size : NULL;
        }
        __attribute__((noipa)) void give(struct Pool *pool, void *block) { sink = block; }
        __attribute__((noipa)) void keep(void) { for (int i = 0; i < 10; i++) sink = take(&pool, 0.5, 3); }
        __attribute__((noipa)) void borrow(void) { give(&pool, take(&pool, 0.5, 100)); sink = NULL; }
        int main(void) { keep(); borrow(); }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok(
        "cc -O2 a.c -o app; native-alloc --retained --alloc-fn take:1 --free-fn give:1 -o p ./app",
    );
    assert_leaves(&s, "alloc", &[("borrow", 1, 100), ("keep", 10, 30)]);
    assert_leaves(&s, "inuse", &[("keep", 10, 30)]);
    s.fails(
        "native-alloc --alloc-fn typo ./app | pprof-check --max-total 1MB",
        &["no function typo"],
    );
}

#[test]
fn what_a_thread_held_is_lost_once_it_is_joined_or_detached() {
    let s = built("-pthread $P/ended_threads.c -ldl");
    s.ok("cc -shared -fPIC -DPLUGIN $FIXTURES/programs/ended_threads.c -o plugin.so");
    assert_eq!(s.json("native-alloc --leaks ./app | pprof-top --json")["total"], 54_321);
}

#[test]
fn a_heap_that_explains_little_of_the_memory_passes_no_gate() {
    let s = built("-pthread $P/touches.c");
    for flag in ["--retained", "--peak", "--leaks"] {
        let ran = s.succeeds(&format!("native-alloc {flag} -o p ./app keep_60 heap_20"));
        says(&ran.stderr, &["--resident"]);
        s.fails("pprof-check --max-total 1GB p", &["incomplete"]);
        assert_eq!(
            s.succeeds(&format!("native-alloc {flag} -o p ./app heap_20 grow_64")).stderr,
            ""
        );
    }
}

#[test]
fn a_function_that_cannot_be_seen_is_not_shown_to_be_absent() {
    let source = "#include <string.h>
        char *volatile sink;
        __attribute__((noipa)) void hot(char *text) { sink = strdup(text); }
        int main(int argc, char **argv) { hot(argv[0]); return 0; }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O2 a.c -o app; strip app -o bare; native-alloc -o p ./app; native-alloc -o q ./bare");
    s.ok("pprof-check --max cold=0 p");
    s.fails("pprof-check --max strdup=0 p", &["--keep-allocator-frames"]);
    s.fails("pprof-check --max hot=0 q", &["no names"]);
    s.write("w", "_start;wasm-function[7] 9");
    s.fails("folded-import w | pprof-check --max hot=0", &["no names"]);
}
