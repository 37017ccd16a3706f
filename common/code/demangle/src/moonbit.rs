//! MoonBit's `_M0` names, rendered as `moon tool demangle` does.
//!
//! The grammar has one ambiguity. A package is a count and that many segments, and a segment is a
//! length and a text, all with no separator: `P247zip22d` is the two segments `7zip` and `2d`. So
//! wherever a run of digits can be split in more than one way, the parser takes a numbered choice,
//! and the whole parse is retried with the next combination until one uses up the name.

use profpipe_stream::limits::{DEMANGLED_BYTES, NAME_NESTING};

use crate::Detail;

/// Bounds the work on a name that does not parse, over all attempts together.
const MAX_BYTES_SCANNED: usize = 1 << 20;
/// No byte of a symbol stands for more than this many bytes of its name.
const MAX_GROWTH: usize = 32;

pub(crate) fn demangle(symbol: &str, detail: Detail) -> Option<String> {
    let bare = symbol.strip_prefix('$').unwrap_or(symbol);
    let body = ["_M0", "__M0", "M0"].iter().find_map(|prefix| bare.strip_prefix(prefix))?;
    let body = body.split(['.', '$', '@']).next()?;
    if body.len() > DEMANGLED_BYTES / MAX_GROWTH {
        return None;
    }
    let mut choices: Vec<Choice> = Vec::new();
    let mut bytes_scanned = 0;
    while bytes_scanned < MAX_BYTES_SCANNED {
        let mut parser =
            Parser { rest: body.as_bytes(), detail, choices, choices_made: 0, depth: 0 };
        let name = parser.symbol();
        if parser.rest.is_empty() && name.is_some() {
            return name;
        }
        bytes_scanned += body.len() - parser.rest.len() + 16;
        choices = parser.choices;
        // Backtrack to the last choice that still has an alternative, and take that.
        while choices.pop_if(|choice| choice.taken + 1 == choice.alternatives).is_some() {}
        choices.last_mut()?.taken += 1;
    }
    None
}

/// A place where a run of digits can be split in several ways, and the way that is being tried.
struct Choice {
    taken: usize,
    alternatives: usize,
}

struct Parser<'a> {
    rest: &'a [u8],
    detail: Detail,
    choices: Vec<Choice>,
    /// How many of `choices` this attempt has used so far.
    choices_made: usize,
    depth: usize,
}

fn parse_decimal(digits: &[u8]) -> Option<usize> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn qualified(package: &str, name: &str) -> String {
    if package.is_empty() { format!("@{name}") } else { format!("@{package}.{name}") }
}

/// `__` is `_`, and `_hh` is one byte of UTF-8.
fn unescape(mut text: &[u8]) -> Option<String> {
    let mut bytes = Vec::with_capacity(text.len());
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    loop {
        let (byte, rest) = match text {
            [] => return String::from_utf8(bytes).ok(),
            [b'_', b'_', rest @ ..] => (b'_', rest),
            [b'_', high, low, rest @ ..] => ((digit(high)? << 4 | digit(low)?) as u8, rest),
            [byte, rest @ ..] if byte.is_ascii_alphanumeric() => (*byte, rest),
            _ => return None,
        };
        bytes.push(byte);
        text = rest;
    }
}

