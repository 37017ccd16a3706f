//! `v8-record` on a Node server and a Chromium page that are running already.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::node_tree::spinners;
use crate::support::{Job, Scratch, says, wait_until};

const SERVER: &str = "const { Worker, isMainThread } = require('worker_threads');
const kept = [];
function remember() { kept.push(new Array(10000).fill(0)); }
if (!isMainThread) setInterval(() => background(10), 50);
else new Worker(__filename).on('online', () => {
  const server = require('http').createServer((request, response) => {
    if (request.url === '/exit') process.exit(3);
    render(5); remember(); response.end('inspector ' + require('inspector').url());
  });
  server.listen(0, '127.0.0.1', () => require('fs').writeFileSync('port', server.address().port + '\\n'));
});";

fn first_line(s: &Scratch, file: &str) -> String {
    wait_until(|| s.path(file).exists() && s.read(file).contains(&b'\n'));
    String::from_utf8(s.read(file)).unwrap().lines().next().unwrap().to_owned()
}

fn get(port: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

/// Runs `script` while every request to the server must succeed.
fn under_load(s: &Scratch, port: &str, script: &str) {
    let mut job = Job::start(s, script);
    while job.0.try_wait().unwrap().is_none() {
        says(&get(port, "/"), &["200 OK"]);
    }
    assert_eq!(job.status(), Some(0), "{script}");
}

fn server(flag: &str) -> (Scratch, Job, String) {
    let s = Scratch::with(&[("server.js", &(spinners(&["render", "background"]) + SERVER))]);
    let job = Job::start(&s, &format!("exec node {flag} server.js 2> said"));
    let port = first_line(&s, "port");
    (s, job, port)
}

#[test]
fn a_server_is_recorded_by_pid_and_left_as_it_was() {
    let (s, mut server, port) = server("--inspect-port=0");
    let record = format!("v8-record --pid {}", server.0.id());
    under_load(&s, &port, &format!("{record} --wall --duration 1500ms -o cpu"));
    let rows = s.top("pprof-top cpu");
    assert!(rows["render"].1 > 300_000_000 && rows["background"].1 > 50_000_000, "{rows:?}");
    assert!(s.top("pprof-top --sample-type cpu cpu")["background"].1 > 10_000_000);
    assert_eq!(s.succeeds("pprof-top cpu").stderr, "");
    says(&get(&port, "/"), &["inspector undefined"]);

    let flags = "--alloc --retained --heap-snapshot heap --duration 1s";
    under_load(&s, &port, &format!("{record} {flags} -o live"));
    assert!(s.top("pprof-top --sample-type inuse_space live")["remember"].1 > 500_000);
    says(&s.ok("heapsnap-stats heap"), &["Array"]);

    // The server exits with its own status while it is recorded, and the profile is delivered.
    s.write("said", "");
    let mut recorder = Job::start(&s, &format!("{record} --main-thread -o last"));
    wait_until(|| String::from_utf8_lossy(&s.read("said")).contains("attached"));
    (0..100).for_each(|_| _ = get(&port, "/"));
    get(&port, "/exit");
    assert_eq!((recorder.status(), server.status()), (Some(0), Some(3)));
    assert!(s.top("pprof-top last").contains_key("render"));
}

#[test]
fn an_inspector_that_was_open_stays_open() {
    let (s, server, port) = server("--inspect=0");
    let url = first_line(&s, "said").rsplit(' ').next().unwrap().to_owned();
    let address = url.split('/').nth(2).unwrap();
    for target in [
        format!("--connect {address}"),
        format!("--connect {url}"),
        format!("--pid {}", server.0.id()),
    ] {
        s.ok(&format!("v8-record {target} --duration 500ms -o p"));
        assert!(s.top("pprof-top p").contains_key("background"), "{target}");
        says(&get(&port, "/"), &[&url]);
    }
}

fn chromium(s: &Scratch, url: &str) -> Job {
    let script = format!(
        "exec chromium --headless --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update $([ $EUID = 0 ] && echo --no-sandbox) \
        --user-data-dir=data --remote-debugging-port=0 {url} 2> said"
    );
    Job::start(s, &script)
}

#[test]
fn a_chromium_page_is_recorded_with_its_worker() {
    let page = format!(
        "<title>kiln</title><script>{} const kept = [];
        function remember() {{ kept.push(new Array(10000).fill(0)); }}
        setInterval(() => {{ paint(20); remember(); }}, 50);
        new Worker(URL.createObjectURL(new Blob([`${{crunch}}; setInterval(() => crunch(20), 50)`])));</script>",
        spinners(&["paint", "crunch"])
    );
    let s = Scratch::with(&[("page.html", &page)]);
    let _browser = chromium(&s, "file://$PWD/page.html");
    let record =
        format!("v8-record --connect {} --page kiln", first_line(&s, "data/DevToolsActivePort"));
    wait_until(|| s.run(&format!("{record} --duration 10ms -o p")).status == 0);
    s.ok(&format!(
        "{record} --duration 2s -o p; {record} --duration 1s --alloc --heap-snapshot heap -o alloc"
    ));
    let rows = s.top("pprof-top p");
    assert!(rows["paint"].1 > 200_000_000 && rows["crunch"].1 > 100_000_000, "{rows:?}");
    assert!(s.top("pprof-top alloc")["remember"].1 > 100_000);
    says(&s.ok("heapsnap-stats heap"), &["Array"]);
}

#[test]
fn a_service_worker_is_recorded_and_a_shared_worker_is_told_of() {
    let server = format!(
        "{}
        const bodies = {{
            '/': `<title>kiln</title><script>new SharedWorker('/shared.js');
                navigator.serviceWorker.register('/service.js');
                navigator.serviceWorker.ready.then((it) => setInterval(() => it.active.postMessage(1), 50));</script>`,
            '/shared.js': `${{share}}; fetch('/seen/shared'); setInterval(() => share(5), 50)`,
            '/service.js': `${{serve}}; let seen; onmessage = () => {{ seen ??= fetch('/seen/service'); serve(20); }}`,
        }};
        const {{ writeFileSync }} = require('fs');
        const server = require('http').createServer(({{ url }}, response) => {{
            if (url.startsWith('/seen/')) writeFileSync(url.slice(6), 'seen\\n');
            response.setHeader('content-type', url === '/' ? 'text/html' : 'text/javascript').end(bodies[url]);
        }}).listen(0, '127.0.0.1', () => writeFileSync('port', server.address().port + '\\n'));",
        spinners(&["share", "serve"])
    );
    let s = Scratch::with(&[("server.js", &server)]);
    let _server = Job::start(&s, "exec node server.js");
    let _browser = chromium(&s, &format!("http://127.0.0.1:{}/", first_line(&s, "port")));
    let record = format!("v8-record --connect {}", first_line(&s, "data/DevToolsActivePort"));
    wait_until(|| s.path("shared").exists() && s.path("service").exists());
    let ran = s.succeeds(&format!("{record} --page kiln --duration 2s -o p"));
    says(&ran.stderr, &["shared.js was not recorded"]);
    assert!(s.top("pprof-top p").contains_key("serve"));
    s.fails("pprof-check --max-total 99s p", &["incomplete"]);
    s.ok(&format!("{record} --page shared.js --duration 2s -o shared.pb"));
    assert!(s.top("pprof-top shared.pb").contains_key("share"));
}

#[test]
fn an_inspector_is_closed_however_the_recorder_ends() {
    let (s, server, port) = server("--inspect-port=0");
    for signal in [libc::SIGKILL, libc::SIGQUIT] {
        let script = format!(
            "ulimit -c 0; exec env --default-signal=QUIT v8-record --pid {} -o p",
            server.0.id()
        );
        let mut recorder = Job::start(&s, &script);
        wait_until(|| get(&port, "/").contains("inspector ws:"));
        std::thread::sleep(std::time::Duration::from_millis(300));
        recorder.signal(signal);
        recorder.status();
        wait_until(|| get(&port, "/").contains("inspector undefined"));
    }
    // No worker is sampled any more.
    wait_until(|| !s.ok(&format!("cat /proc/{}/task/*/comm", server.0.id())).contains("ProfEvnt"));
    server.signal(libc::SIGSTOP);
    let ran = s.run(&format!("v8-record --pid {} -o p", server.0.id()));
    server.signal(libc::SIGCONT);
    says(&ran.stderr, &["it is stopped"]);
    says(&get(&port, "/"), &["inspector undefined"]);
}

#[test]
fn a_pages_source_maps_are_fetched_through_it() {
    let source = "type Millis = number;\n\nfunction glaze(ms: Millis) {\n  let sum = 0;\n  for (const end = Date.now() + ms; Date.now() < end; ) for (let i = 0; i < 1e5; i++) sum += i;\n}\nsetInterval(() => glaze(20), 40);\n";
    let server = "const fs = require('fs');
        const server = require('http').createServer(({ url }, response) => {
            if (url === '/') return response.end('<title>kiln</title><script src=/app.js></script><script src=/lost.js></script>');
            fs.readFile('out' + url, (error, text) => response.writeHead(error ? 404 : 200).end(text));
            if (url === '/lost.js') fs.writeFileSync('loaded', '');
        }).listen(0, '127.0.0.1', () => fs.writeFileSync('port', server.address().port + '\\n'));";
    let lost =
        spinners(&["fire"]) + "setInterval(() => fire(5), 40);\n//# sourceMappingURL=lost.js.map";
    let s = Scratch::with(&[("server.js", &server), ("app.ts", &source), ("out/lost.js", &lost)]);
    s.ok("tsc --target es2022 --noCheck --sourceMap --outDir out app.ts");
    let _server = Job::start(&s, "exec node server.js");
    let _browser = chromium(&s, &format!("http://127.0.0.1:{}/", first_line(&s, "port")));
    let record = format!("v8-record --connect {}", first_line(&s, "data/DevToolsActivePort"));
    wait_until(|| s.path("loaded").exists());
    let ran = s.succeeds(&format!("{record} --duration 2s -o p"));
    says(&ran.stderr, &["lost.js: no lines", "404"]);
    let rows = s.top("pprof-top --by line p");
    assert!(rows.get("glaze ../app.ts:5").is_some_and(|row| row.0 > 200_000_000), "{rows:?}");
    assert_eq!(s.json("pprof-top --json p")["sample_type"], "wall");
}
