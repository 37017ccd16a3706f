//! Shortens readable names, and finds the part of one that is the function's own.

/// C++ operators that have brackets in their names. A longer one comes before its own beginning.
const OPERATORS: [&str; 13] =
    ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">"];
const QUALIFIERS: [&str; 5] = [" const", " volatile", " &&", " &", " noexcept"];

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// The symbol of an operator, if `rest` begins with one and `before` ends in the word `operator`.
fn operator_at(before: &str, rest: &str) -> Option<&'static str> {
    let is_operator = !before.strip_suffix("operator")?.ends_with(is_word);
    OPERATORS.into_iter().find(|symbol| is_operator && rest.starts_with(symbol))
}

/// The length of the brackets that `text` begins with, and of all that they hold.
fn bracketed_len(text: &str) -> Option<usize> {
    let (mut open, mut at): (Vec<u8>, usize) = (Vec::new(), 0);
    while let Some(&byte) = text.as_bytes().get(at) {
        let (before, rest) = text.split_at_checked(at).unwrap_or_default();
        let arrow = rest.starts_with("->").then_some("->");
        let skipped = operator_at(before, rest).or(arrow);
        match (byte, open.last()) {
            _ if skipped.is_some() => {}
            (b'(', _) => open.push(b')'),
            (b'[', _) => open.push(b']'),
            (b'{', _) => open.push(b'}'),
            // Inside other brackets, these may be the comparisons of an expression.
            (b'<', None | Some(b'>')) => open.push(b'>'),
            (_, Some(&closer)) if closer == byte => _ = open.pop(),
            _ => {}
        }
        at += skipped.map_or(1, str::len);
        if open.is_empty() {
            return Some(at);
        }
    }
    None
}

/// `name` without its template arguments, parameters and return type:
/// `void std::vector<int>::push_back(int const&)` becomes `std::vector::push_back`.
/// A name whose brackets do not match stays as it is.
pub fn shorten(name: &str) -> String {
    let is_moonbit = name.starts_with('@') || name.starts_with("impl ");
    let (mut short, mut rest) = (String::new(), name);
    // Where the qualified name begins, if what is before that turns out to be a return type.
    let (mut name_start, mut return_type, mut kept_depth) = (0, None, 0_usize);
    // What was left after the last template arguments.
    let mut after_arguments: Option<usize> = None;
    while let Some(c) = rest.chars().next() {
        if let Some(symbol) = operator_at(&short, rest) {
            short += symbol;
            rest = &rest[symbol.len()..];
            rest = rest.strip_prefix(' ').filter(|after| after.starts_with('<')).unwrap_or(rest);
            continue;
        }
        let last_word = short[name_start..].rsplit("::").next().unwrap_or("");
        let in_operator =
            last_word.strip_prefix("operator").is_some_and(|after| !after.starts_with(is_word));
        let follows_name = short.ends_with(is_word) || in_operator;
        let is_folded = match c {
            '<' => follows_name || (short.ends_with("::") && !rest.starts_with("<impl ")),
            '(' => follows_name,
            '[' => rest.starts_with("[abi:") || (is_moonbit && follows_name),
            _ => false,
        };
        if is_folded {
            let Some(len) = bracketed_len(rest) else { return name.to_owned() };
            // Only the symbol of a template has a return type.
            let is_template = after_arguments == Some(rest.len());
            rest = &rest[len..];
            after_arguments = (c == '<').then_some(rest.len());
            short.truncate(short.strip_suffix("::").map_or(short.len(), str::len));
            if c == '(' {
                return_type =
                    return_type.or((is_template && kept_depth == 0).then_some(name_start));
                while let Some(after) = QUALIFIERS.iter().find_map(|word| rest.strip_prefix(word)) {
                    rest = after;
                }
            }
            continue;
        }
        match c {
            '(' | '<' | '{' | '[' => kept_depth += 1,
            ')' | '>' | '}' | ']' => kept_depth = kept_depth.saturating_sub(1),
            ' ' if kept_depth == 0 && !in_operator => name_start = short.len() + 1,
            _ => {}
        }
        short.push(c);
        rest = &rest[c.len_utf8()..];
    }
    let start = return_type.filter(|_| !is_moonbit).unwrap_or(0);
    short.split_off(start.min(short.len()))
}

