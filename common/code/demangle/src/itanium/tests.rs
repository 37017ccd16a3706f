//! Unless a test says otherwise, its expected names are those of `c++filt --no-verbose` 2.40.

use crate::Signatures;

fn name(symbol: &str, signatures: Signatures) -> Option<String> {
    super::demangle(symbol.strip_prefix("_Z").unwrap(), signatures).map(|(name, _suffix)| name)
}

#[track_caller]
fn check(table: &[(&str, &str)]) {
    for &(symbol, expected) in table {
        assert_eq!(name(symbol, Signatures::Keep).as_deref(), Some(expected), "{symbol}");
    }
}

#[test]
fn names() {
    check(&[
        ("_ZN1a1bEi", "a::b(int)"),
        ("_ZNK1A1fEv", "A::f() const"),
        ("_ZNVK1A1fEv", "A::f() const volatile"),
        ("_ZNO1A1fEv", "A::f() &&"),
        ("_ZL1fv", "f()"),
        ("_ZN12_GLOBAL__N_11fEv", "(anonymous namespace)::f()"),
        ("_ZN1A1fB5cxx11Ev", "A::f[abi:cxx11]()"),
        ("_ZNSs4sizeEv", "std::string::size()"),
        (
            "_ZNSsC1Ev",
            "std::basic_string<char, std::char_traits<char>, std::allocator<char> >::basic_string()",
        ),
        ("_ZNSdD0Ev", "std::basic_iostream<char, std::char_traits<char> >::~basic_iostream()"),
        ("_ZN1AplERKS_", "A::operator+(A const&)"),
        ("_ZN1AssERKS_", "A::operator<=>(A const&)"),
        ("_ZnamRKSt9nothrow_t", "operator new[](unsigned long, std::nothrow_t const&)"),
        ("_Zli3_kge", "operator\"\" _kg(long double)"),
        ("_ZNK1AcviEv", "A::operator int() const"),
        ("_ZNK1AcvPT_IcEEv", "A::operator char*<char>() const"),
        ("_ZN1AlsIiEEvT_", "void A::operator<< <int>(int)"),
        ("_ZDC1a1bE", "[a, b]"),
        ("_ZW3foo1fv", "f@foo()"),
        ("_ZW3fooWP3bar1fNS0_1AE", "f@foo:bar(A@foo:bar)"),
        ("_ZZ1fvE1x_0", "f()::x"),
        ("_ZZ1fvEs", "f()::string literal"),
        ("_ZZ1fiEd_NKUlvE_clEv", "f(int)::{default arg#1}::{lambda()#1}::operator()() const"),
        ("_ZN1AUt0_1fEv", "A::{unnamed type#2}::f()"),
    ]);
}

#[test]
fn constructors_keep_all_their_parameters() {
    check(&[
        ("_ZN6bakery3TinC2IcEET_i", "bakery::Tin::Tin<char>(char, int)"),
        ("_ZN6bakery3TinC2IcEEPT_i", "bakery::Tin::Tin<char>(char*, int)"),
        ("_ZN1AIiED2Ev", "A<int>::~A()"),
        ("_ZN1BCI21AEi", "B::A(int)"),
    ]);
}

#[test]
fn packs_are_expanded() {
    check(&[
        ("_ZN6bakery4stirIJEEEviDpOT_", "void bakery::stir<>(int)"),
        (
            "_ZN6bakery4stirIJRcdEEEviDpOT_",
            "void bakery::stir<char&, double>(int, char&, double&&)",
        ),
        ("_Z1fIJicEEvDpPKT_", "void f<int, char>(int const*, char const*)"),
        ("_Z1fIJicEEv1AIJDpT_EE", "void f<int, char>(A<int, char>)"),
        (
            "_Z1fIJicEJlmEEvDp1PIT_T0_E",
            "void f<int, char, long, unsigned long>(P<int, long>, P<char, unsigned long>)",
        ),
        ("_Z1fI1AIiEJEEv1BIJT_DpT0_EE", "void f<A<int>>(B<A<int>>)"),
        ("_Z1fI1AIiEJEEvv", "void f<A<int>>()"),
        ("_Z1fIJicEEv1AIXsZT_EE", "void f<int, char>(A<2>)"),
    ]);
}

