//! Pairs the functions whose names hold a source position, by file and by order within it.
//!
//! An anonymous function is named for where it stands, so its name changes with the checkout's
//! folder and with every line that is added above it. A profile has only the functions that were
//! sampled, so the two sides' lists may differ even for one unchanged file. They are therefore
//! aligned as `diff` aligns lines: the pairs keep their order, and are as alike as they can be.
//!
//! ```text
//! base  /old/a.js:3:17   /old/a.js:9:5                   /old/a.js:20:31
//! new   /new/a.js:5:17                   /new/a.js:14:9  /new/a.js:22:31
//! ```

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use profpipe_demangle::Demangler;
use profpipe_merge::Sum;
use profpipe_stream::{Function, FunctionId, IdMap, Profile, Sample, StringId};

use super::Sides;
use super::position::PositionedName;

/// A function with this share of its side is sampled in every run, so it has a partner unless the
/// code has changed.
const STEADY_SHARE: f64 = 0.005;
/// A pair with a rarer function counts this much, so that it never displaces a steady pair.
const RARE_PAIR_WEIGHT: f64 = 0.1;
/// Only this many of the heaviest functions of a file are aligned, which takes quadratic time.
const MOST_ALIGNED: usize = 2000;

/// A function with a position in its name, as one side has it.
struct Positioned {
    function: Function,
    around: (String, String),
    file: String,
    place: (u64, u64),
    /// Its share of the side, with its callees.
    share: f64,
    /// Its callers and callees that have ordinary names.
    neighbours: HashSet<StringId>,
    /// The last sample that was counted, so that recursion counts once.
    last_sample: Option<usize>,
}

impl Positioned {
    fn new(profile: &Profile, function: Function) -> Option<Self> {
        let name = &profile[function.shown_name()];
        // A mangled name of MoonBit has a line too, and `demangle` may come after the diff.
        let readable = name.starts_with("_M0").then(|| Demangler::default().name(name)).flatten();
        let PositionedName { around, file, place } =
            PositionedName::parse(readable.as_deref().unwrap_or(name))?;
        Some(Self {
            function,
            around: (around.0.to_owned(), around.1.to_owned()),
            file: file.to_owned(),
            place,
            share: 0.0,
            neighbours: HashSet::default(),
            last_sample: None,
        })
    }

    /// How much speaks for the two being one function. It is always above 0.
    fn likeness(&self, other: &Self) -> f64 {
        let (less, more) = (self.share.min(other.share), self.share.max(other.share));
        let signs = [
            self.place == other.place,
            self.place.1 == other.place.1,
            !self.neighbours.is_disjoint(&other.neighbours),
        ];
        let score = 1.0
            + signs.iter().filter(|&&sign| sign).count() as f64
            + 1.5 * less / more.max(f64::MIN_POSITIVE);
        if less >= STEADY_SHARE { score } else { score * RARE_PAIR_WEIGHT }
    }
}

/// The functions of one side that have positions in their names.
fn collect(sum: &Sum, samples: Range<usize>) -> Vec<Positioned> {
    let (profile, mut sample) = (&sum.profile, Sample::default());
    let column = profile.header.default_column();
    let mut found: Vec<Positioned> = Vec::new();
    let mut by_name: IdMap<StringId, Option<usize>> = IdMap::default();
    let mut total = 0.0;
    for index in samples {
        sum.get(index, &mut sample);
        let value = sample.values[column].unsigned_abs() as f64;
        total += value;
        let mut callee: Option<(StringId, Option<usize>)> = None;
        for line in sample.stack.iter().flat_map(|&location| &profile[location].lines) {
            let function = profile[line.function];
            let name = function.shown_name();
            let entry = by_name.memo(name, || {
                found.push(Positioned::new(profile, function)?);
                Some(found.len() - 1)
            });
            if let Some(at) = entry
                && found[at].last_sample.replace(index) != Some(index)
            {
                found[at].share += value;
            }
            if let (Some(at), Some((neighbour, None))) | (None, Some((neighbour, Some(at)))) =
                (entry, callee)
            {
                found[at].neighbours.insert(if entry.is_some() { neighbour } else { name });
            }
            callee = Some((name, entry));
        }
    }
    found.iter_mut().for_each(|function| function.share /= f64::max(total, 1.0));
    found
}

fn from_the_end(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit(['/', '\\'])
}

