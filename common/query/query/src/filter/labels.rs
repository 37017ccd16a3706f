//! The filters on labels, with the meaning that Go's pprof gives them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::FilterResult;
use foldhash::HashMap;
use profpipe_stream::Pattern;
use profpipe_stream::units::{Dimension, Scale, Unit};
use profpipe_stream::{IdMap, Label, LabelValue, LocationId, Profile, Sample, StringId};

use super::Rules;
use super::pattern::{Patterns, Rule, Unmatched};

#[derive(Clone)]
enum Test {
    /// In nanoseconds, in bytes, or without a dimension as they are.
    Range(Option<Dimension>, RangeInclusive<i128>),
    Patterns(Vec<Pattern>),
}

/// `key=a,b`: a value of that key matches `a` or `b`. `a,b`: each matches some `key:value`.
/// `N`, `N:`, `:N` and `N:M` are ranges for numeric labels.
#[derive(Clone)]
pub struct Selector {
    text: String,
    key: Option<String>,
    test: Test,
    /// Which patterns each string label has matched, as bits.
    known: HashMap<Label, u64>,
    matched: bool,
}

/// A number in its dimension's smallest unit.
fn measure(value: i64, unit: &str) -> (Option<Dimension>, i128) {
    let unit = Unit::typed(unit);
    (
        unit.map(|unit| unit.dimension),
        i128::from(value) * unit.map_or(1, |unit| i128::from(unit.factor)),
    )
}

/// A numeric label with no unit takes its key as the unit.
fn unit_of(profile: &Profile, key: StringId, unit: StringId) -> &str {
    match (&profile[unit], &profile[key]) {
        ("", "request" | "alignment") => "bytes",
        ("", key) => key,
        (unit, _) => unit,
    }
}

fn range(text: &str) -> Option<Test> {
    let bound = |text: &str, default_unit: &str| {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = if unit.is_empty() { default_unit } else { unit };
        (unit.is_empty() || Unit::typed(unit).is_some())
            .then_some(measure(number.parse().ok()?, unit))
    };
    let (low, high) = text.split_once(':').unwrap_or((text, text));
    let unit = |bound: &'_ str| bound.trim_start_matches(|c: char| !c.is_alphabetic()).to_owned();
    let (low, high) = match (low, high) {
        ("", _) => bound(high, "").map(|high| ((high.0, i128::MIN), high))?,
        (_, "") => bound(low, "").map(|low| (low, (low.0, i128::MAX)))?,
        _ => (bound(low, &unit(high))?, bound(high, &unit(low))?),
    };
    (low.0 == high.0).then_some(Test::Range(low.0, low.1..=high.1))
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').unwrap_or(("", text));
        let test = match range(value) {
            Some(range) => range,
            None if value.split(',').count() >= u64::BITS as usize => {
                return Err("too many patterns".into());
            }
            None => Test::Patterns(
                value
                    .split(',')
                    .map(str::parse::<Pattern>)
                    .collect::<Result<_, _>>()
                    .map_err(|e| e.to_string())?,
            ),
        };
        let key = Some(key.to_owned()).filter(|key| !key.is_empty());
        Ok(Self { text: text.to_owned(), key, test, known: HashMap::default(), matched: false })
    }
}

impl Selector {
    /// The text of a selector for this label and no other value of its key, if there is one.
    pub fn text_for(profile: &Profile, label: Label) -> Option<String> {
        let key = Some(&profile[label.key]).filter(|key| !key.is_empty() && !key.contains('='))?;
        match label.value {
            LabelValue::Text(text) => {
                Some(format!("{key}={}", super::exactly(&profile[text]).replace(',', r"\x2c")))
            }
            LabelValue::Number { value: 0, unit: StringId::EMPTY } => None,
            LabelValue::Number { value, unit } => {
                let unit = Some(unit_of(profile, label.key, unit))
                    .filter(|unit| Unit::named(unit).is_some());
                Some(format!("{key}={value}{}", unit.unwrap_or("")))
            }
        }
    }

    pub(super) fn matches(&mut self, profile: &Profile, labels: &[Label]) -> bool {
        let mut labels =
            labels.iter().filter(|l| self.key.as_ref().is_none_or(|key| profile[l.key] == **key));
        let matches = match &self.test {
            Test::Range(dimension, range) => labels.any(|label| match label.value {
                // A pid is text, and `pid=12` must still find it.
                LabelValue::Text(text) => {
                    self.key.is_some()
                        && dimension.is_none()
                        && profile[text].parse().is_ok_and(|it| range.contains(&it))
                }
                LabelValue::Number { value: 0, unit: StringId::EMPTY } => false,
                LabelValue::Number { value, unit } => {
                    let found = measure(value, unit_of(profile, label.key, unit));
                    found.0 == *dimension && range.contains(&found.1)
                }
            }),
            Test::Patterns(patterns) => {
                let bits = labels.fold(0, |bits, &label| {
                    let LabelValue::Text(text) = label.value else { return bits };
                    bits | *self.known.entry(label).or_insert_with(|| {
                        let pair = format!("{}:{}", &profile[label.key], &profile[text]);
                        let subject = if self.key.is_some() { &profile[text] } else { &pair };
                        patterns
                            .iter()
                            .fold(0, |bits, regex| bits << 1 | u64::from(regex.is_match(subject)))
                    })
                });
                if self.key.is_some() {
                    bits != 0
                } else {
                    bits.count_ones() as usize == patterns.len()
                }
            }
        };
        self.matched |= matches;
        matches
    }
}

