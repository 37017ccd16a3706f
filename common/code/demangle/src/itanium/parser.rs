//! The parser's state and tokens, and the top of the grammar: functions, data and special names.

use profpipe_stream::limits::{DEMANGLED_BYTES, NAME_NESTING};

use super::names::Name;
use super::tree::{List, Node, NodeId, Signature, Tree};
use super::{Error, Result};

/// How a qualified name in an expression (`sr`) is written. A symbol does not say which it uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// As in the ABI: the qualifiers end with `E`, and cannot be substituted later.
    Standard,
    /// As GCC does: the qualifiers are an ordinary type.
    Gcc,
}

/// How much of the symbol has to be understood.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Whole,
    /// The function's signature is skipped.
    NameOnly,
}

/// What template arguments belong to when they follow a template parameter, as in `T_IiE`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ArgumentsOwner {
    /// `T<int>`.
    Parameter,
    /// `operator T<int>`, where `int` is the operator's argument.
    ConversionOperator,
}

pub(super) struct Symbol<'a> {
    pub tree: Tree<'a>,
    pub root: NodeId,
    /// What a compiler or linker has appended, such as `.cold`.
    pub suffix: &'a str,
}

pub(super) struct Parser<'a> {
    text: &'a str,
    position: usize,
    depth: usize,
    /// The items of the lists that are being read, with those of the innermost list last.
    pending: Vec<NodeId>,
    pub tree: Tree<'a>,
    /// The nodes that `S_`, `S0_` and so on refer to.
    pub substitutions: Vec<NodeId>,
    pub dialect: Dialect,
    pub arguments_owner: ArgumentsOwner,
}

/// Parses what follows `_Z`.
pub(super) fn parse(text: &str, dialect: Dialect, extent: Extent) -> Result<Symbol<'_>> {
    if text.len() > DEMANGLED_BYTES {
        return Err(Error::TooLarge);
    }
    let mut parser = Parser {
        text,
        position: 0,
        depth: 0,
        pending: Vec::with_capacity(16),
        tree: Tree::with_capacity(text.len() / 2 + 4),
        substitutions: Vec::with_capacity(32),
        dialect,
        arguments_owner: ArgumentsOwner::Parameter,
    };
    let root = parser.encoding(extent)?;
    let suffix = text.get(parser.position..).ok_or(Error::Malformed)?;
    if !suffix.is_empty() && !suffix.starts_with(['.', '$']) {
        return Err(Error::Malformed);
    }
    Ok(Symbol { tree: parser.tree, root, suffix })
}

/// Identifiers may have `$` and any character of UTF-8.
fn may_be_in_signature(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$".contains(&byte) || !byte.is_ascii()
}

impl<'a> Parser<'a> {
    /// The byte at `offset` from the current one, or 0 past the end.
    pub fn peek_at(&self, offset: usize) -> u8 {
        self.text.as_bytes().get(self.position + offset).copied().unwrap_or(0)
    }

    pub fn peek(&self) -> u8 {
        self.peek_at(0)
    }

    pub fn peek_pair(&self) -> [u8; 2] {
        [self.peek(), self.peek_at(1)]
    }

    pub fn skip(&mut self, bytes: usize) {
        self.position += bytes;
    }

    pub fn next(&mut self) -> u8 {
        let byte = self.peek();
        self.skip(1);
        byte
    }

    /// Takes `token` if it comes next.
    #[inline]
    pub fn eat(&mut self, token: &str) -> bool {
        let found = token.bytes().enumerate().all(|(offset, byte)| self.peek_at(offset) == byte);
        if found {
            self.skip(token.len());
        }
        found
    }

