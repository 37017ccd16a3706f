//! Prints functions, and the types that C++ writes around a name.
//!
//! Such a type has a left part and a right part, and whatever is built on it goes between them:
//!
//! ```text
//! type                       left      between   right
//! function                   void                (int)
//! pointer to that            void (*             )(int)
//! f, which returns that      void (*   f(char)   )(int)
//! ```

use super::Result;
use super::printer::{Context, Printer};
use super::tree::{Node, NodeId, Qualifiers, ReferenceKind, Signature};

impl Printer<'_> {
    pub fn function(&mut self, name: NodeId, signature: Signature, outer: Context) -> Result<()> {
        let context = self.context_of_signature(name, outer);
        self.left_of_signature(signature, context)?;
        self.node(name, outer)?;
        self.right_of_signature(signature, context)
    }

    pub fn left(&mut self, id: NodeId, context: Context) -> Result<()> {
        let (id, context) = self.resolve(id, context)?;
        match self.tree[id] {
            Node::FunctionType(signature) => {
                self.descend(|printer| printer.left_of_signature(signature, context))
            }
            Node::Array { element, .. } => self.descend(|printer| printer.left(element, context)),
            Node::Pointer(target) => {
                self.left_of_target(target, context)?;
                self.out.push('*');
                Ok(())
            }
            Node::Reference(kind, target) => {
                let (kind, target, context) = self.collapse_references(kind, target, context)?;
                self.left_of_target(target, context)?;
                self.out += symbol_of(kind);
                Ok(())
            }
            Node::MemberPointer { class, member } => {
                self.left_of_target(member, context)?;
                if !self.out.ends_with('(') {
                    self.out.push(' ');
                }
                self.node(class, context)?;
                self.out += "::*";
                Ok(())
            }
            Node::Qualified(inner, qualifiers) => {
                self.left_of_qualified(inner, qualifiers, context)
            }
            _ => self.node(id, context),
        }
    }

    pub fn right(&mut self, id: NodeId, context: Context) -> Result<()> {
        let (id, context) = self.resolve(id, context)?;
        self.descend(|printer| match printer.tree[id] {
            Node::FunctionType(signature) => printer.right_of_signature(signature, context),
            Node::Array { element, length } => {
                printer.out += if printer.out.ends_with(']') { "[" } else { " [" };
                printer.node(length, context)?;
                printer.out.push(']');
                printer.right(element, context)
            }
            Node::Pointer(target) | Node::MemberPointer { member: target, .. } => {
                printer.right_of_target(target, context)
            }
            Node::Reference(kind, target) => {
                let (_, target, context) = printer.collapse_references(kind, target, context)?;
                printer.right_of_target(target, context)
            }
            Node::Qualified(inner, _) => {
                let (inner, context) = printer.resolve(inner, context)?;
                if matches!(printer.tree[inner], Node::FunctionType(_)) {
                    printer.out.push(')');
                }
                printer.right(inner, context)
            }
            _ => Ok(()),
        })
    }

    /// The parenthesis that a pointer or reference to `target` needs, if any.
    fn opening_for(
        &mut self,
        mut target: NodeId,
        mut context: Context,
    ) -> Result<Option<&'static str>> {
        (target, context) = self.resolve(target, context)?;
        if matches!(self.tree[target], Node::FunctionType(_)) {
            return Ok(Some("("));
        }
        loop {
            self.step()?;
            match self.tree[target] {
                Node::Qualified(inner, _) => (target, context) = self.resolve(inner, context)?,
                Node::Array { .. } => return Ok(Some(" (")),
                _ => return Ok(None),
            }
        }
    }

    fn left_of_target(&mut self, target: NodeId, context: Context) -> Result<()> {
        self.descend(|printer| printer.left(target, context))?;
        let opening = self.opening_for(target, context)?;
        self.out += opening.unwrap_or("");
        Ok(())
    }

    fn right_of_target(&mut self, target: NodeId, context: Context) -> Result<()> {
        if self.opening_for(target, context)?.is_some() {
            self.out.push(')');
        }
        self.right(target, context)
    }

    /// A reference to a reference is one reference, which is `&&` only if both are.
    fn collapse_references(
        &mut self,
        mut kind: ReferenceKind,
        mut target: NodeId,
        mut context: Context,
    ) -> Result<(ReferenceKind, NodeId, Context)> {
        loop {
            self.step()?;
            (target, context) = self.resolve(target, context)?;
            let Node::Reference(inner_kind, inner) = self.tree[target] else {
                return Ok((kind, target, context));
            };
            if inner_kind == ReferenceKind::Lvalue {
                kind = inner_kind;
            }
            target = inner;
        }
    }

    fn left_of_qualified(
        &mut self,
        inner: NodeId,
        mut qualifiers: Qualifiers,
        context: Context,
    ) -> Result<()> {
        let (mut inner, mut context) = self.resolve(inner, context)?;
        // `const T` has only one `const`, even if T is const too.
        while let Node::Qualified(innermost, more) = self.tree[inner] {
            self.step()?;
            qualifiers.is_const |= more.is_const;
            qualifiers.is_volatile |= more.is_volatile;
            qualifiers.is_restrict |= more.is_restrict;
            (inner, context) = self.resolve(innermost, context)?;
        }
        self.descend(|printer| printer.left(inner, context))?;
        // If T is a function, `const T&` is written `void ( const&)(int)`.
        if matches!(self.tree[inner], Node::FunctionType(_)) {
            self.out.push('(');
        }
        self.qualifiers(qualifiers);
        Ok(())
    }

    fn qualifiers(&mut self, qualifiers: Qualifiers) {
        for (is_present, word) in [
            (qualifiers.is_const, " const"),
            (qualifiers.is_volatile, " volatile"),
            (qualifiers.is_restrict, " restrict"),
        ] {
            if is_present {
                self.out += word;
            }
        }
        if let Some(kind) = qualifiers.reference {
            self.out.push(' ');
            self.out += symbol_of(kind);
        }
    }

    fn left_of_signature(&mut self, signature: Signature, context: Context) -> Result<()> {
        let Some(returns) = signature.returns else { return Ok(()) };
        self.left(returns, context)?;
        if !self.has_right_part(returns, context)? {
            self.out.push(' ');
        }
        Ok(())
    }

    fn right_of_signature(&mut self, signature: Signature, context: Context) -> Result<()> {
        self.out.push('(');
        self.commas(signature.parameters, context)?;
        self.out.push(')');
        self.qualifiers(signature.qualifiers);
        if let Some(specifier) = signature.specifier {
            self.node(specifier, context)?;
        }
        signature.returns.map_or(Ok(()), |returns| self.right(returns, context))
    }

    fn has_right_part(&mut self, mut id: NodeId, mut context: Context) -> Result<bool> {
        loop {
            self.step()?;
            (id, context) = self.resolve(id, context)?;
            id = match self.tree[id] {
                Node::FunctionType(_) | Node::Array { .. } => return Ok(true),
                Node::Pointer(inner)
                | Node::Reference(_, inner)
                | Node::Qualified(inner, _)
                | Node::MemberPointer { member: inner, .. } => inner,
                _ => return Ok(false),
            };
        }
    }
}

fn symbol_of(kind: ReferenceKind) -> &'static str {
    match kind {
        ReferenceKind::Lvalue => "&",
        ReferenceKind::Rvalue => "&&",
    }
}
