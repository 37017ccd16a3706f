use crate::support::{Scratch, data};

#[test]
fn moonbit_names_are_those_of_the_makers() {
    let table = std::fs::read_to_string(data().join("moonbit/symbols.tsv")).unwrap();
    let column = |index| {
        table
            .lines()
            .skip(1)
            .map(|row| row.split('\t').nth(index).unwrap().to_owned() + "\n")
            .collect::<String>()
    };
    let s = Scratch::with(&[("t", &column(0))]);
    assert_eq!(s.ok("demangle --text --full --language moonbit t"), column(1));
    // One row is a Rust symbol, to show that it is not taken for MoonBit.
    let with_rust = column(1)
        .replace("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write::h0123456789abcdef");
    assert_eq!(s.ok("demangle --text --full t"), with_rust);
}

#[test]
fn every_function_that_the_moonbit_compiler_named_is_read() {
    let s = Scratch::new();
    let artifacts = data().join("moonbit/artifacts").display().to_string();
    s.ok(&format!(
        "grep -ohE '\\b_M0[FMIE][A-Za-z0-9_]+' {artifacts}/*.{{c,js,wat}} | sort -u > names"
    ));
    let names = s.ok("demangle --text names");
    assert!(names.lines().count() > 400);
    assert_eq!(names.lines().filter(|name| name.starts_with("_M0")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn cpp_names_are_those_of_cxxfilt() {
    let s = Scratch::new();
    s.ok("nm -D --defined-only --without-symbol-versions $(c++ -print-file-name=libstdc++.so) | awk '$3 ~ /^_ZN/ { print $3 }' > names");
    let (ours, theirs) =
        (s.ok("demangle --text --full names"), s.ok("c++filt --no-verbose < names"));
    let pairs = || ours.lines().zip(theirs.lines());
    let differing: Vec<_> = pairs().filter(|(ours, theirs)| ours != theirs).collect();
    // The two spell a few names differently, such as the constructors of `std::string`.
    assert!(
        pairs().count() > 3000 && differing.len() * 10 < pairs().count(),
        "{} {:?}",
        differing.len(),
        &differing[..9]
    );
    assert!(!ours.contains("_ZN"));
}
