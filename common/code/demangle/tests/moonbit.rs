//! The rules for MoonBit's names.
//!
//! Today's symbols come from its compiler. Their names are those of `moon tool demangle`, or follow
//! the source that was compiled where that tool fails.

use profpipe_demangle::{Demangler, Detail, Language};

fn name(symbol: &str, detail: Detail) -> Option<String> {
    Demangler { detail, only: Some(Language::MoonBit), ..Demangler::default() }.name(symbol)
}

#[track_caller]
fn check(detail: Detail, table: &[(&str, &str)]) {
    for &(symbol, expected) in table {
        assert_eq!(name(symbol, detail).as_deref(), Some(expected), "{symbol}");
    }
}

#[test]
fn each_kind_of_symbol_has_its_form() {
    check(
        Detail::Full,
        &[
            ("_M0FP25bench3fib3fib", "@bench/fib.fib"),
            ("_M0FP017____moonbit__main", "@__moonbit_main"),
            ("_M0MPB6Hasher8consume4", "@moonbitlang/core/builtin.Hasher::consume4"),
            ("_M0EPC13int3IntP38my_2dorg9demo__app2v26triple", "@my-org/demo_app/v2.Int::triple"),
            (
                "_M0IPC13int3IntPB4Show10to__string",
                "impl @moonbitlang/core/builtin.Show for @moonbitlang/core/int.Int with to_string",
            ),
            ("_M0TP25bench5alloc5Point", "@bench/alloc.Point"),
            ("_M0DTPC16result6ResultGisE2Ok", "@moonbitlang/core/result.Result[Int, String]::Ok"),
            ("_M0Lm3sumS82", "sum/82"),
        ],
    );
}

#[test]
fn escapes_stand_for_underscores_and_bytes_of_utf8() {
    check(
        Detail::Full,
        &[
            ("_M0FP25bench4json11round__trip", "@bench/json.round_trip"),
            ("_M0FPC14json13parse_2einner", "@moonbitlang/core/json.parse.inner"),
            ("_M0FP38my_2dorg9demo__app2v218_e8_ae_a1_e7_ae_97", "@my-org/demo_app/v2.计算"),
        ],
    );
}

#[test]
fn a_package_may_begin_with_a_digit() {
    check(
        Detail::Full,
        &[
            ("_M0FP247zip22d5later", "@7zip/2d.later"),
            ("_M0FP247zip22d4passGiE", "@7zip/2d.pass[Int]"),
        ],
    );
}

#[test]
fn type_arguments_are_spelled_as_in_source() {
    check(
        Detail::Full,
        &[
            ("_M0MPB3Map3getGsiE", "@moonbitlang/core/builtin.Map::get[String, Int]"),
            ("_M0FP38my_2dorg9demo__app2v24passGAiE", "@my-org/demo_app/v2.pass[FixedArray[Int]]"),
            (
                "_M0FP38my_2dorg9demo__app2v24passGNiE",
                "@my-org/demo_app/v2.pass[ReadOnlyArray[Int]]",
            ),
            ("_M0FP38my_2dorg9demo__app2v24passGOiE", "@my-org/demo_app/v2.pass[Option[Int]]"),
            ("_M0FP38my_2dorg9demo__app2v24passGUisEE", "@my-org/demo_app/v2.pass[(Int, String)]"),
            ("_M0FP38my_2dorg9demo__app2v24passGWiEiE", "@my-org/demo_app/v2.pass[(Int) -> Int]"),
            (
                "_M0FP38my_2dorg9demo__app2v24passGWiEiQRP38my_2dorg9demo__app2v24OopsE",
                "@my-org/demo_app/v2.pass[(Int) -> Int raise @my-org/demo_app/v2.Oops]",
            ),
            ("_M0FP247zip22d4passGXWiEiE", "@7zip/2d.pass[FuncRef[(Int) -> Int]]"),
            ("_M0FP247zip22d4passGVWiEiE", "@7zip/2d.pass[async (Int) -> Int]"),
            (
                "_M0FP38my_2dorg9demo__app2v27attemptGiEHRP38my_2dorg9demo__app2v24Oops",
                "@my-org/demo_app/v2.attempt[Int] raise @my-org/demo_app/v2.Oops",
            ),
        ],
    );
}

