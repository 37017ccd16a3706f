//! Rust and C++ symbols, with what compilers and linkers put before and after them.

use std::fmt::{self, Write};

use profpipe_stream::limits::DEMANGLED_BYTES;

use crate::{Demangler, Detail, itanium};

/// Back-references let a short symbol stand for an enormous name, so writing stops at the limit.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > DEMANGLED_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// Separates a symbol from a linker's suffix such as `@plt` or `@@GLIBCXX_3.4`.
fn split_version(symbol: &str) -> (&str, &str) {
    symbol.split_at(symbol.find('@').unwrap_or(symbol.len()))
}

/// A symbol without Mach-O's second underscore.
fn single_underscore(symbol: &str) -> &str {
    symbol.strip_prefix('_').filter(|rest| rest.starts_with('_')).unwrap_or(symbol)
}

/// `text` without the `h` and 16 hexadecimal digits that end it.
fn before_hash(text: &str) -> Option<&str> {
    let (before, hash) = text.split_at_checked(text.len().checked_sub(16)?)?;
    before.strip_suffix('h').filter(|_| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Where the `E` of a legacy Rust symbol ends. Its hash is all that tells it from C++.
fn legacy_end(symbol: &str) -> Option<usize> {
    let ends = symbol.match_indices('E').map(|(at, _)| at + 1);
    ends.filter(|&end| symbol[end..].is_empty() || symbol[end..].starts_with(['.', '$']))
        .find(|&end| before_hash(&symbol[..end - 1]).is_some_and(|rest| rest.ends_with("17")))
}

pub(crate) fn rust(symbol: &str, detail: Detail) -> Option<String> {
    let (mangled, version) = split_version(symbol);
    let mangled = single_underscore(mangled);
    let end = if mangled.starts_with("_ZN") {
        legacy_end(mangled)?
    } else if mangled.starts_with("_R") {
        mangled.find(['.', '$']).unwrap_or(mangled.len())
    } else {
        return half_demangled(symbol, detail);
    };
    let (name, suffix) = (rustc_demangle::try_demangle(&mangled[..end]).ok()?, &mangled[end..]);
    let mut out = Bounded::default();
    match detail {
        Detail::Stable => write!(out, "{name:#}{version}").ok()?,
        Detail::Full => write!(out, "{name}{suffix}{version}").ok()?,
    }
    let gave_up = ["{invalid syntax}", "{recursion limit reached}"];
    (!gave_up.iter().any(|marker| out.0.contains(marker))).then_some(out.0)
}

/// A legacy name that a C++ demangler went over, as in old perf output and in wasm name sections:
/// `_$LT$T$u20$as$u20$Drop$GT$::drop::h0123456789abcdef`.
fn half_demangled(name: &str, detail: Detail) -> Option<String> {
    let hashed = name.split_once(" (.llvm.").or(name.split_once(".llvm.")).map_or(name, |s| s.0);
    let path = before_hash(hashed)?.strip_suffix("::")?;
    let kept = if detail == Detail::Stable { path } else { name };
    if !path.contains('$') {
        return Some(kept.to_owned());
    }
    let segments: String = hashed.split("::").map(|part| format!("{}{part}", part.len())).collect();
    rust(&format!("_ZN{segments}E"), detail).or_else(|| Some(kept.to_owned()))
}

pub(crate) fn cpp(symbol: &str, demangler: Demangler) -> Option<String> {
    let (mangled, version) = split_version(symbol);
    let (mut name, suffix) = match block_owner(mangled) {
        Some((owner, suffix)) => {
            let (owner, _) = itanium::demangle(owner, demangler.signatures)?;
            (format!("invocation function for block in {owner}"), suffix)
        }
        None => {
            let encoding = single_underscore(mangled).strip_prefix("_Z")?;
            itanium::demangle(encoding, demangler.signatures)?
        }
    };
    if demangler.detail == Detail::Full {
        for clone in clone_suffixes(suffix) {
            name.extend([" [clone ", clone, "]"]);
        }
    }
    Some(name + version)
}

/// Clang names a block `___Z1fv_block_invoke_2`. This gives the function's encoding and the `_2`.
fn block_owner(symbol: &str) -> Option<(&str, &str)> {
    let encoding = symbol.strip_prefix("___Z").or_else(|| symbol.strip_prefix("____Z"))?;
    encoding.split_once("_block_invoke")
}

/// Each clone is a word with any numbers after it, so `.isra.0.cold` is two.
fn clone_suffixes(mut suffix: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let starts_word = |&at: &usize| {
            at > 0 && !suffix[at + 1..].starts_with(|next: char| next.is_ascii_digit())
        };
        let end = suffix.match_indices('.').map(|(at, _)| at).find(starts_word);
        let (clone, rest) = suffix.split_at(end.unwrap_or(suffix.len()));
        suffix = rest;
        (!clone.is_empty()).then_some(clone)
    })
}