#[test]
fn lambdas() {
    check(&[
        ("_ZZ1fiENKUlvE_clEv", "f(int)::{lambda()#1}::operator()() const"),
        ("_ZZ1fvENKUliE0_clEi", "f()::{lambda(int)#2}::operator()(int) const"),
        ("_ZZ1fvENKUlT_E_clIiEEDaS_", "auto f()::{lambda(auto:1)#1}::operator()<int>(int) const"),
        (
            "_ZZ1fIiEvT_ENKUlT_E_clIcEEDaS1_",
            "auto f<int>(int)::{lambda(auto:1)#1}::operator()<char>(char) const",
        ),
        (
            "_ZZ1fvENKUlDpOT_E_clIJiEEEDaS1_",
            "auto f()::{lambda((auto:1&&)...)#1}::operator()<int>(int&&) const",
        ),
        (
            "_ZZ1fvENKUlTyT_E_clIiEEDaS_",
            "auto f()::{lambda<typename $T0>($T0)#1}::operator()<int>(int) const",
        ),
        (
            "_ZNK5twiceMUlT_E_clIiEEDaS0_",
            "auto twice::{lambda(auto:1)#1}::operator()<int>(int) const",
        ),
        ("_ZZ1fvENK3$_0clEv", "f()::$_0::operator()() const"),
    ]);
}

#[test]
fn types() {
    check(&[
        ("_Z1fPFviE", "f(void (*)(int))"),
        ("_Z1fPFPFvcEiE", "f(void (*(*)(int))(char))"),
        ("_Z1fRA3_Kc", "f(char const (&) [3])"),
        ("_Z1fPA2_A3_i", "f(int (*) [2][3])"),
        ("_Z1fRA3_PFviE", "f(void (* (&) [3])(int))"),
        ("_Z1fM1Ai", "f(int A::*)"),
        ("_Z1fM1AKFviRE", "f(void (A::*)(int) const &)"),
        ("_Z1fPDoFvvE", "f(void (*)() noexcept)"),
        ("_Z1fPrVKi", "f(int const volatile restrict*)"),
        ("_Z1fIiEPFviET_", "void (*f<int>(int))(int)"),
        ("_Z1fIiLi3EERAT0__T_S2_", "int (&f<int, 3>(int (&) [3])) [3]"),
        ("_Z1fIKiEvRKT_", "void f<int const>(int const&)"),
        ("_Z1fIRiEvOT_", "void f<int&>(int&)"),
        ("_Z1fIFviEEvRKT_", "void f<void (int)>(void ( const&)(int))"),
        ("_Z1fDnDuDF16_z", "f(decltype(nullptr), char8_t, _Float16, ...)"),
        ("_Z1fDv4_fCd", "f(float __vector(4), double _Complex)"),
        ("_Z1fPU3AS1i", "f(int AS1*)"),
        ("_Z1fISt6vectorEvT_IiE", "void f<std::vector>(std::vector<int>)"),
    ]);
}

#[test]
fn expressions() {
    check(&[
        ("_Z1fILb1ELin2ELm3ELc97EL1E4EEvv", "void f<true, -2, 3ul, (char)97, (E)4>()"),
        ("_Z1fILf3f800000EEvv", "void f<(float)[3f800000]>()"),
        ("_Z1fIXadL_ZN1A1gEvEEEvv", "void f<&A::g>()"),
        ("_Z1fIXadL_Z1gvEEEvv", "void f<&(g())>()"),
        ("_Z1fIXtl1ALi4EEEEvv", "void f<A{4}>()"),
        ("_Z1fIiEDTplfp_Li1EET_", "decltype ({parm#1}+(1)) f<int>(int)"),
        ("_Z1fIiEDTgtfp_fp_ET_", "decltype (({parm#1}>{parm#1})) f<int>(int)"),
        (
            "_Z1fIiEDTqufp_ngfp_ppfp_ET_",
            "decltype ({parm#1}?(-{parm#1}) : ({parm#1}++)) f<int>(int)",
        ),
        ("_Z1fI1AEDTdecldtfp_5beginEERT_", "decltype (*(({parm#1}.begin)())) f<A>(A&)"),
        ("_Z1fIiEDTscT_fp_El", "decltype (static_cast<int>({parm#1})) f<int>(long)"),
        ("_Z1fIiEDTcvT__EEv", "decltype ((int)()) f<int>()"),
        ("_Z1fIiEDTnw_T_pifp_EEi", "decltype (new int({parm#1})) f<int>(int)"),
        ("_Z1fIiEv1AIXstT_EE", "void f<int>(A<sizeof (int)>)"),
        ("_Z1fIJiiEEDTfRplfp_Li0EEDpT_", "decltype (({parm#1}+...+(0))) f<int, int>(int, int)"),
        ("_Z1fIJiEEDTcl1gspfp_EEDpT_", "decltype (g({parm#1}...)) f<int>(int)"),
        ("_Z1fIiEv1AIXsr1BIT_E5valueEE", "void f<int>(A<B<int>::value>)"),
        ("_Z1fIiEv1AIXsr3std1BIT_EE5valueEE", "void f<int>(A<std::B<int>::value>)"),
        ("_Z1fIiEv1AIXsrN1n1BIT_EE5valueEES3_", "void f<int>(A<n::B<int>::value>, int)"),
    ]);
}

