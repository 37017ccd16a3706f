//! pprof-browse on a pseudo-terminal. Its figures must be those of the reports.

use crate::support::proto::Pprof;
use crate::support::terminal::Terminal;
use crate::support::{Scratch, rows};

const ESC: &str = "\x1b";

fn profile() -> Scratch {
    let labels = |comm: &str, seconds: i64| {
        format!("comm={comm} time:{}:nanoseconds", seconds * 1_000_000_000)
    };
    let profile = Pprof::new("samples/count cpu/nanoseconds")
        .sample("main;parse;lex(a,b)", &[5, 500_000_000], &labels("app", 1))
        .sample("main;parse", &[2, 200_000_000], &labels("app", 2))
        .sample("main;write;lex(a,b)", &[1, 100_000_000], &labels("app", 3))
        .sample("work;malloc", &[4, 400_000_000], &labels("io,1", 3));
    Scratch::with(&[("p", &profile.finish())])
}

/// Checks that the screen has `command`, and each line that it prints.
#[track_caller]
fn agrees(terminal: &mut Terminal, s: &Scratch, command: &str) {
    let report = s.ok(command);
    terminal.shows(&[&format!("$ {command}")]).shows(&report.lines().collect::<Vec<&str>>());
}

#[test]
fn the_views_have_the_figures_of_the_reports() {
    let s = profile();
    let mut terminal = Terminal::start(&s, "pprof-browse p");
    agrees(&mut terminal, &s, "pprof-top p");
    terminal.shows(&["600ms 50.00% 50.00% 600ms 50.00% lex(a,b)"]);
    agrees(terminal.press("s"), &s, "pprof-top --sort cum p");
    agrees(terminal.press("/pars\r\r"), &s, "pprof-peek '^parse$' p");
    terminal.press("2").shows(&["parse (700ms, 58.33%)", "$ pprof-flame p"]);
    terminal.press("j").shows(&["lex(a,b) (500ms, 41.67%)"]);
    terminal.press("l").shows(&["lex(a,b) (100ms, 8.33%)"]);
    terminal.press("v").shows(&["lex(a,b) (600ms, 50.00%)", "--reverse"]);
    agrees(terminal.press("1tk\r"), &s, "pprof-top --sort cum --sample-type samples p");
    assert_eq!(terminal.press("q").ends(), Some(0));
    terminal.shows(&["pprof-top --sort cum --sample-type samples p"]);
}

#[test]
fn filters_become_a_command_and_esc_undoes_them() {
    let s = profile();
    let mut terminal = Terminal::start(&s, "pprof-browse p");
    terminal.shows(&["1.20s total"]);
    let focus = r"pprof-filter --focus '^lex\(a,b\)$' p";
    agrees(terminal.press("f"), &s, &format!("{focus} | pprof-top"));
    let both = format!("{focus} | pprof-filter --focus '^write$' | pprof-top");
    agrees(terminal.resize(24, 120).press("/write\rf"), &s, &both);
    assert_eq!(s.top(&both)["write"], (0, 100_000_000));
    terminal.press(ESC).shows(&["600ms total"]).press(ESC).shows(&["1.20s total"]);
    agrees(
        terminal.press("/parse\rx/malloc\ri"),
        &s,
        "pprof-filter --hide '^parse$' p | pprof-filter --ignore '^malloc$' | pprof-top",
    );
    agrees(terminal.press("cpj\r"), &s, r"pprof-filter --tag-focus 'comm=^io\x2c1$' p | pprof-top");
    terminal.shows(&["400ms total"]);
}

#[test]
fn a_phase_is_chosen_with_keys_or_the_mouse() {
    let s = profile();
    let mut terminal = Terminal::start(&s, "pprof-browse p");
    terminal.shows(&["█"]);
    agrees(terminal.press("Tl\rl\r"), &s, "pprof-filter --from 1s --to 3s p | pprof-top");
    terminal.shows(&["700ms total"]);
    // The strip is on the fourth line, and its first bar begins in the tenth column.
    terminal.press("\x1b[<0;11;4M\x1b[<0;12;4m").shows(&["--from 0s --to 1s", "500ms total"]);
    terminal.press("\x1b[<0;14;1M").shows(&["| pprof-flame"]);
}

#[test]
fn source_lines_are_those_of_pprof_list() {
    let s = Scratch::with(&[
        ("a.c", &"int hot(void) {\n  return work();\n}\n"),
        ("t", &"a 1 1.000000: 7 x: \n\t10 hot (/a)\n  a.c:2\n\n"),
    ]);
    s.ok("perf-import t > p");
    let mut terminal = Terminal::start(&s, "pprof-browse p");
    terminal.shows(&["hot"]).press("4").shows(&["7 7 2 return work();", "$ pprof-list '^hot$' p"]);
}

