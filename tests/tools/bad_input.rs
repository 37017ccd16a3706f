//! What every reader and writer must survive. The commands are the fuzz targets.

use crate::support::fuzz::targets;
use crate::support::{Job, Scratch, wait_until};

#[test]
fn a_full_disk_loses_nothing_and_a_closed_pipe_is_no_trouble() {
    let s = Scratch::new();
    for (command, seeds) in targets() {
        let command = command.replace("@@", "in");
        s.write("in", &seeds[0]);
        s.write("stored", "precious");
        s.fails(&format!("{command} > /dev/full"), &["No space left"]);
        s.fails(
            &format!("trap '' XFSZ; ulimit -f 0; {command} -o stored"),
            &["stored: File too large"],
        );
        assert_eq!(
            (s.read("stored"), s.ok("ls -A")),
            (b"precious".to_vec(), "in\nstored\n".to_owned()),
            "{command}"
        );
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            s.command(&command).stdout(writer).output().unwrap().status.code(),
            Some(0),
            "{command}"
        );
    }
    s.fails(
        "trap '' XFSZ; ulimit -f 0; moarvm-stats --db stored $FIXTURES/formats/moarvm.sql",
        &[],
    );
    assert_eq!(s.read("stored"), b"precious");
}

#[test]
fn a_producer_that_is_killed_midway_fails_every_consumer() {
    let s = Scratch::with(&[("stored", &"precious")]);
    let mut producer =
        Job::start(&s, "(echo 'main;a 1'; sleep 600) | folded-import --no-gzip | cat > cut");
    wait_until(|| {
        std::fs::read(s.path("cut")).is_ok_and(|bytes| bytes.windows(4).any(|part| part == b"main"))
    });
    producer.signal(libc::SIGKILL);
    producer.status();
    for tool in [
        "pprof-top",
        "pprof-flame",
        "pprof-check --max-total 9",
        "pprof-merge",
        "demangle",
        "folded-export",
        "speedscope-export",
        "firefox-export",
        "trace-export",
    ] {
        s.fails(&format!("cat cut | {tool} -o stored"), &["truncated"]);
        assert_eq!(s.read("stored"), b"precious", "{tool}");
    }
}
