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
