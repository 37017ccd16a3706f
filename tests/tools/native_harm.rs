//! `native-alloc` leaves its program as it is, and says what it could not follow.

use crate::native_alloc::built;
use crate::native_heap::assert_leaves;
use crate::support::{FRAME_LAYOUTS, Job, Scratch, says, wait_until};

#[test]
fn a_walk_stops_at_the_end_of_a_switched_stack() {
    // The unwind tables of `enter` lead above the new stack, where nothing is readable.
    let source = r#"#include <stdlib.h>
        #include <sys/mman.h>
        void *volatile sink;
        __attribute__((noipa, used)) void task(void) { sink = malloc(10); }
        __attribute__((noipa)) void enter(char *top) {
            volatile char frame[512] = {0};
        #ifdef __aarch64__
            register char *first __asm__("x0") = top;
            __asm__ volatile("mov x19, sp; mov sp, %0; bl task; mov sp, x19"
                : "+r"(first) : : "x1", "x2", "x3", "x19", "x30", "memory");
        #else
            __asm__ volatile("mov %%rsp, %%rbx; mov %0, %%rsp; call task; mov %%rbx, %%rsp"
                : "+D"(top) : : "rax", "rbx", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "memory");
        #endif
        }
        int main(void) {
            char *stack = mmap(NULL, 1 << 17, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(stack, 1 << 16, PROT_READ | PROT_WRITE);
            enter(stack + (1 << 16));
        }"#;
    let s = Scratch::with(&[("a.c", &source)]);
    let ran = s.succeeds("cc -O2 a.c -o app; native-alloc -o p ./app");
    says(&ran.stderr, &["100% of the total is in stacks that end in (unknown callers)"]);
    assert_eq!(s.ok("folded-export p"), "(unknown callers);enter;task 10\n");
}

#[test]
fn stacks_that_differ_only_in_their_outer_frames_are_told_apart() {
    // `left` and `right` have frames of one size, so `leaf` is at the same place under both.
    let source = "#include <alloca.h>\n#include <stdlib.h>
        void *volatile sink;
        #define STEP(name, body) __attribute__((noipa)) void name(int n) { body; sink = NULL; }
        STEP(leaf, sink = malloc(n))
        STEP(middle, sink = alloca(n * 16); leaf(n))
        STEP(left, middle(n))
        STEP(right, middle(n))
        int main(void) { for (int i = 0; i < 300; i++) (i % 3 ? left : right)(1 + i / 150); }";
    let s = Scratch::with(&[("a.c", &source)]);
    for flags in FRAME_LAYOUTS {
        s.ok(&format!("cc -O2 {flags} a.c -o app; native-alloc -o p ./app"));
        says(
            &s.ok("folded-export p"),
            &["main;left;middle;leaf 300\n", "main;right;middle;leaf 150\n"],
        );
    }
}

#[test]
fn the_program_outlives_a_killed_recorder() {
    // The recorder's parent is `sleep`, which does not collect it.
    let script =
        "kill -KILL $PPID; while [ -e /proc/$PPID/exe ]; do :; done; ls > listed; echo > done";
    let s = Scratch::with(&[("script", &script)]);
    let _job = Job::start(&s, "native-alloc -o p sh script 2> errors & exec sleep 100");
    wait_until(|| s.path("done").exists());
    says(&s.ok("cat listed"), &["script"]);
}

#[test]
fn what_cannot_be_followed_marks_the_profile() {
    let s = built("-static $P/peak.c");
    s.ok("cc $FIXTURES/programs/peak.c -o dynamic");
    for (script, words) in [
        ("./app; true", "./app ran without being recorded"),
        ("env -i ./dynamic", "./dynamic ran without being recorded"),
        ("mkfifo gate; (read line < gate) > /dev/null 2>&1 &", "left processes running"),
    ] {
        says(&s.succeeds(&format!("native-alloc -o p -- sh -c '{script}'")).stderr, &[words]);
        s.fails("pprof-check --max-total 1GB p", &["incomplete", words]);
    }
    s.ok("echo > gate");
    s.ok("native-alloc -- sh -c './missing; env ./dynamic; true' | pprof-check --max-total 1GB");
}

#[test]
fn a_child_whose_main_thread_has_ended_still_runs() {
    let source = r#"#include <fcntl.h>
        #include <pthread.h>
        #include <unistd.h>
        int ready[2];
        void *rest(void *first) { pthread_join((pthread_t)first, 0); close(ready[1]); _exit(open("gate", O_RDONLY)); }
        int main(void) {
            pthread_t thread;
            if (pipe(ready) || fork()) { close(ready[1]); return read(ready[0], &thread, 1); }
            close(1), close(2), pthread_create(&thread, 0, rest, (void *)pthread_self()), pthread_exit(0);
        }"#;
    let s = Scratch::with(&[("a.c", &source)]);
    let ran =
        s.succeeds("cc -pthread a.c -o app; mkfifo gate; native-alloc -o p ./app; echo -n > gate");
    says(&ran.stderr, &["left processes running"]);
}

const HOST: &str = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdlib.h>
    __attribute__((noipa)) void *lend(void) { return (char *)malloc(7777) + 1; }
    int main(void) {
        void (*work)(void *) = dlsym(dlopen(\"./plugin.so\", RTLD_NOW | RTLD_DEEPBIND), \"work\");
        work((char *)lend() - 1);
    }";

#[test]
fn a_plugin_is_counted_whichever_allocator_it_binds_to() {
    let plugin = "#include <stdlib.h>\nvoid *volatile sink;
        void work(void *lent) { free(lent); for (int i = 0; i < 10; i++) sink = malloc(1000); }";
    let s = Scratch::with(&[("host.c", &HOST), ("plugin.c", &plugin)]);
    for allocator in ["", "$FIXTURES/programs/own_malloc.c -fno-builtin"] {
        s.ok(&format!(
            "cc -O2 host.c -ldl -o app; cc -O2 -shared -fPIC plugin.c {allocator} -o plugin.so"
        ));
        assert_eq!(s.succeeds("native-alloc --retained -o p ./app").stderr, "");
        let rows = s.top("pprof-top p");
        assert_eq!((rows["work"].0, rows.get("lend")), (10_000, None), "{allocator}");
    }
}

#[test]
fn an_exception_passes_a_hooked_function_that_begins_with_a_call() {
    let source = r#"extern "C" void *refuse() { throw 7; }
        extern "C" void *take(unsigned long);
        #ifdef __aarch64__
        asm(".globl take; .type take, %function; take: .cfi_startproc; str x30, [sp, -16]!;"
            ".cfi_def_cfa_offset 16; .cfi_offset 30, -16; bl refuse; ldr x30, [sp], 16;"
            ".cfi_def_cfa_offset 0; .cfi_restore 30; ret; .cfi_endproc; .size take, . - take");
        #else
        asm(".globl take; .type take, @function; take: .cfi_startproc; push %rax; .cfi_def_cfa_offset 16;"
            "call refuse; pop %rcx; .cfi_def_cfa_offset 8; ret; .cfi_endproc; .size take, . - take");
        #endif
        int main() { try { take(5); } catch (int number) { return number; } }"#;
    let s = Scratch::with(&[("a.cpp", &source)]);
    assert_eq!(s.run("c++ a.cpp -o app; native-alloc --alloc-fn take -o p ./app").status, 7);
}

#[test]
fn a_function_that_loops_to_its_first_instruction_is_not_hooked() {
    // Each turn would nest the hook's frame, until the stack overflows.
    let source = r#"void *take(long);
        #ifdef __aarch64__
        #define BODY "1: subs x0, x0, 1; b.ne 1b; ret;"
        #else
        #define BODY "1: sub $1, %rdi; nop; nop; jne 1b; mov %rdi, %rax; ret;"
        #endif
        asm(".globl take; .type take, %function; take:" BODY ".size take, . - take");
        int main(void) { return take(1000000) != 0; }"#;
    let s = Scratch::with(&[("a.c", &source)]);
    let ran = s.run("cc a.c -o app; native-alloc --alloc-fn take -o p ./app");
    assert_eq!((ran.status, s.path("p").exists()), (125, false), "{ran:?}");
    says(&ran.stderr, &["cannot be hooked: no jump can be put at the start of take"]);
}

#[test]
fn the_leaf_is_the_programs_own_function() {
    let source = r#"#include <cstdlib>
        void *volatile sink;
        extern "C" __attribute__((noipa)) void mi_parse_row() { sink = malloc(1000); }
        extern "C" __attribute__((noipa)) void fail() { throw 1; }
        int main() { mi_parse_row(); try { fail(); } catch (int) {} }"#;
    let s = Scratch::with(&[("a.cpp", &source)]);
    s.ok("c++ -O1 a.cpp -o app; native-alloc -o kept --keep-allocator-frames ./app");
    s.ok("native-alloc ./app | pprof-filter --focus '^main$' -o p");
    // The C++ ABI puts a header of 128 bytes before the exception.
    assert_leaves(&s, "alloc", &[("fail", 1, 132), ("mi_parse_row", 1, 1000)]);
    says(&s.ok("folded-export kept"), &["main;fail;__cxa_allocate_exception 132"]);
}

#[test]
fn a_seccomp_filter_ends_the_recording_only_if_it_forbids_our_calls() {
    let source = "#include <linux/filter.h>\n#include <linux/seccomp.h>\n#include <stdlib.h>
        #include <sys/prctl.h>\n#include <sys/syscall.h>\n#include <unistd.h>
        void *volatile sink;
        int main(int argc, char **argv) {
            struct sock_filter rules[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, argc > 1 ? SYS_gettid : SYS_reboot, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
            };
            struct sock_fprog filter = {4, rules};
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)) return 9;
            sink = malloc(123);
        }";
    let s = Scratch::with(&[("a.c", &source)]);
    assert_eq!(s.succeeds("cc a.c -o app; native-alloc --retained -o p ./app").stderr, "");
    assert_eq!(s.top("pprof-top p")["main"].0, 123);
    says(&s.succeeds("native-alloc --retained -o p ./app strict").stderr, &["seccomp filter"]);
    s.fails("pprof-check --max-total 1MB p", &["incomplete"]);
}

#[test]
fn a_recorder_inside_another_counts_once() {
    let s = Scratch::with(&[(
        "a.c",
        &"void *malloc(unsigned long); int main(void) { return !malloc(123); }",
    )]);
    s.ok("cc a.c -o app; native-alloc -o outer native-alloc -o inner ./app");
    assert_eq!(s.top("pprof-top inner")["main"].0, 123);
}
