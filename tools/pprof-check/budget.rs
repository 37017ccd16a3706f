//! Limits as the user writes them.

use std::str::FromStr;

use profpipe_cli::Summary;
use profpipe_io::{Error, Result};
use profpipe_stream::Decimal;
use profpipe_stream::Pattern;
use profpipe_stream::units::Unit;

#[derive(Clone, Copy)]
enum Scale {
    /// The column's own unit.
    Bare,
    Percent,
    Unit(Unit),
}

#[derive(Clone)]
pub struct Limit {
    pub text: String,
    number: Decimal,
    scale: Scale,
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (number, suffix) =
            text.split_at(text.trim_end_matches(|c: char| c.is_alphabetic() || c == '%').len());
        let scale = match suffix {
            "" => Some(Scale::Bare),
            "%" => Some(Scale::Percent),
            unit => Unit::typed(unit).map(Scale::Unit),
        };
        let number =
            Decimal::parse(number.trim().as_bytes()).filter(|number| !number.is_negative());
        let (number, scale) = number
            .zip(scale)
            .ok_or("use a number, with a unit such as kB, MB, ms or s if the column has one")?;
        Ok(Self { text: text.to_owned(), number, scale })
    }
}

impl Limit {
    pub fn is_zero(&self) -> bool {
        self.number == Decimal::default()
    }

    pub fn is_share(&self) -> bool {
        matches!(self.scale, Scale::Percent)
    }

    /// Whether `sum` is too much for `runs` runs whose total is `total`. The arithmetic is exact.
    pub fn is_passed_by(&self, sum: i64, total: i64, runs: u32, summary: &Summary) -> Result<bool> {
        let (sum, number) = (Decimal::from(sum), self.number);
        match (self.scale, Unit::named(&summary.unit)) {
            (Scale::Bare, _) => Ok(sum > number * runs.into()),
            (Scale::Percent, _) => Ok(sum > number.percent_of(total)),
            (Scale::Unit(ours), Some(theirs)) if ours.dimension == theirs.dimension => {
                Ok(sum * theirs.factor > number * ours.factor * runs.into())
            }
            (Scale::Unit(_), _) => {
                let Summary { sample_type, unit, .. } = summary;
                Err(Error::new(format!("{} is no amount of {sample_type}/{unit}", self.text))
                    .remedy("choose the column with --sample-type"))
            }
        }
    }
}

#[derive(Clone)]
pub struct FunctionBudget {
    pub pattern: Pattern,
    pub limit: Limit,
}

impl FromStr for FunctionBudget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (pattern, limit) =
            text.rsplit_once('=').ok_or("use REGEX=LIMIT, such as '^parse=10%'")?;
        Ok(Self { pattern: pattern.parse::<Pattern>()?, limit: limit.parse()? })
    }
}
