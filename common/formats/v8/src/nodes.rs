//! The call tree of a profile, whether it is a flat list or nested.

use foldhash::{HashMap, HashSet};
use profpipe_convert::{CallId, CallTree};
use profpipe_io::{Error, Result};
use profpipe_json::{Json, Kind};
use profpipe_stream::{Id, LocationId, Profile, limits, typed_id};

use crate::frames::{Field, RawFrame};
use crate::{CallFrames, Gaps, Series};

typed_id!(pub(crate) Row);

#[derive(Clone, Copy, Default)]
pub(crate) struct Node {
    id: Option<i64>,
    location: Option<LocationId>,
    /// Set in a nested tree. In a flat one, `graft` sets it from the ids.
    parent: Option<Row>,
    /// `hitCount` or `selfSize`.
    pub weight: i64,
}

/// An entry of `positionTicks`.
#[derive(Clone, Copy)]
pub(crate) struct Ticks {
    pub row: Row,
    pub line: i64,
    pub count: i64,
}

/// What the weights are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Weights {
    #[default]
    Hits,
    Bytes,
}

#[derive(Default)]
pub(crate) struct Nodes {
    pub rows: Vec<Node>,
    pub ticks: Vec<Ticks>,
    pub weights: Weights,
    /// A row, and the id of its parent.
    parents: Vec<(Row, i64)>,
    /// A row, and the id of a child.
    children: Vec<(Row, i64)>,
}

/// Why [`Nodes::read_keys`] returned.
enum Stop {
    /// The node's object has ended.
    End,
    /// Its first nested child comes next.
    NestedChildren,
}

/// Finds rows by id. Ids are nearly always dense.
pub(crate) struct RowIndex {
    dense: Vec<Option<Row>>,
    sparse: HashMap<i64, Row>,
}

impl RowIndex {
    #[inline]
    pub fn get(&self, id: i64) -> Option<Row> {
        match self.dense.get(id as usize) {
            Some(&row) => row,
            None => self.sparse.get(&id).copied(),
        }
    }

    fn insert(&mut self, id: i64, row: Row) -> Option<Row> {
        match self.dense.get_mut(id as usize) {
            Some(slot) => slot.replace(row),
            None => self.sparse.insert(id, row),
        }
    }
}

impl Nodes {
    /// The id of the first node whose frame is wanted.
    pub fn id_at(&self, is_wanted: impl Fn(LocationId) -> bool) -> Option<i64> {
        self.rows.iter().find(|node| node.location.is_some_and(&is_wanted))?.id
    }

    /// Adds a node with no caller, and returns its id, which is one that V8 never gives.
    pub fn add_root(&mut self, location: LocationId) -> i64 {
        self.rows.push(Node { id: Some(i64::MIN), location: Some(location), ..Node::default() });
        i64::MIN
    }

    fn begin_node(&mut self, json: &mut Json, parent: Option<Row>) -> Result<Row> {
        if self.rows.len() == limits::TABLE_ENTRIES {
            let limit = limits::TABLE_ENTRIES;
            return Err(json.error(format!("it has more nodes than the limit of {limit}")));
        }
        self.rows.push(Node { parent, ..Node::default() });
        json.object().map(|()| Row::from_index(self.rows.len() - 1))
    }

    /// Reads one node, and all that are nested in it.
    pub fn read(
        &mut self,
        json: &mut Json,
        frames: &mut CallFrames,
        profile: &mut Profile,
        raw: &mut RawFrame,
    ) -> Result<()> {
        let mut ancestors: Vec<(Row, RawFrame)> = Vec::new();
        let mut row = self.begin_node(json, None)?;
        raw.clear();
        loop {
            if let Stop::End = self.read_keys(json, frames, row, raw)? {
                self.rows[row.index()].location = frames.location(profile, raw);
                let Some(parent) = ancestors.pop() else { return Ok(()) };
                (row, *raw) = parent;
                if !json.element()? {
                    continue;
                }
            }
            if ancestors.len() > limits::STACK_DEPTH {
                return Err(json.too_deep());
            }
            ancestors.push((row, std::mem::take(raw)));
            row = self.begin_node(json, Some(row))?;
        }
    }

