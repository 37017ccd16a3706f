//! pprof from other producers. Its tables may come last, so a whole profile is buffered.
//!
//! The hard part is to find where a profile ends when another follows, because protobuf has no end
//! marker. The only clue is the end of a gzip member, and that may mean either of two things:
//!
//! ```text
//! cat a.pb.gz b.pb.gz     [ types samples strings ][ types samples strings ]    two profiles
//! a block compressor      [ types samples ][ samples strings ]                  one profile
//! ```
//!
//! So each member that ends between two records is a *candidate* for a split. It is accepted if the
//! bytes before it form a profile, and the next member begins a new one instead of continuing it.

use crate::definitions::Definitions;
use crate::gzip::Chunk;
use crate::protobuf::{FieldError, Payload, tag, take_field, wire_type};
use crate::source::Source;
use crate::wire::field;
use crate::{Error, GZIP_MAGIC, Profile, Sample, limits};

/// A prefix is checked in full at most this often, so that odd input cannot take quadratic time.
const MAX_FULL_CHECKS: usize = 16;

/// The record of the empty string: the tag of a string, and the length 0.
const EMPTY_STRING_RECORD: [u8; 2] = [tag(field::STRING, wire_type::BYTES) as u8, 0];

/// Which kinds of record a stretch of the input has.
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
struct Candidate {
    at: usize,
    /// All the records before it.
    before: Contents,
    /// The records of the member that begins here.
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
        let mut candidate: Option<Candidate> = None;
        let mut full_checks = 0;
        let mut ended = false;
        loop {
            let window = source.window();
            let mut rest = &window[scanned..];
            let next = take_field(&mut rest);
            let next_end = if next.is_ok() { window.len() - rest.len() } else { usize::MAX };

            // If a member ends before the next record does, decide on the candidate at its start.
            let boundary = (self.member_starts.front())
                .map(|&start| start.saturating_sub(base) as usize)
                .filter(|&start| start < next_end);
            if boundary.is_some() || (ended && next.is_err()) {
                let ends_between_records =
                    boundary.map_or(scanned == window.len(), |start| start == scanned);
                if let Some(candidate) = candidate.take()
                    && candidate.separates_profiles(window, ends_between_records, &mut full_checks)
                {
                    return Ok(candidate.at);
                }
                if self.member_starts.pop_front().is_some() {
                    let after = Contents::default();
                    candidate = (ends_between_records && scanned > 0).then_some(Candidate {
                        at: scanned,
                        before: all,
                        after,
                    });
                    continue;
                }
            }

            // The arms that neither return nor continue need more input.
            match next {
                Ok((field::START, Payload::Bytes(_)))
                    if scanned > 0 && rest.len() < EMPTY_STRING_RECORD.len() && !ended => {}
                // One of our streams follows: only they have the empty string right after a start.
                Ok((field::START, Payload::Bytes(_))) if rest.starts_with(&EMPTY_STRING_RECORD) => {
                    let split = candidate.filter(|candidate| {
                        candidate.separates_profiles(window, true, &mut full_checks)
                    });
                    return Ok(split.map_or(scanned, |candidate| candidate.at));
                }
                Ok((field, payload)) => {
                    all.note(field, payload);
                    if let Some(candidate) = &mut candidate {
                        candidate.after.note(field, payload);
                    }
                    scanned = next_end;
                    continue;
                }
                Err(FieldError::Truncated) if ended && scanned == window.len() => {
                    return Ok(scanned);
                }
                Err(FieldError::Truncated) if !ended => {}
                Err(_) if window[scanned..].starts_with(&GZIP_MAGIC) => {
                    source.inflate_from(scanned)?;
                    self.member_starts = [base + scanned as u64].into();
                    ended = false;
                }
                Err(_) if window[scanned..] == GZIP_MAGIC[..1] && !ended => {}
                Err(error) => return Err(Error::invalid(base + scanned as u64, error)),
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

impl Candidate {
    /// Whether a profile ends here, given the member after it, which may end inside a record.
    fn separates_profiles(
        self,
        window: &[u8],
        ends_between_records: bool,
        full_checks: &mut usize,
    ) -> bool {
        let (before, after) = (self.before, self.after);
        if !before.sample_types || !before.opens_string_table() {
            return false;
        }
        // Joined, these two would have too many sample types, so there is nothing to check.
        if before.samples && after.sample_types && after.opens_string_table() {
            return true;
        }
        let begins_new_profile = match (after.sample_types, after.opens_string_table()) {
            (true, true) => true,
            (true, false) => before.samples || !ends_between_records,
            (false, true) => !ends_between_records,
            (false, false) => false,
        };
        if !begins_new_profile {
            return false;
        }
        *full_checks += 1;
        *full_checks <= MAX_FULL_CHECKS && is_valid(&window[..self.at])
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
    /// Everything refers to strings, and locations refer to functions and mappings.
    #[derive(Clone, Copy, PartialEq)]
    enum Pass {
        Strings,
        Others,
        Locations,
    }
    let pass_of = |field: u32| match field {
        field::STRING => Some(Pass::Strings),
        field::SAMPLE => None,
        field::LOCATION => Some(Pass::Locations),
        _ => Some(Pass::Others),
    };
    let mut definitions = Definitions::new();
    definitions.origin = crate::definitions::Origin::Foreign;
    for pass in [Pass::Strings, Pass::Others, Pass::Locations] {
        for (at, field, payload) in
            records(bytes).filter(|&(_, field, _)| pass_of(field) == Some(pass))
        {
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
