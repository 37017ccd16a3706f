//! Compares the names in a profile with those in a binary, and joins the two.

use profpipe_demangle::{Demangler, Language, Signatures, looks_mangled};
use profpipe_stream::{Function, Line, Lines, Profile};
use profpipe_symbols::SourceFrame;

/// What a compiler adds to the name of a copy or a part of a function, and a linker to a version.
const SUFFIXES: [&str; 10] =
    [" [clone", ".isra", ".part", ".constprop", ".cold", ".llvm", ".lto_priv", ".abi0", "@@", "@G"];

/// A readable name without what differs between demanglers, or between a symbol and its DWARF.
fn plain(name: &str) -> String {
    let end = SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len());
    name[..end].trim_start_matches("__GI_").trim_start_matches('_').replace(' ', "")
}

/// Whether `shown` is `symbol`, demangled with or without its signature.
fn is_spelling_of(shown: &str, symbol: &str, signatures: Signatures) -> bool {
    let demangler = Demangler { signatures, ..Demangler::default() };
    let readable = |name: &str| plain(demangler.name(name).as_deref().unwrap_or(name));
    readable(shown) == readable(symbol)
}

/// Whether `shown`, a name in a profile, is the function `symbol`, demangled or not.
pub fn is_same_function(shown: &str, symbol: &str) -> bool {
    shown == symbol
        || [Signatures::Drop, Signatures::Keep].iter().any(|&it| is_spelling_of(shown, symbol, it))
}

/// The function's own identifier in a shown name, which its symbol must contain however it is
/// demangled: `push` in `ns::Stack<int>::push`. It is empty for an operator.
pub fn identifier(shown: &str) -> &str {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut depth, mut last, mut start) = (0_u32, "", None);
    let shown = shown.split_once('@').map_or(shown, |(name, _)| name);
    for (at, c) in shown.char_indices().chain([(shown.len(), ' ')]) {
        match (is_word(c), start) {
            (true, None) => start = Some(at),
            (false, Some(from)) => {
                let word = &shown[from..at];
                if word == "operator" {
                    return "";
                }
                last = if depth == 0 && word != "const" { word } else { last };
                start = None;
            }
            _ => {}
        }
        match c {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    last
}

/// How a profile spells its C++ names. A function that is added must be spelled the same way, or it
/// would have two rows: one where it is called, and one where it is inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    Mangled,
    Demangled(Signatures),
}

impl Spelling {
    /// What it shows that the profile calls `symbol` by the name `shown`, if that is C++.
    pub fn seen(shown: &str, symbol: &str) -> Option<Self> {
        if looks_mangled(shown) {
            return is_cpp(symbol).then_some(Self::Mangled);
        }
        let mut both = [Signatures::Drop, Signatures::Keep].into_iter();
        both.find(|&it| is_cpp(symbol) && is_spelling_of(shown, symbol, it)).map(Self::Demangled)
    }

    fn spell(self, symbol: &str) -> Option<String> {
        let Self::Demangled(signatures) = self else { return None };
        is_cpp(symbol).then(|| Demangler { signatures, ..Demangler::default() }.name(symbol))?
    }
}

fn is_cpp(symbol: &str) -> bool {
    let rust = Demangler { only: Some(Language::Rust), ..Demangler::default() };
    symbol.starts_with("_Z") && rust.name(symbol).is_none()
}

/// Gives the `known` lines of a location the files and line numbers of `found`, and adds the inlined
/// functions that they lack. Both are innermost first. No known function is lost or renamed, so each
/// keeps its total.
pub fn join(
    profile: &mut Profile,
    known: &[Line],
    found: &[SourceFrame],
    spelling: Spelling,
) -> Lines {
    let name_of = |profile: &Profile, line: &Line| profile[line.function].shown_name();
    let host = known.last().map(|line| name_of(profile, line));
    let mut lines = Lines::new();
    let mut known = known.iter().rev().peekable();
    for (depth, frame) in found.iter().rev().enumerate() {
        let kept = known.peek().map(|&line| (profile[line.function], name_of(profile, line)));
        // A template's arguments may hold its host's name, as those of a lambda do.
        let is_right = |name| {
            let test = if Some(name) == host { is_same_function } else { agrees };
            depth == 0 || test(&profile[name], &frame.name)
        };
        let function = match kept {
            Some((function, name)) if is_right(name) => function,
            // Where its addr2line finds no linkage name, perf calls an inlined function by its host's.
            Some((_, name)) if Some(name) != host => break,
            _ => {
                let name = spelling.spell(&frame.name);
                Function {
                    name: profile.string(name.as_deref().unwrap_or(&frame.name)),
                    ..Function::default()
                }
            }
        };
        known.next();
        let function = frame.place(profile, function);
        lines.push(Line::new(profile.function(function), frame.line.into()));
    }
    lines.extend(known.copied());
    lines.reverse();
    lines
}

/// Whether `lines` name the same functions as `frames`.
pub fn is_same_chain(profile: &Profile, lines: &[Line], frames: &[SourceFrame]) -> bool {
    let is_same = |(line, frame): (&Line, &SourceFrame)| {
        agrees(&profile[profile[line.function].shown_name()], &frame.name)
    };
    lines.len() == frames.len() && lines.iter().zip(frames).rev().skip(1).all(is_same)
}

/// As [`is_same_function`], for where the place is certain and only the spelling may differ.
pub fn agrees(shown: &str, symbol: &str) -> bool {
    let identifier = identifier(shown);
    (!identifier.is_empty() && symbol.contains(identifier)) || is_same_function(shown, symbol)
}

#[cfg(test)]
mod tests {
    use super::{identifier, is_same_function};

    #[test]
    fn a_name_has_one_identifier_of_its_own() {
        for (shown, own) in [
            ("main", "main"),
            ("cfree@GLIBC_2.2.5", "cfree"),
            ("ns::Stack<std::pair<int, long> >::push", "push"),
            ("void sort<Less>(int*, int) const", "sort"),
            ("Grid::operator[]", ""),
            ("main.(*Tree).Walk", "Walk"),
        ] {
            assert_eq!(identifier(shown), own);
        }
    }

    #[test]
    fn names_are_the_same_whatever_their_spelling() {
        for (shown, symbol, same) in [
            ("build", "_Z5buildi", true),
            ("build(int) [clone .isra.0]", "_Z5buildi.isra.0", true),
            ("memcpy@@GLIBC_2.14", "memcpy", true),
            ("__GI___libc_write", "__libc_write", true),
            ("runtime.main", "runtime.mcall", false),
            ("build", "_Z7rebuildi", false),
        ] {
            assert_eq!(is_same_function(shown, symbol), same, "{shown} {symbol}");
        }
    }
}
