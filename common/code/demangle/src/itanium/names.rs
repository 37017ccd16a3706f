//! Parses names: nested and local ones, their components, and substitutions.

use super::operators;
use super::parser::{ArgumentsOwner, Extent, Parser};
use super::tree::{Abbreviation, Node, NodeId, Qualifiers, ReferenceKind};
use super::{Error, Result};

/// A name, with the parts of a member function's signature that are written inside it.
#[derive(Clone, Copy)]
pub(super) struct Name {
    pub id: NodeId,
    pub qualifiers: Qualifiers,
    /// Whether the first parameter is C++23's `this`.
    pub has_explicit_object: bool,
}

impl From<NodeId> for Name {
    fn from(id: NodeId) -> Self {
        Self { id, qualifiers: Qualifiers::default(), has_explicit_object: false }
    }
}

static ABBREVIATIONS: [Abbreviation; 6] = [
    Abbreviation {
        letter: b'a',
        short: "std::allocator",
        full: "std::allocator",
        class: "allocator",
    },
    Abbreviation {
        letter: b'b',
        short: "std::basic_string",
        full: "std::basic_string",
        class: "basic_string",
    },
    Abbreviation {
        letter: b's',
        short: "std::string",
        full: "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
        class: "basic_string",
    },
    Abbreviation {
        letter: b'i',
        short: "std::istream",
        full: "std::basic_istream<char, std::char_traits<char> >",
        class: "basic_istream",
    },
    Abbreviation {
        letter: b'o',
        short: "std::ostream",
        full: "std::basic_ostream<char, std::char_traits<char> >",
        class: "basic_ostream",
    },
    Abbreviation {
        letter: b'd',
        short: "std::iostream",
        full: "std::basic_iostream<char, std::char_traits<char> >",
        class: "basic_iostream",
    },
];

