//! The page of pprof-html in Chromium. Each view must have the numbers of the pipeline that it shows.

use serde_json::{Value, json};

use crate::support::{Scratch, data, says};

fn views(s: &Scratch, steps: &str) -> Vec<Value> {
    let seen = s.json(&format!("node $TESTS/peers/html.cjs page.html {steps}"));
    assert_eq!(seen["faults"], json!([]));
    seen["views"].as_array().unwrap().clone()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value}"))
}

fn agrees_with_its_pipeline(s: &Scratch, view: &Value) {
    let pipeline = view["pipeline"].as_str().unwrap();
    if list(&view["rows"]).is_empty() {
        let report = s.json(&format!("{pipeline} --min-percent 0 --json"));
        assert!(list(&view["boxes"]).len() > 1, "{view}");
        for it in &list(&view["boxes"])[1..] {
            let is_same = |frame: &Value| {
                json!([frame["name"], frame["depth"].as_i64().unwrap() + 1, frame["cum"]]) == *it
            };
            assert!(list(&report["tree"]).iter().any(is_same), "{pipeline}: {it}");
        }
        return;
    }
    let report = s.json(&format!("{pipeline} -n 0 --json"));
    assert_eq!(view["total"], report["total"], "{pipeline}");
    for row in list(&view["rows"]) {
        let theirs = list(&report["rows"]).iter().find(|it| it["name"] == row[0]);
        let theirs = theirs.unwrap_or_else(|| panic!("{pipeline}: {row}"));
        assert_eq!(row[1], json!([theirs["flat"], theirs["cum"]]), "{pipeline}: {row}");
    }
    let filters = pipeline.replace("--sort cum", "");
    let peek = filters.replace("pprof-top", "pprof-peek .");
    let report = s.json(&format!("{peek} --json"));
    let chosen = list(&report["functions"]).iter().find(|it| it["name"] == view["chosen"]).unwrap();
    for side in ["callers", "callees"] {
        let mut theirs: Vec<Value> =
            list(&chosen[side]).iter().map(|it| json!([it["name"], [it["value"]]])).collect();
        let mut ours = list(&view[side]).to_vec();
        [&mut theirs, &mut ours].into_iter().for_each(|it| it.sort_by_key(Value::to_string));
        assert_eq!(ours, theirs, "{pipeline}");
    }
}

#[test]
fn every_view_has_the_numbers_of_the_reports() {
    let s = Scratch::new();
    s.ok("perf-import --timeline 20ms $FIXTURES/perf/json.perf.gz | demangle > p; pprof-html p > page.html");
    let steps = "key=s 'click=#view tr:nth-child(9) button' key=ArrowDown key=f 'click=.callees button' key=i \
        click=#strip key=2 key=v back back back back reload 'choose=#column=samples'";
    let seen = views(&s, steps);
    seen.iter().for_each(|view| agrees_with_its_pipeline(&s, view));
    says(seen[9]["pipeline"].as_str().unwrap(), &["--focus", "--ignore", "--from", "--reverse"]);
    assert_eq!([&seen[13], &seen[14]], [&seen[5], &seen[5]]);

    let labelled = data().join("corpus/pprof/parca-labels.pb.gz");
    s.ok(&format!("cp {} p; pprof-html p > page.html", labelled.display()));
    let seen = views(&s, "click=#label key=ArrowDown key=Enter");
    seen.iter().for_each(|view| agrees_with_its_pipeline(&s, view));
    says(seen[3]["pipeline"].as_str().unwrap(), &["--tag-focus"]);
}

#[test]
fn names_are_text_and_a_narrow_window_has_room() {
    let name = "<img src=x onerror=alert(1)>'\"$(x)&amp __proto__";
    let s = Scratch::with(&[("a", &format!("main;{name} 7\nmain;__proto__ 3\n"))]);
    s.ok("folded-import a > p; pprof-merge --skip-bad p a -o q; pprof-html q > page.html");
    let seen = s.json("WIDTH=360 node $TESTS/peers/html.cjs page.html key=f key=2");
    assert_eq!(seen["faults"], json!([]));
    for view in list(&seen["views"]) {
        agrees_with_its_pipeline(&s, view);
        assert_eq!((&view["chosen"], &view["overflows"]), (&name.into(), &false.into()));
        says(view["marks"].as_str().unwrap(), &["incomplete"]);
    }
}

#[test]
fn a_diff_has_its_means_and_its_noise() {
    let s = Scratch::new();
    for (run, noise) in [-20, 10, 0, 20, -10].into_iter().enumerate() {
        for (side, slow) in [("old", 1000), ("new", 1500)] {
            s.write(
                "a",
                format!("main;slow {}\nmain;same {}\nmain;rest 3000\n", slow + noise, 2000 - noise),
            );
            s.ok(&format!("folded-import a -o {side}{run}"));
        }
    }
    s.ok("pprof-diff --base old? --new new? | pprof-html > page.html");
    let view = &views(&s, "")[0];
    assert_eq!(view["rows"][0], json!(["slow", [1000, 1500, 500, 500]]));
    assert_eq!((&view["verdicts"][0], &view["total"]), (&"worse".into(), &500.into()));
    assert!(!list(&view["verdicts"])[1..].contains(&"worse".into()));
}

#[test]
fn the_keyboard_is_never_lost() {
    let s = Scratch::with(&[("a", &" 50\nmain;a 30\nmain;b;c 20\nmain;d -5\n")]);
    s.ok("mkdir in; folded-import a > in/p; pprof-html in/p > page.html");
    let seen = views(
        &s,
        "key=ArrowDown key=i key=ArrowDown key=/ type=b key=Enter key=2 key=ArrowDown key=ArrowDown key=f",
    );
    seen[..4].iter().for_each(|view| agrees_with_its_pipeline(&s, view));
    assert_eq!(
        [2, 3, 8, 9].map(|at| seen[at]["chosen"].as_str().unwrap()),
        ["c", "d", "main", "b"]
    );
    says(seen[10]["pipeline"].as_str().unwrap(), &["--focus '^b$' in/p", "--ignore '^a$'"]);
}
