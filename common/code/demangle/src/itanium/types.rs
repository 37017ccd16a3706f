//! Parses types, template parameters and template arguments.

use super::parser::{ArgumentsOwner, Parser};
use super::tree::{List, Node, NodeId, ParameterKind, Qualifiers, ReferenceKind, Signature, Tree};
use super::{Error, Result};

/// The built-in type whose code is one letter.
fn builtin_type(code: u8) -> Option<&'static str> {
    Some(match code {
        b'v' => "void",
        b'w' => "wchar_t",
        b'b' => "bool",
        b'c' => "char",
        b'a' => "signed char",
        b'h' => "unsigned char",
        b's' => "short",
        b't' => "unsigned short",
        b'i' => "int",
        b'j' => "unsigned int",
        b'l' => "long",
        b'm' => "unsigned long",
        b'x' => "long long",
        b'y' => "unsigned long long",
        b'n' => "__int128",
        b'o' => "unsigned __int128",
        b'f' => "float",
        b'd' => "double",
        b'e' => "long double",
        b'g' => "__float128",
        b'z' => "...",
        _ => return None,
    })
}

/// The built-in type whose code is `D` and one letter.
fn extended_builtin_type(code: u8) -> Option<&'static str> {
    Some(match code {
        b'd' => "decimal64",
        b'e' => "decimal128",
        b'f' => "decimal32",
        b'h' => "half",
        b'i' => "char32_t",
        b's' => "char16_t",
        b'u' => "char8_t",
        b'a' => "auto",
        b'c' => "decltype(auto)",
        b'n' => "decltype(nullptr)",
        _ => return None,
    })
}