#[test]
fn full_names_keep_the_compilers_serial_numbers() {
    check(
        Detail::Full,
        &[
            (
                "_M0FP38my_2dorg9demo__app2v25outerC342l105",
                "@my-org/demo_app/v2.outer.anonymous[uuid=342,line=105]",
            ),
            (
                "_M0FP38my_2dorg9demo__app2v25outerN6helperS12",
                "@my-org/demo_app/v2.outer.helper[stamp=12]",
            ),
            ("_M0L4ringS86", "ring/86"),
        ],
    );
}

#[test]
fn prefixes_and_suffixes_of_backends_are_dropped() {
    check(
        Detail::Full,
        &[
            ("$_M0FP25bench3fib3fib", "@bench/fib.fib"),
            ("__M0FP25bench3fib3fib", "@bench/fib.fib"),
            ("M0FP25bench3fib3fib", "@bench/fib.fib"),
            (
                "_M0MPC13int3Int18to__string_2einner.part.0",
                "@moonbitlang/core/int.Int::to_string.inner",
            ),
        ],
    );
}

/// No other tool reads these, so the expected names follow the style of today's.
#[test]
fn old_names_are_spelled_like_todays() {
    check(
        Detail::Full,
        &[
            ("$moonbitlang$core$builtin$dec_count32", "@moonbitlang/core/builtin.dec_count32"),
            ("$moonbitlang$core$abort$abort$0", "@moonbitlang/core/abort.abort"),
            ("$Int$$to_string$inner", "Int::to_string.inner"),
            (
                "$$moonbitlang$core$builtin$StringBuilder$$to_string",
                "@moonbitlang/core/builtin.StringBuilder::to_string",
            ),
            (
                "$$moonbitlang$core$builtin$Show$$Int$$output",
                "impl @moonbitlang/core/builtin.Show for Int with output",
            ),
            (
                "$$moonbitlang$core$builtin$Logger$$$moonbitlang$core$builtin$StringBuilder$$write_char",
                "impl @moonbitlang/core/builtin.Logger for @moonbitlang/core/builtin.StringBuilder with write_char",
            ),
            (
                "moonbitlang/core/builtin.println|String|",
                "@moonbitlang/core/builtin.println[String]",
            ),
            (
                "@moonbitlang/core/builtin.Array::push|Int|",
                "@moonbitlang/core/builtin.Array::push[Int]",
            ),
            (
                "@moonbitlang/core/builtin.Show::Int::output",
                "impl @moonbitlang/core/builtin.Show for Int with output",
            ),
        ],
    );
}

#[test]
fn stable_names_drop_the_compilers_serial_numbers() {
    check(
        Detail::Stable,
        &[
            ("_M0FP11a5outerC342l105", "@a.outer.anonymous[line=105]"),
            ("_M0FP11a5outerN6helperS12", "@a.outer.helper"),
            ("_M0L4ringS86", "ring"),
            ("$me$app$util$parse$fn$1", "@me/app/util.parse.fn"),
            ("me/app/util.parse.fn/4", "@me/app/util.parse.fn"),
            ("*main*/3", "*main*"),
        ],
    );
}

#[test]
fn broken_symbols_and_those_of_other_languages_are_left_alone() {
    for symbol in [
        "_M0",
        "_M0FP25bench3fib9fib",
        "_M0FP25bench3fib3fibx",
        "_M0FP25bench3fib3fibGi",
        "_M0FP11a3_ff",
        "moonbit.gc.malloc",
        "tlsf/searchBlock",
        "$bound_check",
        "text/template.parse",
        "Outer$Inner$$Lambda$1",
        "std::vector",
    ] {
        assert_eq!(name(symbol, Detail::Stable), None, "{symbol}");
    }
}
