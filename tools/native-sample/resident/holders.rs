//! Gives each resident page to the place that brought it in.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use profpipe_perf::live::PlaceId;

use super::log::{Fault, Site, Source};
use super::scan::{Extent, Kind, Reach, block_bytes, page_bytes};

/// By chance, the samples can miss this many times as many pages in a row as they pass over on average.
const LONGEST_GAP: u64 = 16;

/// What a row of the profile is for. It has no place if it is unattributed.
pub type Holder = (Option<PlaceId>, Kind);
/// For each site, the place of its latest whole sample whose page a scan has found.
pub type Keepers = HashMap<Site, Option<PlaceId>>;
/// Bytes by holder.
pub type Tally = BTreeMap<Holder, i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// By a fault since the last scan.
    Fresh(Option<PlaceId>),
    Old(Option<PlaceId>),
    None,
}

impl Claim {
    pub fn place(self) -> Option<PlaceId> {
        match self {
            Self::Fresh(place) | Self::Old(place) => place,
            Self::None => None,
        }
    }
}

/// Neighbouring pages of one holder.
#[derive(Clone, Debug)]
pub struct Run {
    pub addresses: Range<u64>,
    pub claim: Claim,
    pub kind: Kind,
    reach: Reach,
    /// As in [`Extent`].
    pub weight: u32,
}

impl Run {
    pub fn holder(&self) -> Holder {
        (self.claim.place(), self.kind)
    }

    pub fn len(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }
}

/// The one of `runs`, which are in order, that has `page`.
pub fn run_at(runs: &[Run], page: u64) -> Option<&Run> {
    runs.get(runs.partition_point(|run| run.addresses.end <= page))
        .filter(|run| run.addresses.start <= page)
}

fn extent_at(extents: &[Extent], page: u64) -> Option<&Extent> {
    let next = extents.partition_point(|extent| extent.addresses.end <= page);
    extents.get(next).filter(|extent| extent.addresses.start <= page)
}

pub fn has_page(extents: &[Extent], page: u64) -> bool {
    extent_at(extents, page).is_some()
}

pub fn tally(runs: &[Run]) -> Tally {
    let mut tally = Tally::new();
    for run in runs {
        *tally.entry(run.holder()).or_default() +=
            (run.len() / page_bytes() * u64::from(run.weight)).cast_signed();
    }
    tally
}

/// The last fault of each page, in order of address.
pub fn last_faults(faults: &[Fault]) -> Vec<Fault> {
    let mut last: Vec<Fault> = faults.to_vec();
    last.sort_by_key(|fault| fault.page);
    last.dedup_by(|later, earlier| {
        let is_same = later.page == earlier.page;
        if is_same {
            *earlier = *later;
        }
        is_same
    });
    last
}

/// Gives each fault that has no stack of its own that of the nearest one from its site. Taking only
/// faults whose pages have stayed keeps a stack that frees its memory from getting another's.
pub fn share_stacks(faults: &mut [Fault]) {
    let mut sampled: HashMap<Site, Vec<(u64, Option<PlaceId>)>> = HashMap::default();
    for fault in faults.iter().filter(|fault| fault.source == Source::OwnStack) {
        sampled.entry(fault.site).or_default().push((fault.page, fault.place));
    }
    let mut of_site: HashMap<Site, Option<PlaceId>> = HashMap::default();
    for alike in faults.chunk_by(|a, b| a.site == b.site) {
        of_site.extend(
            alike.iter().rfind(|it| it.source == Source::Site).map(|it| (it.site, it.place)),
        );
    }
    for alike in faults.chunk_by_mut(|a, b| a.site == b.site) {
        let (site, first) = (alike[0].site, alike[0].page);
        let Some(all) = sampled.get(&site) else {
            for fault in alike.iter_mut().filter(|it| it.source == Source::Thread) {
                fault.place = of_site.get(&site).copied().unwrap_or(fault.place);
            }
            continue;
        };
        let mut nearest = all.partition_point(|&(page, _)| page < first).saturating_sub(1);
        for fault in alike {
            let distance = |at: usize| all.get(at).map_or(u64::MAX, |it| it.0.abs_diff(fault.page));
            while distance(nearest + 1) < distance(nearest) {
                nearest += 1;
            }
            fault.place = all[nearest].1;
        }
    }
}

/// Cuts `range` at the borders of blocks.
fn blocks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts =
        (range.start - range.start % block_bytes()..range.end).step_by(block_bytes() as usize);
    starts.map(move |start| start.max(range.start)..range.end.min(start + block_bytes()))
}

/// The claim to each page in `part` of one block. `faults` are those in it.
fn claims(part: &Range<u64>, reach: Reach, faults: &[Fault], old: &[Run], claims: &mut Vec<Claim>) {
    let index =
        |address: u64| ((address.clamp(part.start, part.end) - part.start) / page_bytes()) as usize;
    claims.clear();
    claims.resize(index(part.end), Claim::None);
    let first = old.partition_point(|run| run.addresses.end <= part.start);
    for run in old[first..].iter().take_while(|run| run.addresses.start < part.end) {
        claims[index(run.addresses.start)..index(run.addresses.end)]
            .fill(Claim::Old(run.claim.place()));
    }
    if let (Reach::HugePage, [only]) = (reach, faults)
        && !only.was_present
        && claims[index(only.page)] != Claim::None
    {
        // The huge page that was here has gone.
        claims.fill(Claim::None);
    }
    faults.iter().for_each(|fault| claims[index(fault.page)] = Claim::Fresh(fault.place));
    if reach != Reach::OnePage {
        // With no fault, the kernel may have filled up a block to make a huge page of it.
        let is_source = |it: &Claim| {
            matches!(it, Claim::Fresh(_))
                || (reach == Reach::HugePage && faults.is_empty() && *it != Claim::None)
        };
        let mut nearest = claims.iter().copied().find(is_source).unwrap_or(Claim::None);
        for claim in claims {
            match *claim {
                Claim::None => *claim = nearest,
                other if is_source(&other) => nearest = other,
                _ => {}
            }
        }
    }
}