/// The parts of a short name, each with the separator after it. The last is the function's own name,
/// with the closures inside it: `app::parse::{{closure}}` is `app::` and `parse::{{closure}}`.
pub fn name_parts(name: &str) -> Vec<&str> {
    let has_package = name.starts_with('@') || name.contains('/');
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    let mut is_in_package = has_package;
    for (at, c) in name.char_indices() {
        match c {
            '(' | '<' | '{' | '[' => depth += 1,
            ')' | '>' | '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        let (part, rest) = (&name[start..at + c.len_utf8()], &name[at + c.len_utf8()..]);
        let ends_package = c == '.' && is_in_package && !rest.contains('/');
        let ends_part =
            part.ends_with("::") || part.ends_with(" with ") || c == '/' || ends_package;
        let is_unnamed = rest.is_empty() || rest.starts_with('{') || rest.starts_with("operator()");
        if depth == 0 && ends_part && !is_unnamed {
            parts.push(part);
            start += part.len();
            is_in_package &= !ends_package;
        }
    }
    parts.push(&name[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::{name_parts, shorten};

    #[test]
    fn arguments_go_and_operators_stay_whole() {
        for (name, short) in [
            (
                "void std::vector<int, std::allocator<int> >::push<int const&>(int const&) const &",
                "std::vector::push",
            ),
            ("A::operator<(A const&) const", "A::operator<"),
            ("bool operator< <int>(B<int>, B<int>)", "operator<"),
            ("std::ostream& std::operator<< <char>(std::ostream&, char const*)", "std::operator<<"),
            ("A<&B::operator>>::operator->()", "A<&B::operator>>::operator->()"),
            ("A<int>::operator[](unsigned long)", "A::operator[]"),
            ("operator new(unsigned long)", "operator new"),
            ("operator delete[](void*)", "operator delete[]"),
            ("A<(1)<(2)>::operator bool() const", "A<(1)<(2)>::operator bool() const"),
            ("A<((1)<(2))>::operator bool() const", "A::operator bool"),
            (
                "auto f<int>(int)::{lambda(auto:1&)#1}::operator()<int>(int&) const",
                "f::{lambda#1}::operator()",
            ),
            ("(anonymous namespace)::name[abi:cxx11](int)", "(anonymous namespace)::name"),
            ("core::ptr::drop_in_place::<fn(u8) -> u8>", "core::ptr::drop_in_place"),
            (
                "<alloc::vec::Vec<T> as core::ops::Drop>::drop",
                "<alloc::vec::Vec as core::ops::Drop>::drop",
            ),
            ("core::slice::<impl [T]>::sort", "core::slice::<impl [T]>::sort"),
            ("@a/b.Map::get[String, Array[Int]]", "@a/b.Map::get"),
            ("runtime.(*mspan).init", "runtime.(*mspan).init"),
            ("(anonymous a.js:1:2)", "(anonymous a.js:1:2)"),
            ("non-virtual thunk to A::f(B<int>&)", "non-virtual thunk to A::f"),
            ("get größe", "get größe"),
            ("<unknown>", "<unknown>"),
        ] {
            assert_eq!(shorten(name), short, "{name}");
        }
    }

    #[test]
    fn the_last_part_is_the_functions_own_name() {
        for (name, parts) in [
            ("a::b::f::{lambda#1}::operator()", "a::|b::|f::{lambda#1}::operator()"),
            ("<a::T as b::U>::f", "<a::T as b::U>::|f"),
            (
                "@moonbitlang/core/json.Parser::next.inner",
                "@moonbitlang/|core/|json.|Parser::|next.inner",
            ),
            ("[libc.so.6]", "[libc.so.6]"),
            ("(anonymous /a/b.js:1)", "(anonymous /a/b.js:1)"),
        ] {
            assert_eq!(name_parts(name).join("|"), parts);
        }
    }
}
