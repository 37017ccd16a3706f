//! Keeps the private parts of URLs out of profiles, which are made to be shared.

use std::borrow::Cow;

/// In these, `name@` before the host is a user. In others it may be a package's name.
const NETWORK_SCHEMES: [&str; 5] = ["http", "https", "ws", "wss", "ftp"];

/// `text` without the query, the fragment and the `user:password@` of each URL in it.
///
/// It may be a file or a name such as `f (https://host/a.js?token=1:12:5)`. A `?` or a `#` that is
/// in no URL stays, as in Ruby's `Array#empty?`.
#[inline]
pub fn redact_urls(text: &str) -> Cow<'_, str> {
    if memchr::memchr3(b'?', b'#', b'@', text.as_bytes()).is_none() {
        return text.into();
    }
    let mut redacted = String::with_capacity(text.len());
    for word in text.split_inclusive(|c: char| c.is_whitespace() || c == '"') {
        push_word(word, &mut redacted);
    }
    redacted.into()
}

fn push_word(word: &str, out: &mut String) {
    let (address, private) = word.split_at(word.find(['?', '#']).unwrap_or(word.len()));
    match address.split_once("://") {
        Some((scheme, rest)) => {
            let authority = rest.split('/').next().unwrap_or(rest);
            let is_network = NETWORK_SCHEMES.iter().any(|it| scheme.ends_with(it));
            let user = authority.rfind('@').filter(|&at| is_network || rest[..at].contains(':'));
            out.extend([scheme, "://", &rest[user.map_or(0, |at| at + 1)..]]);
        }
        None if is_relative_url(address, private) => out.push_str(address),
        None => return out.push_str(word),
    }
    out.push_str(surroundings(private));
}

/// Whether the two parts are like `/page` and `?secret`, or like `app.js` and `?key=value`.
fn is_relative_url(address: &str, private: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.%&/?+".contains(c);
    let has_pair =
        private.get(1..).and_then(|it| it.split_once('=')).is_some_and(|(key, value)| {
            !key.is_empty() && key.chars().all(is_plain) && value.starts_with(is_plain)
        });
    let has_query =
        private.strip_prefix('?').is_some_and(|it| it.starts_with(char::is_alphanumeric));
    has_pair && address.contains(['/', '.'])
        || has_query && address.trim_start_matches('(').starts_with('/')
}

/// The end of `private` that is no part of the URL: `:LINE:COLUMN`, and closing brackets.
fn surroundings(private: &str) -> &str {
    let mut url = private.trim_end_matches(|c: char| c.is_whitespace() || ")]>\"',".contains(c));
    for _ in 0..2 {
        match url.rsplit_once(':') {
            Some((before, number)) if number.parse::<u32>().is_ok() => url = before,
            _ => break,
        }
    }
    &private[url.len()..]
}

#[cfg(test)]
mod tests {
    use super::redact_urls;

    #[test]
    fn urls_lose_their_private_parts() {
        for (text, expected) in [
            ("https://me:pw@host:80/a@2/b.js?t=1#x", "https://host:80/a@2/b.js"),
            ("wss://token@host", "wss://host"),
            ("f (https://host/a.js?t=(1)x:12:5) g", "f (https://host/a.js:12:5) g"),
            ("Window / http://a/#/secret", "Window / http://a/"),
            ("<a href=\"http://a/?b\">", "<a href=\"http://a/\">"),
            ("/reset.html?abc", "/reset.html"),
            ("/#access_token=abc", "/"),
            ("app.js?v=3:7", "app.js:7"),
        ] {
            assert_eq!(redact_urls(text), expected);
        }
    }

    #[test]
    fn other_names_stay() {
        for name in [
            "Array#empty?",
            "a/b.rb:Foo#name=",
            "A.B#==",
            "/src/C#/a.cs",
            "?run@Job@@QEAAXXZ",
            "webpack://@scope/pkg/a.js",
            "RegExp: ^https?://",
            "@moonbitlang/core/list.map",
            "#private",
        ] {
            assert_eq!(redact_urls(name), name);
        }
    }
}