/// New pages with no fault of their own go to the nearest one that has, as far as the faults that
/// were passed over can explain them.
fn fill_skipped(runs: &mut [Run], extents: &[Extent], faults: &[Fault]) {
    let most_skipped = faults.iter().map(|it| u64::from(it.skipped)).max().unwrap_or(0);
    // The faults that come after the last sample of each stretch are in no count.
    let mut left =
        2 * faults.iter().map(|it| u64::from(it.skipped)).sum::<u64>() + LONGEST_GAP * most_skipped;
    for run in runs.iter_mut().filter(|run| run.claim == Claim::None) {
        let next = faults.partition_point(|it| it.page < run.addresses.start);
        let distance = |it: &&Fault| {
            it.page.abs_diff(run.addresses.start).min(it.page.abs_diff(run.addresses.end))
        };
        // A neighbour of another kind is in another mapping.
        let is_alike = |it: &&Fault| {
            extent_at(extents, it.page)
                .is_some_and(|it| (it.kind, it.reach) == (run.kind, run.reach))
        };
        let neighbours = faults[next.saturating_sub(1)..faults.len().min(next + 1)].iter();
        let Some(nearest) = neighbours.filter(is_alike).min_by_key(distance) else { continue };
        let (count, longest) = match run.reach {
            Reach::HugePage => (run.len().div_ceil(block_bytes()), most_skipped),
            Reach::OnePage | Reach::Around => {
                (run.len() / page_bytes(), LONGEST_GAP * most_skipped)
            }
        };
        if count <= longest.min(left) {
            (run.claim, left) = (Claim::Fresh(nearest.place), left - count);
        }
    }
}

/// Amounts that add up, for each place, to the bytes of its `faults` that are not among `kept`.
pub fn not_kept<'a>(
    faults: &'a [Fault],
    kept: &'a [Fault],
) -> impl Iterator<Item = (Option<PlaceId>, i64)> {
    [(faults, 1), (kept, -1)].into_iter().flat_map(|(all, sign)| {
        let stretches = all.chunk_by(|a, b| a.place == b.place);
        stretches
            .map(move |it| (it[0].place, sign * (it.len() as u64 * page_bytes()).cast_signed()))
    })
}

/// What each place has had since the last scan, and no longer has at the same address. `kept` are those
/// of the `faults` whose pages are in `extents`.
fn lost_bytes(
    extents: &[Extent],
    old: &[Run],
    faults: &[Fault],
    kept: &[Fault],
) -> BTreeMap<PlaceId, u64> {
    let mut lost = BTreeMap::<PlaceId, i64>::new();
    let mut add = |place: Option<PlaceId>, bytes: i64| {
        place.into_iter().for_each(|it| *lost.entry(it).or_default() += bytes)
    };
    for (place, bytes) in not_kept(faults, kept) {
        add(place, bytes);
    }
    for run in old {
        let Range { start, end } = run.addresses;
        let first = extents.partition_point(|it| it.addresses.end <= start);
        let overlapping =
            extents[first..].iter().map(|it| &it.addresses).take_while(|it| it.start < end);
        let there: u64 = overlapping.map(|it| it.end.min(end) - it.start.max(start)).sum();
        let [from, to] = [start, end].map(|bound| kept.partition_point(|fault| fault.page < bound));
        add(
            run.claim.place(),
            (run.len() - there + (to - from) as u64 * page_bytes()).cast_signed(),
        );
    }
    lost.into_iter()
        .filter(|&(_, bytes)| bytes > 0)
        .map(|(place, bytes)| (place, bytes.cast_unsigned()))
        .collect()
}

/// The runs of the pages in `extents`, from those of the scan before and the `faults` since. It also
/// returns the bytes that each place has lost.
pub fn find(
    extents: &[Extent],
    old: &[Run],
    faults: &[Fault],
    keepers: &Keepers,
) -> (Vec<Run>, BTreeMap<PlaceId, u64>) {
    let mut kept = last_faults(faults);
    kept.retain(|fault| has_page(extents, fault.page));
    let (lost, mut faults) = (lost_bytes(extents, old, faults, &kept), kept);
    // The latest stack of a site is a poor guess if that stack has been giving its memory back.
    for fault in faults.iter_mut().filter(|it| it.source == Source::Site) {
        if fault.place.is_some_and(|it| lost.contains_key(&it)) {
            fault.place = keepers.get(&fault.site).copied().unwrap_or(fault.place);
        }
    }
    share_stacks(&mut faults);
    let (mut runs, mut rest, mut found) = (Vec::<Run>::new(), &faults[..], Vec::new());
    for &Extent { ref addresses, kind, reach, weight } in extents {
        for part in blocks(addresses.clone()) {
            let inside;
            (inside, rest) = rest.split_at(rest.partition_point(|fault| fault.page < part.end));
            claims(&part, reach, inside, old, &mut found);
            let mut start = part.start;
            for alike in found.chunk_by(|a, b| a == b) {
                let (claim, end) = (alike[0], start + alike.len() as u64 * page_bytes());
                match runs.last_mut() {
                    Some(last)
                        if (last.addresses.end, last.claim, last.kind, last.weight)
                            == (start, claim, kind, weight) =>
                    {
                        last.addresses.end = end
                    }
                    _ => runs.push(Run { addresses: start..end, claim, kind, reach, weight }),
                }
                start = end;
            }
        }
    }
    fill_skipped(&mut runs, extents, &faults);
    (runs, lost)
}