#[test]
fn special_names() {
    check(&[
        ("_ZTV1A", "vtable for A"),
        ("_ZTT1A", "VTT for A"),
        ("_ZTIPKc", "typeinfo for char const*"),
        ("_ZTS1A", "typeinfo name for A"),
        ("_ZTC1B8_1A", "construction vtable for A-in-B"),
        ("_ZThn8_N1A1fEi", "non-virtual thunk to A::f(int)"),
        ("_ZTv0_n24_N1AD1Ev", "virtual thunk to A::~A()"),
        ("_ZTch0_v0_n32_N1A1fEv", "covariant return thunk to A::f()"),
        ("_ZGVZ1fvE1x", "guard variable for f()::x"),
        ("_ZTH1x", "TLS init function for x"),
        ("_ZTW1x", "TLS wrapper function for x"),
        ("_ZGTt1fv", "transaction clone for f()"),
        ("_ZGIW3foo", "initializer for module foo"),
    ]);
}

/// These names are those of llvm-cxxfilt 19. c++filt refuses the symbols, or garbles them.
#[test]
fn newer_manglings() {
    check(&[
        ("_ZN6bakery5sliceITkSt8integraliEET_S1_", "int bakery::slice<int>(int)"),
        ("_Z1fITnDaLi1EEvv", "void f<1>()"),
        ("_ZNH1A1fES_", "A::f(this A)"),
        ("_ZN1AF1fEv", "A::friend f()"),
        ("_Z1fDB8_", "f(_BitInt(8))"),
        ("_Z1fUa9enable_ifILi1EEv", "f() [enable_if:1]"),
        ("_Z1fIiEvu7__decayIT_E", "void f<int>(__decay(int))"),
        ("_ZN1AC2B3tagIiEET_", "A::A[abi:tag]<int>(int)"),
        ("_Z1fIJEiEvv", "void f<int>()"),
        ("_Z1fM1AKDoFvvE", "f(void (A::*)() const noexcept)"),
    ]);
}

/// Both peers put another function's argument in the place of a substituted template parameter,
/// or leave it as `T`. These names come from the declarations in the comments.
#[test]
fn a_template_parameter_belongs_to_the_function_that_uses_it() {
    check(&[
        // `template <class U> void g(U&)`, called with a lambda from `template <class T> void f(T&)`.
        (
            "_Z1gIZ1fIiEvRT_EUlvE_EvS2_",
            "void g<f<int>(int&)::{lambda()#1}>(f<int>(int&)::{lambda()#1}&)",
        ),
        // `template <class T, class U> requires ... bool operator()(T&&, U&&) const`.
        (
            "_ZNKSt6ranges8equal_toclIRcS2_Q24equality_comparable_withIT_T0_EEEbOS3_OS4_",
            "bool std::ranges::equal_to::operator()<char&, char&>(char&, char&) const",
        ),
        // `template <class U> requires std::convertible_to<U, T> Tin(U)` in `Tin<T>`.
        (
            "_ZN6bakery3TinIlEC2IiQsr3stdE14convertible_toITL0__T_EEES4_",
            "bakery::Tin<long>::Tin<int>(int)",
        ),
    ]);
}

/// c++filt names it after the last identifier that it has read, and llvm-cxxfilt gives no name.
#[test]
fn the_destructor_of_a_lambda_is_named_after_the_lambda() {
    check(&[("_ZZ1fvENUlvE_D2Ev", "f()::{lambda()#1}::~{lambda()#1}()")]);
}

