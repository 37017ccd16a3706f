use crate::support::{Scratch, rows, says};

const SAMPLES: &str = r#""name":"main","pid":7,"tid":"8","samples":{"stack":[2,0,null],"weight":[2,1,1],"threadCPUDelta":[30,null,5]}"#;

fn meta(version: u32) -> String {
    format!(
        r#""meta":{{"preprocessedProfileVersion":{version},"interval":0.5,"sampleUnits":{{"threadCPUDelta":"\u00b5s"}}}}"#
    )
}

#[test]
fn tables_are_found_wherever_a_version_has_them() {
    let frames = r#""frameTable":{"func":[0,1,2],"line":[null,4,9],"inlineDepth":[0,0,1]},"stringArray":["a","b","c","f.js"]"#;
    let old = format!(
        r#"{{{},"threads":[{{{SAMPLES},{frames},"funcTable":{{"name":[0,1,2],"fileName":[null,3,3]}},
        "stackTable":{{"frame":[0,1,2],"prefix":[null,0,1]}}}}]}}"#,
        meta(49)
    );
    let new = format!(
        r#"{{"threads":[{{{SAMPLES}}}],"shared":{{{frames},"funcTable":{{"name":[0,1,2],"source":[null,0,0]}},
        "sources":{{"filename":[3]}},"stackTable":{{"frame":[0,1,2],"prefixOffset":[0,1,1]}}}},{}}}"#,
        meta(71)
    );
    let s = Scratch::with(&[
        ("old", &old),
        ("new", &new),
        ("cyclic", &old.replace("[null,0,1]", "[2,0,1]")),
        ("raw", &r#"{"meta":{"version":27}}"#),
    ]);
    for file in ["old", "new"] {
        assert_eq!(
            s.top(&format!("firefox-import {file} | pprof-top --by line --sample-type samples")),
            rows(&[("a", 1, 3), ("b f.js:4", 0, 2), ("c f.js:9", 2, 2)])
        );
        for (column, total) in [("samples", 4), ("cpu", 35_000), ("wall", 2_000_000)] {
            assert_eq!(
                s.json(&format!("firefox-import {file} | pprof-top --json --sample-type {column}"))
                    ["total"],
                total
            );
        }
    }
    s.write("waits", old.replace("threadCPUDelta\":[", "other\":["));
    for (file, column) in [("old", "cpu"), ("waits", "wall")] {
        assert_eq!(
            s.json(&format!("firefox-import {file} | pprof-top --json"))["sample_type"],
            column
        );
    }
    says(&s.succeeds("firefox-import new > out").stderr, &["version 71 is newer"]);
    s.fails("firefox-import cyclic > out", &["row 0 of `stackTable`"]);
    s.fails("firefox-import raw > out", &["raw Gecko profile"]);
}

/// One sample at each address, in a library at `path`.
fn native(path: &str, addresses: [u64; 2]) -> String {
    let [first, second] = addresses;
    format!(
        r#"{{{},"libs":[{{"name":"spin","path":"{path}","breakpadId":"0123456789ABCDEF0123456789ABCDEF0","codeId":null}}],
        "threads":[{{"samples":{{"stack":[0,1]}},"stackTable":{{"frame":[0,1],"prefix":[null,null]}},"frameTable":{{"func":[0,1],"address":[{first},{second}]}},
        "funcTable":{{"name":[0,1],"resource":[0,0]}},"resourceTable":{{"lib":[0]}},"stringArray":["{first:#x}","{second:#x}"]}}]}}"#,
        meta(49)
    )
}

#[test]
fn a_sidecar_has_inlined_frames_for_one_address_of_a_symbol() {
    let sidecar = r#"{"string_table":["outer","inner","a.c"],"data":[{"debug_name":"spin","debug_id":"01234567-89ab-cdef-0123-456789abcdef","code_id":"",
        "symbol_table":[{"rva":16,"size":32,"symbol":0,"frames":[{"function":1,"file":2,"line":3},{"function":0,"file":2,"line":8}]}],
        "known_addresses":[[20,0],[30,0]]}]}"#;
    let s = Scratch::with(&[("p", &native("/gone/spin", [20, 30])), ("syms", &sidecar)]);
    assert_eq!(
        s.top("firefox-import --syms syms p | pprof-top --by line --sample-type samples"),
        rows(&[("inner a.c:3", 1, 1), ("outer a.c:8", 0, 1), ("outer a.c", 1, 1)])
    );
    assert_eq!(
        s.top("firefox-import p | pprof-top --sample-type samples"),
        rows(&[("[spin]", 2, 2)])
    );
}

#[test]
fn addresses_count_from_the_image_base() {
    for (flags, base) in [("-pie -fPIE", 0), ("-no-pie -Wl,-Ttext-segment=0x400000", 0x40_0000)] {
        let s = Scratch::new();
        s.ok(&format!("cc -O1 {flags} -Wl,--section-start=.text={:#x} -pthread $FIXTURES/programs/spin.c -o spin", base + 0x9_0000));
        let address = |name: &str| {
            u64::from_str_radix(
                s.ok(&format!("nm spin | grep ' {name}$' | cut -d' ' -f1")).trim(),
                16,
            )
            .unwrap()
                - base
        };
        s.write(
            "p",
            native(&s.path("spin").display().to_string(), [address("heavy"), address("light") + 1]),
        );
        assert_eq!(
            s.top("firefox-import p | pprof-symbolize | pprof-top --sample-type samples"),
            rows(&[("heavy", 1, 1), ("light", 1, 1)])
        );
    }
}