/// A key whose value becomes a frame.
struct FrameKey {
    key: String,
    frames: HashMap<Vec<Label>, LocationId>,
    found: bool,
}

impl FrameKey {
    /// The frame's name is the value, and its file the key.
    fn frame(
        &mut self,
        profile: &mut Profile,
        labels: &[Label],
        scratch: &mut Vec<Label>,
    ) -> LocationId {
        scratch.clear();
        scratch.extend(labels.iter().filter(|label| profile[label.key] == *self.key));
        self.found |= !scratch.is_empty();
        if let Some(&frame) = self.frames.get(scratch) {
            return frame;
        }
        let text = |&label: &Label| match label.value {
            LabelValue::Number { value, unit } if Unit::named(&profile[unit]).is_some() => {
                Some(Scale::auto(&profile[unit]).format(value))
            }
            _ => profile.label_text(label).map(String::from),
        };
        let name = scratch.iter().filter_map(text).collect::<Vec<String>>().join(",");
        *self.frames.entry(scratch.clone()).or_insert(profile.frame(&name, &self.key, 0))
    }
}

pub struct LabelFilter {
    focus: Vec<Selector>,
    ignore: Vec<Selector>,
    show: Patterns,
    hide: Patterns,
    shown: IdMap<StringId, bool>,
    roots: Vec<FrameKey>,
    leaves: Vec<FrameKey>,
    scratch: Vec<Label>,
}

impl LabelFilter {
    pub fn new(rules: &Rules) -> Self {
        let frame_keys = |keys: Vec<String>| {
            keys.into_iter()
                .map(|key| FrameKey { key, frames: HashMap::default(), found: false })
                .collect()
        };
        Self {
            focus: rules.tag_focus.clone(),
            ignore: rules.tag_ignore.clone(),
            show: Patterns::new(Rule::TagShow, rules.tag_show.clone()),
            hide: Patterns::new(Rule::TagHide, rules.tag_hide.clone()),
            shown: IdMap::default(),
            roots: frame_keys(rules.tag_root.clone()),
            leaves: frame_keys(rules.tag_leaf.clone()),
            scratch: Vec::new(),
        }
    }

    pub fn add_frames(&mut self, profile: &mut Profile, sample: &mut Sample) {
        for key in self.roots.iter_mut().rev() {
            sample.stack.push(key.frame(profile, &sample.labels, &mut self.scratch));
        }
        for key in &mut self.leaves {
            sample.stack.insert(0, key.frame(profile, &sample.labels, &mut self.scratch));
        }
    }

    pub fn select(&mut self, profile: &Profile, sample: &mut Sample) -> FilterResult {
        let count = |selectors: &mut [Selector]| {
            selectors
                .iter_mut()
                .map(|s| usize::from(s.matches(profile, &sample.labels)))
                .sum::<usize>()
        };
        let (focused, ignored) = (count(&mut self.focus), count(&mut self.ignore));
        if self.show.is_set() || self.hide.is_set() {
            sample.labels.retain(|label| {
                let key = &profile[label.key];
                let is_shown =
                    || (!self.show.is_set() || self.show.matches(key)) & !self.hide.matches(key);
                self.shown.memo(label.key, is_shown)
                    || (profile.header.diff.is_some() && label.structures_diff())
            });
        }
        if focused == self.focus.len() && ignored == 0 {
            FilterResult::Keep
        } else {
            FilterResult::Drop
        }
    }

    pub fn unmatched(&self) -> Vec<Unmatched> {
        let mut all: Vec<Unmatched> = Vec::new();
        for (rule, selectors) in [(Rule::TagFocus, &self.focus), (Rule::TagIgnore, &self.ignore)] {
            all.extend(selectors.iter().filter(|it| !it.matched).map(|it| (rule, it.text.clone())));
        }
        all.extend(self.show.unmatched().chain(self.hide.unmatched()));
        for (rule, keys) in [(Rule::TagRoot, &self.roots), (Rule::TagLeaf, &self.leaves)] {
            all.extend(keys.iter().filter(|key| !key.found).map(|key| (rule, key.key.clone())));
        }
        all
    }
}
