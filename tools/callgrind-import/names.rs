//! The names of files, functions and objects, and what Valgrind adds to a function's name.

use foldhash::HashMap;
use profpipe_stream::{SliceSet, typed_id};

typed_id!(
    /// An interned name. The default is the empty one.
    pub NameId
);

/// The file numbers each of these by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    File,
    Function,
    Object,
}

pub struct Names {
    interned: SliceSet<NameId, u8>,
    numbered: HashMap<(Kind, u64), NameId>,
}

/// Splits `(7) name` into 7 and the name. `(below main)` has no number.
fn split_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let rest = text.strip_prefix(b"(")?;
    let (digits, rest) = rest.split_at(memchr::memchr(b')', rest)?);
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest[1..].trim_ascii_start()))
}

impl Names {
    pub fn new() -> Self {
        let mut interned = SliceSet::default();
        interned.intern(b"");
        Self { interned, numbered: HashMap::default() }
    }

    pub fn bytes(&self, id: NameId) -> &[u8] {
        &self.interned[id]
    }

    /// Reads `name`, `(7) name`, which also defines 7, or `(7)`. The error is an undefined number.
    pub fn read(&mut self, kind: Kind, text: &[u8]) -> Result<NameId, u64> {
        let text = text.trim_ascii_start();
        match split_number(text) {
            None => Ok(self.interned.intern(text)),
            Some((number, [])) => self.numbered.get(&(kind, number)).copied().ok_or(number),
            Some((number, name)) => {
                let id = self.interned.intern(name);
                self.numbered.insert((kind, number), id);
                Ok(id)
            }
        }
    }

    /// What stands for a number that the file has not defined.
    pub fn unknown(&mut self, kind: Kind, number: u64) -> NameId {
        match kind {
            Kind::Function => self.interned.intern(format!("(unknown {number})").as_bytes()),
            Kind::File | Kind::Object => NameId::default(),
        }
    }
}

/// Whether a function is already on the stack when it is entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    First,
    Recursive,
}

/// The parts of a name such as `fib'2'solve'main`.
#[derive(Debug, PartialEq, Eq)]
pub struct Context<'a> {
    pub function: &'a [u8],
    pub activation: Activation,
    /// The nearest comes first. `--separate-callers` adds them.
    pub callers: Vec<&'a [u8]>,
}

impl<'a> Context<'a> {
    pub fn plain(function: &'a [u8]) -> Self {
        Self { function, activation: Activation::First, callers: Vec::new() }
    }

    /// An apostrophe that opens a lifetime, as in `Iter<'a, &'b T>`, is a part of the name.
    pub fn of_valgrind(name: &'a [u8]) -> Self {
        let separates = |&at: &usize| {
            at > 0
                && !b"<& (,".contains(&name[at - 1])
                && name.get(at + 1).is_some_and(|&next| next != b'\'')
        };
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\'', name).filter(separates).chain([name.len()]);
        let mut parts = ends.map(|end| &name[std::mem::replace(&mut start, end + 1)..end]);
        let mut context = Self::plain(parts.next().unwrap_or(name));
        for part in parts {
            if part.iter().all(u8::is_ascii_digit) {
                context.activation = Activation::Recursive;
            } else {
                context.callers.push(part);
            }
        }
        context
    }
}

#[cfg(test)]
mod tests {
    use super::{Activation, Context};

    #[test]
    fn apostrophes_separate_callers_unless_they_belong_to_a_name() {
        let context = Context::of_valgrind(b"next<'a, &'b T>'2'step''(below main)");
        assert_eq!(context.function, b"next<'a, &'b T>");
        assert_eq!(context.activation, Activation::Recursive);
        assert_eq!(context.callers, [&b"step'"[..], b"(below main)"]);
        assert_eq!(Context::of_valgrind(b"fold'"), Context::plain(b"fold'"));
    }
}
