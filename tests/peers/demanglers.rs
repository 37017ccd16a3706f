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

/// Our name and c++filt's, for each C++ symbol that the command `nm` lists and c++filt reads.
fn names_beside_cxxfilts(s: &Scratch, nm: &str) -> Vec<(String, String)> {
    s.ok(&format!("{nm} | awk '$NF ~ /^_Z/ {{ print $NF }}' | sort -u > symbols"));
    let ours = s.ok("demangle --text --full symbols");
    let theirs = s.ok("c++filt --no-verbose --no-recurse-limit < symbols");
    assert_eq!(ours.lines().find(|name| name.starts_with("_Z")), None);
    assert_eq!(ours.lines().count(), theirs.lines().count());
    let pairs = ours.lines().zip(theirs.lines()).filter(|(_, theirs)| !theirs.starts_with("_Z"));
    // c++filt writes these two words in an order that C++ does not allow.
    pairs
        .map(|(ours, theirs)| (ours.into(), theirs.replace("noexcept const", "const noexcept")))
        .collect()
}

#[test]
fn every_name_in_libstdcxx_and_libllvm_is_that_of_cxxfilt() {
    let s = Scratch::new();
    for (nm, at_least) in [
        ("nm -D $(c++ -print-file-name=libstdc++.so)", 5000),
        ("nm --quiet $(c++ -print-file-name=libstdc++.a)", 5000),
        ("nm -D $(ldd $(command -v clang++) | awk '/libLLVM/ { print $3 }')", 30_000),
    ] {
        let names = names_beside_cxxfilts(&s, nm);
        assert!(names.len() > at_least, "{nm} lists only {} symbols", names.len());
        assert_eq!(names.iter().find(|(ours, theirs)| ours != theirs), None);
    }
}

#[test]
fn the_names_of_a_cxx20_program_are_those_of_cxxfilt() {
    let s = Scratch::new();
    for compiler in ["g++", "clang++"] {
        s.ok(&format!("{compiler} -std=c++20 -w -c $FIXTURES/programs/cxx20.cc"));
        let names = names_beside_cxxfilts(&s, "nm cxx20.o");
        let differing: Vec<_> = names.iter().filter(|(ours, theirs)| ours != theirs).collect();
        println!("{compiler}: {} of {} names differ from c++filt's", differing.len(), names.len());
        // c++filt misnames the constructors and destructors of lambdas. Where a lambda comes from
        // a function template, it also mixes up the arguments of the two templates.
        assert_eq!(differing.iter().find(|(ours, _)| !ours.contains("{lambda")), None);
        assert!(names.len() > 1000 && differing.len() * 40 < names.len(), "{differing:#?}");
    }
}
