//! The instructions of the matching functions, with their costs, each under its source line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use indexmap::IndexMap;
use profpipe_classify::ObjectKind;
use profpipe_demangle::{Demangler, shorten};
use profpipe_disassemble::{Code, Flow, Instruction};
use profpipe_io::{Error, Result};
use profpipe_stream::{IdMap, LocationId, Profile, Sample, Side, StringId};
use profpipe_symbols::Locator;
use profpipe_totals::{Frames, Granularity};
use serde::Serialize;

use crate::listing::{Line, Listing};
use crate::sources::Sources;

/// One instruction of a line.
#[derive(Serialize)]
pub struct InstructionCost {
    /// As objdump gives it.
    pub address: u64,
    /// The samples that were taken at it, also where it is inlined from another function.
    pub flat: i128,
    /// Those, and the samples in what it calls.
    pub cum: i128,
    /// The instruction.
    pub text: String,
    /// The innermost function that it is inlined from.
    pub inlined: Option<String>,
}

/// No instruction is longer.
const LONGEST_INSTRUCTION: u64 = 15;

#[derive(Default)]
struct AddressCost {
    flat: i128,
    /// The samples that have it above their leaf.
    outer: i128,
    /// The part of `outer` in which it is where a call returns to, and not where the kernel came in.
    as_caller: i128,
    /// The part of flat whose stack also has a caller so many bytes further on. A sample may be
    /// taken at the very call through which it was reached.
    before_caller: BTreeMap<u64, i128>,
    /// The last sample that counted in `outer`.
    serial: u64,
}

/// Adds up samples by location.
#[derive(Default)]
pub struct AddressCosts {
    costs: IndexMap<LocationId, AddressCost>,
    objects: IdMap<LocationId, ObjectKind>,
    serial: u64,
    has_base: bool,
}

/// The files that have the code.
#[derive(Default)]
pub struct Binaries {
    given: Vec<PathBuf>,
    /// By path and build id.
    opened: HashMap<(String, String), Option<Box<dyn Code>>>,
    /// Why some functions have no instructions.
    pub gaps: BTreeSet<String>,
}

impl AddressCosts {
    /// Counts a sample's value in `column`.
    pub fn add(&mut self, profile: &Profile, sample: &Sample, column: usize) {
        let value = i128::from(sample.values[column]);
        (self.serial, self.has_base) =
            (self.serial + 1, self.has_base || sample.side() == Side::Base);
        for (depth, &location) in sample.stack.iter().enumerate().filter(|_| value != 0) {
            let cost = self.costs.entry(location).or_default();
            let Some(callee) = depth.checked_sub(1).map(|it| sample.stack[it]) else {
                cost.flat += value;
                continue;
            };
            if std::mem::replace(&mut cost.serial, self.serial) == self.serial {
                continue;
            }
            cost.outer += value;
            let kind = || ObjectKind::of(profile.object_of(&profile[callee]));
            if !self.objects.memo(callee, kind).is_kernel() {
                cost.as_caller += value;
            }
            let (here, leaf) = (&profile[location], &profile[sample.stack[0]]);
            let distance = here.address.wrapping_sub(leaf.address);
            if here.mapping == leaf.mapping && distance <= LONGEST_INSTRUCTION {
                *self.costs[&sample.stack[0]].before_caller.entry(distance).or_default() += value;
            }
        }
    }
}

/// The instructions of one real function, and what each has in a listing.
struct Found {
    instructions: Vec<Instruction>,
    /// By index: flat, cum, and the line that the profile has for it.
    costs: BTreeMap<usize, (i128, i128, i64)>,
    /// The symbol of the listing's function, and whether it is the real one.
    function: (StringId, bool),
}

impl Binaries {
    /// `given` are tried before the paths that a profile has.
    ///
    /// # Errors
    /// When one of them is not there.
    pub fn new(given: Vec<PathBuf>) -> Result<Self> {
        for path in &given {
            path.metadata().map_err(|error| Error::from(error).in_file(path.display()))?;
        }
        Ok(Self { given, ..Self::default() })
    }

    /// The gaps that a copy of the right build would fill.
    pub fn unusable(&self) -> impl Iterator<Item = &String> {
        let missing = || self.opened.iter().filter(|it| it.1.is_none()).map(|it| it.0);
        let files = move || missing().filter(|(path, id)| path.starts_with('/') && !id.is_empty());
        self.gaps.iter().filter(move |why| files().any(|(path, _)| why.starts_with(path)))
    }

    /// The code of a location, and its address there.
    fn code_at(&mut self, profile: &Profile, id: LocationId) -> Option<(&dyn Code, u64)> {
        let location = &profile[id];
        let Some(mapping) =
            location.mapping.map(|it| profile[it]).filter(|_| location.address != 0)
        else {
            self.gaps.insert("the profile has no addresses for some of these functions".to_owned());
            return None;
        };
        let (path, build_id) = (&profile[mapping.file], &profile[mapping.build_id]);
        let code = self.opened.entry((path.to_owned(), build_id.to_owned())).or_insert_with(|| {
            let given: Vec<&Path> = self.given.iter().map(PathBuf::as_path).collect();
            let opened =
                profpipe_disassemble::open(Path::new(path), build_id, &given, &Locator::new(&[]));
            opened.map_err(|why| self.gaps.insert(format!("{path}: {why}"))).ok()
        });
        let code = code.as_deref()?;
        Some((
            code,
            code.address_of(
                location.address.wrapping_sub(mapping.start).wrapping_add(mapping.offset),
            )?,
        ))
    }

