//! Sampling by bytes, for `--sample-bytes`.
//!
//! Each thread counts down the bytes that it allocates, and the block in which the countdown ends
//! is sampled. The gaps are drawn from an exponential distribution, so every byte has the same
//! chance and no pattern of allocation can keep step with the samples.

use core::f64::consts::LN_2;

use crate::settings::sample_bytes;
use crate::shared::ONE_OBJECT;
use crate::thread::ThreadState;

/// Whether to count an allocation of `size`. Without sampling the countdown stays 0, and all count.
#[inline(always)]
pub fn should_sample(thread: &ThreadState, size: u64) -> bool {
    let size = size.max(1);
    let remaining = thread.bytes_until_sample.get();
    if remaining > size {
        thread.bytes_until_sample.set(remaining - size);
        return false;
    }
    sample_bytes() == 0 || restart_countdown(thread, size)
}

/// Draws the next gap, and returns whether the current allocation is sampled.
#[cold]
fn restart_countdown(thread: &ThreadState, size: u64) -> bool {
    let is_new_thread = thread.bytes_until_sample.get() == 0;
    let gap = -ln(random_fraction(thread)) * sample_bytes() as f64;
    thread.bytes_until_sample.set(gap as u64 + 1);
    // A new thread had no countdown that could end, so its first block is tested against this one.
    if is_new_thread { should_sample(thread, size) } else { true }
}

/// A uniform random number above 0 and at most 1.
fn random_fraction(thread: &ThreadState) -> f64 {
    // The constants of the SplitMix64 generator.
    const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
    const MULTIPLIER: u64 = 0xbf58_476d_1ce4_e5b9;
    // The clock is mixed in each time, so that a forked child does not repeat its parent's numbers.
    let mut bits = thread.random_state.get().wrapping_add(INCREMENT) ^ crate::machine::clock();
    for _ in 0..3 {
        bits = (bits ^ (bits >> 31)).wrapping_mul(MULTIPLIER);
    }
    thread.random_state.set(bits);
    let top_bits = bits >> (u64::BITS - f64::MANTISSA_DIGITS);
    (top_bits + 1) as f64 / (1_u64 << f64::MANTISSA_DIGITS) as f64
}

/// The objects (in units of [`ONE_OBJECT`]) and bytes that one counted block stands for. A block
/// with a one in ten chance of being sampled stands for ten such blocks.
#[inline(always)]
pub fn weight(size: u64) -> (u64, u64) {
    let mean_gap = sample_bytes();
    if mean_gap == 0 {
        return (ONE_OBJECT, size);
    }
    let probability = one_minus_exp_neg(size.max(1) as f64 / mean_gap as f64);
    let scale_and_round = |value: u64| (value as f64 / probability + 0.5) as u64;
    (scale_and_round(ONE_OBJECT), scale_and_round(size))
}

// This library does not link `libm`, so it has its own two functions.

/// Computes `p(x) = 1 - exp(-x)`. It halves `x` until three terms of the series are enough, and
/// then undoes each halving by `p(2x) = p(x) * (2 - p(x))`.
fn one_minus_exp_neg(x: f64) -> f64 {
    const HALVINGS: u32 = 16;
    /// From here on the result rounds to 1.
    const SATURATED: f64 = 64.0;
    let x = x.min(SATURATED) / f64::from(1 << HALVINGS);
    let mut p = x * (1.0 - x / 2.0 * (1.0 - x / 3.0));
    for _ in 0..HALVINGS {
        p *= 2.0 - p;
    }
    p
}

/// The natural logarithm. It splits `x` into `m * 2^exponent` with `m` from 1 to 2, and uses
/// `ln(m) = 2 * (z + z^3/3 + z^5/5 + ...)`, where `z = (m - 1) / (m + 1)`.
fn ln(x: f64) -> f64 {
    const FRACTION_BITS: u32 = 52;
    const EXPONENT_BIAS: u64 = 1023;
    const TERMS: i32 = 10;
    let exponent = (x.to_bits() >> FRACTION_BITS) as f64 - EXPONENT_BIAS as f64;
    let fraction = x.to_bits() & ((1 << FRACTION_BITS) - 1);
    let m = f64::from_bits(fraction | (EXPONENT_BIAS << FRACTION_BITS));
    let z = (m - 1.0) / (m + 1.0);
    let mut series = 0.0;
    for term in (0..TERMS).rev() {
        series = series * z * z + 1.0 / f64::from(2 * term + 1);
    }
    exponent * LN_2 + 2.0 * z * series
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_series_agree_with_the_c_library() {
        for x in [1e-15_f64, 1e-6, 0.01, 0.5, 1.0, 1.999, 7.0, 63.0, 1e9] {
            assert!((super::ln(x) - x.ln()).abs() < 1e-9, "{x}");
            assert!((super::one_minus_exp_neg(x) / -(-x).exp_m1() - 1.0).abs() < 1e-9, "{x}");
        }
    }
}
