//! The peak and the leaks of real programs against heaptrack and valgrind, and real allocators.

use std::io::Cursor;

use crate::support::{Scratch, says};

const QUERIES: &str = "create table t(a integer primary key, b text);
    with recursive n(i) as (select 1 union all select i + 1 from n where i < 30000)
        insert into t select i, printf('%0100d', i * 7919 % 30011) from n;
    create index by_b on t(b);
    select count(*), length(group_concat(b)) from t;";

const SCRIPT: &str = "import ctypes, json
rows = [{'id': i, 'text': 'x' * (i % 2000)} for i in range(8000)]
print(len(json.loads(json.dumps(rows))))
malloc = ctypes.CDLL(None).malloc
malloc.restype = None  # Under valgrind an address fits in an int, whose copy would hide the leak.
for _ in range(10): malloc(5000)";

const ALLOCATORS: [&str; 3] = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];

fn total(s: &Scratch, column: &str) -> i64 {
    s.json(&format!("pprof-top p --json --sample-type {column}"))["total"].as_i64().unwrap()
}

fn numbers(text: &str) -> Vec<i64> {
    text.split_whitespace().map(|word| word.parse().expect(text)).collect()
}

fn is_within_a_percent(ours: i64, theirs: i64) -> bool {
    (ours - theirs).abs() * 100 <= theirs
}

/// The bytes that each stack of `p` held at the peak, largest first, with its functions.
fn stacks_at_peak(s: &Scratch) -> Vec<(i64, String)> {
    s.ok("demangle p -o named");
    let (profile, samples) = profpipe_stream::read_all(Cursor::new(s.read("named"))).unwrap();
    let column = profile.header.sample_types.iter().position(|column| column.name == "peak_space");
    let mut stacks = Vec::new();
    for sample in samples {
        let lines = sample.stack.iter().flat_map(|&location| &profile[location].lines);
        let names: Vec<&str> = lines.map(|line| &profile[profile[line.function].name]).collect();
        stacks.push((sample.values[column.unwrap()], names.join(";")));
    }
    stacks.sort_by(|a, b| b.cmp(a));
    stacks
}

/// Compares the peak and the leaks of `command`, whose largest stack passes through `holder`.
/// Returns the bytes that it loses.
fn compare(s: &Scratch, command: &str, holder: &str) -> i64 {
    let ran = s.succeeds(&format!("native-alloc --peak --temporary --leaks -o p {command}"));
    assert_eq!((ran.stdout, ran.stderr), (s.ok(command), String::new()));

    s.ok(&format!("heaptrack -o h {command}; heaptrack_print h.* --flamegraph-cost-type peak -F folded > summary"));
    let theirs = numbers(&s.ok("awk '{ print $NF }' folded | sort -rn"));
    let (ours, peak) = (stacks_at_peak(s), theirs.iter().sum());
    assert!(is_within_a_percent(total(s, "peak_space"), peak), "{peak}");
    for ((ours, stack), &theirs) in ours.iter().zip(&theirs).take(3) {
        assert!(is_within_a_percent(*ours, theirs), "{ours} and {theirs} in {stack}");
    }
    says(&ours[0].1, &[holder]);
    says(&s.ok(&format!("grep ' {}$' folded", theirs[0])), &[holder]);

    // If valgrind used an address again, a stale pointer to it could hide a leak.
    s.ok(&format!(
        "valgrind --leak-check=summary --undef-value-errors=no --freelist-vol=2000000000 --log-file=log {command}"
    ));
    let lost = numbers(&s.ok("awk '/(definitely|indirectly) lost/ { print $4 }' log | tr -d ,"));
    assert_eq!((lost.len(), total(s, "lost_space")), (2, lost.iter().sum()));
    println!("{command}: peak {} and {peak}, lost {lost:?}", total(s, "peak_space"));
    lost.iter().sum()
}

/// Follows [`compare`], for a program of one thread, since heaptrack does not tell threads apart.
fn compare_temporary_blocks(s: &Scratch) {
    let theirs = numbers(&s.ok("awk '/^temporary memory/ { print $4 }' summary"))[0];
    assert!(is_within_a_percent(total(s, "temp_objects"), theirs), "{theirs}");
}

#[test]
fn sqlite_has_heaptracks_peak_and_valgrinds_leaks() {
    let s = Scratch::with(&[("q.sql", &QUERIES)]);
    assert_eq!(compare(&s, "sqlite3 :memory: '.read q.sql' .quit", "sqlite3_step"), 0);
    compare_temporary_blocks(&s);
}

