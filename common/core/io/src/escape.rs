//! Keeps names from input as text in each kind of output.

use std::borrow::Cow;

/// Control characters, and those that reorder or break a line although they are not.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` with control characters spelled out (`\n`, `\u{1b}`): safe on a terminal, and one line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut out = String::new();
    for c in text.chars() {
        if is_unsafe(c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
    Cow::Owned(out)
}

/// `text` as one frame of a folded stack. The format has no escapes, so `;` becomes `:`.
pub fn folded(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.contains(';') { text.replace(';', ":").into() } else { text }
}

/// `text` in quotes, as readers of CSV expect them.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

/// `text` as a cell of tab-separated values, which no spreadsheet takes for a formula. A leading
/// quote would swallow the rows after it. MoonBit's plain names begin with `@` and scripts match
/// them, so they stay as they are: with no call, pipe or reference to a sheet, they can do no harm.
pub fn tsv(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    match text.trim_start().chars().next() {
        _ if text.starts_with('"') => quoted(&text).into(),
        Some('=' | '+' | '-') => format!("'{text}").into(),
        Some('@') if text.contains(['(', '|', '!']) => format!("'{text}").into(),
        _ => text,
    }
}

/// `text` as a cell of comma-separated values, which no spreadsheet takes for a formula.
pub fn csv(text: &str) -> Cow<'_, str> {
    let mut text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        text = format!("'{text}").into();
    }
    // In many locales a spreadsheet splits cells at semicolons.
    if text.contains([',', ';', '"']) { quoted(&text).into() } else { text }
}

/// Whether a code host would make a mention or a link of the text around this point, as it does of
/// `@bench/x`, `#12`, `GH-12`, `https://x` and `www.x`.
fn is_inside_link(before: &str, after: &str) -> bool {
    let follows = |word: &str| {
        let start = before.len().saturating_sub(word.len());
        before.as_bytes()[start..].eq_ignore_ascii_case(word.as_bytes())
    };
    (follows("@") && after.starts_with(char::is_alphanumeric))
        || ((follows("#") || follows("gh-")) && after.starts_with(|c: char| c.is_ascii_digit()))
        || (follows(":") && after.starts_with("//"))
        || (follows("www") && after.starts_with('.'))
}

/// `text` as literal Markdown, also inside a table.
pub fn markdown(text: &str) -> String {
    let text = printable(text);
    let mut out = String::new();
    let mut previous = ' ';
    for (at, c) in text.char_indices() {
        let inside_word = || {
            let after = text[at..].trim_start_matches('_');
            previous.is_alphanumeric() && after.starts_with(char::is_alphanumeric)
        };
        // Hosts look for mentions after they have removed backslashes. An empty comment splits the
        // text instead, and is neither shown nor copied.
        if is_inside_link(&text[..at], &text[at..]) {
            out.push_str("<!-- -->");
        }
        match c {
            '#' if at == 0 => out.push_str("\\#"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '&' => out.push_str("&amp;"),
            '_' if inside_word() => out.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
        previous = c;
    }
    out
}

#[cfg(test)]
mod tests {
    use super::{csv, folded, markdown, printable, tsv};

    #[test]
    fn no_name_is_a_formula_or_opens_a_quote() {
        for (name, in_tsv, in_csv) in [
            ("=1+1", "'=1+1", "'=1+1"),
            ("\"a", r#""""a""#, r#""""a""#),
            ("@pkg.f", "@pkg.f", "'@pkg.f"),
            ("@SUM(1)", "'@SUM(1)", "'@SUM(1)"),
            ("@a|b!c", "'@a|b!c", "'@a|b!c"),
            ("-[A b]", "'-[A b]", "'-[A b]"),
            ("+f(a, b)", "'+f(a, b)", "\"'+f(a, b)\""),
            ("a\"b", "a\"b", r#""a""b""#),
        ] {
            assert_eq!((&*tsv(name), &*csv(name)), (in_tsv, in_csv));
        }
    }

    #[test]
    fn no_name_is_a_mention_or_a_link() {
        for (name, expected) in [
            ("@bench/x", "@<!-- -->bench/x"),
            ("{closure#12}", "{closure#<!-- -->12}"),
            ("GH-1 é#a", "GH-<!-- -->1 é#a"),
            ("http://www.a.b", "http:<!-- -->//www<!-- -->.a.b"),
            ("# x", r"\# x"),
        ] {
            assert_eq!(markdown(name), expected);
        }
    }

    #[test]
    fn each_output_gets_names_that_stay_text() {
        for (name, on_terminal, in_folded, in_markdown) in [
            ("plain_name", "plain_name", "plain_name", "plain_name"),
            ("a;b", "a;b", "a:b", "a;b"),
            ("_f<T>|g", "_f<T>|g", "_f<T>|g", r"\_f&lt;T&gt;\|g"),
            ("a\nb", r"a\nb", r"a\nb", r"a\\nb"),
            ("\u{202e}", r"\u{202e}", r"\u{202e}", r"\\u{202e}"),
        ] {
            assert_eq!(printable(name), on_terminal);
            assert_eq!(folded(name), in_folded);
            assert_eq!(markdown(name), in_markdown);
        }
    }
}
