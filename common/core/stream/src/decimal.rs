//! Numbers that may be fractional, and are added exactly.

const DECIMALS: i32 = 18;
const ONE: i128 = 10_i128.pow(DECIMALS as u32);

/// A number in units of 10^-18. One that is too large is `i128::MAX`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Decimal(i128);

impl Decimal {
    /// Reads `12`, `-3`, `2.567`, `6.`, `.5` or `1.5e3`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (sign, text) = match text {
            [b'-', rest @ ..] => (-1, rest),
            [b'+', rest @ ..] | rest => (1, rest),
        };
        let (digits, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&text[..at], str::from_utf8(&text[at + 1..]).ok()?.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let point = digits.iter().position(|&byte| byte == b'.').unwrap_or(digits.len());
        let (whole, fraction) = (&digits[..point], digits.get(point + 1..).unwrap_or_default());
        let all = || whole.iter().chain(fraction);
        if all().next().is_none() || !all().all(u8::is_ascii_digit) {
            return None;
        }
        // Digits past the eighteenth decimal are cut, and missing ones are zeros.
        let wanted =
            (whole.len() as i64 + i64::from(exponent) + i64::from(DECIMALS)).max(0) as usize;
        let zeros = wanted.saturating_sub(whole.len() + fraction.len()) as u32;
        let push =
            |sum: i128, digit: &u8| sum.saturating_mul(10).saturating_add(i128::from(digit - b'0'));
        Some(Self(
            sign * all().take(wanted).fold(0, push).saturating_mul(10_i128.saturating_pow(zeros)),
        ))
    }

    /// Whether it has a part below 1.
    pub fn is_fractional(self) -> bool {
        self.0 % ONE != 0
    }

    /// Whether it is below 0.
    pub fn is_negative(self) -> bool {
        self.0 < 0
    }

    /// This many percent of `whole`.
    #[must_use]
    pub fn percent_of(self, whole: i64) -> Self {
        Self((self.0 / 100).saturating_mul(whole.into()))
    }

    /// The nearest integer, if that fits in 64 bits.
    pub fn rounded(self) -> Option<i64> {
        Carry::default().round(self)
    }
}

impl From<i64> for Decimal {
    fn from(whole: i64) -> Self {
        Self(i128::from(whole) * ONE)
    }
}

/// Arithmetic saturates, which [`Carry::round`] then refuses.
impl std::ops::Add for Decimal {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl std::ops::Sub for Decimal {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::ops::Mul<i64> for Decimal {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        Self(self.0.saturating_mul(factor.into()))
    }
}

/// Rounds numbers so that the sum of the results is always the exact sum, rounded to nearest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Carry(i128);

impl Carry {
    /// `None` if the number does not fit in 64 bits.
    pub fn round(&mut self, number: Decimal) -> Option<i64> {
        let owed = self.0.checked_add(number.0)?;
        let rounded = i64::try_from(owed.checked_add(ONE / 2)?.div_euclid(ONE)).ok()?;
        self.0 = owed - i128::from(rounded) * ONE;
        Some(rounded)
    }
}
