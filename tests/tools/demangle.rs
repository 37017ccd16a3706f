use std::io::Cursor;

use crate::support::Scratch;
use crate::support::proto::Pprof;

/// A symbol, its name by default, and its name with `--full`. The MoonBit names follow
/// `moon tool demangle`, and the full C++ ones c++filt.
const NAMES: [(&str, &str, &str); 24] = [
    ("_M0FP25bench4json11round__trip", "@bench/json.round_trip", ""),
    ("_M0FP247zip22d4passGVWiEiE.part.0", "@7zip/2d.pass[async (Int) -> Int]", ""),
    ("_M0FP11a18_e8_ae_a1_e7_ae_97", "@a.计算", ""),
    (
        "_M0FP11a5outerC342l105",
        "@a.outer.anonymous[line=105]",
        "@a.outer.anonymous[uuid=342,line=105]",
    ),
    ("_M0FP11a5outerN6helperS12", "@a.outer.helper", "@a.outer.helper[stamp=12]"),
    (
        "_M0IP11a5StackPB2Eq5equalGsE",
        "impl @moonbitlang/core/builtin.Eq for @a.Stack[String] with equal",
        "",
    ),
    ("$me$app$util$parse$fn$1", "@me/app/util.parse.fn", "@me/app/util.parse.fn/1"),
    ("me$app$util$$parse", "@me/app/util.parse", ""),
    ("me/app/util.parse|Int|", "@me/app/util.parse[Int]", ""),
    (
        "_ZN3std2io5stdio6_print17h9f3e1c2a7b5d4e60E",
        "std::io::stdio::_print",
        "std::io::stdio::_print::h9f3e1c2a7b5d4e60",
    ),
    ("_ZN1a1f17h9f3e1c2a7b5d4e60E.llvm.123", "a::f", "a::f::h9f3e1c2a7b5d4e60.llvm.123"),
    (
        "_$LT$T$u20$as$u20$a..B$GT$::f::h9f3e1c2a7b5d4e60",
        "<T as a::B>::f",
        "<T as a::B>::f::h9f3e1c2a7b5d4e60",
    ),
    ("_RNvCs_2wc4main", "wc::main", "wc[1]::main"),
    ("_Z4betav", "beta()", ""),
    ("__ZN1a1bEi", "a::b(int)", ""),
    (
        "_ZN12_GLOBAL__N_14loopEi.constprop.0.cold",
        "(anonymous namespace)::loop(int)",
        "(anonymous namespace)::loop(int) [clone .constprop.0] [clone .cold]",
    ),
    ("_Z1fv$local", "f()", "f() [clone $local]"),
    ("_RNvCs_2wc4main$tlv$init", "wc::main", "wc[1]::main$tlv$init"),
    ("___Z1fv_block_invoke", "invocation function for block in f()", ""),
    (
        "_Z4bakePZ4bakevE14_Z4bakev.Frame.actor",
        "bake(bake()::_Z4bakev.Frame*)",
        "bake(bake()::_Z4bakev.Frame*) [clone .actor]",
    ),
    // The signature is cut short, so only the qualified name is left.
    ("_ZN1a1bEPK", "a::b", ""),
    ("app`_ZN1a1bEi", "app`a::b(int)", ""),
    ("app::_ZN1a1f17h9f3e1c2a7b5d4e60E", "app::a::f", "app::a::f::h9f3e1c2a7b5d4e60"),
    ("_Znwm@plt", "operator new(unsigned long)@plt", ""),
];

#[test]
fn names_are_readable_in_text_and_in_profiles() {
    for (symbol, stable, full) in NAMES {
        let s = Scratch::with(&[("t", &symbol), ("p", &Pprof::folded(&format!("{symbol} 1")))]);
        assert_eq!(s.ok("demangle --text t"), stable);
        assert_eq!(s.ok("demangle --text --full t"), if full.is_empty() { stable } else { full });
        assert_eq!(s.ok("demangle p | demangle | folded-export"), format!("{stable} 1\n"));
    }
}

#[test]
fn other_names_stay() {
    let deep = format!(
        "_M0FP11a1fG{}iE\n_M0FP{}\n_Z1f{}i\n",
        "A".repeat(5000),
        "9".repeat(900),
        "P".repeat(50_000)
    );
    let names = "main i f Ss Read _Zebra _M0 _M0FP11a9f text/template.Parse main.(*T).Run std::vec::Vec std::_Rb_tree \
        tlsf/searchBlock $bound_check foo$1 Outer$Inner$$Lambda$1 a$$b http://a.b/c user@host.com\n";
    let s = Scratch::with(&[("t", &(deep + names))]);
    assert_eq!(s.ok("demangle --text t").as_bytes(), s.read("t"));
}

#[test]
fn text_keeps_all_that_is_around_a_symbol() {
    let s = Scratch::with(&[(
        "t",
        &b"\t40 <_Z1fv+0x1>: _Z1gv;_Z1hv 3\r\n\xe9 at _Z1fv. (_M0FP11a1f@plt) _M0FP11a1f.part.0:/x",
    )]);
    s.ok("demangle --text t -o out");
    assert_eq!(s.read("out"), b"\t40 <f()+0x1>: g();h() 3\r\n\xe9 at f(). (@a.f@plt) @a.f:/x");
    assert_eq!(s.ok("echo '(a::_Z1fv.cold:12)' | demangle --text"), "(a::f():12)\n");
    assert_eq!(s.ok("echo _Z1fi _M0FP11a1f | demangle --text -p --language cpp"), "f _M0FP11a1f\n");
}

#[test]
fn the_symbol_stays_in_system_name_and_all_else_passes() {
    let profile = Pprof::new("cpu/ns")
        .sample("_Z1fv#a.cc:3%/bin/a", &[5], "size:4:bytes")
        .text(13, "hello")
        .number(9, 77);
    let s = Scratch::with(&[("p", &profile.finish())]);
    s.ok("demangle p -o out");
    let (p, samples) = profpipe_stream::read_all(Cursor::new(s.read("out"))).unwrap();
    let location = &p[samples[0].stack[0]];
    let function = p[location.lines[0].function];
    assert_eq!(
        [function.name, function.system_name, function.file].map(|id| &p[id]),
        ["f()", "_Z1fv", "a.cc"]
    );
    assert_eq!(
        (location.address, location.lines[0].line, p.object_of(location)),
        (0x1001, 3, "/bin/a")
    );
    assert_eq!(p.label_text(samples[0].labels[0]).unwrap(), "4 bytes");
    assert_eq!((p.header.time_nanos, &*p.header.comments[0]), (77, "hello"));
}
