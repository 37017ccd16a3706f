use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

fn scratch() -> Scratch {
    let profile = Pprof::folded(
        "fib#/build/src/a.c:8;fib#/build/src/a.c:8;fib#/build/src/a.c:2 6\nfib#/build/src/a.c:8^add#b.h:1 4",
    );
    let source: String = (1..=12).map(|n| format!("line {n}\r\n")).collect();
    Scratch::with(&[("p", &profile), ("work/src/a.c", &source)])
}

#[test]
fn lines_have_flat_and_cum_and_recursion_counts_once() {
    let expected = "\
samples: 10 total

fib in work/src/a.c
flat 6, cum 10 (100% of the total)
flat  cum  line  source
   .    .     1  line 1
   6    6     2  line 2
   .    .     3  line 3
            ...
   .    .     7  line 7
   .   10     8  line 8
   .    .     9  line 9
";
    assert_eq!(scratch().ok("pprof-list fib p --context 1 --source-path none:work"), expected);
}

#[test]
fn without_the_source_the_numbers_still_come() {
    let s = scratch();
    let ran = s.succeeds("pprof-list fib p");
    says(&ran.stdout, &["   6    6     2\n   .   10     8\n"]);
    says(&ran.stderr, &["cannot find /build/src/a.c", "--source-path"]);
    assert_eq!(
        s.json("pprof-list add p --json")["functions"][0]["lines"],
        serde_json::json!([{"line": 1, "flat": 4, "cum": 4, "source": null}])
    );
    s.fails("pprof-list zzz p", &["matches 'zzz'"]);
}

#[test]
fn an_unrelated_file_of_the_same_name_is_not_shown() {
    let frame = r#"{"functionName":"leaf","url":"/gone/util.js","lineNumber":0,"columnNumber":0}"#;
    let profile = format!(
        r#"{{"nodes":[{{"id":1,"callFrame":{frame}}}],"startTime":0,"endTime":9,"samples":[1],"timeDeltas":[1]}}"#
    );
    for (source, is_shown) in [("function leaf() {}", true), ("function leaflet() {}", false)] {
        let s = Scratch::with(&[("p", &profile), ("util.js", &source)]);
        assert_eq!(s.ok("v8-import p | pprof-list leaf").contains(source), is_shown);
    }
}

#[test]
fn a_source_that_was_edited_after_the_recording_is_told_of() {
    let s = scratch();
    for tool in ["pprof-list fib", "pprof-html --source"] {
        let said =
            |times: &str| s.succeeds(&format!("{times}; {tool} p --source-path work")).stderr;
        assert!(!said("touch -r work/src/a.c p").contains("changed"));
        says(&said("touch -d '1 minute ago' p"), &["work/src/a.c has changed since the profile"]);
    }
}
