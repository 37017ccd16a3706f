//! The one dialect of patterns: RE2, as Go reads it. Users type it, and profiles give their
//! `drop_frames` in it.
//!
//! Go reads more characters as themselves than the `regex` crate does:
//!
//! ```text
//! f::{lambda     a brace that begins no repetition
//! \<  \Q(*)\E    any punctuation after a backslash, and all between \Q and \E
//! [a&&[]         brackets and doubled signs in a class
//! ```

use std::fmt;
use std::str::FromStr;

use regex::{Regex, RegexBuilder};

/// A regular expression, with the text that the user gave for it.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    literal: String,
    regex: Regex,
}

impl Pattern {
    /// The pattern as it was given.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The pattern without its anchors and escapes. A row of a report that is pasted as a pattern,
    /// escaped or not, is this text.
    pub fn literal(&self) -> &str {
        &self.literal
    }

    /// The pattern `text` under `flags`, such as `(?i)`, which are no part of what is shown.
    ///
    /// # Errors
    /// When it is no pattern.
    pub fn with_flags(flags: &str, text: &str) -> Result<Self, String> {
        // The other lines of an error quote the translation, which the user has never seen.
        let cause = |error: regex::Error| {
            let error = error.to_string();
            format!("bad pattern: {}", error.rsplit("error: ").next().unwrap_or(&error))
        };
        let regex = RegexBuilder::new(&(flags.to_owned() + &translate(text)))
            .octal(true)
            .build()
            .map_err(cause)?;
        Ok(Self { text: text.to_owned(), literal: literal(text), regex })
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::with_flags("", text)
    }
}

impl std::ops::Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.regex
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn literal(pattern: &str) -> String {
    let (mut rest, mut text) = (pattern.strip_prefix('^').unwrap_or(pattern), String::new());
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let hex = escaped.strip_prefix("x{").and_then(|it| it.split_once('}'));
        let coded = hex.and_then(|(digits, after)| {
            Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?), after))
        });
        let mut chars = escaped.chars();
        let (next, after) = coded.unwrap_or_else(|| (chars.next(), chars.as_str()));
        text.extend(plain.chars().chain(next));
        rest = after;
    }
    text + rest.strip_suffix('$').unwrap_or(rest)
}

/// The length of the `{2}`, `{2,}` or `{2,5}` that `text` opens with.
fn repetition_len(text: &str) -> Option<usize> {
    let (bounds, _) = text.strip_prefix('{')?.split_once('}')?;
    let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    (!least.is_empty() && is_digits(least) && is_digits(most)).then_some(bounds.len() + 2)
}

/// Translates the escape that `text` opens with, and returns how long it is.
fn escape(text: &str, out: &mut String) -> usize {
    let after = &text[1..];
    if let Some(rest) = after.strip_prefix('Q') {
        let quoted = rest.split(r"\E").next().unwrap_or(rest);
        out.push_str(&regex::escape(quoted));
        return (quoted.len() + 4).min(text.len());
    }
    let len = match after.chars().next() {
        Some('<' | '>') => {
            out.push_str(&after[..1]);
            return 2;
        }
        Some('p' | 'P' | 'x') if after[1..].starts_with('{') => {
            text.find('}').map_or(text.len(), |at| at + 1)
        }
        next => 1 + next.map_or(0, char::len_utf8),
    };
    out.push_str(&text[..len]);
    len
}

fn translate(pattern: &str) -> String {
    let (mut out, mut at) = (String::new(), 0);
    // Where the members of the open class begin.
    let mut class: Option<usize> = None;
    while let Some(next) = pattern[at..].chars().next() {
        let rest = &pattern[at..];
        let kept = match (next, class) {
            ('\\', _) => {
                at += escape(rest, &mut out);
                continue;
            }
            ('[', None) => {
                let len = if rest.starts_with("[^") { 2 } else { 1 };
                class = Some(at + len);
                Some(len)
            }
            ('[', Some(_)) => rest.find(":]").filter(|_| rest.starts_with("[:")).map(|end| end + 2),
            (']', Some(first)) if at > first => {
                class = None;
                Some(1)
            }
            (']' | '&' | '~', Some(_)) | ('}', None) => None,
            ('-', Some(_)) if out.ends_with('-') => None,
            ('{', None) => repetition_len(rest),
            _ => Some(next.len_utf8()),
        };
        if kept.is_none() {
            out.push('\\');
        }
        out.push_str(&rest[..kept.unwrap_or(1)]);
        at += kept.unwrap_or(1);
    }
    out
}

/// A regex that matches the whole of each text that `pattern` matches, if Go would take it.
pub(crate) fn whole_text(pattern: &str) -> Option<Pattern> {
    format!("^({pattern})$").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::whole_text;

    #[test]
    fn what_go_reads_as_itself_matches_itself() {
        for (pattern, text) in [
            (".*{lambda.*", "f::{lambda#1}"),
            ("a{2}b{,2}}", "aab{,2}}"),
            (r"Vec\<int\>", "Vec<int>"),
            (r"\Q(*T).f\E\d", "(*T).f1"),
            (r"[][&&~~]+[[:alpha:]]", "][&~x"),
            (r"\p{Lu}\x{41}\101", "ÄAA"),
        ] {
            assert!(whole_text(pattern).unwrap().is_match(text), "{pattern}");
        }
        assert!(whole_text("(a").is_none());
    }
}
