//! Prints names and expressions, and replaces template parameters by their arguments.

use std::fmt::Write;

use profpipe_stream::limits::{DEMANGLED_BYTES, NAME_NESTING};

use super::tree::{List, Node, NodeId, ParameterKind, Tree};
use super::{Error, Result};

/// One level of nesting in a symbol, such as `A<B>::C*`, takes up to this many levels of nodes.
const NODES_PER_LEVEL: usize = 4;
/// Empty packs print nothing, so a limit on the output alone would not bound the work.
const MAX_STEPS: usize = 4 * DEMANGLED_BYTES;

/// What template parameters mean at some place in the tree.
#[derive(Clone, Copy, Default)]
pub(super) struct Context {
    /// An index into [`Printer::scopes`].
    scope: Option<u32>,
    /// Inside a pack expansion, the position in the pack that is being printed.
    element: Option<u32>,
}

#[derive(Clone, Copy)]
enum Scope {
    /// A function template's arguments, and the context in which they were written.
    Template { arguments: List, outer: Context },
    /// In a lambda's signature, parameters have no arguments, and are printed by name.
    Lambda { declarations: List },
}

pub(super) struct Printer<'a> {
    pub tree: &'a Tree<'a>,
    pub out: String,
    scopes: Vec<Scope>,
    /// The length of a pack that the innermost expansion has been found to mention.
    pack_length: Option<usize>,
    /// Where in `out` an empty pack was last left out.
    last_empty_pack: usize,
    depth: usize,
    steps: usize,
}

pub(super) fn print(tree: &Tree, root: NodeId) -> Result<String> {
    let out = String::with_capacity(256);
    let mut printer = Printer {
        tree,
        out,
        scopes: Vec::new(),
        pack_length: None,
        last_empty_pack: 0,
        depth: 0,
        steps: 0,
    };
    printer.node(root, Context::default())?;
    if printer.out.len() > DEMANGLED_BYTES { Err(Error::TooLarge) } else { Ok(printer.out) }
}

