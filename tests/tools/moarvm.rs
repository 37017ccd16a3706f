//! `moarvm-import` and `moarvm-stats`, on a profile that is small enough to add up by eye.

use serde_json::json;

use crate::support::{Scratch, says};

const JSON: &str = include_str!("../../fixtures/formats/moarvm.json");

fn scratch() -> Scratch {
    let page = format!(
        "<script>var rawData = JSON.parse('{}');</script>",
        JSON.replace('\\', "\\\\").replace('\'', "\\'").replace('\n', "")
    );
    let s = Scratch::with(&[("json", &JSON), ("html", &page)]);
    s.ok("cp $FIXTURES/formats/moarvm.sql sql; sed 's/$/\\r/' sql > windows; moarvm-stats --db db sql; gzip -k db");
    s
}

#[test]
fn every_form_gives_the_same_figures() {
    let s = scratch();
    for form in ["sql", "windows", "json", "html", "db", "db.gz"] {
        let report = s.json(&format!("moarvm-stats --json < {form}"));
        let (top, gc) = (&report["top_routines"][0], &report["gc"]);
        let figures = json!([
            top["name"],
            top["file"],
            top["entries"],
            top["inclusive_time"],
            top["exclusive_time"],
            report["calls"]["interpreted_entries"],
            gc["collections"],
            gc["wall_time"]
        ]);
        assert_eq!(figures, json!(["don't),(;", "it's.raku", 6, 90, 50, 4, 1, 15]), "{form}");
        let rows = s.top(&format!("moarvm-import {form} | pprof-top --by line"));
        assert_eq!(
            (rows["don't),(; it's.raku:3"], rows["(block it's.raku:1) it's.raku:1"]),
            ((50_000, 90_000), (10_000, 100_000))
        );
        assert_eq!(
            s.top(&format!(
                "moarvm-import {form} | pprof-top --sample-type alloc_objects --by label:type"
            ))["O'Brien"]
                .0,
            9
        );
    }
    says(&s.ok("moarvm-stats db"), &["4 (26.67%) interpreted", "9 of 360B", "saved 3 (25.00%)"]);
    let own = s.json("moarvm-stats --json --user --routines 5 sql");
    assert_eq!(
        (own["top_routines"].as_array().unwrap().len(), &own["top_types"][0]["count"]),
        (2, &json!(6))
    );
    assert_eq!(s.json("moarvm-stats --json --file Array sql")["top_routines"][0]["name"], "push");
}

#[test]
fn sql_is_never_run_and_damage_is_named() {
    let s = scratch();
    let ran = s.succeeds(
        "sed \"2i ATTACH 'made' AS x; DROP TABLE calls;\" sql | moarvm-stats; test ! -e made",
    );
    says(&ran.stderr, &["ignored 2 statements"]);
    for (edit, words) in [
        ("head -n 13", "no END"),
        ("head -c 1000", "ends too early"),
        ("sed 's/(3,2,2,/(3,2,7,/'", "`calls.routine_id` is 7"),
        ("sed 's/(1,0,1,/(1,3,1,/'", "no tree"),
        ("sed 's/(2,3,6,2)/(2,3,6)/'", "line 11: expected `allocations.replaced`"),
        ("echo 'a;b 1' #", "folded-import"),
    ] {
        s.fails(&format!("(cat sql | {edit}\n) | moarvm-import | pprof-top"), &[words]);
    }
    s.fails("head -c 5000 db | moarvm-stats", &["stdin: SQLite"]);
}

#[test]
fn a_damaged_name_of_a_column_is_not_read_as_zeros() {
    let s = scratch();
    for form in ["sql", "db"] {
        let renamed = |old: &str, new: &str| format!("LC_ALL=C sed 's/{old}/{new}/' {form}");
        for name in ["exclusive_timf", "exclusive_tim\\xff"] {
            s.fails(
                &format!("{} | moarvm-stats", renamed("exclusive_time", name)),
                &["stdin", "`calls` has the unknown column", "lacks `exclusive_time`"],
            );
        }
        let ran = s.succeeds(&format!("{} | moarvm-stats", renamed("replaced", "replacef")));
        says(&ran.stderr, &["unknown column `replacef`", "`replaced`", "counts as 0"]);
        assert_eq!(s.succeeds(&format!("moarvm-stats {form}")).stderr, "");
    }
}

#[test]
fn a_missing_link_is_refused_and_a_missing_figure_is_said() {
    let s = scratch();
    let unlinked = "sed 's/(call_id INT, /(/; s/(2,3,6,2), (3,/(3,6,2), (/' sql";
    s.fails(&format!("{unlinked} | moarvm-stats"), &["line 11", "lacks the column `call_id`"]);
    for id in [r#""id":"2","#, r#""id":"3","#] {
        s.fails(&format!("sed 's/{id}//' json | moarvm-stats"), &["stdin", "has no `id`"]);
    }
    for (edit, column) in [
        (
            "sed 's/ count INT,//; s/(2,3,6,2), (3,3,3,1)/(2,3,2), (3,3,1)/' sql",
            "allocations.count",
        ),
        ("sed 's/exclusive_time/self_time/g' json", "calls.exclusive_time"),
        ("sed 's/\"entries/\"calls/g' html", "calls.entries"),
    ] {
        let reason = format!("`{column}` is missing or 0 in every row");
        says(&s.succeeds(&format!("{edit} | moarvm-stats")).stderr, &[&reason]);
        s.ok(&format!("{edit} | moarvm-import > stream"));
        says(&s.ok("pprof-top stream"), &["incomplete", &reason]);
    }
}

