//! `size-import`. The right sizes are planted, or counted by hand from the formats' encodings.

use crate::support::{Scratch, says};

/// The rows of `file`, once they are known to add up to its size.
#[track_caller]
fn sizes(s: &Scratch, flags: &str, file: &str) -> crate::support::Rows {
    let rows = s.top(&format!("size-import {flags} {file} | pprof-top"));
    assert_eq!(rows.values().map(|row| row.0).sum::<i64>(), s.read(file).len() as i64, "{file}");
    rows
}

/// A body has a byte for its locals and one for its end. A `nop` has one, and a `call` two.
const MODULE: &str = r#"(module (type $t (func)) (memory 1) (table 1 funcref) (elem (i32.const 0) $callback)
    (data $greeting (i32.const 0) "hello")
    (func $a (export "a") call $own call $shared)
    (func $b (export "b") call $shared (call_indirect (type $t) (i32.const 0)))
    (func $own call $deep nop) (func $deep nop nop nop nop call $own)
    (func $shared nop) (func $callback nop nop) (func $dead call $deep))"#;

#[test]
fn a_module_has_its_functions_and_what_they_retain() {
    let s = Scratch::with(&[("m", &wat::parse_str(MODULE).unwrap())]);
    let rows = sizes(&s, "", "m");
    assert_eq!(["a", "b", "own", "deep", "greeting"].map(|it| rows[it].0), [6, 9, 5, 8, 5]);
    let rows = sizes(&s, "--retained", "m");
    let names = ["a", "b", "shared", "(table 0)", "(unreachable)"];
    assert_eq!(names.map(|it| rows[it].1), [6 + 5 + 8, 9 + 4, 3, 4, 4]);
}

#[test]
fn every_format_adds_up() {
    let s = Scratch::new();
    s.ok("cp $FIXTURES/moonbit/{*.wasm,*.map,fib.js.release.js} .; for f in app stripped dwarf; do gzip -dc $FIXTURES/mach-o/$f.gz > $f; done");
    s.write(
        "component",
        wat::parse_file(format!("{}/fixtures/wasm/component.wat", crate::support::ROOT)).unwrap(),
    );
    for file in s.ok("ls *.wasm component").lines() {
        assert_eq!(
            sizes(&s, "", file)["code section"].1,
            sizes(&s, "--retained", file)["code section"].1
        );
    }
    let component = sizes(&s, "", "component");
    assert!(component["knead"].0 > 0 && component["module 0"].1 > 0 && component["module 1"].1 > 0);
    for file in ["app", "stripped", "dwarf"] {
        assert!(sizes(&s, "", file)["(headers)"].0 > 32);
    }
    assert_eq!(sizes(&s, "", "stripped")["__TEXT,__text"].1, 68);
    says(
        &s.ok("size-import app | folded-export"),
        &["aarch64;__TEXT,__text;hot 44", "x86_64;__TEXT,__text;hot 48"],
    );
    assert!(sizes(&s, "", "fib.js.release.js").keys().any(|name| name.ends_with(".mbt")));
    says(&s.ok("size-import alloc.wasm.release.wasm | pprof-top --by line -n 0"), &[".mbt:"]);
}

