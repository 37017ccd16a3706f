//! The flags that make C++ and Rust profiles readable.

use crate::support::{Scratch, rows};

const STACKS: &str = "\
main;void app::fill<int>(std::vector<int>&);std::vector<int>::push_back(int const&);operator new(unsigned long);malloc 30
main;void app::fill<char>(std::vector<char>&);free 10
main;bool app::operator< <int>(app::Key<int> const&, app::Key<int> const&) 5
main;std::sort<int*>(int*, int*) 55
";

#[test]
fn short_names_join_instances_and_leave_operators_whole() {
    let s = Scratch::with(&[("f", &STACKS)]);
    let found = s.top("folded-import f | demangle --short | pprof-top");
    assert_eq!(
        [found["app::fill"], found["app::operator<"], found["std::sort"]],
        [(0, 40), (5, 5), (55, 55)]
    );
    assert_eq!(
        s.ok("echo 'in _ZNSt6vectorIiSaIiEE9push_backERKi.' | demangle --text --short"),
        "in std::vector::push_back.\n"
    );
}

#[test]
fn the_standard_library_is_charged_to_its_caller() {
    let s = Scratch::with(&[("f", &STACKS)]);
    assert_eq!(
        s.top("folded-import f | pprof-filter --hide-stdlib | demangle --short | pprof-top"),
        rows(&[("main", 55, 100), ("app::fill", 40, 40), ("app::operator<", 5, 5)])
    );
}

#[test]
fn memory_management_is_ranked_by_its_callers() {
    let s = Scratch::with(&[("f", &STACKS)]);
    let script = "folded-import f | demangle --short | pprof-top --mem-callers";
    assert_eq!(s.top(script), rows(&[("app::fill", 40, 40)]));
    assert_eq!(s.json(&format!("{script} --json"))["total"], 100);
}

#[test]
fn inlined_functions_can_be_left_out() {
    let s = Scratch::with(&[(
        "t",
        &"a 1 1.000000: 1 x: \n\t10 inner (inlined)\n\t10 outer (/a)\n\t20 main (/a)\n\n",
    )]);
    assert_eq!(s.top("perf-import t | pprof-top")["inner"], (1, 1));
    assert_eq!(
        s.top("perf-import t | pprof-filter --no-inlines | pprof-top"),
        rows(&[("outer", 1, 1), ("main", 0, 1)])
    );
}
