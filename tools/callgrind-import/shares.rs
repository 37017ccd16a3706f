//! Divides whole numbers so that nothing is lost.

/// `amount * part / whole`, rounded down.
#[inline]
fn share(amount: u64, part: u64, whole: u128) -> u64 {
    // A division of 128 bits takes several times as long.
    match (amount.checked_mul(part), u64::try_from(whole)) {
        (Some(product), Ok(whole)) => product / whole.max(1),
        _ => (u128::from(amount) * u128::from(part) / whole.max(1)) as u64,
    }
}

pub fn sum(amounts: impl IntoIterator<Item = u64>) -> u128 {
    amounts.into_iter().map(u128::from).sum()
}

/// Shrinks `amounts` in proportion until they add up to `target`, if they are more.
pub fn shrink_to(amounts: &mut [u64], target: u64) {
    let (mut whole, mut left) = (sum(amounts.iter().copied()), target);
    if whole > u128::from(target) {
        for amount in amounts {
            let shrunk = share(left, *amount, whole);
            (whole, left) = (whole - u128::from(*amount), left - shrunk);
            *amount = shrunk;
        }
    }
}

/// Moves as much as it can from `supplies` to `demands`, lowers both, and calls `moved` with each
/// supply, demand and amount. A pair for which `allows` is false is passed over.
///
/// Each supply is divided in proportion to the demands. Shares below `grain` are not made, since
/// their number would multiply at each level of a call graph. What is left is paired off in order.
pub fn transport<S: Copy, D: Copy>(
    supplies: &mut [(S, u64)],
    demands: &mut [(D, u64)],
    grain: u64,
    mut allows: impl FnMut(S, D) -> bool,
    mut moved: impl FnMut(S, D, u64),
) {
    demands.sort_by_key(|&(_, amount)| std::cmp::Reverse(amount));
    let wanted: Vec<u64> = demands.iter().map(|&(_, amount)| amount).collect();
    let whole = sum(wanted.iter().copied()).max(sum(supplies.iter().map(|&(_, amount)| amount)));
    for (source, left) in supplies.iter_mut().filter(|(_, supply)| *supply >= grain) {
        let supply = *left;
        let amounts = wanted.iter().map(|&wanted| share(supply, wanted, whole));
        for (amount, (target, open)) in amounts.take_while(|&it| it >= grain).zip(&mut *demands) {
            if allows(*source, *target) {
                (*left, *open) = (*left - amount, *open - amount);
                moved(*source, *target, amount);
            }
        }
    }
    let mut first_open = 0;
    for (source, left) in supplies {
        while demands.get(first_open).is_some_and(|&(_, open)| open == 0) {
            first_open += 1;
        }
        for (target, open) in &mut demands[first_open..] {
            if *left == 0 {
                break;
            }
            if *open > 0 && allows(*source, *target) {
                let amount = (*left).min(*open);
                (*left, *open) = (*left - amount, *open - amount);
                moved(*source, *target, amount);
            }
        }
    }
}
