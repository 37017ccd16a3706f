//! What keeps each function in a WebAssembly module.
//!
//! The host holds the exports, the start function and any imported table. A function holds what it
//! calls or refers to. A table holds all that is put into it, since any indirect call may go there.

use std::ops::Range;

use indexmap::IndexMap;
use profpipe_convert::{Dominators, Graph};
use profpipe_stream::{Id, typed_id};
use wasmparser::{
    ElementItems, ElementKind, ExternalKind, Operator, OperatorsReader, Parser, Payload, Result,
    TableInit, TypeRef,
};

typed_id!(pub ItemId);

/// Something in a module. Each number is its index, where imports come first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    Host,
    /// It holds what the host does not reach.
    Unreachable,
    Function(u32),
    Table(u32),
    Global(u32),
    Elements(u32),
}

/// A node of the dominator tree that is worth a frame.
pub enum Holder {
    /// A function, by the position of its body.
    Body(usize),
    Named(String),
}

#[derive(Default)]
pub struct CallGraph {
    /// What each item holds.
    items: IndexMap<Item, Vec<ItemId>, foldhash::fast::RandomState>,
    bodies: Range<u32>,
}

impl Graph for CallGraph {
    type Node = ItemId;

    fn node_count(&self) -> usize {
        self.items.len()
    }

    fn targets(&self, item: ItemId) -> impl Iterator<Item = ItemId> {
        self.items[item.index()].iter().copied()
    }

    /// The profile adds up the sizes.
    fn size(&self, _: ItemId) -> u64 {
        0
    }
}

/// Counts on, and gives the number before.
fn next(count: &mut u32) -> u32 {
    std::mem::replace(count, *count + 1)
}

impl CallGraph {
    fn id(&mut self, item: Item) -> ItemId {
        let entry = self.items.entry(item);
        let id = ItemId::from_index(entry.index());
        entry.or_default();
        id
    }

    fn hold(&mut self, holder: Item, held: Item) {
        let held = self.id(held);
        self.items.entry(holder).or_default().push(held);
    }

    fn read_code(&mut self, holder: Item, mut code: OperatorsReader<'_>) -> Result<()> {
        let mut held: Vec<ItemId> = Vec::new();
        while !code.eof() {
            let item = match code.read()? {
                Operator::Call { function_index }
                | Operator::ReturnCall { function_index }
                | Operator::RefFunc { function_index } => Item::Function(function_index),
                Operator::CallIndirect { table_index: table, .. }
                | Operator::ReturnCallIndirect { table_index: table, .. }
                | Operator::TableGet { table }
                | Operator::TableCopy { src_table: table, .. } => Item::Table(table),
                Operator::GlobalGet { global_index } => Item::Global(global_index),
                Operator::TableInit { elem_index: index, .. }
                | Operator::ArrayNewElem { array_elem_index: index, .. }
                | Operator::ArrayInitElem { array_elem_index: index, .. } => Item::Elements(index),
                _ => continue,
            };
            held.push(self.id(item));
        }
        self.items.entry(holder).or_default().append(&mut held);
        Ok(())
    }

    pub fn read(bytes: &[u8]) -> Result<Self> {
        let mut graph = Self::default();
        graph.id(Item::Host);
        let (mut tables, mut globals) = (0, 0);
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        match import?.ty {
                            TypeRef::Func(_) | TypeRef::FuncExact(_) => {
                                graph.bodies = graph.bodies.end + 1..graph.bodies.end + 1;
                            }
                            TypeRef::Table(_) => {
                                graph.hold(Item::Host, Item::Table(next(&mut tables)))
                            }
                            TypeRef::Global(_) => globals += 1,
                            _ => {}
                        }
                    }
                }
                Payload::TableSection(all) => {
                    for table in all {
                        let item = Item::Table(next(&mut tables));
                        if let TableInit::Expr(init) = table?.init {
                            graph.read_code(item, init.get_operators_reader())?;
                        }
                    }
                }
                Payload::GlobalSection(all) => {
                    for global in all {
                        let item = Item::Global(next(&mut globals));
                        graph.read_code(item, global?.init_expr.get_operators_reader())?;
                    }
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        let export = export?;
                        let item = match export.kind {
                            ExternalKind::Func | ExternalKind::FuncExact => Item::Function,
                            ExternalKind::Table => Item::Table,
                            ExternalKind::Global => Item::Global,
                            _ => continue,
                        };
                        graph.hold(Item::Host, item(export.index));
                    }
                }
                Payload::StartSection { func, .. } => graph.hold(Item::Host, Item::Function(func)),
                Payload::ElementSection(all) => {
                    for (index, segment) in (0..).zip(all) {
                        graph.read_elements(Item::Elements(index), segment?)?;
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    let item = Item::Function(next(&mut graph.bodies.end));
                    graph.read_code(item, body.get_operators_reader()?)?;
                }
                _ => {}
            }
        }
        graph.hold_unreachable();
        Ok(graph)
    }

    fn read_elements(&mut self, item: Item, segment: wasmparser::Element<'_>) -> Result<()> {
        match segment.kind {
            // It only allows `ref.func`, and holds nothing.
            ElementKind::Declared => return Ok(()),
            ElementKind::Active { table_index, .. } => {
                self.hold(Item::Table(table_index.unwrap_or(0)), item);
            }
            ElementKind::Passive => {}
        }
        match segment.items {
            ElementItems::Functions(functions) => functions
                .into_iter()
                .try_for_each(|index| index.map(|index| self.hold(item, Item::Function(index)))),
            ElementItems::Expressions(_, all) => {
                all.into_iter().try_for_each(|it| self.read_code(item, it?.get_operators_reader()))
            }
        }
    }

    /// Puts what the host does not reach under one item. Dead code keeps no live code, so its edges
    /// go.
    fn hold_unreachable(&mut self) {
        let mut is_reached = vec![false; self.items.len()];
        let mut waiting = vec![ItemId::default()];
        while let Some(item) = waiting.pop() {
            if !std::mem::replace(&mut is_reached[item.index()], true) {
                waiting.extend(self.targets(item));
            }
        }
        let dead = (0..is_reached.len()).filter(|&index| !is_reached[index]);
        let dead: Vec<ItemId> = dead.map(ItemId::from_index).collect();
        dead.iter().for_each(|item| self.items[item.index()].clear());
        self.items.insert(Item::Unreachable, dead);
        self.hold(Item::Host, Item::Unreachable);
    }

    /// The dominator tree in preorder, with the places of each subtree.
    pub fn dominators(&self) -> Vec<(Holder, Range<usize>)> {
        let holder = |id: ItemId| match *self.items.get_index(id.index())?.0 {
            Item::Function(index) if self.bodies.contains(&index) => {
                Some(Holder::Body((index - self.bodies.start) as usize))
            }
            Item::Table(index) => Some(Holder::Named(format!("(table {index})"))),
            Item::Unreachable => Some(Holder::Named("(unreachable)".to_owned())),
            _ => None,
        };
        let tree = Dominators::new(self);
        tree.preorder().filter_map(|(id, subtree)| Some((holder(id)?, subtree))).collect()
    }
}
