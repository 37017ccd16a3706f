//! The entries of a map or an aggregation, which a script may have printed several times.

use foldhash::{HashMap, HashSet};
use profpipe_cli::{SeriesFlags, SeriesReading};
use profpipe_convert::{Depths, Import, StackKind, frame_number};
use profpipe_io::Result;
use profpipe_io::cut_stacks::CutShare;
use profpipe_stream::{Profile, Sample, StackFlaw};

pub struct Entry {
    pub sample: Sample,
    /// A hash of its keys as they are printed, with the offsets of the frames.
    pub key: u64,
    /// Whether something else was printed between it and the entry before.
    pub follows_gap: bool,
    /// How many of its innermost frames are a stack of their own, which has its own limit.
    pub kernel_frames: usize,
}

impl Entry {
    fn value(&self) -> i64 {
        self.sample.values[0]
    }
}

/// Entries are printed by rising value, so a fall begins another printing. So does a gap.
fn split_at_gaps(entries: &[Entry]) -> Vec<&[Entry]> {
    entries.chunk_by(|one, next| one.value() <= next.value() && !next.follows_gap).collect()
}

/// For text that has lost its blank lines, or has one after each entry.
fn split_at_repeats(entries: &[Entry]) -> Vec<&[Entry]> {
    let (mut printings, mut start, mut seen) = (Vec::new(), 0, HashSet::default());
    for (index, entry) in entries.iter().enumerate() {
        if !seen.insert(entry.key) {
            printings.push(&entries[start..index]);
            (start, seen) = (index, HashSet::from_iter([entry.key]));
        }
    }
    printings.push(&entries[start..]);
    printings
}

/// Whether each printing has all keys of the one before, and none with a smaller value.
fn only_grows(printings: &[&[Entry]]) -> bool {
    // The stacks of several processes may be printed alike.
    let sums = |entries: &[Entry]| {
        let mut sums: HashMap<u64, i128> = HashMap::default();
        entries.iter().for_each(|it| *sums.entry(it.key).or_default() += i128::from(it.value()));
        sums
    };
    printings.len() > 1
        && printings.windows(2).all(|pair| {
            let later = sums(pair[1]);
            sums(pair[0]).iter().all(|(key, sum)| later.get(key).is_some_and(|it| it >= sum))
        })
}

/// The entries that count. `name` is what was printed.
fn counted<'a>(
    entries: &'a [Entry],
    name: &str,
    reading: Option<SeriesReading>,
) -> Result<&'a [Entry]> {
    let splits = [split_at_gaps(entries), split_at_repeats(entries)];
    match (reading, splits.iter().find(|printings| only_grows(printings))) {
        (Some(SeriesReading::Sum), _) | (None, None) => Ok(entries),
        (Some(SeriesReading::Last), growing) => {
            Ok(growing.unwrap_or(&splits[0]).last().copied().unwrap_or_default())
        }
        (None, Some(printings)) => Err(SeriesFlags::refusal(format!(
            "{name} is printed {} times and its values only grow",
            printings.len()
        ))),
    }
}

/// The depths of the kernel's stacks, and of the others.
fn depths(entries: &[Entry], profile: &Profile) -> [Depths; 2] {
    let mut depths = [Depths::default(), Depths::default()];
    for entry in entries {
        let stacks: [&[_]; 2] = entry.sample.stack.split_at(entry.kernel_frames).into();
        for (depths, stack) in depths.iter_mut().zip(stacks) {
            depths.add(stack.iter().map(|&it| frame_number(profile, it)), entry.value());
        }
    }
    depths
}

/// Writes the entries that count, and marks the profile if their stacks are cut or absent.
pub fn write(
    entries: &[Entry],
    name: &str,
    reading: Option<SeriesReading>,
    usual_limits: &'static [usize],
    import: &mut Import,
) -> Result<()> {
    let entries = counted(entries, name, reading)?;
    let depths = depths(entries, &import.profile);
    if depths.iter().all(|it| it.greatest() <= 1) {
        import.profile.header.mark_stacks(StackFlaw::Absent);
    }
    let [kernel, user] = depths.map(|it| it.cut_share(StackKind::Native(usual_limits)).cut);
    let total = entries.iter().map(|entry| i128::from(entry.value()).abs()).sum();
    import.count_cut_stacks(CutShare { cut: kernel.max(user), total });
    entries.iter().try_for_each(|entry| import.sample(&entry.sample))
}
