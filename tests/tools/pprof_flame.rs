use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

/// Each frame's title, with its fill, its top and its width.
fn frames(svg: &str) -> Vec<(String, String, i64, i64)> {
    let frame = |text: &str| {
        let attribute = |name: &str| {
            text.split_once(&format!(" {name}=\"")).unwrap().1.split('"').next().unwrap()
        };
        let title = text.split_once("</title>").unwrap().0.to_owned();
        (
            title,
            attribute("fill").to_owned(),
            attribute("y").parse().unwrap(),
            attribute("fg:w").parse().unwrap(),
        )
    };
    let mut frames: Vec<_> = svg.split("<title>").skip(1).map(frame).collect();
    frames.sort();
    frames
}

fn titles(svg: &str) -> Vec<String> {
    frames(svg).into_iter().map(|frame| frame.0).collect()
}

#[test]
fn frames_have_their_values_in_the_real_unit() {
    let profile = Pprof::new("space/bytes")
        .sample("main;a", &[3072], "")
        .sample("main;a b;a", &[512], "")
        .sample("", &[512], "");
    let s = Scratch::with(&[("p", &profile.finish())]);
    let expected = [
        "[no stack] (512B, 12.50%)",
        "a (3kB, 75.00%)",
        "a (512B, 12.50%)",
        "a b (512B, 12.50%)",
        "all (4kB, 100.00%)",
        "main (3.50kB, 87.50%)",
    ];
    assert_eq!(titles(&s.ok("pprof-flame p")), expected);
    assert_eq!(s.ok("pprof-flame p"), s.ok("pprof-flame p"));
    assert!(titles(&s.ok("pprof-flame p --reverse")).contains(&"a (3.50kB, 87.50%)".to_owned()));
    let wide = [
        "a (3kB, 75.00%)",
        "all (4kB, 100.00%)",
        "main (3.50kB, 87.50%)",
        "[each under 20%] (512B, 12.50%)",
    ];
    assert!(
        titles(&s.ok("pprof-flame p --min-percent 20"))
            .iter()
            .all(|title| wide.contains(&&**title))
    );
    let root_is_below = |flags: &str| {
        let frames = frames(&s.ok(&format!("pprof-flame p {flags}")));
        frames[4].2 > frames[5].2
    };
    assert!(root_is_below("") && !root_is_below("--icicle"));
}

#[test]
fn names_stay_as_they_are() {
    let text: String = ["<script>&\"", "# f 12", "g_[k]", "[u8; 4]", "\x1b"]
        .map(|name| format!("a 1 1.000000: 1 x: \n\t10 {name}\n\n"))
        .concat();
    let s = Scratch::with(&[("t", &text)]);
    let svg = s.ok("perf-import t | pprof-flame --title '<b>'");
    let names = ["# f 12", "&lt;script&gt;&amp;&quot;", "[u8; 4]", "\\u{1b}", "all", "g_[k]"];
    assert_eq!(
        titles(&svg).iter().map(|title| title.rsplit_once(" (").unwrap().0).collect::<Vec<_>>(),
        names
    );
    says(&svg, &["&lt;b&gt;"]);
}

#[test]
fn a_diff_is_red_and_blue_and_shows_what_vanished() {
    let s = Scratch::with(&[
        ("a", &Pprof::folded("gone 30\nsame 5")),
        ("b", &Pprof::folded("fresh 10\nsame 5")),
    ]);
    let frames: Vec<_> = frames(&s.ok("pprof-diff a b | pprof-flame"))
        .into_iter()
        .map(|f| format!("{} {} {}", f.0, f.1, f.3))
        .collect();
    let expected = [
        "fresh (0 → 10 samples, +10, new) rgb(255,100,100) 10",
        "gone (30 → 0 samples, -30, gone) rgb(100,100,255) 30",
        "same (5 → 5 samples, 0, +0.00%) rgb(250,250,250) 5",
    ];
    assert_eq!(frames[1..], expected);
    says(&frames[0], &["all (35 → 15 samples, -20, -57.14%)"]);
}

#[test]
fn what_cannot_be_drawn_is_an_error() {
    let s = Scratch::with(&[("zero", &Pprof::folded("a 0"))]);
    s.fails("pprof-flame zero", &["nothing to draw"]);
}

#[test]
fn negative_values_are_drawn_as_what_is_gone() {
    let s = Scratch::with(&[("p", &Pprof::folded("freed -30\nkept 10"))]);
    let frames = frames(&s.ok("pprof-flame p"));
    let look = |name: &str| {
        frames.iter().find(|it| it.0.starts_with(name)).map(|it| (it.1.as_str(), it.3))
    };
    assert_eq!(look("freed"), Some(("rgb(100,100,255)", 30)));
    assert_eq!(look("kept"), Some(("rgb(255,100,100)", 10)));
}

#[test]
fn a_narrow_label_keeps_the_functions_own_name() {
    let s = Scratch::with(&[(
        "f",
        &"main;void a::long_scope::Tree<std::pair<int, int> >::insert(int const&) 5\nmain;rest 95\n",
    )]);
    says(
        &s.ok("folded-import f | pprof-flame --width 1200"),
        &[">insert</text>", ">memory management<"],
    );
}

#[test]
fn a_graph_too_large_for_a_browser_loses_its_narrowest_boxes() {
    let lines: String = (0..60_000).map(|n| format!("main;g{};f{n} 1\n", n % 100)).collect();
    let s = Scratch::with(&[("f", &lines)]);
    let ran = s.succeeds("folded-import f | pprof-flame --min-percent 0");
    assert!(ran.stdout.len() < 16 << 20);
    says(&ran.stdout, &["g99 (600 samples, 1.00%)", "all (60000 samples"]);
    says(&ran.stderr, &["warning"]);
}
