//! What the dialects share: frames, the keys beside a stack, and counts.

use profpipe_convert::redact_urls;
use profpipe_io::{Error, Result};
use profpipe_stream::{
    Label, Line, Location, LocationId, Mapping, Profile, Symbolized, keys, limits,
};

/// Reads `0x7f3a`.
pub fn address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// `main+27` and `main+0x1b` are `main`. `operator+` stays as it is.
pub fn without_offset(symbol: &str) -> &str {
    let is_offset = |text: &str| address(text).is_some() || text.parse::<u64>().is_ok();
    symbol.rsplit_once('+').filter(|(_, offset)| is_offset(offset)).map_or(symbol, |(name, _)| name)
}

/// A place in the code. An empty text is unknown.
#[derive(Clone, Copy, Default)]
pub struct Frame<'a> {
    /// A function's name, or an address such as `0x7f3a`.
    pub symbol: &'a str,
    pub object: &'a str,
    pub file: &'a str,
    pub line: i64,
}

impl<'a> Frame<'a> {
    /// Takes the place in the source from `main.c:12`, if `text` is like that.
    pub fn at_source(self, text: &'a str) -> Option<Self> {
        let (file, line) = text.rsplit_once(':')?;
        Some(Self { file, line: line.parse().ok()?, ..self })
    }

    pub fn intern(&self, profile: &mut Profile) -> LocationId {
        let mapping = (!self.object.is_empty()).then(|| {
            let symbolized = Symbolized { functions: true, ..Symbolized::default() };
            let file = profile.string(self.object);
            profile.mapping(Mapping { file, symbolized, ..Mapping::default() })
        });
        let mut location = Location { mapping, ..Location::default() };
        match address(self.symbol) {
            Some(address) => location.address = address,
            None => {
                let function =
                    profile.named_function(&redact_urls(self.symbol), &redact_urls(self.file));
                location.lines.push(Line::new(function, self.line));
            }
        }
        profile.location(location)
    }
}

/// Labels for the keys that are no stacks. Nothing says what they are, but the first text is nearly
/// always the name of the process. The others are `key1`, `key2` and so on.
pub fn key_labels(texts: &[String], profile: &mut Profile) -> Vec<Label> {
    let name = texts.iter().position(|text| text.parse::<i64>().is_err());
    let mut others = 0;
    let mut label = |(index, text): (usize, &String)| {
        let key = if Some(index) == name {
            keys::COMM
        } else {
            others += 1;
            profile.string(&format!("key{others}"))
        };
        Label::text(key, profile.string(text))
    };
    texts.iter().enumerate().map(&mut label).collect()
}

/// The number that `text` is, or `None` if it is no whole number.
pub fn count(text: &str) -> Result<Option<i64>> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(None);
    }
    text.parse().map(Some).map_err(|_| Error::new("the count overflows 64 bits"))
}

pub fn check_depth(frames: usize) -> Result<()> {
    if frames > limits::STACK_DEPTH {
        let limit = limits::STACK_DEPTH;
        return Err(Error::new(format!("the stack has more than the limit of {limit} frames")));
    }
    Ok(())
}
