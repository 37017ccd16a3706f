//! What was added and removed between two snapshots. In one process, an object keeps its id.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profpipe_heapsnap::{Class, Classes, Snapshot};
use profpipe_io::warn;
use profpipe_stream::Id;
use serde::Serialize;

/// In one process, an id changes its class only when V8 mistakes a new object for a dead one at the
/// same address. Two runs of one program differ in about half of their common ids.
const MAX_MISMATCH_SHARE: f64 = 0.05;

/// All that a comparison needs of a snapshot.
pub struct Census {
    file: String,
    names: Vec<String>,
    /// The id, the size and the class, sorted.
    objects: Vec<(u64, u64, Class)>,
    total: u64,
    has_own_ids: bool,
}

impl Census {
    pub fn new(snapshot: &Snapshot, classes: &Classes) -> Self {
        let object = |node| (snapshot.id(node), snapshot.size(node), classes.of(node));
        let mut objects: Vec<_> = snapshot.nodes().map(object).collect();
        objects.sort_unstable();
        let names = classes.all().map(|(_, name)| name.to_owned()).collect();
        Self {
            file: snapshot.file.clone(),
            names,
            objects,
            total: snapshot.total_size,
            has_own_ids: snapshot.has_own_ids,
        }
    }

    pub fn has(&self, id: u64) -> bool {
        self.objects.binary_search_by_key(&id, |object| object.0).is_ok()
    }

    /// The id of the newest object on V8's own heap. Those have odd ids, which rise with time.
    fn last_id(&self) -> u64 {
        self.objects.iter().rev().map(|object| object.0).find(|id| id % 2 == 1).unwrap_or(0)
    }
}

#[derive(Clone, Copy, Default)]
struct Amount {
    count: i64,
    size: i64,
}

impl Amount {
    fn add(&mut self, size: u64) {
        self.count += i64::from(size > 0);
        self.size += size.cast_signed();
    }
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub count: i64,
    pub self_size: i64,
}

/// Everything about one class.
#[derive(Default, Serialize)]
pub struct ClassChange {
    pub name: String,
    /// These four are null for different processes.
    pub added: Option<i64>,
    pub added_size: Option<i64>,
    pub removed: Option<i64>,
    pub removed_size: Option<i64>,
    pub count_delta: i64,
    /// Objects that stay may also grow.
    pub self_size_delta: i64,
}

#[derive(Serialize)]
pub struct Changes {
    pub same_process: bool,
    pub self_size_delta: i64,
    pub node_count_delta: i64,
    top_added: Vec<Row>,
    top_removed: Vec<Row>,
    /// Sorted by the bytes added or removed, largest first.
    pub classes: Vec<ClassChange>,
    /// The classes that have grown and have new objects, sorted by their growth in bytes.
    #[serde(skip)]
    pub grown: Vec<String>,
}

/// For each class of `one`: all of its objects, and those whose ids `other` lacks. Also the share
/// of the common ids that `other` has in another class.
fn compare(one: &Census, other: &Census) -> (Vec<(Amount, Amount)>, f64) {
    let by_name: BTreeMap<&str, usize> = other.names.iter().map(String::as_str).zip(0..).collect();
    let class_in_other: Vec<Option<&usize>> =
        one.names.iter().map(|name| by_name.get(name.as_str())).collect();
    let mut amounts = vec![(Amount::default(), Amount::default()); one.names.len()];
    let (mut others, mut common, mut mismatches) = (other.objects.iter().peekable(), 0_u64, 0_u64);
    for &(id, size, class) in &one.objects {
        while others.next_if(|other| other.0 < id).is_some() {}
        let (all, missing) = &mut amounts[class.index()];
        all.add(size);
        match others.peek().filter(|other| other.0 == id) {
            Some(same) => {
                common += 1;
                mismatches += u64::from(class_in_other[class.index()] != Some(&same.2.index()));
            }
            None => missing.add(size),
        }
    }
    (amounts, mismatches as f64 / common.max(1) as f64)
}

impl Changes {
    pub fn new(before: &Census, after: &Census, limit: usize) -> Self {
        let (old, _) = compare(before, after);
        let (new, mismatch_share) = compare(after, before);
        let have_own_ids = before.has_own_ids || after.has_own_ids;
        let same_process = !have_own_ids && mismatch_share <= MAX_MISMATCH_SHARE;
        if !same_process && !have_own_ids {
            warn(format!(
                "{} and {} are of different processes, so ids mean nothing, and only the totals of classes and paths are compared",
                before.file, after.file
            ));
        } else if same_process && before.last_id() > after.last_id() {
            warn(format!(
                "{} has newer objects than {}; --base takes the earlier snapshot",
                before.file, after.file
            ));
        }
        let mut by_name: BTreeMap<&str, [(Amount, Amount); 2]> = BTreeMap::new();
        for (side, (census, amounts)) in [(before, old), (after, new)].into_iter().enumerate() {
            census
                .names
                .iter()
                .zip(amounts)
                .for_each(|(name, pair)| by_name.entry(name).or_default()[side] = pair);
        }
        let top = |side: usize| {
            let row = |(name, sides): (&&str, &[(Amount, Amount); 2])| Row {
                name: (*name).to_owned(),
                count: sides[side].1.count,
                self_size: sides[side].1.size,
            };
            let mut rows: Vec<Row> =
                by_name.iter().map(row).filter(|row| same_process && row.count > 0).collect();
            rows.sort_by_key(|row| Reverse(row.self_size));
            rows.truncate(limit);
            rows
        };
        let change =
            |(name, [(old, removed), (new, added)]): (&&str, &[(Amount, Amount); 2])| ClassChange {
                name: (*name).to_owned(),
                added: same_process.then_some(added.count),
                added_size: same_process.then_some(added.size),
                removed: same_process.then_some(removed.count),
                removed_size: same_process.then_some(removed.size),
                count_delta: new.count - old.count,
                self_size_delta: new.size - old.size,
            };
        let weight = |class: &ClassChange| {
            class.added_size.max(class.removed_size).unwrap_or(0).max(class.self_size_delta.abs())
        };
        let mut classes: Vec<ClassChange> =
            by_name.iter().map(change).filter(|class| weight(class) > 0).collect();
        let has_grown = |class: &&ClassChange| {
            class.self_size_delta > 0 && class.added.unwrap_or(class.count_delta) > 0
        };
        let mut grown: Vec<&ClassChange> = classes.iter().filter(has_grown).collect();
        grown.sort_by_key(|class| Reverse(class.self_size_delta));
        let grown = grown.into_iter().map(|class| class.name.clone()).collect();
        classes.sort_by_key(|class| Reverse(weight(class)));
        classes.truncate(limit);
        Self {
            same_process,
            self_size_delta: after.total.cast_signed() - before.total.cast_signed(),
            node_count_delta: after.objects.len() as i64 - before.objects.len() as i64,
            top_added: top(1),
            top_removed: top(0),
            classes,
            grown,
        }
    }
}