#[test]
fn the_collections_of_an_old_rakudo_are_counted_one_by_one() {
    let sql = "BEGIN;
CREATE TABLE profile(total_time INT, spesh_time INT);
CREATE TABLE gcs(time INT, retained_bytes INT, promoted_bytes INT, gen2_roots INT, full INT, cleared_bytes INT);
INSERT INTO gcs VALUES (10,0,0,0,0,0);
INSERT INTO gcs VALUES (20,0,0,0,0,0);
INSERT INTO gcs VALUES (40,0,0,0,1,0);
INSERT INTO profile VALUES (100,0);
END;
";
    let json = r#"[{},{"total_time":100,"gcs":[{"time":10},{"time":20},{"time":40,"full":1}]}]"#;
    let s = Scratch::with(&[("sql", &sql), ("json", &json)]);
    for form in ["sql", "json"] {
        let gc = &s.json(&format!("moarvm-stats --json {form}"))["gc"];
        let figures = json!([gc["collections"], gc["minor"], gc["major"], gc["wall_time"]]);
        assert_eq!(figures, json!([3, 2, 1, 70]), "{form}");
    }
}

#[test]
fn collections_lists_and_queries() {
    let s = scratch();
    let gc = s.json(
        "sed 's/^INSERT INTO gcs VALUES/& (5,0,50,2,1), (40,1,60,3,1),/' sql | moarvm-stats --json",
    )["gc"]
        .take();
    assert_eq!(
        gc["minor_pauses"],
        json!({"count": 2, "total": 20, "average": 10, "min": 5, "max": 15})
    );
    assert_eq!(gc["major_pauses"]["max"], 40);
    assert_eq!(
        s.ok("moarvm-stats --list files sql"),
        "SETTING::src/core.c/Array.rakumod\nit's.raku\n"
    );
    assert_eq!(s.ok("moarvm-stats --list names --user sql"), "don't),(;\n");
    assert_eq!(s.json("moarvm-stats --list names --line 9 --json sql"), json!(["push"]));
    let query = "moarvm-stats db --query 'SELECT sum(entries) AS n FROM calls'";
    assert_eq!(
        (s.json(&format!("{query} --json")), s.ok(query)),
        (json!([{"n": 15}]), " n\n15\n".to_owned())
    );
    for sql in [
        "DELETE FROM calls RETURNING id",
        "ATTACH \"made\" AS x",
        "VACUUM INTO \"made\"",
        "SELECT 1; DROP TABLE calls",
    ] {
        s.fails(&format!("moarvm-stats sql --query '{sql}'"), &[]);
    }
    assert!(!s.path("made").exists());
}

#[test]
fn a_recording_keeps_its_outcome_and_its_code() {
    let raku = r#"#!/bin/sh
        echo printed; sed "s/it's.raku/-e/g" sql | head -n "${LINES_KEPT:-99}" > "${1#--profile=}"; exit "${4:-0}""#;
    let s = scratch();
    s.write("raku", raku);
    let record = "chmod +x raku; moarvm-record --raku ./raku -e $'one\\ntwo\\nit\\'s three'";
    says(&s.ok(&format!("{record} | moarvm-import | pprof-list don")), &["it's three"]);
    assert_eq!(s.run(&format!("{record} -o failed 3")).status, 3);
    s.fails("moarvm-import failed | pprof-check --max-total 1s", &["status 3"]);
    s.ok("moarvm-stats --db failed.db failed");
    s.fails("moarvm-import failed.db | pprof-check --max-total 1s", &["status 3"]);
    says(&s.ok("moarvm-import failed.db | pprof-list don"), &["it's three"]);
    let cut = s.run(&format!("export LINES_KEPT=9; {record}"));
    assert_eq!((cut.status, &*cut.stdout), (125, ""));
    assert_eq!(s.run("moarvm-record gone.raku").status, 127);
    s.fails("echo 'fib 20' > a.raku; moarvm-stats a.raku", &["a Raku script", "moarvm-record"]);
}

#[test]
fn one_run_a_side_settles_calls_but_not_allocations() {
    let s = scratch();
    s.ok("moarvm-import sql -o p");
    for (column, status) in [("calls", 0), ("alloc_objects", 3)] {
        let gate = format!("pprof-diff p p | pprof-check --sample-type {column} --max-increase 5%");
        assert_eq!(s.run(&gate).status, status, "{column}");
    }
}

#[test]
fn rakudos_own_files_are_found_by_their_whole_path() {
    let s = scratch();
    s.write("lib/Array.rakumod", "wrong\n".repeat(9));
    s.write("rakudo/src/core.c/Array.rakumod", "right\n".repeat(9));
    s.write("rakudo/install/bin/raku", "");
    s.ok("moarvm-import sql -o p; mv rakudo/src/core.c .");
    assert!(!s.ok("pprof-list --source-path lib push p").contains("wrong"));
    says(&s.ok("pprof-list --source-path . push p"), &["right"]);
    says(
        &s.ok(
            "mv rakudo built; mv core.c built/src; PATH=built/install/bin:$PATH pprof-list push p",
        ),
        &["right"],
    );
}