impl Printer<'_> {
    /// Counts one unit of work against the limits.
    pub fn step(&mut self) -> Result<()> {
        self.steps += 1;
        let is_too_large = self.steps > MAX_STEPS || self.out.len() > DEMANGLED_BYTES;
        if is_too_large { Err(Error::TooLarge) } else { Ok(()) }
    }

    /// Prints one level deeper. Every recursion passes through here.
    pub fn descend(&mut self, print: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.step()?;
        if self.depth == NODES_PER_LEVEL * NAME_NESTING {
            return Err(Error::TooLarge);
        }
        self.depth += 1;
        let result = print(self);
        self.depth -= 1;
        result
    }

    pub fn node(&mut self, id: NodeId, context: Context) -> Result<()> {
        self.descend(|printer| printer.node_within_limits(id, context))
    }

    fn node_within_limits(&mut self, id: NodeId, context: Context) -> Result<()> {
        let (id, context) = self.resolve(id, context)?;
        match self.tree[id] {
            Node::Text(text) | Node::Identifier(text) => self.out += text,
            Node::Number(number) => self.number(number),
            Node::Abbreviation(abbreviation) => self.out += abbreviation.short,
            Node::Phrase(pattern, parts) => self.phrase(pattern, parts, context)?,
            Node::Commas(items) | Node::Pack(items) => self.commas(items, context)?,
            Node::Nested { scope, name } => self.nested(scope, name, context)?,
            Node::Template { name, arguments } => self.template(name, arguments, context)?,
            Node::Tagged { name, tag } => {
                self.node(name, context)?;
                self.node(tag, context)?;
            }
            Node::Module(inner)
            | Node::Constructor(inner)
            | Node::Primary(inner)
            | Node::Declaration { text: inner, .. } => self.node(inner, context)?,
            Node::Destructor(class) => {
                self.out.push('~');
                self.node(class, context)?;
            }
            Node::Conversion(target) => {
                self.out += "operator ";
                self.node(target, context)?;
            }
            Node::Lambda { declarations, parameters, number } => {
                self.lambda(declarations, parameters, number)?;
            }
            Node::Local { function, entity } => self.local(function, entity, context)?,
            Node::Function { name, signature } => self.function(name, signature, context)?,
            Node::FunctionType(_)
            | Node::Pointer(_)
            | Node::Reference(..)
            | Node::MemberPointer { .. }
            | Node::Qualified(..)
            | Node::Array { .. } => {
                self.left(id, context)?;
                self.right(id, context)?;
            }
            Node::Parameter(position) => self.lambda_parameter(position, context)?,
            Node::OuterParameter => return Err(Error::Malformed),
            Node::Expansion(pattern) => self.expansion(pattern, context)?,
            Node::PackSize(pack) => self.pack_size(pack, context)?,
            Node::Operand(inner) => self.operand(inner, context)?,
        }
        Ok(())
    }

    /// Follows a template parameter to its argument. Any other node is returned as it is.
    #[inline]
    pub fn resolve(&mut self, mut id: NodeId, mut context: Context) -> Result<(NodeId, Context)> {
        while let Node::Parameter(position) = self.tree[id] {
            self.step()?;
            let Scope::Template { arguments, outer } = self.scope(context)? else { break };
            id = *self.tree[arguments].get(position).ok_or(Error::Malformed)?;
            if let (Node::Pack(pack), Some(element)) = (self.tree[id], context.element) {
                let pack = &self.tree[pack];
                self.pack_length.get_or_insert(pack.len());
                id = pack.get(element as usize).copied().unwrap_or(Tree::EMPTY);
            }
            context = outer;
        }
        Ok((id, context))
    }

    fn scope(&self, context: Context) -> Result<Scope> {
        context.scope.map(|index| self.scopes[index as usize]).ok_or(Error::Malformed)
    }

    fn enter(&mut self, scope: Scope) -> Context {
        self.scopes.push(scope);
        Context { scope: Some(self.scopes.len() as u32 - 1), element: None }
    }

    /// The context for the signature of the function `name`.
    pub fn context_of_signature(&mut self, name: NodeId, outer: Context) -> Context {
        match self.tree.template_arguments(name) {
            Some(arguments) => self.enter(Scope::Template { arguments, outer }),
            None => outer,
        }
    }

    fn number(&mut self, number: usize) {
        // Writing to a string cannot fail.
        let _ = write!(self.out, "{number}");
    }

    fn phrase(&mut self, mut pattern: &str, parts: List, context: Context) -> Result<()> {
        for &part in &self.tree[parts] {
            let hole = pattern.as_bytes().windows(2).position(|pair| pair == b"{}");
            let (before, rest) = pattern.split_at(hole.ok_or(Error::Malformed)?);
            self.out += before;
            self.node(part, context)?;
            pattern = &rest["{}".len()..];
        }
        self.out += pattern;
        Ok(())
    }

    /// Joins the items by commas, and leaves out empty packs.
    pub fn commas(&mut self, items: List, context: Context) -> Result<()> {
        let start = self.out.len();
        for &item in &self.tree[items] {
            let before_comma = self.out.len();
            if before_comma > start {
                self.out += ", ";
            }
            let before_item = self.out.len();
            self.node(item, context)?;
            if self.out.len() == before_item {
                self.out.truncate(before_comma);
                self.last_empty_pack = before_comma;
            }
        }
        Ok(())
    }

    fn nested(&mut self, scope: NodeId, name: NodeId, context: Context) -> Result<()> {
        match (self.tree[scope], self.tree[name]) {
            (Node::Abbreviation(class), Node::Constructor(_) | Node::Destructor(_)) => {
                self.out += class.full;
            }
            _ => self.node(scope, context)?,
        }
        self.out += "::";
        self.node(name, context)
    }

    fn template(&mut self, name: NodeId, arguments: List, context: Context) -> Result<()> {
        // The type in `operator T<int>` is written in terms of the arguments that follow it.
        let name_context = match self.tree[self.tree.unqualified(name)] {
            Node::Conversion(_) => self.enter(Scope::Template { arguments, outer: context }),
            _ => context,
        };
        self.node(name, name_context)?;
        self.out += if self.out.ends_with('<') { " <" } else { "<" };
        self.commas(arguments, context)?;
        // c++filt writes `> >`, except after an empty pack.
        let ends_with_empty_pack = self.last_empty_pack == self.out.len();
        self.out += if self.out.ends_with('>') && !ends_with_empty_pack { " >" } else { ">" };
        Ok(())
    }

    fn local(&mut self, function: NodeId, entity: NodeId, context: Context) -> Result<()> {
        match self.tree[function] {
            Node::Function { name, mut signature } => {
                signature.returns = None;
                self.function(name, signature, context)?;
            }
            _ => self.node(function, context)?,
        }
        self.out += "::";
        self.node(entity, context)
    }

    fn lambda(&mut self, declarations: List, parameters: List, number: u32) -> Result<()> {
        let context = self.enter(Scope::Lambda { declarations });
        self.out += "{lambda";
        for (position, &declaration) in self.tree[declarations].iter().enumerate() {
            self.out += if position == 0 { "<" } else { ", " };
            self.node(declaration, context)?;
            self.out.push(' ');
            self.lambda_parameter(position, context)?;
        }
        self.out += if self.tree[declarations].is_empty() { "(" } else { ">(" };
        self.commas(parameters, context)?;
        self.out += ")#";
        self.number(number as usize);
        self.out.push('}');
        Ok(())
    }

    /// A lambda's template parameter: `$T0` and the like if it is declared, or else `auto:1`.
    fn lambda_parameter(&mut self, position: usize, context: Context) -> Result<()> {
        let Scope::Lambda { declarations } = self.scope(context)? else {
            return Err(Error::Malformed);
        };
        let (prefix, number) = match self.tree[declarations].get(position).map(|&id| self.tree[id])
        {
            Some(Node::Declaration { kind: ParameterKind::Type, .. }) => ("$T", position),
            Some(Node::Declaration { kind: ParameterKind::Value, .. }) => ("$N", position),
            Some(Node::Declaration { kind: ParameterKind::Template, .. }) => ("$TT", position),
            _ => ("auto:", position + 1),
        };
        self.out += prefix;
        self.number(number);
        Ok(())
    }

    /// Prints `pattern` for each element of its pack. Printing the first finds out their number.
    fn expansion(&mut self, pattern: NodeId, context: Context) -> Result<()> {
        let at = |element: usize| Context { element: Some(element as u32), ..context };
        let outer_pack_length = self.pack_length.take();
        let start = self.out.len();
        self.node(pattern, at(0))?;
        match self.pack_length {
            // The pack's elements are not known, as for the parameters of a function.
            None => {
                if self.needs_parentheses(pattern) {
                    self.out.insert(start, '(');
                    self.out.push(')');
                }
                self.out += "...";
            }
            Some(0) => {
                // Text that is taken back does not count as output, so it has to count as work.
                self.steps += self.out.len() - start;
                self.out.truncate(start);
            }
            Some(length) => {
                for element in 1..length {
                    self.out += ", ";
                    self.node(pattern, at(element))?;
                }
            }
        }
        self.pack_length = outer_pack_length;
        Ok(())
    }

    fn pack_size(&mut self, pack: NodeId, context: Context) -> Result<()> {
        let (pack, context) = self.resolve(pack, Context { element: None, ..context })?;
        if let Node::Pack(elements) = self.tree[pack] {
            self.number(self.tree[elements].len());
        } else {
            self.out += "sizeof...(";
            self.node(pack, context)?;
            self.out.push(')');
        }
        Ok(())
    }

    fn needs_parentheses(&self, operand: NodeId) -> bool {
        !matches!(self.tree[operand], Node::Identifier(_) | Node::Nested { .. } | Node::Primary(_))
    }

    fn operand(&mut self, id: NodeId, context: Context) -> Result<()> {
        let (open, close) = if self.needs_parentheses(id) { ("(", ")") } else { ("", "") };
        self.out += open;
        self.node(id, context)?;
        self.out += close;
        Ok(())
    }
}
