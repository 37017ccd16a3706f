//! Means per run, for the answers that add up a diff of several runs without testing it.
//!
//! Rounding each sample would lose the small ones. So the samples are weighted as if both sides had
//! the same number of runs, and only the sums are divided. With 5 and 3 runs, a sample of the base
//! counts 3 times and a new one 5 times, and each sum is divided by 15.

use profpipe_stream::{Header, Overflow, Runs, Sample, Side};

/// Weights the samples of one column.
#[derive(Default)]
pub struct RunWeights {
    weighted: Sample,
}

impl RunWeights {
    /// `sample`, with its value in `column` weighted by the runs of the other side.
    ///
    /// # Errors
    /// When that overflows.
    #[inline]
    pub fn weigh<'a>(
        &'a mut self,
        header: &Header,
        column: usize,
        sample: &'a Sample,
    ) -> Result<&'a Sample, Overflow> {
        let Some(runs) = header.diff.filter(|runs| runs.base != runs.new) else {
            return Ok(sample);
        };
        let weight = if sample.side() == Side::Base { runs.new } else { runs.base };
        self.weighted.clone_from(sample);
        self.weighted.values[column] =
            sample.values[column].checked_mul(weight.into()).ok_or(Overflow)?;
        Ok(&self.weighted)
    }

    /// What a sum of weighted samples must be divided by.
    pub fn divisor(Runs { base, new }: Runs) -> i128 {
        i128::from(base) * if base == new { 1 } else { i128::from(new) }
    }
}