/// Pairs each file that only the base has with the file that only the new side has and whose path
/// ends most like it, unless there is a tie.
fn pair_files<'a>(base: &'a [Positioned], new: &'a [Positioned]) -> HashMap<&'a str, &'a str> {
    let files = |side: &'a [Positioned]| -> HashSet<&str> {
        side.iter().map(|function| &*function.file).collect()
    };
    let (base, new) = (files(base), files(new));
    let mut by_file_name: HashMap<Option<&str>, Vec<&str>> = HashMap::default();
    for &path in new.difference(&base) {
        by_file_name.entry(from_the_end(path).next()).or_default().push(path);
    }
    let pair = |&old: &&'a str| {
        let candidates = by_file_name.get(&from_the_end(old).next())?;
        let shared = |path: &str| {
            from_the_end(old).zip(from_the_end(path)).take_while(|(a, b)| a == b).count()
        };
        // Of two paths that end alike, the one that is as deep as the old is the likelier.
        let rank = |path: &str| {
            (
                shared(path),
                std::cmp::Reverse(from_the_end(path).count().abs_diff(from_the_end(old).count())),
            )
        };
        let highest = candidates.iter().map(|path| rank(path)).max()?;
        let mut best = candidates.iter().filter(|path| rank(path) == highest);
        best.next().filter(|_| best.next().is_none()).map(|&path| (old, path))
    };
    base.difference(&new).filter_map(pair).collect()
}

/// The pairs that keep the order of both lists and have the highest sum of likeness.
fn align<'a>(base: &[&'a Positioned], new: &[&'a Positioned]) -> Vec<[&'a Positioned; 2]> {
    // `best[i][j]` is the highest sum for `base[i..]` and `new[j..]`.
    let mut best = vec![vec![0.0_f64; new.len() + 1]; base.len() + 1];
    for i in (0..base.len()).rev() {
        for j in (0..new.len()).rev() {
            let paired = base[i].likeness(new[j]) + best[i + 1][j + 1];
            best[i][j] = paired.max(best[i + 1][j]).max(best[i][j + 1]);
        }
    }
    let (mut pairs, mut i, mut j) = (Vec::new(), 0, 0);
    while i < base.len() && j < new.len() {
        if best[i][j] == best[i + 1][j] {
            i += 1;
        } else if best[i][j] == best[i][j + 1] {
            j += 1;
        } else {
            pairs.push([base[i], new[j]]);
            (i, j) = (i + 1, j + 1);
        }
    }
    pairs
}

/// What the base's functions become, by their names.
pub struct AnonymousPairs(HashMap<StringId, Partner>);

enum Partner {
    /// It is this function of the new side.
    Found(Function),
    /// It has none, and another function has taken over its position and so its name.
    Displaced,
}

impl AnonymousPairs {
    pub fn new(sum: &Sum, [(_, base), (_, new)]: &Sides) -> Self {
        let base = collect(sum, base.clone());
        let new = if base.is_empty() { Vec::new() } else { collect(sum, new.clone()) };
        let files = pair_files(&base, &new);
        let mut groups: BTreeMap<_, [Vec<&Positioned>; 2]> = BTreeMap::new();
        for (side, functions) in [&base, &new].into_iter().enumerate() {
            for function in functions {
                let file = files.get(&*function.file).copied().unwrap_or(&function.file);
                groups.entry((file, &function.around)).or_default()[side].push(function);
            }
        }

        let mut partners = HashMap::default();
        let mut taken = HashSet::default();
        for mut sides in groups.into_values() {
            for side in &mut sides {
                side.sort_by(|a, b| b.share.total_cmp(&a.share));
                side.truncate(MOST_ALIGNED);
                side.sort_by_key(|function| function.place);
            }
            for [old, new] in align(&sides[0], &sides[1]) {
                partners.insert(old.function.shown_name(), Partner::Found(new.function));
                taken.insert(new.function.shown_name());
            }
        }
        for name in
            base.iter().map(|old| old.function.shown_name()).filter(|name| taken.contains(name))
        {
            partners.entry(name).or_insert(Partner::Displaced);
        }
        Self(partners)
    }

    /// The function that the base's function `id` becomes, if its name says so.
    pub fn rename(&self, profile: &mut Profile, id: FunctionId) -> Option<FunctionId> {
        let function = profile[id];
        let renamed = match self.0.get(&function.shown_name())? {
            Partner::Found(partner) if partner.shown_name() == function.shown_name() => {
                return None;
            }
            Partner::Found(partner) => *partner,
            Partner::Displaced => {
                let name = format!("{} (base)", &profile[function.shown_name()]);
                Function { name: profile.string(&name), ..function }
            }
        };
        Some(profile.function(renamed))
    }
}