#[test]
fn python_has_heaptracks_peak_and_valgrinds_leaks() {
    let s = Scratch::with(&[("s.py", &SCRIPT)]);
    assert_eq!(compare(&s, "/usr/bin/python3 s.py", "_PyUnicode_JoinArray"), 50_000);
    compare_temporary_blocks(&s);
}

#[test]
fn threaded_cpp_has_heaptracks_peak_and_valgrinds_leaks_on_every_allocator() {
    let s = Scratch::new();
    s.ok("c++ -O1 -g -pthread $FIXTURES/programs/workers.cpp -o app");
    let lost = compare(&s, "./app", "build");
    let expected = ["alloc_objects", "peak_space"].map(|column| total(&s, column));
    for allocator in ALLOCATORS {
        s.ok(&format!("LD_PRELOAD={allocator} native-alloc --peak --leaks -o p ./app"));
        assert_eq!(total(&s, "lost_space"), lost, "{allocator}");
        // tcmalloc allocates a few small objects for itself.
        assert!((total(&s, "alloc_objects") - expected[0]).abs() < 10, "{allocator}");
        assert!(is_within_a_percent(total(&s, "peak_space"), expected[1]), "{allocator}");
    }
}

#[test]
fn blocks_at_the_borders_of_gigabytes_are_lost_or_kept_like_any_other() {
    let source = "#include <stdlib.h>
        void *volatile sink;
        __thread char *volatile vector[2], *volatile alone[2];
        __attribute__((noipa)) void lose(void) { for (int i = 0; i < 30; i++) sink = malloc(100000000); sink = 0; }
        int main(void) {
            lose();
            // These two look like the keys in jemalloc's cache, and are true pointers.
            vector[0] = aligned_alloc(128 << 20, 5000), vector[1] = vector[0] + 5000;
            alone[0] = aligned_alloc(128 << 20, 5000);
        }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O2 a.c -o app");
    for allocator in ALLOCATORS.into_iter().chain([""]) {
        s.ok(&format!("LD_PRELOAD={allocator} native-alloc --leaks -o p ./app"));
        assert_eq!(total(&s, "lost_space"), 3_000_000_000, "{allocator}");
    }
}

/// Loses 200 large blocks and 1,000 small ones, in a forked child if it has an argument.
const LOSES_BLOCKS: &str = "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>
    void *volatile sink;
    __attribute__((noipa)) void lose(int count, int size) { while (count--) sink = malloc(size); sink = 0; }
    int main(int argc, char **argv) {
        if (argc > 1 && fork()) wait(NULL); else lose(200, 1000000), lose(1000, 64);
    }";

#[test]
fn the_records_of_a_static_jemalloc_hide_no_leak() {
    let s = Scratch::with(&[("a.c", &LOSES_BLOCKS)]);
    s.ok("cc -O2 -pthread a.c -l:libjemalloc_pic.a -lm -ldl -o app");
    assert_eq!(s.succeeds("native-alloc --leaks -o p ./app").stderr, "");
    assert_eq!(total(&s, "lost_objects"), 1200);
}

#[test]
fn the_records_of_a_stripped_shared_jemalloc_hide_no_leak() {
    let s = Scratch::with(&[("a.c", &LOSES_BLOCKS)]);
    // Without the C++ library, nothing allocates before jemalloc's constructor runs.
    s.ok("cc -shared -s -pthread -Wl,-u,malloc -l:libjemalloc_pic.a -lm -ldl -o libjemalloc.so.2");
    s.ok("cc -O2 a.c -o app");
    let ran = s.succeeds("LD_PRELOAD=./libjemalloc.so.2 native-alloc --leaks -o p ./app");
    assert_eq!((ran.stderr, total(&s, "lost_objects")), (String::new(), 1200));
}

#[test]
fn a_stripped_static_jemalloc_gets_a_warning() {
    let s = Scratch::with(&[("a.c", &LOSES_BLOCKS)]);
    s.ok("cc -O2 -s -pthread a.c -l:libjemalloc_pic.a -lm -ldl -o app");
    let ran = s.succeeds("native-alloc --leaks -o p ./app");
    says(&ran.stderr, &["jemalloc is linked in without its symbols"]);
}

#[test]
fn a_forked_child_has_all_its_leaks() {
    let s = Scratch::with(&[("a.c", &LOSES_BLOCKS)]);
    s.ok("cc -O2 a.c -o app");
    for allocator in ALLOCATORS.into_iter().chain([""]) {
        let ran =
            s.succeeds(&format!("LD_PRELOAD={allocator} native-alloc --leaks -o p ./app fork"));
        assert_eq!((&*ran.stderr, total(&s, "lost_objects")), ("", 1200), "{allocator}");
    }
}

