//! What `v8-record` does without Node. The rest is in `tests/peers`.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::support::{Job, Scratch, says};

#[test]
fn every_word_after_the_program_is_the_programs() {
    let s = Scratch::new();
    for (words, printed) in [
        ("echo in.js -o bundle.js -- x", "in.js -o bundle.js -- x\n"),
        ("echo --idle", "--idle\n"),
        ("echo -- -o x", "-o x\n"),
        ("-- echo -- -o x", "-- -o x\n"),
    ] {
        assert_eq!(s.succeeds(&format!("v8-record -o p {words}")).stdout, printed);
    }
    assert_eq!(s.ok("ls"), "p\n");
    assert_eq!(s.run("v8-record -o p --env HOME echo").status, 125);
}

#[test]
fn a_command_with_no_node_keeps_its_status_and_is_incomplete() {
    let s = Scratch::new();
    assert_eq!(s.run("v8-record -o p -- sh -c 'exit 3'").status, 3);
    says(&s.ok("pprof-top p"), &["incomplete", "before any Node"]);
    assert_eq!(s.run("v8-record -o p -- no-such-command").status, 127);
}

#[test]
fn a_temporary_folder_without_room_is_named() {
    let ran =
        Scratch::new().run("mkdir full; ulimit -f 1; TMPDIR=full v8-record -- true > /dev/null");
    assert_eq!(ran.status, 125);
    says(&ran.stderr, &["full: no temporary file can be made there: File too large", "TMPDIR"]);
}

#[test]
fn a_process_that_is_not_node_gets_no_signal() {
    let s = Scratch::new();
    s.ok("cp $(command -v sleep) node");
    let mut job = Job::start(&s, "exec ./node 60");
    let ran = s.run(&format!("v8-record --pid {} --duration 1s -o p", job.0.id()));
    assert_eq!(ran.status, 125);
    says(&ran.stderr, &["not Node"]);
    assert!(job.0.try_wait().unwrap().is_none());
}

#[test]
fn an_address_must_lead_to_one_page() {
    let pages = r#"[{"type":"page","title":"shop","url":"http://a/"},{"type":"page","title":"mail","url":"http://b/"}]"#;
    for (body, flags, words) in [
        (pages, "", &["2 pages match", "'mail' at http://b/", "--page"][..]),
        (pages, "--page news", &["no page matches", "'shop'"]),
        (pages, "--page shop", &["offers no WebSocket"]),
        ("<html>", "", &["no inspector answers"]),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = std::thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        });
        let ran = Scratch::new().run(&format!("v8-record --connect {port} {flags} -o p"));
        assert_eq!(ran.status, 125, "{ran:?}");
        says(&ran.stderr, words);
        server.join().unwrap();
    }
}

#[test]
fn bun_is_refused_with_its_own_flag() {
    let ran = Scratch::new().run("v8-record -o p -- bun app.js");
    assert_eq!(ran.status, 125);
    says(&ran.stderr, &["bun --cpu-prof", "v8-import"]);
}
