//! MoonBit names of 2025 and before, rendered like today's.
//!
//! These forms have no prefix of their own, and Go, Java and JavaScript names come close. So a
//! name is changed only if it has a shape that other compilers do not write.

use crate::Detail;

const BUILT_IN_TYPES: [&str; 16] = [
    "Int",
    "Int64",
    "Int16",
    "UInt",
    "UInt16",
    "UInt64",
    "Double",
    "Float",
    "Bool",
    "Char",
    "String",
    "Unit",
    "Byte",
    "Bytes",
    "FixedArray",
    "Option",
];

pub(crate) fn demangle(symbol: &str, detail: Detail) -> Option<String> {
    let is_identifier =
        symbol.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(&byte));
    match symbol.strip_prefix('$') {
        Some(rest) if is_identifier => native(rest, detail),
        None if is_identifier => js(symbol, detail),
        _ if symbol.contains(|c: char| c.is_whitespace()) && !symbol.contains('|') => None,
        rest => wasm(rest.unwrap_or(symbol), detail),
    }
}

fn is_type(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_uppercase())
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// The name of a method, or of a trait implementation if there are three parts.
fn method_name(parts: &[String]) -> Option<String> {
    match parts {
        [receiver, method] => Some(format!("{receiver}::{method}")),
        [interface, receiver, method] => {
            Some(format!("impl {interface} for {receiver} with {method}"))
        }
        _ => None,
    }
}

/// `user/mod/pkg.name|Int|`, `@pkg.Type::name|Int|`, `@pkg.Trait::Type::name`, each with `.fn/4`
/// after it for a closure.
fn wasm(symbol: &str, detail: Detail) -> Option<String> {
    if let Some((entry @ ("*main*" | "*init*"), serial)) = symbol.split_once('/') {
        return (detail == Detail::Stable && is_number(serial)).then(|| entry.to_owned());
    }
    let (symbol, closure) = match symbol.rsplit_once(".fn/").filter(|(_, n)| is_number(n)) {
        Some((outer, _)) if detail == Detail::Stable => (outer, ".fn"),
        Some((outer, _)) => symbol.split_at(outer.len()),
        None => (symbol, ""),
    };
    let (name, arguments) = match symbol.split_once('|') {
        Some((name, list)) => (name, format!("[{}]", list.strip_suffix('|')?.replace('+', ", "))),
        None => (symbol, String::new()),
    };
    if !name.chars().all(|c| c.is_alphanumeric() || "_-/.:@".contains(c)) {
        return None;
    }
    let is_surely_moonbit = !arguments.is_empty() || !closure.is_empty();
    let parts: Vec<&str> = name.split("::").collect();
    let name = match parts[..] {
        [interface, receiver, method] if interface.starts_with('@') => {
            format!("impl {interface} for {receiver}{arguments} with {method}")
        }
        [receiver, _] if receiver.starts_with('@') || BUILT_IN_TYPES.contains(&receiver) => {
            format!("{name}{arguments}")
        }
        [function] if function.starts_with('@') => format!("{name}{arguments}"),
        // Without arguments, `text/template.parse` could as well be Go.
        [function] if function.contains('/') && function.contains('.') => (is_surely_moonbit
            || function.starts_with("moonbitlang/"))
        .then(|| format!("@{name}{arguments}"))?,
        _ => return None,
    };
    Some(name + closure)
}

/// `user$mod$pkg$name`, `Int$$name`, `$pkg$Type$$name` or `$pkg$Trait$$Type$$name`: a C name
/// without its first `$`.
fn native(symbol: &str, detail: Detail) -> Option<String> {
    let mut parts: Vec<&str> = symbol.split("$$").collect();
    let member = parts.pop()?;
    if parts.is_empty() {
        let words: Vec<&str> = member.split('$').collect();
        let is_suffix = |word: &&str| is_number(word) || ["fn", "inner", "dyncall"].contains(word);
        let name_at = words.iter().rposition(|word| !is_suffix(word)).filter(|&at| at >= 2)?;
        return function(&words[..name_at], &words[name_at..].join("$"), detail);
    }
    let mut parts: Vec<String> = parts.into_iter().map(type_path).collect::<Option<_>>()?;
    parts.push(member_name(member, detail)?);
    method_name(&parts)
}

/// `user$mod$pkg$$name`.
fn js(symbol: &str, detail: Detail) -> Option<String> {
    let (package, member) = symbol.split_once("$$")?;
    let package: Vec<&str> = package.split('$').collect();
    if package.len() < 2 {
        return None;
    }
    function(&package, member, detail)
}

fn function(package: &[&str], member: &str, detail: Detail) -> Option<String> {
    let is_segment = |word: &&str| !word.is_empty() && !is_number(word);
    let plausible = package.iter().all(is_segment) && !is_type(package.last()?);
    let name = match member.split_once('$') {
        Some((receiver, method)) if is_type(receiver) => {
            format!("{receiver}::{}", member_name(method, detail)?)
        }
        _ => member_name(member, detail)?,
    };
    plausible.then(|| format!("@{}.{name}", package.join("/")))
}

/// `Int`, or `$pkg$Type`.
fn type_path(text: &str) -> Option<String> {
    let Some(path) = text.strip_prefix('$') else {
        return BUILT_IN_TYPES.contains(&text).then(|| text.to_owned());
    };
    let (package, name) = path.rsplit_once('$')?;
    is_type(name).then(|| format!("@{}.{name}", package.replace('$', "/")))
}

/// `name$inner`, `name$fn$1`, or `name$0`, whose number tells instances apart within one build.
fn member_name(text: &str, detail: Detail) -> Option<String> {
    let mut words = text.split('$');
    let mut name = words.next().filter(|word| !word.is_empty() && !is_type(word))?.to_owned();
    for word in words {
        match word {
            "" => return None,
            _ if !is_number(word) => name += &format!(".{word}"),
            _ if name.ends_with(".fn") && detail == Detail::Full => name += &format!("/{word}"),
            _ => {}
        }
    }
    Some(name)
}
