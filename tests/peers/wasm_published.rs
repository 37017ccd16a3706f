//! `wasm-alloc` on stripped modules from npm, with a leak planted through each.

use crate::support::{Scratch, says};

/// The bytes that `leak` and `fine` retain, and what was said.
fn retained(package: &str, script: &str) -> (i64, i64, String) {
    let s = Scratch::with(&[("a.js", &script)]);
    s.ok(&format!("ln -s \"$(dirname \"$(dirname \"$(command -v tsc)\")\")/node_modules\" .; test -d node_modules/{package}"));
    let said = s.succeeds("wasm-alloc --retained --node -o p a.js").stderr;
    assert!(s.json("pprof-top --json p")["incomplete"].is_null(), "{said}");
    let rows = s.top("pprof-top p");
    (rows["leak"].1, rows.get("fine").map_or(0, |row| row.1), said)
}

#[test]
fn resvg_leaks_its_pixels() {
    let script = r#"const { Resvg, initWasm } = require('@resvg/resvg-wasm');
        const svg = '<svg xmlns="http://www.w3.org/2000/svg" width="500" height="500"><circle r="150"/></svg>', kept = [];
        function leak() { const image = new Resvg(svg); kept.push(image.render()); image.free(); }
        function fine() { const image = new Resvg(svg), pixels = image.render(); pixels.asPng(); pixels.free(); image.free(); }
        initWasm(require('fs').readFileSync(require.resolve('@resvg/resvg-wasm/index_bg.wasm')))
            .then(() => { for (let i = 0; i < 8; i++) { fine(); leak(); } });"#;
    let (leak, fine, said) = retained("@resvg/resvg-wasm", script);
    // Eight images of 500 by 500 pixels, with 4 bytes for each.
    assert!((8_000_000..8_010_000).contains(&leak) && fine < 10_000, "{leak} {fine}");
    says(&said, &["index_bg.wasm", "taken for its allocator"]);
}

#[test]
fn tiktoken_leaks_an_encoder() {
    let script = "const { get_encoding } = require('tiktoken');
        function leak() { return get_encoding('gpt2'); }
        function fine() { const encoder = get_encoding('gpt2'); encoder.encode('hello world'); encoder.free(); }
        fine(); globalThis.kept = leak(); fine();";
    let (leak, fine, _) = retained("tiktoken", script);
    // It has two maps of 50,000 tokens, with 16 bytes for each entry.
    assert!(leak > 1_600_000 && fine < 10_000, "{leak} {fine}");
}

#[test]
fn the_release_build_of_sql_js_leaks_statements() {
    let script = "require('sql.js')().then((SQL) => {
        const db = new SQL.Database();
        function leak() { db.prepare('select ?').bind(['x'.repeat(10000)]); }
        function fine() { const query = db.prepare('select ?'); query.bind(['x'.repeat(10000)]); query.step(); query.free(); }
        db.run('select 1');
        for (let i = 0; i < 100; i++) { fine(); leak(); } });";
    let (leak, fine, said) = retained("sql.js", script);
    assert!((1_000_000..1_300_000).contains(&leak) && fine < 10_000, "{leak} {fine}");
    says(&said, &["malloc", "free as freeing"]);
}

#[test]
fn a_module_with_an_unknown_heap_is_refused_before_the_program_goes_on() {
    let module = wat::parse_str(
        "(module (memory 1) (func (export \"f\") (drop (memory.grow (i32.const 1)))))",
    );
    let script = "const fs = require('fs'); new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync('odd.wasm'))); fs.writeFileSync('went-on', '');";
    let s = Scratch::with(&[("a.js", &script), ("odd.wasm", &module.unwrap())]);
    let ran = s.run("wasm-alloc --node -o p a.js");
    assert!(ran.status == 125 && !s.path("went-on").exists(), "{ran:?}");
    says(&ran.stderr, &["odd.wasm"]);
}