impl Parser<'_> {
    pub fn name(&mut self) -> Result<Name> {
        if self.eat("N") {
            return self.nested_name();
        }
        if self.eat("Z") {
            return self.descend(Self::local_name);
        }
        let scope = self.eat("St").then(|| self.text("std"));
        let substituted = if self.peek() == b'S' { Some(self.substitution()?) } else { None };
        let template = match substituted {
            Some(id) if !self.is_module(id) => id,
            module => {
                let id = self.unqualified_name(scope, module)?;
                if self.peek() == b'I' {
                    self.substitutions.push(id);
                }
                id
            }
        };
        Ok(self.with_template_arguments(template)?.into())
    }

    /// What follows `N`. Each prefix of the name can be substituted later, but not the whole.
    fn nested_name(&mut self) -> Result<Name> {
        let has_explicit_object = self.eat("H");
        let mut qualifiers = self.qualifiers();
        qualifiers.reference = self.reference_qualifier();
        let mut prefix: Option<NodeId> = None;
        loop {
            let id = match (&self.peek_pair(), prefix) {
                (b"St", None) => {
                    self.skip(2);
                    prefix = Some(self.text("std"));
                    continue;
                }
                ([b'S', _], _) => match self.substitution()? {
                    module if self.is_module(module) => {
                        self.unqualified_name(prefix, Some(module))?
                    }
                    _ if prefix.is_some() => return Err(Error::Malformed),
                    earlier => {
                        prefix = Some(earlier);
                        continue;
                    }
                },
                // This marks the prefix as a variable whose initializer holds a lambda.
                ([b'M', _], Some(_)) => {
                    self.skip(1);
                    continue;
                }
                ([b'I', _], Some(template)) => self.with_template_arguments(template)?,
                ([b'T', _], None) => self.template_parameter()?,
                (b"Dt" | b"DT", None) => self.decltype()?,
                _ => self.unqualified_name(prefix, None)?,
            };
            if self.eat("E") {
                return Ok(Name { id, qualifiers, has_explicit_object });
            }
            self.substitutions.push(id);
            prefix = Some(id);
        }
    }

    pub fn reference_qualifier(&mut self) -> Option<ReferenceKind> {
        if self.eat("R") {
            Some(ReferenceKind::Lvalue)
        } else {
            self.eat("O").then_some(ReferenceKind::Rvalue)
        }
    }

    /// What follows `Z`: a function, and something that is declared inside it.
    fn local_name(&mut self) -> Result<Name> {
        let mut function = self.encoding(Extent::Whole)?;
        self.expect("E")?;
        if self.peek() == b'd' && matches!(self.peek_at(1), b'_' | b'0'..=b'9') {
            self.skip(1);
            let number = self.ordinal()?;
            let entity = self.tree.phrase("{default arg#{}}", &[number]);
            function = self.add(Node::Local { function, entity });
        }
        let is_string = self.peek() == b's' && !self.peek_at(1).is_ascii_alphabetic();
        let entity = if is_string {
            self.skip(1);
            self.text("string literal").into()
        } else {
            self.name()?
        };
        self.skip_discriminator()?;
        Ok(Name { id: self.add(Node::Local { function, entity: entity.id }), ..entity })
    }

    /// The number that tells apart equal names in one function: `_0` to `_9`, and then `__10_`.
    fn skip_discriminator(&mut self) -> Result<()> {
        match [self.peek(), self.peek_at(1), self.peek_at(2)] {
            [b'_', b'0'..=b'9', _] => self.skip(2),
            [b'_', b'_', b'0'..=b'9'] => {
                self.skip(2);
                self.index()?;
            }
            _ => {}
        }
        Ok(())
    }

    /// An index, as the number from 1 that is printed for it.
    pub fn ordinal(&mut self) -> Result<NodeId> {
        let index = self.index()?;
        Ok(self.add(Node::Number(index + 1)))
    }

    /// One component of a name, joined to its `scope`.
    pub fn unqualified_name(
        &mut self,
        scope: Option<NodeId>,
        module: Option<NodeId>,
    ) -> Result<NodeId> {
        let module = self.module_name(module)?;
        let is_friend = scope.is_some() && self.eat("F");
        // This marks internal linkage, which is not printed.
        self.eat("L");
        let mut name = match &self.peek_pair() {
            [b'0'..=b'9', _] => self.source_name()?,
            [b'a'..=b'z', _] => self.operator_name()?,
            [b'U', _] => self.unnamed_type_name()?,
            b"DC" => {
                self.skip(2);
                self.phrase_of("[{}]", |parser| parser.commas_until("E", Self::source_name))?
            }
            [b'C' | b'D', _] => self.constructor_or_destructor(scope.ok_or(Error::Malformed)?)?,
            _ => return Err(Error::Malformed),
        };
        if let Some(module) = module {
            let tag = self.tree.phrase("@{}", &[module]);
            name = self.add(Node::Tagged { name, tag });
        }
        name = self.with_abi_tags(name)?;
        if is_friend {
            name = self.tree.phrase("friend {}", &[name]);
        }
        Ok(scope.map_or(name, |scope| self.add(Node::Nested { scope, name })))
    }

    fn with_abi_tags(&mut self, mut name: NodeId) -> Result<NodeId> {
        while self.eat("B") {
            let tag = self.phrase_of("[abi:{}]", Self::source_name)?;
            name = self.add(Node::Tagged { name, tag });
        }
        Ok(name)
    }

    pub fn is_module(&self, id: NodeId) -> bool {
        matches!(self.tree[id], Node::Module(_))
    }

    /// Extends `module` by the components of a C++20 module's name that come next, if any.
    pub fn module_name(&mut self, mut module: Option<NodeId>) -> Result<Option<NodeId>> {
        while self.eat("W") {
            let pattern = if self.eat("P") { "{}:{}" } else { "{}.{}" };
            let component = self.source_name()?;
            let name =
                module.map_or(component, |outer| self.tree.phrase(pattern, &[outer, component]));
            let id = self.add(Node::Module(name));
            self.substitutions.push(id);
            module = Some(id);
        }
        Ok(module)
    }

    /// A length, and an identifier of that many bytes.
    pub fn source_name(&mut self) -> Result<NodeId> {
        let length = self.number()?;
        let identifier = match self.take(length)? {
            "" => return Err(Error::Malformed),
            text => match text.strip_prefix("_GLOBAL_").map(str::as_bytes) {
                Some([b'_' | b'.' | b'$', b'N', ..]) => "(anonymous namespace)",
                _ => text,
            },
        };
        Ok(self.add(Node::Identifier(identifier)))
    }

    fn operator_name(&mut self) -> Result<NodeId> {
        match &[self.next(), self.next()] {
            b"cv" => {
                let outer = std::mem::replace(
                    &mut self.arguments_owner,
                    ArgumentsOwner::ConversionOperator,
                );
                let target = self.ty()?;
                self.arguments_owner = outer;
                Ok(self.add(Node::Conversion(target)))
            }
            b"li" => self.phrase_of("operator\"\" {}", Self::source_name),
            [b'v', b'0'..=b'9'] => self.phrase_of("operator {}", Self::source_name),
            code => Ok(self.text(operators::find(*code).ok_or(Error::Malformed)?.name)),
        }
    }

    fn constructor_or_destructor(&mut self, scope: NodeId) -> Result<NodeId> {
        let class = self.class_name(scope);
        let node = match &[self.next(), self.next()] {
            [b'C', b'1'..=b'5'] => Node::Constructor(class),
            [b'D', b'0'..=b'5'] => Node::Destructor(class),
            // An inherited constructor is named after the base class that it comes from.
            b"CI" if matches!(self.next(), b'1'..=b'5') => {
                let base = self.ty()?;
                Node::Constructor(self.class_name(base))
            }
            _ => return Err(Error::Malformed),
        };
        Ok(self.add(node))
    }

    fn class_name(&mut self, class: NodeId) -> NodeId {
        let name = self.tree.unqualified(class);
        match self.tree[name] {
            Node::Abbreviation(abbreviation) => self.text(abbreviation.class),
            _ => name,
        }
    }

    fn unnamed_type_name(&mut self) -> Result<NodeId> {
        match &[self.next(), self.next()] {
            b"Ut" => self.phrase_of("{unnamed type#{}}", Self::ordinal),
            b"Ub" => self.phrase_of("{block literal#{}}", Self::ordinal),
            b"Ul" => {
                let declarations =
                    self.list(|parser| !parser.at_declaration(), Self::parameter_declaration)?;
                self.skip_requires_clause()?;
                let parameters = self.parameters(|parser| matches!(parser.peek(), b'E' | b'Q'))?;
                self.skip_requires_clause()?;
                self.expect("E")?;
                let number = self.index()? as u32 + 1;
                Ok(self.add(Node::Lambda { declarations, parameters, number }))
            }
            _ => Err(Error::Malformed),
        }
    }

    /// `S_`, `S0_` and so on for an earlier part of the symbol, or `Ss` and the like for `std`.
    pub fn substitution(&mut self) -> Result<NodeId> {
        self.expect("S")?;
        if !self.peek().is_ascii_lowercase() {
            let index = self.sequence_id()?;
            return self.substitutions.get(index).copied().ok_or(Error::Malformed);
        }
        let letter = self.next();
        let abbreviation = ABBREVIATIONS.iter().find(|known| known.letter == letter);
        let plain = self.add(Node::Abbreviation(abbreviation.ok_or(Error::Malformed)?));
        let tagged = self.with_abi_tags(plain)?;
        if tagged != plain {
            self.substitutions.push(tagged);
        }
        Ok(tagged)
    }
}
