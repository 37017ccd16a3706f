//! pprof from other producers. Its tables may come last, so a whole profile is buffered. The hard
//! part is to find where it ends when another follows.

use crate::definitions::Definitions;
use crate::gzip::Chunk;
use crate::source::Source;
use crate::wire::{Broken, Payload, field, take_field};
use crate::{Error, GZIP_MAGIC, Profile, Sample, limits};

/// A prefix is checked in full at most this often, so that odd input cannot take quadratic time.
const MAX_FULL_CHECKS: usize = 16;

/// What a run of records holds.
#[derive(Clone, Copy, Default)]
struct Contents {
    sample_types: bool,
    samples: bool,
    first_string_is_empty: Option<bool>,
}

impl Contents {
    fn note(&mut self, field: u32, payload: Payload<'_>) {
        match field {
            field::SAMPLE_TYPE => self.sample_types = true,
            field::SAMPLE => self.samples = true,
            field::STRING => {
                self.first_string_is_empty.get_or_insert(matches!(payload, Payload::Bytes([])));
            }
            _ => {}
        }
    }

    fn opens_string_table(self) -> bool {
        self.first_string_is_empty == Some(true)
    }
}

/// The beginning of a gzip member that also lies between two records.
#[derive(Clone, Copy)]
struct Seam {
    at: usize,
    before: Contents,
    after: Contents,
}

/// Finds the end of the foreign profile at the front of the source.
///
/// It reads on into the next profile to see that it is one. What it learned of the gzip members
/// there is kept for the next call.
#[derive(Default)]
pub(crate) struct Splitter {
    /// The input offsets at which members begin, for those past the last profile returned.
    member_starts: std::collections::VecDeque<u64>,
}

impl Splitter {
    /// Reads until the window holds the whole profile, and returns its length.
    pub fn profile_len(&mut self, source: &mut Source) -> Result<usize, Error> {
        let base = source.offset();
        let mut scanned = 0;
        let mut all = Contents::default();
        let mut seam: Option<Seam> = None;
        let mut full_checks = 0;
        let mut ended = false;
        loop {
            let window = source.window();
            let mut rest = &window[scanned..];
            let next = take_field(&mut rest);
            let next_end = if next.is_ok() { window.len() - rest.len() } else { usize::MAX };

            // A member that has ended, between two records or inside the next one, is judged.
            let boundary = (self.member_starts.front())
                .map(|&start| start.saturating_sub(base) as usize)
                .filter(|&start| start < next_end);
            if boundary.is_some() || (ended && next.is_err()) {
                let aligned = boundary.map_or(scanned == window.len(), |start| start == scanned);
                if let Some(seam) = seam.take()
                    && seam.parts_two_profiles(window, aligned, &mut full_checks)
                {
                    return Ok(seam.at);
                }
                if self.member_starts.pop_front().is_some() {
                    let after = Contents::default();
                    seam = (aligned && scanned > 0).then_some(Seam {
                        at: scanned,
                        before: all,
                        after,
                    });
                    continue;
                }
            }

            match next {
                Ok((field::START, Payload::Bytes(_)))
                    if scanned > 0 && rest.len() < 2 && !ended => {}
                // Only a stream has its empty string 0 right after field 1000.
                Ok((field::START, Payload::Bytes(_))) if rest.starts_with(&[0x32, 0]) => {
                    let split =
                        seam.filter(|s| s.parts_two_profiles(window, true, &mut full_checks));
                    return Ok(split.map_or(scanned, |seam| seam.at));
                }
                Ok((field, payload)) => {
                    all.note(field, payload);
                    if let Some(seam) = &mut seam {
                        seam.after.note(field, payload);
                    }
                    scanned = next_end;
                    continue;
                }
                Err(Broken::Short) if ended && scanned == window.len() => return Ok(scanned),
                Err(Broken::Short) if !ended => {}
                Err(_) if window[scanned..].starts_with(&GZIP_MAGIC) => {
                    source.inflate_from(scanned)?;
                    self.member_starts = [base + scanned as u64].into();
                    ended = false;
                }
                Err(_) if window[scanned..] == GZIP_MAGIC[..1] && !ended => {}
                Err(broken) => return Err(Error::invalid(base + scanned as u64, broken)),
            }

            if source.window().len() > limits::BUFFERED_BYTES {
                let limit = limits::BUFFERED_BYTES >> 20;
                let what = format!("the profile inflates past the limit of {limit} MiB");
                return Err(Error::invalid(base, what));
            }
            match source.refill()? {
                Chunk::Bytes(_) => {}
                Chunk::MemberEnd => {
                    self.member_starts.push_back(base + source.window().len() as u64);
                }
                Chunk::End => ended = true,
            }
        }
    }
}

impl Seam {
    /// Whether a profile ends here, given the member after it, which may end inside a record.
    fn parts_two_profiles(self, window: &[u8], aligned: bool, full_checks: &mut usize) -> bool {
        let (before, after) = (self.before, self.after);
        if !before.sample_types || !before.opens_string_table() {
            return false;
        }
        // Joined, these two would have too many sample types, so there is nothing to check.
        if before.samples && after.sample_types && after.opens_string_table() {
            return true;
        }
        let begins_anew = match (after.sample_types, after.opens_string_table()) {
            (true, true) => true,
            (true, false) => before.samples || !aligned,
            (false, true) => !aligned,
            (false, false) => false,
        };
        *full_checks += usize::from(begins_anew);
        begins_anew && *full_checks <= MAX_FULL_CHECKS && is_valid(&window[..self.at])
    }
}

fn is_valid(bytes: &[u8]) -> bool {
    let (mut profile, mut sample) = (Profile::default(), Sample::default());
    define_tables(bytes, 0, &mut profile).is_ok_and(|mut definitions| {
        records(bytes)
            .filter(|&(_, field, _)| field == field::SAMPLE)
            .all(|(_, _, payload)| definitions.sample(&mut profile, payload, &mut sample).is_ok())
    })
}

/// The records of `bytes`, whose framing is known to be sound, each with its position.
fn records(bytes: &[u8]) -> impl Iterator<Item = (usize, u32, Payload<'_>)> {
    let mut rest = bytes;
    std::iter::from_fn(move || {
        let at = bytes.len() - rest.len();
        take_field(&mut rest).ok().map(|(field, payload)| (at, field, payload))
    })
}

/// Defines everything but the samples, in the order in which a stream would have it.
pub(crate) fn define_tables(
    bytes: &[u8],
    offset: u64,
    profile: &mut Profile,
) -> Result<Definitions, Error> {
    let pass_of = |field: u32| match field {
        field::STRING => Some(0),
        field::SAMPLE => None,
        field::LOCATION => Some(2),
        _ => Some(1),
    };
    let mut definitions = Definitions::new();
    for pass in 0..3 {
        for (at, field, payload) in records(bytes).filter(|r| pass_of(r.1) == Some(pass)) {
            (definitions.define(profile, field, payload))
                .map_err(|what| Error::invalid(offset + at as u64, what))?;
        }
        if definitions.strings.is_empty() {
            return Err(Error::invalid(
                offset,
                "this is not a whole pprof profile: it has no strings",
            ));
        }
    }
    Ok(definitions)
}