impl Parser<'_> {
    fn eat(&mut self, tag: u8) -> bool {
        let found = self.rest.first() == Some(&tag);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    fn expect(&mut self, tag: u8) -> Option<()> {
        self.eat(tag).then_some(())
    }

    /// How many digits come next.
    fn count_digits(&self) -> usize {
        self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    fn take_number(&mut self, digits: usize) -> Option<usize> {
        parse_decimal(self.rest.split_off(..digits)?)
    }

    fn number(&mut self) -> Option<usize> {
        self.take_number(self.count_digits())
    }

    /// The index of the first alternative that earlier attempts have not ruled out.
    fn choose(&mut self, alternatives: usize) -> usize {
        if alternatives <= 1 {
            return 0;
        }
        if self.choices_made == self.choices.len() {
            self.choices.push(Choice { taken: 0, alternatives });
        }
        self.choices_made += 1;
        self.choices[self.choices_made - 1].taken
    }

    /// A length, and that many bytes of escaped text.
    fn identifier(&mut self) -> Option<String> {
        let digits = self.count_digits();
        let len = self.take_number(digits)?;
        unescape(self.rest.split_off(..len)?)
    }

    /// An identifier that may begin with a digit. The longest length is tried first.
    fn segment(&mut self) -> Option<String> {
        let fits = |&digits: &usize| {
            parse_decimal(&self.rest[..digits])
                .is_some_and(|len| len > 0 && digits + len <= self.rest.len())
        };
        let longest = (1..=self.count_digits().min(4)).take_while(fits).last()?;
        let digits = longest - self.choose(longest);
        let len = self.take_number(digits)?;
        unescape(self.rest.split_off(..len)?)
    }

    /// `PB` is the built-in package, and `PC` opens a package inside `moonbitlang/core`.
    fn package(&mut self) -> Option<String> {
        self.expect(b'P')?;
        if self.eat(b'B') {
            return Some("moonbitlang/core/builtin".to_owned());
        }
        let mut segments: Vec<String> = Vec::new();
        if self.eat(b'C') {
            segments.push("moonbitlang/core".to_owned());
        }
        let may_be_ten_or_more = self.count_digits() > 2 && self.rest[0] == b'1';
        let digits = 1 + self.choose(1 + usize::from(may_be_ten_or_more));
        for _ in 0..self.take_number(digits)? {
            segments.push(self.segment()?);
        }
        Some(segments.join("/"))
    }

    /// A type's name without its package.
    fn type_name(&mut self) -> Option<String> {
        let name = self.identifier()?;
        Some(if self.eat(b'L') { format!("{name}.{}", self.identifier()?) } else { name })
    }

    fn path(&mut self) -> Option<String> {
        let package = self.package()?;
        Some(qualified(&package, &self.type_name()?))
    }

    /// The first letter gives the kind: a function (`F`), a method (`M`), a method on another
    /// package's type (`E`), a trait implementation (`I`), a type (`T`), a constructor of an enum
    /// (`DT`) or a local variable (`L`).
    fn symbol(&mut self) -> Option<String> {
        let (name, tail) = match *self.rest.split_off_first()? {
            b'F' => {
                let package = self.package()?;
                (qualified(&package, &self.identifier()?), self.tail()?)
            }
            b'M' => (format!("{}::{}", self.path()?, self.identifier()?), self.tail()?),
            b'E' => {
                self.package()?;
                let (receiver, package, method) =
                    (self.type_name()?, self.package()?, self.identifier()?);
                (qualified(&package, &format!("{receiver}::{method}")), self.tail()?)
            }
            b'I' => {
                let (receiver, interface, method) =
                    (self.path()?, self.path()?, self.identifier()?);
                let mut tail = self.tail()?;
                let arguments = std::mem::take(&mut tail.arguments);
                (format!("impl {interface} for {receiver}{arguments} with {method}"), tail)
            }
            b'T' => return self.type_symbol(),
            b'D' => {
                self.expect(b'T')?;
                return Some(format!("{}::{}", self.type_symbol()?, self.identifier()?));
            }
            b'L' => return self.local(),
            _ => return None,
        };
        Some(name + &tail.nested_functions + &tail.arguments + &tail.ending)
    }

    fn type_symbol(&mut self) -> Option<String> {
        if self.rest.starts_with(b"P") {
            Some(self.path()? + &self.arguments()?)
        } else {
            self.ty()
        }
    }

    fn local(&mut self) -> Option<String> {
        self.eat(b'm');
        let name = self.identifier()?;
        self.expect(b'S')?;
        let stamp = self.number()?;
        Some(if self.detail == Detail::Full { format!("{name}/{stamp}") } else { name })
    }

    fn tail(&mut self) -> Option<Tail> {
        let mut nested_functions = String::new();
        while self.eat(b'N') {
            nested_functions += &format!(".{}", self.identifier()?);
            self.expect(b'S')?;
            let stamp = self.number()?;
            if self.detail == Detail::Full {
                nested_functions += &format!("[stamp={stamp}]");
            }
        }
        let arguments = self.arguments()?;
        let mut ending =
            if self.eat(b'H') { format!(" raise {}", self.ty()?) } else { String::new() };
        if self.eat(b'C') {
            let uuid = self.number()?;
            let line = if self.eat(b'l') { Some(self.number()?) } else { None };
            ending += &match (self.detail, line) {
                (Detail::Full, Some(line)) => format!(".anonymous[uuid={uuid},line={line}]"),
                (Detail::Full, None) => format!(".anonymous[uuid={uuid}]"),
                (Detail::Stable, Some(line)) => format!(".anonymous[line={line}]"),
                (Detail::Stable, None) => ".anonymous".to_owned(),
            };
        }
        Some(Tail { nested_functions, arguments, ending })
    }

    /// `[A, B]`, or nothing.
    fn arguments(&mut self) -> Option<String> {
        if !self.eat(b'G') {
            return Some(String::new());
        }
        self.types().filter(|types| !types.is_empty()).map(|types| format!("[{types}]"))
    }

    /// Types up to an `E`, joined by commas.
    fn types(&mut self) -> Option<String> {
        let mut types: Vec<String> = Vec::new();
        while !self.eat(b'E') {
            types.push(self.ty()?);
        }
        Some(types.join(", "))
    }

    fn ty(&mut self) -> Option<String> {
        if self.depth == NAME_NESTING {
            return None;
        }
        self.depth += 1;
        let text = match *self.rest.split_off_first()? {
            b'A' => format!("FixedArray[{}]", self.ty()?),
            b'N' => format!("ReadOnlyArray[{}]", self.ty()?),
            b'O' => format!("Option[{}]", self.ty()?),
            b'U' => format!("({})", self.types()?),
            b'R' => self.path()? + &self.arguments()?,
            b'W' => self.function_type()?,
            b'V' if self.eat(b'W') => format!("async {}", self.function_type()?),
            b'V' if self.eat(b'X') && self.eat(b'W') => {
                format!("FuncRef[async {}]", self.function_type()?)
            }
            b'X' if self.eat(b'W') => format!("FuncRef[{}]", self.function_type()?),
            tag => primitive(tag)?.to_owned(),
        };
        self.depth -= 1;
        Some(text)
    }

    fn function_type(&mut self) -> Option<String> {
        let signature = format!("({}) -> {}", self.types()?, self.ty()?);
        Some(if self.eat(b'Q') { format!("{signature} raise {}", self.ty()?) } else { signature })
    }
}

/// What follows a function's name. An `impl` shows the arguments on its type instead.
struct Tail {
    nested_functions: String,
    arguments: String,
    /// The error type that it raises, and the closure inside it that the symbol names.
    ending: String,
}

fn primitive(tag: u8) -> Option<&'static str> {
    Some(match tag {
        b'i' => "Int",
        b'l' => "Int64",
        b'h' => "Int16",
        b'j' => "UInt",
        b'k' => "UInt16",
        b'm' => "UInt64",
        b'd' => "Double",
        b'f' => "Float",
        b'b' => "Bool",
        b'c' => "Char",
        b's' => "String",
        b'u' => "Unit",
        b'y' => "Byte",
        b'z' => "Bytes",
        _ => return None,
    })
}
