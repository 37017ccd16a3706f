//! Previews of the samples that a recorder holds back until their frames have names.
//!
//! A preview has only zeros as values, so it adds nothing to any sum. Its labels `pending` carry the
//! real values, each with its column's name as the unit. The recorder later takes it back with the
//! same amounts negated, and writes the real sample:
//!
//! ```text
//! main;0x7f00   0   pending=5 cpu
//! main;0x7f00   0   pending=-5 cpu
//! main;parse    5
//! ```
//!
//! Only live views look at previews. One of no amount says that time has passed with no sample.

use crate::{Label, LabelValue, Profile, Sample, keys};

/// Makes `sample` the preview of itself.
pub fn conceal(profile: &mut Profile, sample: &mut Sample) {
    for (column, value) in sample.values.iter_mut().enumerate() {
        let name = profile.header.sample_types[column].name.clone();
        let amount = std::mem::take(value);
        sample.labels.push(Label::number(keys::PENDING, amount, profile.string(&name)));
    }
}

/// Whether `sample` is a preview.
#[inline]
pub fn is_preview(sample: &Sample) -> bool {
    let is_pending = |label: &Label| {
        label.key == keys::PENDING && matches!(label.value, LabelValue::Number { .. })
    };
    sample.values.iter().all(|&value| value == 0) && sample.labels.iter().any(is_pending)
}

/// Gives a preview the values that it stands for.
pub fn reveal(profile: &Profile, preview: &mut Sample) {
    for label in preview.labels.extract_if(.., |label| label.key == keys::PENDING) {
        let LabelValue::Number { value, unit } = label.value else { continue };
        let columns = profile.header.sample_types.iter().zip(&mut preview.values);
        columns.filter(|(column, _)| column.name == profile[unit]).for_each(|(_, it)| *it = value);
    }
}