    #[inline]
    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(Error::Malformed) }
    }

    pub fn take(&mut self, bytes: usize) -> Result<&'a str> {
        let rest = self.text.get(self.position..).ok_or(Error::Malformed)?;
        let taken = rest.get(..bytes).ok_or(Error::Malformed)?;
        self.skip(bytes);
        Ok(taken)
    }

    pub fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> Result<&'a str> {
        let mut bytes = 0;
        while self.peek_at(bytes) != 0 && wanted(self.peek_at(bytes)) {
            bytes += 1;
        }
        self.take(bytes)
    }

    pub fn digits(&mut self) -> Result<&'a str> {
        self.take_while(|byte| byte.is_ascii_digit())
    }

    pub fn number(&mut self) -> Result<usize> {
        // A limit of 31 bits leaves room for the callers that add 1 or 2.
        let number: i32 = self.digits()?.parse().map_err(|_| Error::Malformed)?;
        Ok(number as usize)
    }

    /// A position counted from 0, which is written `_`, `0_`, `1_` and so on.
    pub fn index(&mut self) -> Result<usize> {
        let index = if self.peek() == b'_' { 0 } else { self.number()? + 1 };
        self.expect("_")?;
        Ok(index)
    }

    /// As [`Self::index`], but in base 36.
    pub fn sequence_id(&mut self) -> Result<usize> {
        let digits = self.take_while(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())?;
        self.expect("_")?;
        if digits.is_empty() {
            return Ok(0);
        }
        Ok(i32::from_str_radix(digits, 36).map_err(|_| Error::Malformed)? as usize + 1)
    }

    pub fn add(&mut self, node: Node<'a>) -> NodeId {
        self.tree.add(node)
    }

    pub fn text(&mut self, text: &'a str) -> NodeId {
        self.add(Node::Text(text))
    }

    /// Parses one part, and puts it in the `{}` of `pattern`.
    pub fn phrase_of(
        &mut self,
        pattern: &'static str,
        part: impl FnOnce(&mut Self) -> Result<NodeId>,
    ) -> Result<NodeId> {
        let part = part(self)?;
        Ok(self.tree.phrase(pattern, &[part]))
    }

    /// Parses items until `is_done` says that the list has ended.
    pub fn list(
        &mut self,
        is_done: impl Fn(&mut Self) -> bool,
        item: impl Fn(&mut Self) -> Result<NodeId>,
    ) -> Result<List> {
        let start = self.pending.len();
        while !is_done(self) {
            let id = item(self)?;
            self.pending.push(id);
        }
        let list = self.tree.list(&self.pending[start..]);
        self.pending.truncate(start);
        Ok(list)
    }

    /// Parses items up to `terminator`, and joins them by commas.
    pub fn commas_until(
        &mut self,
        terminator: &str,
        item: impl Fn(&mut Self) -> Result<NodeId>,
    ) -> Result<NodeId> {
        let items = self.list(|parser| parser.eat(terminator), item)?;
        Ok(self.add(Node::Commas(items)))
    }

    /// Parses one level deeper. Every cycle in the grammar passes through here.
    pub fn descend<T>(&mut self, production: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == NAME_NESTING {
            return Err(Error::TooLarge);
        }
        self.depth += 1;
        let result = production(self);
        self.depth -= 1;
        result
    }

    /// A function with its signature, a variable, or a special name.
    pub fn encoding(&mut self, extent: Extent) -> Result<NodeId> {
        self.descend(|parser| {
            if matches!(parser.peek(), b'T' | b'G') {
                return parser.special_name(extent);
            }
            let name = parser.name()?;
            if extent == Extent::NameOnly {
                parser.take_while(may_be_in_signature)?;
                return Ok(name.id);
            }
            if parser.at_end_of_encoding() { Ok(name.id) } else { parser.function(name) }
        })
    }

    fn at_end_of_encoding(&self) -> bool {
        matches!(self.peek(), 0 | b'E' | b'.' | b'$')
    }

    fn function(&mut self, name: Name) -> Result<NodeId> {
        let mut specifier = None;
        if self.eat("Ua9enable_ifI") {
            let conditions = self.commas_until("E", Self::template_argument)?;
            specifier = Some(self.tree.phrase(" [enable_if:{}]", &[conditions]));
        }
        let has_return_type = self.tree.template_arguments(name.id).is_some()
            && !matches!(
                self.tree[self.tree.unqualified(name.id)],
                Node::Constructor(_) | Node::Destructor(_) | Node::Conversion(_)
            );
        let returns = if has_return_type { Some(self.ty()?) } else { None };
        let mut parameters =
            self.parameters(|parser| parser.at_end_of_encoding() || parser.peek() == b'Q')?;
        if name.has_explicit_object {
            let mut marked = self.tree[parameters].to_vec();
            let object = marked.first_mut().ok_or(Error::Malformed)?;
            *object = self.tree.phrase("this {}", &[*object]);
            parameters = self.tree.list(&marked);
        }
        self.skip_requires_clause()?;
        let signature = Signature { returns, parameters, qualifiers: name.qualifiers, specifier };
        Ok(self.add(Node::Function { name: name.id, signature }))
    }

    /// Tables, thunks, guard variables and other things that the compiler makes.
    fn special_name(&mut self, extent: Extent) -> Result<NodeId> {
        let name = |parser: &mut Self| Ok(parser.name()?.id);
        let target = |parser: &mut Self| parser.encoding(extent);
        match &[self.next(), self.next()] {
            b"TV" => self.phrase_of("vtable for {}", Self::ty),
            b"TT" => self.phrase_of("VTT for {}", Self::ty),
            b"TI" => self.phrase_of("typeinfo for {}", Self::ty),
            b"TS" => self.phrase_of("typeinfo name for {}", Self::ty),
            b"TF" => self.phrase_of("typeinfo fn for {}", Self::ty),
            b"TH" => self.phrase_of("TLS init function for {}", name),
            b"TW" => self.phrase_of("TLS wrapper function for {}", name),
            b"TA" => self.phrase_of("template parameter object for {}", Self::template_argument),
            b"TC" => {
                let derived = self.ty()?;
                self.skip_offset()?;
                let base = self.ty()?;
                Ok(self.tree.phrase("construction vtable for {}-in-{}", &[base, derived]))
            }
            b"Th" => {
                self.skip_offset()?;
                self.phrase_of("non-virtual thunk to {}", target)
            }
            b"Tv" => {
                self.skip_offset()?;
                self.skip_offset()?;
                self.phrase_of("virtual thunk to {}", target)
            }
            b"Tc" => {
                self.skip_call_offset()?;
                self.skip_call_offset()?;
                self.phrase_of("covariant return thunk to {}", target)
            }
            b"GV" => self.phrase_of("guard variable for {}", name),
            b"GR" => {
                let variable = name(self)?;
                let number = if self.at_end_of_encoding() { 0 } else { self.sequence_id()? };
                let number = self.add(Node::Number(number));
                Ok(self.tree.phrase("reference temporary #{} for {}", &[number, variable]))
            }
            b"GA" => self.phrase_of("hidden alias for {}", target),
            b"GT" if self.eat("t") => self.phrase_of("transaction clone for {}", target),
            b"GT" if self.eat("n") => self.phrase_of("non-transaction clone for {}", target),
            b"GI" => {
                let module = self.module_name(None)?.ok_or(Error::Malformed)?;
                Ok(self.tree.phrase("initializer for module {}", &[module]))
            }
            _ => Err(Error::Malformed),
        }
    }

    fn skip_call_offset(&mut self) -> Result<()> {
        if self.eat("v") {
            self.skip_offset()?;
        } else {
            self.expect("h")?;
        }
        self.skip_offset()
    }

    fn skip_offset(&mut self) -> Result<()> {
        self.eat("n");
        self.digits()?;
        self.expect("_")
    }
}
