//! Flat and cumulative values by node.

use profpipe_stream::{Id, Overflow, Profile, Sample, Side};

use crate::{Frames, NodeId};

/// A sum, with the two sides of a diff kept apart. A plain profile has only `new`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// The base's sum, with its original sign.
    pub base: i64,
    /// The new side's sum.
    pub new: i64,
}

impl Amount {
    /// The signed sum of the samples: the value of a plain profile, the change of a diff.
    pub fn net(self) -> i128 {
        i128::from(self.new) - i128::from(self.base)
    }

    /// Whether both sides are zero.
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }
}

/// Amounts come from [`GrandTotal::admit`], so their sums cannot overflow.
impl std::ops::AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.base += other.base;
        self.new += other.new;
    }
}

impl std::ops::SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        self.base -= other.base;
        self.new -= other.new;
    }
}

/// The sum of all samples, which also guards every partial sum against overflow.
#[derive(Clone, Copy, Debug, Default)]
pub struct GrandTotal {
    signed: Amount,
    absolute: Amount,
}

impl GrandTotal {
    /// Counts a sample's value in `column`, and returns it. While the absolute values fit in 64
    /// bits, so does any sum that counts each sample at most once.
    ///
    /// # Errors
    /// When they no longer fit.
    #[inline]
    pub fn admit(&mut self, sample: &Sample, column: usize) -> Result<Amount, Overflow> {
        let value = sample.values[column];
        let size = value.checked_abs().ok_or(Overflow)?;
        let (amount, absolute) = match sample.side() {
            Side::Base => (Amount { base: -value, new: 0 }, &mut self.absolute.base),
            Side::New => (Amount { base: 0, new: value }, &mut self.absolute.new),
        };
        *absolute = absolute.checked_add(size).ok_or(Overflow)?;
        self.signed += amount;
        Ok(amount)
    }

    /// The signed sum.
    pub fn amount(self) -> Amount {
        self.signed
    }

    /// What percentages are shares of. As in Go's pprof, it is the sum of the absolute values: of
    /// the base alone, where there is one.
    pub fn whole(self) -> i64 {
        if self.absolute.base > 0 { self.absolute.base } else { self.absolute.new }
    }
}

/// The sums of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The node.
    pub node: NodeId,
    /// The samples whose leaf it is.
    pub flat: Amount,
    /// The samples that hold it anywhere, each counted once.
    pub cum: Amount,
}

#[derive(Clone, Copy, Default)]
struct Cumulative {
    sum: i64,
    /// The last sample that was counted, so that recursion counts once.
    serial: u64,
}

/// Flat and cumulative values of one column, by node.
pub struct Totals {
    /// The nodes' names.
    pub frames: Frames,
    /// The sum of all samples, those without frames included.
    pub total: GrandTotal,
    column: usize,
    flat: Vec<Amount>,
    /// For the base and for the new side. Small entries miss the cache less often.
    cum: [Vec<Cumulative>; 2],
    /// The nodes of the current stack.
    nodes: Vec<NodeId>,
    serial: u64,
}

#[inline(always)]
fn slot<T: Clone + Default>(table: &mut Vec<T>, node: NodeId) -> &mut T {
    if node.index() >= table.len() {
        std::hint::cold_path();
        table.resize(node.index() + 1, T::default());
    }
    &mut table[node.index()]
}

impl Totals {
    /// Empty totals of `column`.
    pub fn new(frames: Frames, column: usize) -> Self {
        let total = GrandTotal::default();
        Self {
            frames,
            total,
            column,
            flat: Vec::new(),
            cum: Default::default(),
            nodes: Vec::new(),
            serial: 0,
        }
    }

    /// Counts a sample under the nodes of its stack, and returns its value.
    ///
    /// # Errors
    /// When the total overflows.
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<Amount, Overflow> {
        let amount = self.total.admit(sample, self.column)?;
        if amount.is_zero() || sample.stack.is_empty() {
            return Ok(amount);
        }
        self.frames.leaf_first(profile, &sample.stack, &mut self.nodes);
        *slot(&mut self.flat, self.nodes[0]) += amount;
        self.serial += 1;
        let (table, value) =
            (&mut self.cum[usize::from(amount.base == 0)], amount.base + amount.new);
        for &node in &self.nodes {
            let cum = slot(table, node);
            let is_first = std::mem::replace(&mut cum.serial, self.serial) != self.serial;
            cum.sum += std::hint::select_unpredictable(is_first, value, 0);
        }
        Ok(amount)
    }

    /// Counts a sample under `name`, whatever its stack, and returns its value.
    ///
    /// # Errors
    /// When the total overflows.
    pub fn add_as(&mut self, name: &str, sample: &Sample) -> Result<Amount, Overflow> {
        let amount = self.total.admit(sample, self.column)?;
        let node = self.frames.node(name);
        *slot(&mut self.flat, node) += amount;
        self.add_to_cum_of(node, amount);
        Ok(amount)
    }

    /// Gives the row `name` an amount that another row has as flat.
    pub fn add_to_cum(&mut self, name: &str, amount: Amount) {
        let node = self.frames.node(name);
        self.add_to_cum_of(node, amount);
    }

    fn add_to_cum_of(&mut self, node: NodeId, Amount { base, new }: Amount) {
        slot(&mut self.cum[0], node).sum += base;
        slot(&mut self.cum[1], node).sum += new;
    }

    /// The sums of one node.
    pub fn row(&self, node: NodeId) -> Row {
        let flat = self.flat.get(node.index()).copied().unwrap_or_default();
        let [base, new] = self.cum.each_ref().map(|it| it.get(node.index()).map_or(0, |it| it.sum));
        Row { node, flat, cum: Amount { base, new } }
    }

    /// The nodes that have a value, in no useful order.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let rows = self.frames.nodes().map(|node| self.row(node));
        rows.filter(|row| !(row.flat.is_zero() && row.cum.is_zero()))
    }
}

#[cfg(test)]
mod tests {
    use profpipe_stream::{Label, Sample};

    use super::{Amount, GrandTotal};

    fn sample(value: i64, labels: &[Label]) -> Sample {
        Sample { stack: Vec::new(), values: vec![value], labels: labels.to_vec() }
    }

    #[test]
    fn shares_are_of_the_base_in_a_diff_and_ignore_signs() {
        for (samples, amount, whole) in [
            ([sample(5, &[]), sample(-2, &[])], Amount { base: 0, new: 3 }, 7),
            ([sample(5, &[]), sample(-2, &[Label::BASE])], Amount { base: 2, new: 5 }, 2),
        ] {
            let mut total = GrandTotal::default();
            samples.iter().for_each(|sample| _ = total.admit(sample, 0).unwrap());
            assert_eq!((total.amount(), total.whole()), (amount, whole));
        }
    }

    #[test]
    fn values_that_cancel_still_count_towards_overflow() {
        let mut total = GrandTotal::default();
        assert!(total.admit(&sample(i64::MAX, &[]), 0).is_ok());
        assert!(total.admit(&sample(-1, &[]), 0).is_err());
    }
}