    /// Gives each of `listings` its instructions, and then its source with `context` lines around them.
    pub fn fill(
        &mut self,
        profile: &Profile,
        costs: &AddressCosts,
        listings: &mut [Listing<'_>],
        (sources, context): (&mut Sources, u32),
    ) {
        let mut frames = Frames::new(Granularity::Function);
        // Namesakes get their names only once all are known.
        costs.costs.keys().for_each(|&id| _ = frames.of(profile, id));
        let places: HashMap<(&str, &str), usize> =
            listings.iter().zip(0..).map(|(it, at)| ((it.name, it.file), at)).collect();
        let mut found: Vec<IndexMap<(StringId, u64), Found>> =
            listings.iter().map(|_| IndexMap::new()).collect();
        if costs.has_base {
            self.gaps.insert("a diff has two builds, whose instructions do not pair up".to_owned());
        }
        for (&id, cost) in costs.costs.iter().filter(|_| !costs.has_base) {
            let (nodes, lines, mut counted) =
                (frames.of(profile, id).to_vec(), &profile[id].lines, BTreeSet::new());
            for (depth, (node, line)) in nodes.into_iter().zip(lines).enumerate() {
                let function = profile[line.function];
                let place = places.get(&(frames.name(node), &profile[function.file]));
                let Some(&place) = place.filter(|&&it| counted.insert(it)) else { continue };
                let Some((code, address)) = self.code_at(profile, id) else { continue };
                let object = profile[id].mapping.map_or(StringId::EMPTY, |it| profile[it].file);
                let holds = |it: &Found| {
                    it.instructions.first().zip(it.instructions.last()).is_some_and(
                        |(first, last)| {
                            (first.addresses.start..last.addresses.end).contains(&address)
                        },
                    )
                };
                let known = found[place].iter().position(|(key, it)| key.0 == object && holds(it));
                let Some(index) = known.or_else(|| {
                    let symbol = if function.system_name == StringId::EMPTY {
                        function.name
                    } else {
                        function.system_name
                    };
                    let new = Found {
                        instructions: code.function_at(address)?,
                        costs: BTreeMap::new(),
                        function: (symbol, false),
                    };
                    holds(&new).then(|| found[place].insert_full((object, address), new).0)
                }) else {
                    self.gaps.insert(format!(
                        "{}: no function is known at {address:#x}",
                        &profile[object]
                    ));
                    continue;
                };
                found[place][index].function.1 |= depth + 1 == lines.len();
                found[place][index].add(address, cost, line.line.max(0));
            }
        }
        for (listing, found) in listings.iter_mut().zip(found) {
            let mut by_line: BTreeMap<i64, Vec<InstructionCost>> = BTreeMap::new();
            for (line, instruction) in
                found.into_values().flat_map(|it| it.into_lines(profile, listing.file))
            {
                by_line.entry(line).or_default().push(instruction);
            }
            let known: BTreeSet<i64> = listing.lines.iter().map(|it| it.line).collect();
            listing.lines.extend(
                by_line
                    .keys()
                    .filter(|it| !known.contains(it))
                    .map(|&line| Line { line, ..Line::default() }),
            );
            listing.lines.sort_by_key(|it| it.line);
            sources.fill(listing, context);
            listing
                .lines
                .iter_mut()
                .for_each(|it| it.instructions = by_line.remove(&it.line).unwrap_or_default());
        }
    }
}

impl Found {
    fn add(&mut self, address: u64, cost: &AddressCost, line: i64) {
        let index = self.instructions.partition_point(|it| it.addresses.end <= address);
        let addresses = &self.instructions[index].addresses;
        // The text of perf has the address after a call, where others have one inside it.
        let call = index
            .checked_sub(1)
            .filter(|&it| self.instructions[it].flow == Flow::Call && addresses.start == address);
        let in_call = call.map_or(0, |_| cost.as_caller);
        // A sample counts once where its leaf and one of its callers are the same instruction.
        let is_call = self.instructions[index].flow == Flow::Call;
        let same = u64::from(call.is_some())..addresses.end - address + u64::from(is_call);
        let twice: i128 = cost.before_caller.range(same).map(|it| it.1).sum();
        let shares = [
            (Some(index), cost.flat, cost.flat + cost.outer - in_call - twice),
            (call, 0, in_call),
        ];
        for (index, flat, cum) in shares.into_iter().filter(|it| it.1 != 0 || it.2 != 0) {
            let Some(sum) = index.map(|it| self.costs.entry(it).or_default()) else { continue };
            *sum = (sum.0 + flat, sum.1 + cum, line);
        }
    }

    /// The instructions that are of the function, each with its line in `file`, or else with 0.
    fn into_lines(self, profile: &Profile, file: &str) -> Vec<(i64, InstructionCost)> {
        let (symbol, is_real) = (&profile[self.function.0], self.function.1);
        let place = |(index, Instruction { addresses, text, frames, .. }): (usize, Instruction)| {
            let own = frames
                .iter()
                .position(|it| it.name == symbol)
                .or(frames.len().checked_sub(1).filter(|_| is_real));
            let in_file =
                own.map(|at| &frames[at]).filter(|it| it.file == file).map(|it| i64::from(it.line));
            let unsampled = (own.is_some() || is_real).then_some((0, 0, in_file.unwrap_or(0)));
            let (flat, cum, line) = self.costs.get(&index).copied().or(unsampled)?;
            let inlined = frames.first().filter(|_| own.is_some_and(|at| at > 0)).map(|it| {
                shorten(&Demangler::default().name(&it.name).unwrap_or(it.name.clone())).to_string()
            });
            Some((line, InstructionCost { address: addresses.start, flat, cum, text, inlined }))
        };
        self.instructions.into_iter().enumerate().filter_map(place).collect()
    }
}
