//! The holders of a process's memory at a moment between two scans.

use super::holders::{self, Holder, Tally};
use super::image::{Company, Image};
use super::scan::{Kind, block_bytes, page_bytes};

/// A fault in a file maps this much around it, as far as that is in the page cache.
const FAULT_AROUND_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Estimate {
    pub tally: Tally,
    /// The bytes that had to be added or taken off to meet the kernel's figure.
    pub fitted: u64,
    /// The bytes of the faults since the scan.
    pub unseen: u64,
    /// Those of the fitted bytes that were taken off one of several holders, by guess.
    pub guessed: u64,
}

/// Adds `bytes` to the holders in proportion to their `shares`.
fn spread(tally: &mut Tally, shares: &Tally, bytes: i64) {
    let (whole, mut counted, mut given) = (shares.values().sum::<i64>().max(1), 0, 0);
    for (&holder, &share) in shares {
        counted += share;
        let due = (i128::from(bytes) * i128::from(counted) / i128::from(whole)) as i64;
        *tally.entry(holder).or_default() += due - std::mem::replace(&mut given, due);
    }
}

impl Estimate {
    /// Adds a process after its first `count` faults, when it had `level` bytes. `later` has what a later
    /// scan has found, which shows who has given nothing back.
    pub fn add(
        &mut self,
        image: &Image,
        count: usize,
        level: u64,
        company: Company,
        later: Option<&Tally>,
    ) {
        let mut faults = holders::last_faults(&image.faults[..count]);
        // What the faults that were passed over have likely brought in, and what the others may have.
        let (mut tally, mut likely, mut room) = (image.tally.clone(), Tally::new(), Tally::new());
        // What each has had at addresses that were then touched anew. It was given back, or has moved.
        let mut replaced = Tally::new();
        for (place, bytes) in holders::not_kept(&image.faults[..count], &faults) {
            *replaced.entry((place, Kind::Anonymous)).or_default() += bytes;
        }
        holders::share_stacks(&mut faults);
        let is_block_away = |at: usize, page: u64| {
            faults.get(at).map(|it| (it.page / block_bytes()).abs_diff(page / block_bytes()))
        };
        for (index, fault) in faults.iter().enumerate() {
            let old = holders::run_at(&image.runs, fault.page).filter(|_| image.is_scanned);
            let kind =
                old.map(|run| run.holder().1).or_else(|| Some(image.kinds.get(fault.page)?.1));
            let holder: Holder = (fault.place, kind.unwrap_or(Kind::Anonymous));
            if company == Company::WithOthers && holder.1.is_of_file() {
                continue;
            }
            let weight = old.map_or(page_bytes(), |run| run.weight.into()).cast_signed();
            if let Some(run) = old {
                *tally.entry(run.holder()).or_default() -= weight;
                *replaced.entry(run.holder()).or_default() += weight;
            }
            *tally.entry(holder).or_default() += weight;
            if fault.skipped > 0 {
                *likely.entry(holder).or_default() +=
                    (u64::from(fault.skipped) * page_bytes()).cast_signed();
            }
            // Huge pages show as a row of blocks with one fault each.
            let distances =
                [index.wrapping_sub(1), index + 1].map(|at| is_block_away(at, fault.page));
            let is_huge = distances.contains(&Some(1)) && !distances.contains(&Some(0));
            let most = if is_huge {
                block_bytes()
            } else if holder.1.is_of_file() {
                // Even steps show how much a fault maps, which is more where the cache has large pages.
                match [index.wrapping_sub(1), index + 1]
                    .map(|at| Some(faults.get(at)?.page.abs_diff(fault.page)))
                {
                    [Some(before), Some(after)] if before == after => after.min(block_bytes()),
                    [_, after] => after.unwrap_or(u64::MAX).min(FAULT_AROUND_BYTES),
                }
            } else {
                0
            };
            if old.is_none() && most > page_bytes() {
                *room.entry(holder).or_default() +=
                    ((most - page_bytes()) * (1 + u64::from(fault.skipped))).cast_signed();
            }
        }
        let gap = level.cast_signed() - tally.values().sum::<i64>();
        if gap >= 0 {
            let mut rest = gap;
            let all_replaced: i64 = replaced.values().sum();
            let moved = if all_replaced <= gap + gap / 4 { replaced } else { Tally::new() };
            for shares in [moved, likely, room] {
                let part = rest.min(shares.values().sum());
                spread(&mut tally, &shares, part);
                rest -= part;
            }
            *tally.entry((None, Kind::Anonymous)).or_default() += rest;
        } else {
            let kept = |holder: &Holder| later.and_then(|it| it.get(holder)).copied().unwrap_or(0);
            let mut given_back: Tally = tally
                .iter()
                .map(|(holder, &bytes)| (*holder, (bytes - kept(holder)).max(0)))
                .collect();
            if given_back.values().sum::<i64>() < -gap {
                given_back.clone_from(&tally);
            }
            let (all, largest) =
                (given_back.values().sum::<i64>(), given_back.values().max().copied());
            self.guessed +=
                (-gap).min(all + gap).min(all - largest.unwrap_or(0)).max(0).cast_unsigned();
            spread(&mut tally, &given_back, gap);
        }
        self.unseen += faults.len() as u64 * page_bytes();
        self.fitted += gap.unsigned_abs();
        tally
            .into_iter()
            .for_each(|(holder, bytes)| *self.tally.entry(holder).or_default() += bytes);
    }
}