#[test]
fn a_diff_of_runs_says_what_is_beyond_noise() {
    let s = Scratch::new();
    for run in 0..5 {
        s.write(
            &format!("a{run}"),
            Pprof::folded(&format!("slow {}\nsame {}", 1000 + run, 4000 - run)),
        );
        s.write(
            &format!("b{run}"),
            Pprof::folded(&format!("slow {}\nsame {}", 2000 + run, 4000 - run)),
        );
    }
    s.ok("pprof-diff --base a? --new b? > d");
    let mut terminal = Terminal::start(&s, "pprof-browse d");
    agrees(terminal.shows(&["worse slow"]), &s, "pprof-top d");
}

#[test]
fn a_live_stream_is_followed_until_ctrl_c_stops_its_source() {
    let s = Scratch::with(&[("a", &Pprof::folded("first 3")), ("b", &Pprof::folded("second 4"))]);
    let source = "trap 'pprof-filter b; exit' INT; pprof-filter a; while :; do sleep 0.05; done";
    let mut terminal = Terminal::start(&s, &format!("trap : INT; ({source}) | pprof-browse"));
    terminal.shows(&["still reading", "3 total", "first"]);
    terminal.press("\x03").shows(&["7 total", "second"]);
    assert_eq!(terminal.press("q").ends(), Some(0));
    assert_eq!(s.top("pprof-top a b"), rows(&[("first", 3, 3), ("second", 4, 4)]));
}

#[test]
fn a_stream_that_breaks_off_is_shown_with_a_warning_and_fails() {
    let s = profile();
    let mut terminal = Terminal::start(&s, "pprof-filter p | head -c -3 | pprof-browse");
    terminal.shows(&["only a part was read", "lex(a,b)"]);
    assert_eq!(terminal.press("q").ends(), Some(2));
}

#[test]
fn the_terminal_is_restored_after_a_signal() {
    let s = profile();
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let mut terminal = Terminal::start(&s, "exec pprof-browse p");
        terminal.shows(&["total"]).signal(signal);
        assert_eq!(terminal.ends(), None);
    }
}

#[test]
fn any_size_and_no_colour_work_in_every_view() {
    let s = profile();
    let mut terminal = Terminal::start(&s, "NO_COLOR=1 pprof-browse p");
    terminal.shows(&["total"]);
    for (rows, columns) in [(2, 2), (5, 19), (3, 200), (60, 20)] {
        terminal.resize(rows, columns).press("2jjl\rvG3k\r4G?Gg?T\r\rcpG\r1Gc");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    terminal.resize(24, 80).press("\x0cc2").shows(&["$ pprof-flame", "▏main"]);
    let screen = terminal.emulator.lock().unwrap().screen().clone();
    for cell in (0..24).flat_map(|row| (0..80).map(move |column| (row, column))) {
        let cell = screen.cell(cell.0, cell.1).unwrap();
        assert_eq!([cell.fgcolor(), cell.bgcolor()], [vt100::Color::Default; 2]);
    }
    assert_eq!(terminal.press("q").ends(), Some(0));
}

#[test]
fn with_no_terminal_it_names_pprof_top() {
    profile().fails("pprof-browse p", &["not a terminal", "pprof-top"]);
}

#[test]
fn code_with_no_name_is_filtered_apart_from_its_objects_named_code() {
    let text = "a 1 1.000000: 5 x: \n\t10 [unknown] (/lib/z.so)\n\t20 inflate (/lib/z.so)\n\n\
        a 1 2.000000: 2 x: \n\t20 inflate (/lib/z.so)\n\n";
    let s = Scratch::with(&[("t", &text)]);
    s.ok("perf-import t > p");
    let mut terminal = Terminal::start(&s, "pprof-browse p");
    terminal.shows(&["[z.so]"]).press("4").shows(&["pprof-symbolize"]).press("2x");
    terminal.press("3").shows(&["pprof-peek '^inflate$'"]);
    let hidden = r"pprof-filter --hide '^\[z\.so\]$' p | pprof-top";
    agrees(terminal.press("1"), &s, hidden);
    assert_eq!(s.top(hidden), rows(&[("inflate", 7, 7)]));
    terminal.press("c/z.so\rf").shows(&["5 total"]);
}

#[test]
fn the_calls_of_a_hidden_span_do_not_go_to_its_parent() {
    let profile = Pprof::new("wall/nanoseconds calls/count inclusive/nanoseconds")
        .sample("cook", &[100, 2, 400], "")
        .sample("cook;chop", &[300, 70, 300], "");
    let s = Scratch::with(&[("p", &profile.finish())]);
    let mut terminal = Terminal::start(&s, "pprof-browse --sample-type calls p");
    terminal.shows(&["72 total"]).press("/chop\rx").shows(&["calls: 2 total"]);
}
