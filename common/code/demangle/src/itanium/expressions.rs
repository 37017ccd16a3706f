//! Parses the expressions in template arguments, `decltype` and constraints.

use super::operators::{self, Form};
use super::parser::{Dialect, Extent, Parser};
use super::tree::{Node, NodeId, Qualifiers, Tree};
use super::{Error, Result};

impl Parser<'_> {
    pub fn expression(&mut self) -> Result<NodeId> {
        self.descend(|parser| match &parser.peek_pair() {
            [b'L', _] => parser.literal(),
            [b'T', _] => {
                let parameter = parser.template_parameter()?;
                parser.with_template_arguments(parameter)
            }
            [b'0'..=b'9', _] | b"on" | b"dn" => parser.base_unresolved_name(None),
            b"fp" => parser.function_parameter(),
            b"fL" if parser.peek_at(2).is_ascii_digit() => parser.function_parameter(),
            // A vendor's own expression, such as `__is_same(T, U)`.
            [b'u', _] => {
                parser.skip(1);
                let name = parser.source_name()?;
                let arguments = parser.commas_until("E", Self::template_argument)?;
                Ok(parser.tree.phrase("{}({})", &[name, arguments]))
            }
            &code => {
                parser.skip(code.len());
                parser.operation(code)
            }
        })
    }

    fn operand(&mut self) -> Result<NodeId> {
        let expression = self.expression()?;
        Ok(self.add(Node::Operand(expression)))
    }

    /// Expressions up to an `E`.
    fn expressions(&mut self) -> Result<NodeId> {
        self.commas_until("E", Self::expression)
    }

    /// Parses two parts, and puts them in the two `{}` of `pattern`.
    fn phrase_of_two(
        &mut self,
        pattern: &'static str,
        first: fn(&mut Self) -> Result<NodeId>,
        second: fn(&mut Self) -> Result<NodeId>,
    ) -> Result<NodeId> {
        let parts = [first(self)?, second(self)?];
        Ok(self.tree.phrase(pattern, &parts))
    }

    /// The expression whose two-letter `code` has just been taken.
    fn operation(&mut self, code: [u8; 2]) -> Result<NodeId> {
        match &code {
            b"sr" => self.unresolved_name(),
            b"gs" => self.phrase_of("::{}", Self::expression),
            b"cl" => self.phrase_of_two("{}({})", Self::callee, Self::expressions),
            b"cp" => self.phrase_of_two("({})({})", Self::expression, Self::expressions),
            b"ix" => self.phrase_of_two("{}[{}]", Self::operand, Self::expression),
            b"dt" => self.phrase_of_two("{}.{}", Self::operand, Self::operand),
            b"pt" => self.phrase_of_two("{}->{}", Self::operand, Self::operand),
            b"ad" => self.address_of(),
            // The parentheses keep this from closing a list of template arguments.
            b"gt" => self.phrase_of_two("({}>{})", Self::operand, Self::operand),
            b"pp" if self.eat("_") => self.phrase_of("++{}", Self::operand),
            b"mm" if self.eat("_") => self.phrase_of("--{}", Self::operand),
            b"pp" => self.phrase_of("{}++", Self::operand),
            b"mm" => self.phrase_of("{}--", Self::operand),
            b"qu" => {
                let parts = [self.operand()?, self.operand()?, self.operand()?];
                Ok(self.tree.phrase("{}?{} : {}", &parts))
            }

            b"cv" => self.phrase_of_two("({}){}", Self::ty, Self::converted_value),
            b"sc" => self.phrase_of_two("static_cast<{}>({})", Self::ty, Self::expression),
            b"dc" => self.phrase_of_two("dynamic_cast<{}>({})", Self::ty, Self::expression),
            b"cc" => self.phrase_of_two("const_cast<{}>({})", Self::ty, Self::expression),
            b"rc" => self.phrase_of_two("reinterpret_cast<{}>({})", Self::ty, Self::expression),
            b"so" => self.subobject(),
            b"mc" => {
                let cast = self.phrase_of_two("({}){}", Self::ty, Self::operand)?;
                self.signed_digits()?;
                self.expect("E")?;
                Ok(cast)
            }

            b"st" => self.phrase_of("sizeof ({})", Self::ty),
            b"sz" => self.phrase_of("sizeof {}", Self::operand),
            b"at" => self.phrase_of("alignof ({})", Self::ty),
            b"az" => self.phrase_of("alignof {}", Self::operand),
            b"ti" => self.phrase_of("typeid ({})", Self::ty),
            b"te" => self.phrase_of("typeid ({})", Self::expression),
            b"nx" => self.phrase_of("noexcept({})", Self::expression),
            b"aw" => self.phrase_of("co_await {}", Self::operand),
            b"tw" => self.phrase_of("throw {}", Self::operand),
            b"tr" => Ok(self.text("throw")),
            b"nw" | b"na" => self.new_expression(),
            b"dl" => self.phrase_of("delete {}", Self::operand),
            b"da" => self.phrase_of("delete[] {}", Self::operand),

            b"il" => self.braced_list(Tree::EMPTY),
            b"tl" => self.ty().and_then(|ty| self.braced_list(ty)),
            b"di" => self.phrase_of_two(".{}{}", Self::source_name, Self::designated_value),
            b"dx" => self.phrase_of_two("[{}]{}", Self::expression, Self::designated_value),
            b"dX" => {
                let parts = [self.expression()?, self.expression()?, self.designated_value()?];
                Ok(self.tree.phrase("[{} ... {}]{}", &parts))
            }

            b"sp" => self.expression().map(|pattern| self.add(Node::Expansion(pattern))),
            b"sZ" => self.expression().map(|pack| self.add(Node::PackSize(pack))),
            b"sP" => self.phrase_of("sizeof...({})", |parser| {
                parser.commas_until("E", Self::template_argument)
            }),
            b"fl" | b"fr" | b"fL" | b"fR" => self.fold(code[1]),
            b"rq" => self.requirements(),
            b"rQ" => self.commas_until("_", Self::ty).and_then(|_parameters| self.requirements()),
            _ => self.plain_operation(code),
        }
    }

    fn plain_operation(&mut self, code: [u8; 2]) -> Result<NodeId> {
        let operator = operators::find(code).ok_or(Error::Malformed)?;
        let symbol = self.text(operator.symbol());
        let parts = match operator.form {
            Form::Prefix => [Tree::EMPTY, symbol, self.operand()?],
            Form::Infix => [self.operand()?, symbol, self.operand()?],
            Form::Other => return Err(Error::Malformed),
        };
        Ok(self.tree.phrase("{}{}{}", &parts))
    }

    /// A function that is called is shown without its signature.
    fn callee(&mut self) -> Result<NodeId> {
        let mut callee = self.expression()?;
        if let Node::Function { name, .. } = self.tree[callee] {
            callee = name;
        }
        Ok(self.add(Node::Operand(callee)))
    }

    /// The address of a plain member function is shown as `&A::f`, without its signature.
    fn address_of(&mut self) -> Result<NodeId> {
        let mut target = self.expression()?;
        if let Node::Function { name, signature } = self.tree[target]
            && matches!(self.tree[name], Node::Nested { .. })
            && signature.qualifiers == Qualifiers::default()
        {
            target = name;
        }
        let operand = self.add(Node::Operand(target));
        Ok(self.tree.phrase("&{}", &[operand]))
    }

    fn converted_value(&mut self) -> Result<NodeId> {
        if self.eat("_") { self.phrase_of("({})", Self::expressions) } else { self.operand() }
    }

    /// A part of a constant object, as in a template argument that points into an array.
    fn subobject(&mut self) -> Result<NodeId> {
        let (ty, object, offset) = (self.ty()?, self.expression()?, self.signed_digits()?);
        // The members of unions that are passed, and a mark for one past the end, are not printed.
        while self.eat("_") {
            self.digits()?;
        }
        self.eat("p");
        self.expect("E")?;
        let offset = offset.unwrap_or_else(|| self.text("0"));
        Ok(self.tree.phrase("{}.<{} at offset {}>", &[object, ty, offset]))
    }

    fn signed_digits(&mut self) -> Result<Option<NodeId>> {
        let pattern = if self.eat("n") { "-{}" } else { "{}" };
        let digits = self.digits()?;
        let text = self.text(digits);
        Ok((!digits.is_empty()).then(|| self.tree.phrase(pattern, &[text])))
    }

    fn new_expression(&mut self) -> Result<NodeId> {
        let placement = if self.eat("_") {
            Tree::EMPTY
        } else {
            self.phrase_of("({}) ", |parser| parser.commas_until("_", Self::expression))?
        };
        let ty = self.ty()?;
        let initializer = if self.eat("E") {
            Tree::EMPTY
        } else if self.eat("pi") {
            self.phrase_of("({})", Self::expressions)?
        } else {
            self.expression()?
        };
        Ok(self.tree.phrase("new {}{}{}", &[placement, ty, initializer]))
    }

    fn braced_list(&mut self, ty: NodeId) -> Result<NodeId> {
        let elements = self.expressions()?;
        let list = self.tree.phrase("{}{{}}", &[ty, elements]);
        Ok(self.add(Node::Primary(list)))
    }

    /// What follows a designator such as `.x`: another designator, or the value.
    fn designated_value(&mut self) -> Result<NodeId> {
        match &self.peek_pair() {
            b"di" | b"dx" | b"dX" => self.expression(),
            _ => self.phrase_of("={}", Self::operand),
        }
    }

    /// `side` is `l` or `r` for a fold of a pack alone, and `L` or `R` with an initial value.
    fn fold(&mut self, side: u8) -> Result<NodeId> {
        let operator = operators::find([self.next(), self.next()]).ok_or(Error::Malformed)?;
        let (symbol, first) = (self.text(operator.symbol()), self.operand()?);
        Ok(match side {
            b'l' => self.tree.phrase("(...{}{})", &[symbol, first]),
            b'r' => self.tree.phrase("({}{}...)", &[first, symbol]),
            _ => {
                let second = self.operand()?;
                self.tree.phrase("({}{}...{}{})", &[first, symbol, symbol, second])
            }
        })
    }

    /// The body of a `requires` expression, which is not printed.
    fn requirements(&mut self) -> Result<NodeId> {
        while !self.eat("E") {
            match self.next() {
                b'T' => _ = self.ty()?,
                b'Q' => _ = self.expression()?,
                // An expression, then perhaps `noexcept`, and a constraint on its type.
                b'X' => {
                    self.expression()?;
                    self.eat("N");
                    if self.eat("R") {
                        self.name()?;
                    }
                }
                _ => return Err(Error::Malformed),
            }
        }
        Ok(self.text("requires {...}"))
    }

    fn function_parameter(&mut self) -> Result<NodeId> {
        let parameter = if self.eat("fpT") {
            self.text("this")
        } else {
            if self.eat("fL") {
                let _level = self.number()?;
                self.expect("p")?;
            } else {
                self.expect("fp")?;
            }
            self.qualifiers();
            self.phrase_of("{parm#{}}", Self::ordinal)?
        };
        Ok(self.add(Node::Primary(parameter)))
    }

    /// A constant, or a function or variable that is given by its own mangled name.
    fn literal(&mut self) -> Result<NodeId> {
        self.expect("L")?;
        let literal = if self.eat("_Z") || self.eat("Z") {
            self.encoding(Extent::Whole)?
        } else {
            self.constant()?
        };
        self.expect("E")?;
        Ok(literal)
    }

    fn constant(&mut self) -> Result<NodeId> {
        let ty = self.ty()?;
        let sign = if self.eat("n") { self.text("-") } else { Tree::EMPTY };
        let digits = self.take_while(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'_'))?;
        let builtin = if let Node::Text(name) = self.tree[ty] { name } else { "" };
        let value = self.text(digits);
        let pattern = match (builtin, digits) {
            // A null pointer, a string and a lambda have only their type.
            (_, "") => return Ok(ty),
            ("bool", "0") => return Ok(self.text("false")),
            ("bool", "1") => return Ok(self.text("true")),
            ("int", _) => "{}{}",
            ("unsigned int", _) => "{}{}u",
            ("long", _) => "{}{}l",
            ("unsigned long", _) => "{}{}ul",
            ("long long", _) => "{}{}ll",
            ("unsigned long long", _) => "{}{}ull",
            // These are the bits of the number, in hexadecimal.
            ("float" | "double" | "long double" | "__float128", _) => {
                return Ok(self.tree.phrase("({}){}[{}]", &[ty, sign, value]));
            }
            _ => return Ok(self.tree.phrase("({}){}{}", &[ty, sign, value])),
        };
        Ok(self.tree.phrase(pattern, &[sign, value]))
    }

    /// What follows `sr`: a qualified name that depends on a template parameter.
    fn unresolved_name(&mut self) -> Result<NodeId> {
        let scope = match (self.dialect, &self.peek_pair()) {
            (Dialect::Standard, [b'0'..=b'9', _]) => {
                let outermost = self.simple_id(None)?;
                self.qualifier_levels(outermost)?
            }
            (Dialect::Standard, b"NT" | b"ND" | b"NS") => {
                self.skip(1);
                let outermost = self.ty()?;
                if !self.is_unresolved_type(outermost) {
                    return Err(Error::Malformed);
                }
                self.qualifier_levels(outermost)?
            }
            _ => self.ty()?,
        };
        self.base_unresolved_name(Some(scope))
    }

    /// In the standard dialect, only a template parameter or a `decltype` may follow `srN`.
    fn is_unresolved_type(&self, id: NodeId) -> bool {
        let id = if let Node::Template { name, .. } = self.tree[id] { name } else { id };
        matches!(self.tree[id], Node::Parameter(_) | Node::OuterParameter | Node::Phrase(..))
    }

    fn qualifier_levels(&mut self, mut scope: NodeId) -> Result<NodeId> {
        while !self.eat("E") {
            scope = self.simple_id(Some(scope))?;
        }
        Ok(scope)
    }

    fn simple_id(&mut self, scope: Option<NodeId>) -> Result<NodeId> {
        if !self.peek().is_ascii_digit() {
            return Err(Error::Malformed);
        }
        let name = self.unqualified_name(scope, None)?;
        self.with_template_arguments(name)
    }

    fn base_unresolved_name(&mut self, scope: Option<NodeId>) -> Result<NodeId> {
        if self.eat("dn") {
            let class =
                if self.peek().is_ascii_digit() { self.simple_id(None)? } else { self.ty()? };
            let name = self.add(Node::Destructor(class));
            return Ok(scope.map_or(name, |scope| self.add(Node::Nested { scope, name })));
        }
        // This marks an operator's name.
        self.eat("on");
        let name = self.unqualified_name(scope, None)?;
        self.with_template_arguments(name)
    }
}
