//! moarvm-record, with the real Rakudo.

use crate::support::{Scratch, data, says};

#[test]
fn scripts_code_and_compilation_are_recorded() {
    let s = Scratch::with(&[
        ("lib/Oven.rakumod", &"unit module Oven;\nsub bake($n) is export { $n * $n }\n"),
        ("app.raku", &"use Oven;\nbake($_) for ^@*ARGS[0];\nsay @*ARGS[1];\n"),
    ]);
    let ran = s.succeeds("moarvm-record -I lib app.raku 321 -o > app.sql");
    says(&ran.stderr, &["-o\n"]);
    let sql =
        "SELECT sum(entries) FROM calls JOIN routines r ON r.id = routine_id WHERE name = 'bake'";
    assert_eq!(s.ok(&format!("sqlite3 db < app.sql; sqlite3 db \"{sql}\"")), "321\n");
    says(&s.ok(&format!("moarvm-stats app.sql --query \"{sql}\"")), &["321"]);
    let code = "sub twice($n) { $n + $n }; twice($_) for ^5000";
    says(&s.ok(&format!("moarvm-record -e '{code}' | moarvm-import | pprof-list twice")), &[code]);
    says(&s.ok("moarvm-record --compile -e 'say 1' | moarvm-stats --list files"), &["Grammar"]);
    s.fails("moarvm-record -e 'die 1' | moarvm-import | pprof-check --max-total 9s", &["status 1"]);
    let broken = s.run("moarvm-record -e 'say (' -o broken.sql");
    assert_eq!((broken.status, s.path("broken.sql").exists()), (1, false));
    s.fails("moarvm-import app.raku > p", &["moarvm-record"]);
}

#[test]
fn threads_that_moarvm_has_dropped_make_the_profile_incomplete() {
    let (s, moarvm) = (Scratch::new(), data().join("moarvm").display().to_string());
    let gate = format!("moarvm-import {moarvm}/joined.sql.gz | pprof-check --max-total 99s");
    s.fails(&gate, &["incomplete", "3 threads"]);
    says(&s.succeeds(&format!("moarvm-stats {moarvm}/joined.sql.gz")).stderr, &["has dropped"]);
    for whole in ["threads.sql.gz", "threads.json.gz", "square.sql.gz"] {
        assert_eq!(s.succeeds(&format!("moarvm-import {moarvm}/{whole} -o p")).stderr, "");
    }
}