impl Parser<'_> {
    pub fn ty(&mut self) -> Result<NodeId> {
        let [first, second] = self.peek_pair();
        if let Some(name) = builtin_type(first) {
            self.skip(1);
            return Ok(self.text(name));
        }
        if let (b'D', Some(name)) = (first, extended_builtin_type(second)) {
            self.skip(2);
            return Ok(self.text(name));
        }
        if self.eat("DF") {
            return self.sized_float();
        }
        self.descend(|parser| {
            let id = if first == b'S' && second != b't' {
                let earlier = parser.substitution()?;
                if parser.is_module(earlier) {
                    let name = parser.unqualified_name(None, Some(earlier))?;
                    parser.maybe_template(name)?
                } else if parser.at_arguments_of(earlier) {
                    parser.with_template_arguments(earlier)?
                } else {
                    return Ok(earlier);
                }
            } else {
                parser.compound_type()?
            };
            parser.substitutions.push(id);
            Ok(id)
        })
    }

    /// What follows `DF`.
    fn sized_float(&mut self) -> Result<NodeId> {
        let bits = self.digits()?;
        let bits = self.text(bits);
        let pattern = match self.next() {
            b'_' => "_Float{}",
            b'x' => "_Float{}x",
            b'b' => "std::bfloat{}_t",
            _ => return Err(Error::Malformed),
        };
        Ok(self.tree.phrase(pattern, &[bits]))
    }

    /// A type that is neither built in nor a substitution, and so can be substituted later.
    fn compound_type(&mut self) -> Result<NodeId> {
        match &self.peek_pair() {
            [b'0'..=b'9' | b'N' | b'Z' | b'S' | b'W' | b'L', _] | b"Ut" | b"Ul" => {
                Ok(self.name()?.id)
            }
            [b'r' | b'V' | b'K' | b'F', _] | b"Do" | b"DO" | b"Dw" | b"Dx" => self.qualified_type(),
            [b'U', _] => self.vendor_qualified_type(),
            b"Dt" | b"DT" => self.decltype(),
            [b'T', b'_' | b'L' | b'0'..=b'9'] => {
                let parameter = self.template_parameter()?;
                self.maybe_template(parameter)
            }
            [b'D' | b'T', _] => self.type_after_two_letters(),
            _ => self.type_after_one_letter(),
        }
    }

    fn type_after_one_letter(&mut self) -> Result<NodeId> {
        let node = match self.next() {
            b'P' => Node::Pointer(self.ty()?),
            b'R' => Node::Reference(ReferenceKind::Lvalue, self.ty()?),
            b'O' => Node::Reference(ReferenceKind::Rvalue, self.ty()?),
            b'M' => Node::MemberPointer { class: self.ty()?, member: self.ty()? },
            b'A' => Node::Array { length: self.dimension()?, element: self.ty()? },
            b'C' => return self.phrase_of("{} _Complex", Self::ty),
            b'G' => return self.phrase_of("{} _Imaginary", Self::ty),
            // A vendor's own type, or a built-in type trait such as `__decay(T)`.
            b'u' => {
                let name = self.source_name()?;
                if !self.eat("I") {
                    return Ok(name);
                }
                let arguments = self.commas_until("E", Self::template_argument)?;
                return Ok(self.tree.phrase("{}({})", &[name, arguments]));
            }
            _ => return Err(Error::Malformed),
        };
        Ok(self.add(node))
    }

    fn type_after_two_letters(&mut self) -> Result<NodeId> {
        let name = |parser: &mut Self| Ok(parser.name()?.id);
        match &[self.next(), self.next()] {
            b"Dp" => {
                let pattern = self.ty()?;
                Ok(self.add(Node::Expansion(pattern)))
            }
            b"Dv" => {
                self.eat("_");
                let (length, element) = (self.dimension()?, self.ty()?);
                Ok(self.tree.phrase("{} __vector({})", &[element, length]))
            }
            b"DB" => self.phrase_of("_BitInt({})", Self::dimension),
            b"DU" => self.phrase_of("unsigned _BitInt({})", Self::dimension),
            b"Dk" => self.phrase_of("{} auto", name),
            b"DK" => self.phrase_of("{} decltype(auto)", name),
            b"Ts" => self.phrase_of("struct {}", name),
            b"Tu" => self.phrase_of("union {}", name),
            b"Te" => self.phrase_of("enum {}", name),
            _ => Err(Error::Malformed),
        }
    }

    /// A number, an expression or nothing, and the `_` that ends it.
    fn dimension(&mut self) -> Result<NodeId> {
        let length = if matches!(self.peek(), b'_' | b'0'..=b'9') {
            let digits = self.digits()?;
            self.text(digits)
        } else {
            self.expression()?
        };
        self.expect("_")?;
        Ok(length)
    }

    pub fn qualifiers(&mut self) -> Qualifiers {
        Qualifiers {
            is_restrict: self.eat("r"),
            is_volatile: self.eat("V"),
            is_const: self.eat("K"),
            reference: None,
        }
    }

    /// A type with qualifiers, or a function type, whose qualifiers are part of its signature.
    fn qualified_type(&mut self) -> Result<NodeId> {
        let qualifiers = self.qualifiers();
        if matches!(&self.peek_pair(), [b'F', _] | b"Do" | b"DO" | b"Dw" | b"Dx") {
            return self.function_type(qualifiers);
        }
        let inner = self.ty()?;
        Ok(self.add(Node::Qualified(inner, qualifiers)))
    }

    fn vendor_qualified_type(&mut self) -> Result<NodeId> {
        self.expect("U")?;
        let name = self.source_name()?;
        let qualifier = self.with_template_arguments(name)?;
        let inner = self.ty()?;
        Ok(self.tree.phrase("{} {}", &[inner, qualifier]))
    }

    fn function_type(&mut self, mut qualifiers: Qualifiers) -> Result<NodeId> {
        let mut specifier = self.exception_specification()?;
        if self.eat("Dx") {
            let exceptions = specifier.unwrap_or(Tree::EMPTY);
            specifier = Some(self.tree.phrase(" transaction_safe{}", &[exceptions]));
        }
        self.expect("F")?;
        // This marks `extern "C"`, which is not printed.
        self.eat("Y");
        let returns = Some(self.ty()?);
        let parameters =
            self.parameters(|parser| matches!(&parser.peek_pair(), [b'E', _] | b"RE" | b"OE"))?;
        qualifiers.reference = self.reference_qualifier();
        self.expect("E")?;
        Ok(self.add(Node::FunctionType(Signature { returns, parameters, qualifiers, specifier })))
    }

    fn exception_specification(&mut self) -> Result<Option<NodeId>> {
        Ok(if self.eat("Do") {
            Some(self.text(" noexcept"))
        } else if self.eat("DO") {
            let condition = self.phrase_of(" noexcept({})", Self::expression)?;
            self.expect("E")?;
            Some(condition)
        } else if self.eat("Dw") {
            Some(self.phrase_of(" throw({})", |parser| parser.commas_until("E", Self::ty))?)
        } else {
            None
        })
    }

    /// The types of a function's parameters. An empty list is written as a lone `void`.
    pub fn parameters(&mut self, is_done: impl Fn(&mut Self) -> bool) -> Result<List> {
        let types = self.list(is_done, Self::ty)?;
        match self.tree[types] {
            [] => Err(Error::Malformed),
            [only] if matches!(self.tree[only], Node::Text("void")) => Ok(List::default()),
            _ => Ok(types),
        }
    }

    pub fn decltype(&mut self) -> Result<NodeId> {
        self.skip("DT".len());
        let id = self.phrase_of("decltype ({})", Self::expression)?;
        self.expect("E")?;
        Ok(id)
    }

    pub fn template_parameter(&mut self) -> Result<NodeId> {
        self.expect("T")?;
        if self.eat("L") {
            let (_level, _position) = (self.index()?, self.index()?);
            return Ok(self.add(Node::OuterParameter));
        }
        let position = self.index()?;
        Ok(self.add(Node::Parameter(position)))
    }

    /// Whether template arguments come next, and belong to `template`.
    fn at_arguments_of(&self, template: NodeId) -> bool {
        let are_the_operators = self.arguments_owner == ArgumentsOwner::ConversionOperator
            && matches!(self.tree[template], Node::Parameter(_));
        self.peek() == b'I' && !are_the_operators
    }

    /// `name` with its template arguments, if it has any. The bare template can then be substituted.
    fn maybe_template(&mut self, name: NodeId) -> Result<NodeId> {
        if !self.at_arguments_of(name) {
            return Ok(name);
        }
        self.substitutions.push(name);
        self.with_template_arguments(name)
    }

    /// `name` with the template arguments that come next, or alone if none do.
    pub fn with_template_arguments(&mut self, name: NodeId) -> Result<NodeId> {
        if !self.eat("I") {
            return Ok(name);
        }
        let outer = std::mem::replace(&mut self.arguments_owner, ArgumentsOwner::Parameter);
        let arguments =
            self.list(|parser| matches!(parser.peek(), b'E' | b'Q'), Self::template_argument)?;
        self.skip_requires_clause()?;
        self.expect("E")?;
        self.arguments_owner = outer;
        Ok(self.add(Node::Template { name, arguments }))
    }

    pub fn template_argument(&mut self) -> Result<NodeId> {
        // An argument may follow the declaration of its parameter, which is not printed.
        if self.at_declaration() {
            self.parameter_declaration()?;
        }
        match self.peek() {
            b'L' => self.expression(),
            b'X' => {
                self.skip(1);
                let expression = self.expression()?;
                self.expect("E")?;
                Ok(expression)
            }
            // Old versions of GCC open a pack with `I`.
            b'J' | b'I' => self.descend(|parser| {
                parser.skip(1);
                let elements = parser.list(|parser| parser.eat("E"), Self::template_argument)?;
                Ok(parser.add(Node::Pack(elements)))
            }),
            _ => self.ty(),
        }
    }

    pub fn at_declaration(&self) -> bool {
        matches!(&self.peek_pair(), b"Ty" | b"Tk" | b"Tn" | b"Tt" | b"Tp")
    }

    /// The declaration of a template parameter, without its name.
    pub fn parameter_declaration(&mut self) -> Result<NodeId> {
        self.descend(|parser| {
            let (kind, text) = match &[parser.next(), parser.next()] {
                b"Ty" => (ParameterKind::Type, parser.text("typename")),
                b"Tk" => (ParameterKind::Type, parser.name()?.id),
                b"Tn" => (ParameterKind::Value, parser.ty()?),
                b"Tt" => {
                    let inner = parser
                        .list(|parser| !parser.at_declaration(), Self::parameter_declaration)?;
                    parser.skip_requires_clause()?;
                    parser.expect("E")?;
                    let inner = parser.add(Node::Commas(inner));
                    (ParameterKind::Template, parser.tree.phrase("template<{}> class", &[inner]))
                }
                b"Tp" => {
                    let element = parser.parameter_declaration()?;
                    let Node::Declaration { kind, text } = parser.tree[element] else {
                        return Err(Error::Malformed);
                    };
                    (kind, parser.tree.phrase("{}...", &[text]))
                }
                _ => return Err(Error::Malformed),
            };
            Ok(parser.add(Node::Declaration { kind, text }))
        })
    }

    /// A constraint is not printed, but must be parsed, since later substitutions count its parts.
    pub fn skip_requires_clause(&mut self) -> Result<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Ok(())
    }
}
