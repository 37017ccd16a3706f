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
        match c {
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
    use super::{folded, markdown, printable};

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
