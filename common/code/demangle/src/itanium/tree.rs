//! A parsed symbol. Nodes are shared by substitutions, and refer only to nodes made before them.

use std::ops::Index;

use profpipe_stream::limits::NAME_NESTING;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NodeId(u32);

/// A run of nodes in [`Tree::items`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct List {
    start: u32,
    len: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Node<'a> {
    /// Text that is printed as it is, such as a built-in type.
    Text(&'a str),
    Number(usize),
    /// A pattern in which each `{}` stands for the next node of the list, as in `vtable for {}`.
    Phrase(&'static str, List),
    /// Nodes joined by commas.
    Commas(List),

    /// A name from the source.
    Identifier(&'a str),
    Abbreviation(&'static Abbreviation),
    /// `scope::name`.
    Nested {
        scope: NodeId,
        name: NodeId,
    },
    /// `name<arguments>`.
    Template {
        name: NodeId,
        arguments: List,
    },
    /// A name followed by an ABI tag or a module, as in `name[abi:cxx11]`.
    Tagged {
        name: NodeId,
        tag: NodeId,
    },
    /// A C++20 module or partition, which a substitution may put in front of a name.
    Module(NodeId),
    /// It holds the unqualified name of the class.
    Constructor(NodeId),
    Destructor(NodeId),
    /// `operator type`.
    Conversion(NodeId),
    /// `{lambda<declarations>(parameters)#number}`.
    Lambda {
        declarations: List,
        parameters: List,
        number: u32,
    },
    /// The declaration of a template parameter, such as the `typename` in `[]<typename T>`.
    Declaration {
        kind: ParameterKind,
        text: NodeId,
    },
    /// Something that is declared inside a function.
    Local {
        function: NodeId,
        entity: NodeId,
    },
    Function {
        name: NodeId,
        signature: Signature,
    },

    FunctionType(Signature),
    Pointer(NodeId),
    Reference(ReferenceKind, NodeId),
    MemberPointer {
        class: NodeId,
        member: NodeId,
    },
    Qualified(NodeId, Qualifiers),
    Array {
        element: NodeId,
        length: NodeId,
    },

    /// A template parameter, by its position.
    Parameter(usize),
    /// A parameter of an outer template. Only constraints use these, and they are not printed.
    OuterParameter,
    /// The arguments that a parameter pack was given.
    Pack(List),
    /// `pattern...`, which is printed once for each element of the packs that it mentions.
    Expansion(NodeId),
    /// `sizeof...(pack)`.
    PackSize(NodeId),

    /// An expression that needs no parentheses as an operand, such as `{parm#1}`.
    Primary(NodeId),
    /// An operand, which is put in parentheses unless it is a name or primary.
    Operand(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ParameterKind {
    Type,
    Value,
    Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReferenceKind {
    Lvalue,
    Rvalue,
}

/// The qualifiers of a type or of a member function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Qualifiers {
    pub is_const: bool,
    pub is_volatile: bool,
    pub is_restrict: bool,
    pub reference: Option<ReferenceKind>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Signature {
    /// Symbols have a return type only for function templates and function types.
    pub returns: Option<NodeId>,
    pub parameters: List,
    pub qualifiers: Qualifiers,
    /// What follows the parameters, such as ` noexcept`.
    pub specifier: Option<NodeId>,
}

/// A name from `std` that the ABI writes as `S` and one letter.
#[derive(Debug)]
pub(super) struct Abbreviation {
    pub letter: u8,
    pub short: &'static str,
    /// The spelling in front of a constructor or destructor.
    pub full: &'static str,
    /// The name of its constructors.
    pub class: &'static str,
}

pub(super) struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    items: Vec<NodeId>,
}

impl<'a> Tree<'a> {
    /// A node with no text, which every tree has.
    pub const EMPTY: NodeId = NodeId(0);

    pub fn with_capacity(nodes: usize) -> Self {
        let mut tree = Self { nodes: Vec::with_capacity(nodes), items: Vec::with_capacity(nodes) };
        tree.add(Node::Text(""));
        tree
    }

    pub fn add(&mut self, node: Node<'a>) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    pub fn list(&mut self, items: &[NodeId]) -> List {
        let start = self.items.len() as u32;
        self.items.extend_from_slice(items);
        List { start, len: items.len() as u32 }
    }

    pub fn phrase(&mut self, pattern: &'static str, parts: &[NodeId]) -> NodeId {
        let parts = self.list(parts);
        self.add(Node::Phrase(pattern, parts))
    }

    /// The last component of a name, without its template arguments and tags: `f` in `A::f<int>`.
    pub fn unqualified(&self, mut id: NodeId) -> NodeId {
        // A real name needs a few steps. The limit keeps a long chain of tags from being slow.
        for _ in 0..NAME_NESTING {
            id = match self[id] {
                Node::Nested { name, .. }
                | Node::Template { name, .. }
                | Node::Tagged { name, .. }
                | Node::Local { entity: name, .. } => name,
                _ => break,
            };
        }
        id
    }

    /// The template arguments at the end of a name, if it has any.
    pub fn template_arguments(&self, mut id: NodeId) -> Option<List> {
        loop {
            id = match self[id] {
                Node::Template { arguments, .. } => return Some(arguments),
                Node::Local { entity, .. } => entity,
                _ => return None,
            };
        }
    }
}

impl<'a> Index<NodeId> for Tree<'a> {
    type Output = Node<'a>;

    fn index(&self, id: NodeId) -> &Node<'a> {
        &self.nodes[id.0 as usize]
    }
}

impl Index<List> for Tree<'_> {
    type Output = [NodeId];

    fn index(&self, list: List) -> &[NodeId] {
        &self.items[list.start as usize..][..list.len as usize]
    }
}