#[cfg(target_os = "linux")]
#[test]
fn ten_kilobytes_in_one_function_fail_a_gate_by_name() {
    let source = r#"const char table[3000] = {1}; char zeros[1 << 20];
        static inline __attribute__((always_inline)) void inner(void) { __asm__ volatile(".fill 400, 1, 0"); }
        __attribute__((noinline)) void bloated(void) { inner(); __asm__ volatile(".fill " BYTES ", 1, 0"); }
        int main(int count, char **) { if (count > 9) bloated(); return table[count] + zeros[count]; }"#;
    let s = Scratch::with(&[("a.c", &source.replace("char **)", "char **words)"))]);
    s.ok(r#"cc -O1 -g -DBYTES='"4"' a.c -o old; cc -O1 -g -DBYTES='"10004"' a.c -o new; cc -c -DBYTES='"4"' a.c; cat old a.c > appended"#);
    let [old, new] = ["old", "new"].map(|file| sizes(&s, "", file));
    assert_eq!(
        (old["table"].0, old["inner"].0, new["bloated"].1 - old["bloated"].1),
        (3000, 400, 10000)
    );
    assert!(!old.contains_key("zeros"));
    assert_eq!(sizes(&s, "--no-lines", "old")["bloated"].0, old["bloated"].1);
    assert_eq!(sizes(&s, "", "a.o")["table"].0, 3000);
    assert_eq!(sizes(&s, "", "appended")["(outside of sections)"].0, s.read("a.c").len() as i64);
    let ran =
        s.run("size-import new | pprof-diff <(size-import old) - | pprof-check --max-increase 1%");
    assert_eq!(ran.status, 1);
    says(&ran.stdout, &["bloated"]);
    s.fails("head -c 9000 old > cut; size-import cut > p", &["cut: ", "damaged or cut short"]);
}

/// The map has `function f(` from a.ts, where `f` is `parse`, and the rest of the line from b.ts.
#[test]
fn a_bundle_has_the_files_and_names_of_its_sources() {
    let map = r#"{"version":3,"sources":["a.ts","b.ts"],"names":["parse"],"mappings":"AAAA,SAASA,gBCAT"}"#;
    let code = "function f(){return'😀'};g=()=>1;";
    for (start, end) in [("", "\n"), ("\u{feff}", "\r\n")] {
        let script = format!("{start}{code}{end}//# sourceMappingURL=m.map\n");
        let s = Scratch::with(&[("a.js", &script), ("m.map", &map)]);
        let rows = sizes(&s, "", "a.js");
        let names = ["parse", "g", "a.ts", "b.ts", "(source map comment)", "(unmapped)"];
        assert_eq!(
            names.map(|it| rows[it].1),
            [26, 5, 27, 8, 27, (start.len() + end.len()) as i64]
        );
        s.fails(
            "echo 1 > b.js; size-import --source-map m.map b.js > p",
            &["b.js", "another build"],
        );
    }
}

#[test]
fn a_damaged_file_is_refused_with_its_place() {
    let module = wat::parse_str(MODULE).unwrap();
    let s = Scratch::with(&[("text", &"let a = 1;\nnot a script\n"), ("empty", &"")]);
    let code = module.windows(2).rposition(|it| it[0] == 10 && it[1] > 30).unwrap();
    for len in [6, 20, code, code + 10, module.len() - 1] {
        s.write("cut", &module[..len]);
        s.fails("size-import cut > p", &["cut", "byte", "damaged or cut short"]);
    }
    s.fails("size-import text > p", &["text", "2", "syntax error"]);
    s.fails("size-import empty > p", &["empty: it is empty"]);
    s.fails("gzip text; size-import text.gz > p", &["unpack it"]);
}

#[test]
fn odd_scripts_are_read_and_copies_pair_up() {
    let script = "String.raw`C:\\users\\x`;\nconst s = '//# sourceMappingURL='+s;\n[() => 1];\nfunction f() { 1 }\n";
    let s = Scratch::with(&[
        ("a.js", &script),
        ("b.js", &script),
        ("cut.js", &&script[..script.len() - 3]),
    ]);
    assert_eq!(sizes(&s, "", "a.js")["f"].0, 18);
    s.fails("size-import cut.js > p", &["cut short"]);
    s.ok("cp $(command -v ls) c; cp c d");
    for [old, new] in [["a.js", "b.js"], ["c", "d"]] {
        let ran = s.succeeds(&format!(
            "pprof-diff <(size-import {old}) <(size-import {new}) | pprof-top --markdown"
        ));
        says(&ran.stdout, &["No row has changed."]);
        assert_eq!(ran.stderr, "");
    }
}