/// llvm-cxxfilt 19 gives the same name, and then the clause.
#[test]
fn a_requires_clause_is_left_out() {
    let symbol = "_ZN6bakery5tasteIiEEbT_QrqXltfp_fp_RSt7same_asIbEE";
    check(&[(symbol, "bool bakery::taste<int>(int)")]);
}

/// These names are those of `c++filt --no-params`.
#[test]
fn signatures_can_be_dropped() {
    for (symbol, expected) in [
        ("_Z3maxIiET_S0_S0_", "max<int>"),
        ("_ZNK1A1fEv", "A::f"),
        ("_ZZ1fIiEvT_ENKUlvE_clEv", "f<int>(int)::{lambda()#1}::operator()"),
        ("_ZTV1A", "vtable for A"),
    ] {
        assert_eq!(name(symbol, Signatures::Drop).as_deref(), Some(expected));
    }
}

/// These names are those of `c++filt --no-params`.
#[test]
fn an_unreadable_signature_leaves_the_qualified_name() {
    check(&[
        ("_ZN1a1fEPK", "a::f"),
        ("_ZN1a1fEiS9_", "a::f"),
        ("_ZN1a1fIiEEvT5_", "a::f<int>"),
        ("_ZN1a1fEiDZ", "a::f"),
    ]);
}

#[test]
fn an_unreadable_name_gives_nothing() {
    for symbol in [
        "_Z",
        "_Zebra",
        "_ZN1a",
        "_Z9f",
        "_Z1é",
        "_Z99999999999999999999f",
        "_ZNS_1fEv",
        "_ZC1v",
        "_Z1fIT_Evv",
        "_ZN1AcvT_IT_EEv",
        "_ZGVbN2v_sin",
        "_Z1fv+0x10",
    ] {
        assert_eq!(name(symbol, Signatures::Keep), None, "{symbol}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    for (start, repeated) in [
        ("_Z1f", "P"),
        ("_Z1f", "F"),
        ("_Z1f", "1AI"),
        ("_Z1fI", "J"),
        ("_Z1fI", "Tp"),
        ("_Z1fDT", "ng"),
        ("_Z1fDT", "L_Z1fDT"),
        ("_Z", "Z"),
        ("_Z", "Z1fE"),
        ("_Z", "Th_"),
        ("_Z", "cvN"),
    ] {
        let symbol = format!("{start}{}i", repeated.repeat(20_000));
        assert_eq!(name(&symbol, Signatures::Keep), None, "{start} {repeated}");
    }
    // This is flat for the parser, and deep for the printer.
    assert_eq!(name(&format!("_ZN{}Ev", "1a".repeat(20_000)), Signatures::Keep), None);
}

/// The substitution with this index: `S_`, `S0_` and so on.
fn substitution(index: u32) -> String {
    let Some(number) = index.checked_sub(1) else { return "S_".to_owned() };
    let digit = |value: u32| char::from_digit(value, 36).unwrap().to_ascii_uppercase();
    format!("S{}{}_", digit(number / 36), digit(number % 36))
}

#[test]
fn substitutions_cannot_make_a_name_deep_or_enormous() {
    // Each parameter is a pointer to the one before it.
    let chain: String = (0..1000).map(|index| format!("P{}", substitution(index))).collect();
    assert_eq!(name(&format!("_Z1f1A{chain}"), Signatures::Keep), None);

    // Each parameter is a function that takes the one before it twice.
    let doubling = |count: u32| -> String {
        (0..count).map(|index| format!("Fv{0}{0}E", substitution(index))).collect()
    };
    let small = name(&format!("_Z1f1A{}", doubling(2)), Signatures::Keep);
    assert_eq!(small.unwrap(), "f(A, void (A, A), void (void (A, A), void (A, A)))");
    assert_eq!(name(&format!("_Z1f1A{}", doubling(60)), Signatures::Keep), None);

    // The same with empty packs, which print nothing. Index 2 is `DpT_`.
    let silent: String =
        (1..30).map(|level| format!("DpFT_{0}{0}E", substitution(3 * level - 1))).collect();
    assert_eq!(name(&format!("_Z1fIJEEvDpT_{silent}"), Signatures::Keep), None);
}
