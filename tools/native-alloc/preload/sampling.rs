//! Sampling by bytes. The gaps between samples are exponential, so each byte has the same chance
//! and no pattern of allocation can keep step with them.

use core::f64::consts::LN_2;
use core::sync::atomic::Ordering::Relaxed;

use crate::SAMPLE_BYTES;
use crate::shared::OBJECT_UNIT;
use crate::sys::Thread;

/// Whether an allocation of `size` counts. Without sampling the countdown stays 0, and all do.
#[inline(always)]
pub fn chooses(thread: &Thread, size: u64) -> bool {
    let (left, size) = (thread.countdown.get(), size.max(1));
    if left > size {
        thread.countdown.set(left - size);
        return false;
    }
    SAMPLE_BYTES.load(Relaxed) == 0 || draw(thread, size)
}

#[cold]
fn draw(thread: &Thread, size: u64) -> bool {
    let is_first = thread.countdown.get() == 0;
    // The clock is mixed in each time, so that forked processes part ways.
    // SAFETY: every x86-64 has this instruction.
    let mut bits = thread.random.get().wrapping_add(0x9e37_79b9_7f4a_7c15)
        ^ unsafe { core::arch::x86_64::_rdtsc() };
    for _ in 0..3 {
        bits = (bits ^ bits >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    }
    thread.random.set(bits);
    let uniform = ((bits >> 11) + 1) as f64 / (1_u64 << 53) as f64;
    thread.countdown.set((-ln(uniform) * SAMPLE_BYTES.load(Relaxed) as f64) as u64 + 1);
    !is_first || chooses(thread, size)
}

/// The objects and bytes that one counted allocation stands for: its own, over its chance.
#[inline(always)]
pub fn weight(size: u64) -> (u64, u64) {
    match SAMPLE_BYTES.load(Relaxed) {
        0 => (OBJECT_UNIT, size),
        mean => {
            let chance = chance(size.max(1) as f64 / mean as f64);
            ((OBJECT_UNIT as f64 / chance + 0.5) as u64, (size as f64 / chance + 0.5) as u64)
        }
    }
}

/// `1 - exp(-x)`, by halving `x` until the series is short. There is no `libm` here.
fn chance(x: f64) -> f64 {
    let x = x.min(64.0) / 65536.0;
    (0..16).fold(x * (1.0 - x / 2.0 * (1.0 - x / 3.0)), |p, _| p * (2.0 - p))
}

fn ln(x: f64) -> f64 {
    let exponent = (x.to_bits() >> 52) as f64 - 1023.0;
    let mantissa = f64::from_bits(x.to_bits() & ((1 << 52) - 1) | 1023 << 52);
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    exponent * LN_2
        + 2.0 * z * (0..10).rev().fold(0.0, |sum, k| sum * z * z + 1.0 / f64::from(2 * k + 1))
}
