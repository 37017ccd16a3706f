//! Where the functions of a script are, and what they are called.

use std::ops::Range;

use profpipe_io::{Error, Place, Result};
use tree_sitter::{Node, Parser};

const FUNCTIONS: [&str; 8] = [
    "function_declaration",
    "function_expression",
    "generator_function_declaration",
    "generator_function",
    "arrow_function",
    "method_definition",
    "class_declaration",
    "class",
];

/// A function or a class. Its places are in bytes.
pub struct Function {
    pub code: Range<usize>,
    /// Its own name, or that of what it is assigned to.
    pub name: Option<Range<usize>>,
}

fn name_of<'a>(function: Node<'a>, parent: Option<Node<'a>>) -> Option<Node<'a>> {
    let assigned = || {
        let parent = parent?;
        let field = match parent.kind() {
            "variable_declarator" => "name",
            "assignment_expression" => "left",
            "pair" => "key",
            "field_definition" => "property",
            _ => return None,
        };
        let target = parent.child_by_field_name(field)?;
        Some(target.child_by_field_name("property").unwrap_or(target))
    };
    let name = function.child_by_field_name("name").or_else(assigned)?;
    name.kind().ends_with("identifier").then_some(name)
}

/// What tells that a file is JavaScript.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// Only that it parses.
    Syntax,
    /// Its name or its source map. The grammar does not know all that engines accept, and finds its
    /// way back after such a place, so only an error that reaches the end counts.
    Known,
}

/// The functions of `script` in the order of their starts.
pub fn find(script: &[u8], evidence: Evidence) -> Result<Vec<Function>> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_javascript::LANGUAGE.into()).map_err(Error::new)?;
    let tree = parser.parse(script, None).expect("it has a language and no time limit");
    let (mut found, mut cursor) = (Vec::new(), tree.walk());
    let mut parents: Vec<Node<'_>> = Vec::new();
    loop {
        let node = cursor.node();
        let is_last = node.end_byte() >= script.trim_ascii_end().len();
        let is_open =
            node.is_missing() || node.is_error() && !script.trim_ascii_end().ends_with(b";");
        let is_cut = is_last && is_open;
        if is_cut || evidence == Evidence::Syntax && (node.is_error() || node.is_missing()) {
            let error = Error::new(match evidence {
                Evidence::Syntax => {
                    "it is neither WebAssembly, ELF nor Mach-O, and as JavaScript it has a syntax error"
                }
                Evidence::Known => {
                    "the script is cut short, or has a syntax error that reaches to its end"
                }
            });
            return Err(error.at(Place::Line(node.start_position().row as u64 + 1)));
        }
        if node.is_named() && FUNCTIONS.contains(&node.kind()) {
            let name = name_of(node, parents.last().copied()).map(|it| it.byte_range());
            found.push(Function { code: node.byte_range(), name });
        }
        if cursor.goto_first_child() {
            parents.push(node);
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return Ok(found);
            }
            parents.pop();
        }
    }
}
