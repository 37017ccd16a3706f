//! Follows the pages that `mremap`, by which large blocks grow, has moved without a fault.
//!
//! A scan then finds new pages that nothing explains, and misses about as many that it knew of.

use std::collections::BTreeMap;

use profpipe_perf::live::PlaceId;

use super::holders::{Claim, Run};
use super::scan::page_bytes;

/// A shorter run of pages that no fault explains is not taken for one that has moved.
const LEAST_MOVED_BYTES: u64 = 128 << 10;

/// Bytes by place.
pub type Lost = BTreeMap<PlaceId, u64>;

/// The holders of `len` bytes that have moved, if what has been `lost` shows them. `writer` holds the
/// pages beside them, as the one does who goes on writing where a block has ended.
fn holders(len: u64, writer: Option<PlaceId>, lost: &Lost) -> Option<Vec<(PlaceId, u64)>> {
    let own =
        writer.and_then(|place| Some((place, len.min(*lost.get(&place)?)))).filter(|it| it.1 > 0);
    let rest = len - own.map_or(0, |(_, bytes)| bytes);
    let is_rest = |bytes: u64| bytes.abs_diff(rest) * 10 <= len;
    let others = lost.iter().map(|(&place, &bytes)| (place, bytes));
    let others: Vec<_> =
        others.filter(|&(place, bytes)| Some(place) != writer && bytes > 0).collect();
    let (all, closest) = (
        others.iter().map(|it| it.1).sum::<u64>(),
        others.iter().min_by_key(|it| it.1.abs_diff(rest)),
    );
    // What others have given back is no evidence by itself, unless it is just as much.
    let is_writers_block = rest <= len - len / 8;
    let sources = match closest {
        _ if is_rest(0) => Vec::new(),
        Some(&only) if is_rest(only.1) => vec![only],
        _ if is_rest(all) || (is_writers_block && all >= rest) => others,
        _ if rest * 2 <= len => Vec::new(),
        _ => return None,
    };
    let whole = sources.iter().map(|it| it.1).sum::<u64>().max(1);
    let share = |bytes: u64| {
        (u128::from(rest / page_bytes()) * u128::from(bytes) / u128::from(whole)) as u64
            * page_bytes()
    };
    let mut parts: Vec<_> =
        sources.into_iter().map(|(place, bytes)| (place, share(bytes))).collect();
    parts.extend(own);
    Some(parts)
}

/// Gives the unexplained pages among `runs` to those who have `lost` them.
pub fn follow(runs: Vec<Run>, mut lost: Lost) -> Vec<Run> {
    let (mut done, mut rest) = (Vec::<Run>::new(), runs.into_iter().peekable());
    while let Some(run) = rest.next() {
        if run.claim != Claim::None || run.kind.is_of_file() || run.len() < LEAST_MOVED_BYTES {
            done.push(run);
            continue;
        }
        let next = rest.peek().filter(|it| it.addresses.start == run.addresses.end);
        let previous = done.last().filter(|it| it.addresses.end == run.addresses.start);
        let neighbours = [next, previous].map(|it| it.and_then(|it| it.claim.place()));
        let found = neighbours.into_iter().find_map(|writer| holders(run.len(), writer, &lost));
        let Some(parts) = found else {
            done.push(run);
            continue;
        };
        let mut start = run.addresses.start;
        for (index, &(place, bytes)) in parts.iter().enumerate() {
            let is_last = index + 1 == parts.len();
            let end =
                if is_last { run.addresses.end } else { run.addresses.end.min(start + bytes) };
            lost.entry(place).and_modify(|bytes| *bytes = bytes.saturating_sub(end - start));
            let mut moved = run.clone();
            (moved.addresses, moved.claim) = (start..end, Claim::Old(Some(place)));
            done.extend((end > start).then_some(moved));
            start = end;
        }
    }
    done
}