#[test]
fn the_allocators_own_entry_points_count_even_if_it_is_loaded_later() {
    let source = "#include <dlfcn.h>\n#include <stddef.h>
        void *volatile sink;
        __attribute__((noipa)) void work(void *(*take)(size_t, int), void (*give)(void *, int)) {
            for (int i = 0; i < 10; i++) give(take(300, 0), 0);
            sink = take(50, 0);
        }
        int main(int argc, char **argv) {
            void *library = dlopen(argv[1], RTLD_NOW);
            work(dlsym(library, argv[2]), dlsym(library, argv[3]));
        }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O2 a.c -ldl -o app");
    let functions = ["mallocx dallocx", "tc_malloc tc_free", "mi_malloc mi_free"];
    for (allocator, functions) in ALLOCATORS.into_iter().zip(functions) {
        for preloaded in [allocator, ""] {
            // jemalloc's thread-local storage is too large for the room that the loader leaves.
            let room = "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384";
            let command = format!("native-alloc --retained -o p ./app {allocator} {functions}");
            assert_eq!(s.succeeds(&format!("{room} LD_PRELOAD={preloaded} {command}")).stderr, "");
            let bytes =
                |column: &str| s.top(&format!("pprof-top p --sample-type {column}"))["work"].0;
            assert_eq!([bytes("alloc_space"), bytes("inuse_space")], [3050, 50], "{allocator}");
        }
    }
}

#[test]
fn a_block_that_jemalloc_resizes_in_place_has_its_new_size() {
    let source = "#include <stdlib.h>
        size_t xallocx(void *, size_t, size_t, int);
        void *volatile block;
        int main(void) { block = malloc(100); xallocx(block, 110, 0, 0); xallocx(block, 5000, 0, 0); }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O2 a.c -l:libjemalloc.so.2 -o app; native-alloc --retained -o p ./app");
    // The block is in the size class of 112 bytes, so only the first call succeeds.
    assert_eq!(s.top("pprof-top p")["main"].0, 110);
}

#[test]
fn redis_runs_unchanged_with_its_jemalloc() {
    let session = "timeout 100 \"$@\" redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes > log &
        ask() { redis-cli -s socket \"$@\"; }
        for try in $(seq 600); do ask ping &> /dev/null && break; sleep 0.05; done
        ask debug populate 50000
        ask eval 'for i = 1, 20000 do redis.call(\"hset\", \"h\" .. i % 99, i, i * i) end' 0
        ask debug digest
        ask info memory | tr -d '\\r' > memory
        ask shutdown nosave
        wait $!";
    let s = Scratch::with(&[("session", &session)]);
    let alone = s.ok("bash -e session");
    let recorded = s.succeeds("bash -e session native-alloc --peak --leaks -o p");
    assert_eq!((recorded.stdout, recorded.stderr), (alone, String::new()));
    says(&s.ok("cat memory"), &["mem_allocator:jemalloc"]);
    // redis counts the sizes that jemalloc rounds up to, and not what its libraries allocate.
    let theirs = numbers(&s.ok("sed -n 's/^used_memory://p' memory"))[0];
    let ours = total(&s, "peak_space");
    assert!((theirs * 3 / 4..theirs * 5 / 4).contains(&ours), "{ours} and {theirs}");
}

#[test]
fn fibers_of_boost_context_are_counted() {
    let s = Scratch::new();
    s.ok("c++ -O2 -pthread $FIXTURES/programs/coroutines.cpp -lboost_context -o app");
    assert_eq!(s.ok("native-alloc --leaks -o p ./app"), "done\n");
    let rows = s.top("pprof-top p --sample-type alloc_space");
    assert_eq!([rows["in_fiber"].0, rows["outside"].0], [200_000, 20_000]);
    assert_eq!(total(&s, "lost_space"), 0);
}

#[test]
fn a_child_that_is_linked_with_musl_is_recorded() {
    let s = Scratch::new();
    s.ok("musl-gcc -O2 $FIXTURES/programs/peak.c -o app");
    s.ok("native-alloc --peak --leaks -o p -- sh -c './app; true'");
    let rows = s.top("pprof-top p --sample-type peak_space");
    assert_eq!([rows["spike"].0, rows["cache"].0], [2_000_000, 100_000]);
    s.ok("pprof-check --max-total 0 --sample-type lost_space p");
}