    #[inline]
    fn read_keys(
        &mut self,
        json: &mut Json,
        frames: &CallFrames,
        row: Row,
        raw: &mut RawFrame,
    ) -> Result<Stop> {
        while let Some(key) = json.key()? {
            let node = &mut self.rows[row.index()];
            match key {
                b"id" => node.id = Some(json.integer()?),
                b"parent" => self.parents.extend(json.optional(Json::integer)?.map(|id| (row, id))),
                b"hitCount" => node.weight = json.integer_or(0)?,
                b"selfSize" => {
                    node.weight = json.integer()?;
                    self.weights = Weights::Bytes;
                }
                b"callFrame" => {
                    json.object()?;
                    while let Some(key) = json.key()? {
                        match Field::named(key) {
                            Some(field) => raw.read(json, field, 0)?,
                            None => json.skip()?,
                        }
                    }
                }
                b"children" => {
                    if json.null()? {
                        continue;
                    }
                    json.array()?;
                    while json.element()? {
                        if json.next_kind()? == Some(Kind::Object) {
                            return Ok(Stop::NestedChildren);
                        }
                        self.children.push((row, json.integer()?));
                    }
                }
                b"positionTicks" if frames.self_time == crate::SelfTime::ByLine => {
                    json.each(|json| read_ticks(json, row).map(|ticks| self.ticks.push(ticks)))?;
                }
                // The old form has the frame's keys in the node, and counts from 1.
                _ => match Field::named(key) {
                    Some(field) => raw.read(json, field, 1)?,
                    None => json.skip()?,
                },
            }
        }
        Ok(Stop::End)
    }

    /// Adds the nodes of a later chunk.
    pub fn append(&mut self, other: Self) {
        let first = self.rows.len();
        let moved = |row: Row| Row::from_index(first + row.index());
        self.rows.extend(other.rows.iter().map(|&n| Node { parent: n.parent.map(moved), ..n }));
        self.ticks.extend(other.ticks.iter().map(|&t| Ticks { row: moved(t.row), ..t }));
        self.parents.extend(other.parents.iter().map(|&(row, id)| (moved(row), id)));
        self.children.extend(other.children.iter().map(|&(row, id)| (moved(row), id)));
    }

    /// Adds the nodes to `tree`. Returns an index of the rows by id, and each row's call in `tree`.
    /// `samples` has the ids that samples refer to.
    pub fn graft(
        &mut self,
        tree: &mut CallTree,
        gaps: &mut Gaps,
        samples: Option<&Series>,
    ) -> Result<(RowIndex, Vec<CallId>)> {
        let dense = vec![None; 2 * self.rows.len() + 1];
        let mut index = RowIndex { dense, sparse: HashMap::default() };
        let mut ambiguous: HashSet<i64> = HashSet::default();
        for (row, node) in self.rows.iter().enumerate() {
            let earlier =
                node.id.and_then(|id| Some((id, index.insert(id, Row::from_index(row))?)));
            // A trace may repeat a node.
            if let Some((id, earlier)) = earlier
                && self.rows[earlier.index()].location != node.location
            {
                ambiguous.insert(id);
            }
        }
        // Nesting gives a node its place, so an id may repeat as long as nothing refers to it.
        if !ambiguous.is_empty() && self.weights == Weights::Hits {
            let links = self.parents.iter().chain(&self.children).map(|&(_, id)| id);
            let mut used = links.chain(samples.into_iter().flat_map(Series::iter));
            let is_empty = samples.is_none() && self.rows.iter().all(|node| node.weight == 0);
            let any = || ambiguous.iter().copied().min().filter(|_| is_empty);
            if let Some(id) = used.find(|id| ambiguous.contains(id)).or_else(any) {
                return Err(Error::new(format!("two nodes have the id {id}")));
            }
        }
        for (row, id) in std::mem::take(&mut self.parents) {
            match index.get(id) {
                Some(parent) => self.rows[row.index()].parent = Some(parent),
                None => {
                    gaps.note(|| format!("a node's parent is {id}, and no node has that id"))?
                }
            }
        }
        for (row, id) in std::mem::take(&mut self.children) {
            let Some(child) = index.get(id) else {
                gaps.note(|| format!("a node's child is {id}, and no node has that id"))?;
                continue;
            };
            if self.rows[child.index()].parent.replace(row).is_some_and(|other| other != row) {
                return Err(Error::new(format!("the nodes form no tree: {id} has two parents")));
            }
        }
        let rows = &self.rows;
        let calls = tree.graft(
            rows.len(),
            |row| rows[row].parent.map(Id::index),
            |row| rows[row].location,
        )?;
        Ok((index, calls))
    }
}

fn read_ticks(json: &mut Json, row: Row) -> Result<Ticks> {
    let mut ticks = Ticks { row, line: 0, count: 0 };
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"line" => ticks.line = json.integer()?.max(0),
            b"ticks" => ticks.count = json.integer()?.clamp(0, u32::MAX.into()),
            _ => json.skip()?,
        }
    }
    Ok(ticks)
}
