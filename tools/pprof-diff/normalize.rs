//! `--normalize`: scales each column of the new side to the base's total, rounding each sample.

use profpipe_io::{Error, Result, warn};
use profpipe_merge::Sum;
use profpipe_stream::{Header, Runs, Sample, Side};

/// Rounding that moves a total by more than this share is worth a warning.
const TOLERANCE: f64 = 0.01;

#[derive(Clone, Copy, Default)]
struct Column {
    base: i128,
    new: i128,
    scaled: i128,
}

pub struct Normalizer(Vec<Column>);

impl Normalizer {
    pub fn new(sum: &Sum, runs: Runs) -> Result<Self> {
        let header = &sum.profile.header;
        let mut columns = vec![Column::default(); header.sample_types.len()];
        let mut sample = Sample::default();
        for index in 0..sum.len() {
            sum.get(index, &mut sample);
            let side = sample.side();
            for (column, &value) in columns.iter_mut().zip(&sample.values) {
                match side {
                    Side::Base => column.base += i128::from(value),
                    Side::New => column.new += i128::from(value),
                }
            }
        }
        if columns.iter().all(|column| column.base == 0)
            && columns.iter().any(|column| column.new != 0)
        {
            return Err(Error::new("the base has no samples to normalize to"));
        }
        // The means per run are made equal, since the sides may have different numbers of runs.
        columns.iter_mut().for_each(|column| {
            column.base = column.base * i128::from(runs.new) / i128::from(runs.base)
        });
        Ok(Self(columns))
    }

    pub fn scale(&mut self, values: &mut [i64]) -> Result<()> {
        for (column, value) in self.0.iter_mut().zip(values) {
            if column.base != 0 && column.new != 0 && column.new != column.base {
                let scaled = (*value as f64 * (column.base as f64 / column.new as f64)).round();
                *value = i64::try_from(scaled as i128)
                    .map_err(|_| Error::new("a normalized value overflows 64 bits"))?;
            }
            column.scaled += i128::from(*value);
        }
        Ok(())
    }

    /// Counts of 1 round badly: at a ratio of 0.7 they all stay 1.
    pub fn warn_of_rounding(&self, header: &Header) {
        let is_off = |c: &Column| {
            c.new != 0 && (c.scaled - c.base).abs() as f64 > 1.0 + TOLERANCE * c.base.abs() as f64
        };
        for (kind, column) in header.sample_types.iter().zip(&self.0).filter(|(_, c)| is_off(c)) {
            let (name, Column { base, scaled, .. }) = (&kind.name, column);
            if *base == 0 {
                warn(format!("the base has no {name}, so that column is not normalized"));
                continue;
            }
            warn(format!(
                "rounding small values made the new total of {name} {scaled}, not {base}; \
                 compare a column with larger values"
            ));
        }
    }
}
