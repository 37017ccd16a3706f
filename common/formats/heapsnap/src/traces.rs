//! The allocation stacks that `--track-heap-objects` and DevTools' timeline record.

use profpipe_io::{Error, Result};
use profpipe_json::{Json, Kind};
use profpipe_stream::limits;

use crate::meta::Meta;
use crate::strings::Strings;

/// A function on an allocation stack. Its line and column count from 1; 0 is unknown.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct TraceFunction {
    pub name: String,
    pub url: String,
    pub line: i64,
    pub column: i64,
}

/// One allocation stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct TraceNode {
    /// What heap nodes call it.
    pub id: i64,
    /// The index of its caller, which is earlier.
    pub parent: Option<usize>,
    /// An index of the functions.
    pub function: usize,
    /// The objects that it allocated itself, dead ones included.
    pub count: i64,
    /// Their bytes.
    pub size: i64,
}

/// All allocation stacks. There are none unless allocations were tracked.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Traces {
    pub functions: Vec<TraceFunction>,
    pub nodes: Vec<TraceNode>,
}

#[derive(Clone, Copy)]
enum Token {
    Number(i64),
    Open,
    Close,
}

/// The two arrays as they are written. Their fields and strings may come later.
#[derive(Default)]
pub(crate) struct RawTraces {
    pub functions: Vec<i64>,
    tree: Vec<Token>,
}

impl RawTraces {
    pub fn read_tree(&mut self, json: &mut Json) -> Result<()> {
        let mut depth = 0;
        json.array()?;
        loop {
            if !json.element()? {
                if depth == 0 {
                    return Ok(());
                }
                depth -= 1;
                self.tree.push(Token::Close);
            } else if json.next_kind()? == Some(Kind::Array) {
                if depth > limits::STACK_DEPTH {
                    return Err(json.too_deep());
                }
                depth += 1;
                json.array()?;
                self.tree.push(Token::Open);
            } else {
                self.tree.push(Token::Number(json.integer()?));
            }
        }
    }

    pub fn decode(self, meta: &Meta, strings: &Strings) -> Result<Traces> {
        if self.tree.is_empty() {
            return Ok(Traces::default());
        }
        let functions = self.decode_functions(meta, strings)?;
        let [id, function, count, size, children] =
            meta.trace_nodes.require(["id", "function_info_index", "count", "size", "children"])?;
        let (mut nodes, width) = (Vec::<TraceNode>::new(), meta.trace_nodes.len());
        // The node whose fields are being read, and the next of them.
        let (mut node, mut field, mut open) = (0, 0, Vec::<usize>::new());
        for token in self.tree {
            if field == 0 && !matches!(token, Token::Close) {
                node = nodes.len();
                nodes.push(TraceNode { parent: open.last().copied(), ..TraceNode::default() });
            }
            let bad = |what: &str| Error::new(format!("`trace_tree`, in its node {node}: {what}"));
            field = match token {
                Token::Open if field == children => {
                    open.push(node);
                    0
                }
                Token::Close if field == 0 => {
                    node = open.pop().unwrap_or_default();
                    (children + 1) % width
                }
                Token::Number(value) if field != children => {
                    match field {
                        _ if field == id => nodes[node].id = value,
                        _ if field == count => nodes[node].count = value,
                        _ if field == size => nodes[node].size = value,
                        _ if field != function => {}
                        _ if (0..functions.len() as i64).contains(&value) => {
                            nodes[node].function = value as usize
                        }
                        _ => return Err(bad(&format!("there is no function {value}"))),
                    }
                    (field + 1) % width
                }
                _ => return Err(bad("its fields are not those of `trace_node_fields`")),
            };
        }
        if field != 0 {
            return Err(Error::new("`trace_tree` ends inside a node"));
        }
        Ok(Traces { functions, nodes })
    }

    fn decode_functions(&self, meta: &Meta, strings: &Strings) -> Result<Vec<TraceFunction>> {
        let [name, url, line, column] =
            meta.trace_functions.require(["name", "script_name", "line", "column"])?;
        let (len, width) = (self.functions.len(), meta.trace_functions.len());
        if !len.is_multiple_of(width) {
            return Err(Error::new(format!(
                "`trace_function_infos` has {len} numbers, which is no multiple of its {width} fields"
            )));
        }
        let string = |at: usize| match self.functions[at] {
            index if (0..strings.len() as i64).contains(&index) => {
                Ok(strings.get(index as u32).to_owned())
            }
            index => Err(Error::new(format!(
                "trace_function_infos[{at}]: the name {index} is past the last of the `strings`"
            ))),
        };
        let function = |start: usize| {
            let (line, column) =
                (self.functions[start + line].max(0), self.functions[start + column].max(0));
            Ok(TraceFunction {
                name: string(start + name)?,
                url: string(start + url)?,
                line,
                column,
            })
        };
        (0..len).step_by(width).map(function).collect()
    }
}
