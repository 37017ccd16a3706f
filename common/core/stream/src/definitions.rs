//! Turns the records of one profile into interned entries and samples, and checks them.

use prost::Message;

use crate::protobuf::{
    FieldError, Payload, for_each_number, tag, take_field, take_varint, unpack, wire_type,
};
use crate::prune::Pruner;
use crate::wire::{self, field, label_field, sample_field};
use crate::{
    Folding, Function, FunctionId, Header, Id, Label, Line, Location, LocationId, Mapping,
    MappingId, Profile, Runs, Sample, Side, StringId, Symbolized, ValueType, limits,
};

/// From the ids of one table on the wire to ours. Producers mostly count from 1, but need not.
struct WireIds<T> {
    kind: &'static str,
    /// Ids `1..=dense.len()`.
    dense: Vec<T>,
    /// So many of those are the entry with their own index, as nearly all are in a first input. They
    /// need no look-up, which would miss the cache.
    unchanged: usize,
    /// All other ids.
    sparse: foldhash::HashMap<u64, T>,
}

impl<T: Id + Default> WireIds<T> {
    fn new(kind: &'static str) -> Self {
        Self { kind, dense: Vec::new(), unchanged: 0, sparse: foldhash::HashMap::default() }
    }

    #[inline(always)]
    fn get(&self, id: u64) -> Result<T, String> {
        match usize::try_from(id.wrapping_sub(1)).ok().and_then(|index| self.dense.get(index)) {
            Some(&entry) => Ok(entry),
            None => self.get_sparse(id),
        }
    }

    #[inline(always)]
    fn get_all(&self, ids: &[u64], out: &mut Vec<T>) -> Result<(), String> {
        let before = out.len();
        if ids.iter().fold(true, |all, id| all & (id.wrapping_sub(1) < self.unchanged as u64)) {
            out.extend(ids.iter().map(|&id| T::from_index((id - 1) as usize)));
            return Ok(());
        }
        out.resize(before + ids.len(), T::default());
        for (entry, &id) in out[before..].iter_mut().zip(ids) {
            *entry = self.get(id)?;
        }
        Ok(())
    }

    #[cold]
    fn get_sparse(&self, id: u64) -> Result<T, String> {
        self.sparse.get(&id).copied().ok_or_else(|| undefined(self.kind, id))
    }

    fn define(&mut self, id: u64, entry: T) -> Result<(), String> {
        let next = self.dense.len() as u64 + 1;
        if id == 0 {
            Err(format!("a {} has id 0", self.kind))
        } else if id < next || self.sparse.contains_key(&id) {
            Err(format!("duplicate {} id {id}{CAT_HINT}", self.kind))
        } else if id == next {
            self.unchanged += usize::from([entry.index(), self.dense.len()] == [self.unchanged; 2]);
            self.dense.push(entry);
            while let Some(early) = self.sparse.remove(&(self.dense.len() as u64 + 1)) {
                self.dense.push(early);
            }
            Ok(())
        } else {
            self.sparse.insert(id, entry);
            Ok(())
        }
    }
}

#[cold]
fn undefined(kind: &str, id: u64) -> String {
    format!("{kind} {id} is used and not defined")
}

const CAT_HINT: &str = " (plain pprof files joined by cat cannot be told apart: name them as \
                      separate arguments, or gzip each)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Stream,
    /// Another program's. As in Go's pprof, a location may name a mapping that is not there.
    Foreign,
}

/// The state of reading one profile. Errors are bare causes; the caller knows the place.
pub(crate) struct Definitions {
    pub origin: Origin,
    pub header: Header,
    pub samples: u64,
    pub strings: Vec<StringId>,
    functions: WireIds<FunctionId>,
    locations: WireIds<LocationId>,
    mappings: WireIds<MappingId>,
    /// What counts towards [`limits::TABLE_ENTRIES`].
    entries: usize,
    pruner: Option<Pruner>,
    /// Reused from one record to the next.
    location: wire::Location,
    numbers: Vec<u64>,
}

fn merge(message: &mut impl Message, payload: Payload<'_>, kind: &str) -> Result<(), String> {
    match payload {
        Payload::Bytes(bytes) if message.merge(bytes).is_ok() => Ok(()),
        _ => Err(format!("a {kind} record is damaged")),
    }
}

pub(crate) fn decode<M: Message + Default>(payload: Payload<'_>, kind: &str) -> Result<M, String> {
    let mut message = M::default();
    merge(&mut message, payload, kind).map(|()| message)
}

#[inline(always)]
fn number(payload: Payload<'_>) -> Result<u64, String> {
    match payload {
        Payload::Varint(value) => Ok(value),
        _ => Err(FieldError::Malformed.into()),
    }
}

#[inline(always)]
fn bytes(payload: Payload<'_>) -> Result<&[u8], String> {
    match payload {
        Payload::Bytes(bytes) => Ok(bytes),
        _ => Err(FieldError::Malformed.into()),
    }
}

impl Definitions {
    pub fn new() -> Self {
        Self {
            origin: Origin::Stream,
            header: Header::default(),
            samples: 0,
            strings: Vec::new(),
            functions: WireIds::new("function"),
            locations: WireIds::new("location"),
            mappings: WireIds::new("mapping"),
            entries: 0,
            pruner: None,
            location: wire::Location::default(),
            numbers: Vec::new(),
        }
    }

    #[inline(always)]
    fn string(&self, index: u64) -> Result<StringId, String> {
        let found = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        found.copied().ok_or_else(|| undefined("string", index))
    }

    fn text(&self, profile: &Profile, index: u64) -> Result<String, String> {
        Ok(profile[self.string(index)?].to_owned())
    }

    fn value_type(&self, profile: &Profile, payload: Payload<'_>) -> Result<ValueType, String> {
        let wire::ValueType { name, unit } = decode(payload, "sample type")?;
        Ok(ValueType::new(self.text(profile, name)?, self.text(profile, unit)?))
    }

    fn count_entry(&mut self) -> Result<(), String> {
        self.entries += 1;
        if self.entries > limits::TABLE_ENTRIES {
            return Err(format!(
                "the tables exceed the limit of {} entries",
                limits::TABLE_ENTRIES
            ));
        }
        Ok(())
    }

    /// Takes any record but a sample. Unknown ones are skipped.
    pub fn define(
        &mut self,
        profile: &mut Profile,
        field: u32,
        payload: Payload<'_>,
    ) -> Result<(), String> {
        match field {
            field::STRING => {
                let bytes = bytes(payload)?;
                if self.strings.is_empty() && !bytes.is_empty() {
                    return Err("string 0 is not the empty string".to_owned());
                }
                self.strings.push(profile.string_from_bytes(bytes));
            }
            field::MAPPING => self.mapping(profile, &decode(payload, "mapping")?)?,
            field::FUNCTION => self.function(profile, &decode(payload, "function")?)?,
            field::LOCATION => self.location(profile, payload)?,
            _ => return self.header_field(profile, field, payload),
        }
        self.count_entry()
    }

    fn header_field(
        &mut self,
        profile: &Profile,
        field: u32,
        payload: Payload<'_>,
    ) -> Result<(), String> {
        match field {
            field::SAMPLE_TYPE | field::DEFAULT_SAMPLE_TYPE if self.samples > 0 => {
                return Err("a sample type comes after the first sample".to_owned());
            }
            field::SAMPLE_TYPE if self.header.sample_types.len() == limits::SAMPLE_TYPES => {
                return Err(format!(
                    "more than the limit of {} sample types",
                    limits::SAMPLE_TYPES
                ));
            }
            field::SAMPLE_TYPE => self.header.sample_types.push(self.value_type(profile, payload)?),
            field::DEFAULT_SAMPLE_TYPE => {
                self.header.default_sample_type = self.text(profile, number(payload)?)?;
            }
            field::DROP_FRAMES => {
                self.header.frame_rules.drop = self.text(profile, number(payload)?)?;
                self.pruner = None;
            }
            field::KEEP_FRAMES => {
                self.header.frame_rules.keep = self.text(profile, number(payload)?)?;
                self.pruner = None;
            }
            field::TIME if self.header.time_nanos != 0 => {
                return Err(format!("duplicate time_nanos{CAT_HINT}"));
            }
            field::TIME => self.header.time_nanos = number(payload)?.cast_signed(),
            field::DURATION => self.header.duration_nanos = number(payload)?.cast_signed(),
            field::PERIOD => self.header.period = number(payload)?.cast_signed(),
            field::PERIOD_TYPE => {
                let period_type = self.value_type(profile, payload)?;
                self.header.period_type = Some(period_type).filter(|t| *t != ValueType::default());
            }
            field::DOC_URL => self.header.doc_url = self.text(profile, number(payload)?)?,
            field::COMMENT => for_each_number(payload, |index| self.comment(profile, index))?,
            _ => {}
        }
        Ok(())
    }

    fn comment(&mut self, profile: &Profile, index: u64) -> Result<(), String> {
        let comment = self.text(profile, index)?;
        // A comment is copied out of the string table, so it counts by the memory that it takes.
        const ENTRIES_PER_COMMENT: usize = 8;
        const BYTES_PER_ENTRY: usize = 4;
        self.entries += ENTRIES_PER_COMMENT + comment.len() / BYTES_PER_ENTRY;
        match Runs::from_comment(&comment) {
            Some(runs) => self.header.diff = Some(runs),
            None => self.header.comments.push(comment),
        }
        self.count_entry()
    }

    fn mapping(&mut self, profile: &mut Profile, message: &wire::Mapping) -> Result<(), String> {
        let mapping = Mapping {
            start: message.start,
            limit: message.limit,
            offset: message.offset,
            link_bias: message.link_bias,
            file: self.string(message.file)?,
            build_id: self.string(message.build_id)?,
            symbolized: Symbolized {
                functions: message.has_functions,
                files: message.has_filenames,
                lines: message.has_line_numbers,
                inline_frames: message.has_inline_frames,
            },
        };
        self.mappings.define(message.id, profile.mapping(mapping))
    }

    fn function(&mut self, profile: &mut Profile, message: &wire::Function) -> Result<(), String> {
        let function = Function {
            name: self.string(message.name)?,
            system_name: self.string(message.system_name)?,
            file: self.string(message.file)?,
            start_line: message.start_line,
            start_column: message.start_column,
            start_file: self.string(message.start_file)?,
        };
        self.functions.define(message.id, profile.function(function))
    }

    fn location(&mut self, profile: &mut Profile, payload: Payload<'_>) -> Result<(), String> {
        const TYPICAL_LINE_BYTES: usize = 8;
        if bytes(payload)?.len() > TYPICAL_LINE_BYTES * limits::STACK_DEPTH {
            return Err("a location has more inlined frames than a stack may have".to_owned());
        }
        self.location.clear();
        merge(&mut self.location, payload, "location")?;
        let message = &self.location;
        let mut location = Location {
            mapping: match message.mapping {
                0 => None,
                id if self.origin == Origin::Foreign => self.mappings.get(id).ok(),
                id => Some(self.mappings.get(id)?),
            },
            address: message.address,
            folding: if message.is_folded { Folding::Folded } else { Folding::Unique },
            ..Location::default()
        };
        for &wire::Line { function, line, column } in &message.lines {
            location.lines.push(Line { function: self.functions.get(function)?, line, column });
        }
        self.locations.define(message.id, profile.location(location))
    }

    /// Decodes a sample record into `sample`, and cuts the frames that the profile asks to drop.
    #[inline]
    pub fn sample(
        &mut self,
        profile: &mut Profile,
        payload: Payload<'_>,
        sample: &mut Sample,
    ) -> Result<(), String> {
        sample.clear();
        let mut rest = bytes(payload)?;
        while !rest.is_empty() {
            match take_field(&mut rest)? {
                // An id has at least one byte, so these cannot pass the limit.
                (sample_field::LOCATION, Payload::Bytes(ids))
                    if ids.len() + sample.stack.len() <= limits::STACK_DEPTH =>
                {
                    self.locations.get_all(unpack(ids, &mut self.numbers)?, &mut sample.stack)?;
                }
                (sample_field::LOCATION, ids) => for_each_number(ids, |id| {
                    push_within_limit(&mut sample.stack, self.locations.get(id)?, "frames")
                })?,
                (sample_field::VALUE, values) => for_each_number(values, |value| {
                    push_within_limit(&mut sample.values, value.cast_signed(), "values")
                })?,
                (sample_field::LABEL, label) => {
                    push_within_limit(&mut sample.labels, self.label(label)?, "labels")?
                }
                _ => {}
            }
        }
        let (found, columns) = (sample.values.len(), self.header.sample_types.len());
        if found != columns {
            return Err(format!("a sample has {found} values for {columns} sample types"));
        }
        self.samples += 1;
        if self.header.diff.is_none() && sample.side() == Side::Base {
            self.header.diff = Some(Runs::SINGLE);
        }
        if !self.header.frame_rules.drop.is_empty() {
            let pruner = self.pruner.get_or_insert_with(|| Pruner::new(&self.header.frame_rules));
            pruner.prune(profile, &mut sample.stack);
        }
        Ok(())
    }

    #[inline(always)]
    fn label(&self, payload: Payload<'_>) -> Result<Label, String> {
        const KEY_TAG: u8 = tag(label_field::KEY, wire_type::VARINT) as u8;
        const TEXT_TAG: u8 = tag(label_field::TEXT, wire_type::VARINT) as u8;
        const MAX_ONE_BYTE_VARINT: u8 = 127;
        let mut rest = bytes(payload)?;
        // A fast path for the usual label: a key of one byte, a string, and nothing else.
        if let [KEY_TAG, key @ ..=MAX_ONE_BYTE_VARINT, TEXT_TAG, ref tail @ ..] = *rest
            && let mut tail = tail
            && let Ok(text @ 1..) = take_varint(&mut tail)
            && tail.is_empty()
        {
            return Ok(Label::text(self.string(key.into())?, self.string(text)?));
        }
        let (mut key, mut text, mut value, mut unit) = (0, 0, 0, 0);
        while !rest.is_empty() {
            match take_field(&mut rest)? {
                (label_field::KEY, payload) => key = number(payload)?,
                (label_field::TEXT, payload) => text = number(payload)?,
                (label_field::NUMBER, payload) => value = number(payload)?,
                (label_field::UNIT, payload) => unit = number(payload)?,
                _ => {}
            }
        }
        let key = self.string(key)?;
        Ok(match text {
            0 => Label::number(key, value.cast_signed(), self.string(unit)?),
            _ => Label::text(key, self.string(text)?),
        })
    }
}

#[inline(always)]
fn push_within_limit<T>(items: &mut Vec<T>, item: T, kind: &str) -> Result<(), String> {
    if items.len() == items.capacity() && items.len() >= limits::STACK_DEPTH {
        return Err(format!("a sample has more than the limit of {} {kind}", limits::STACK_DEPTH));
    }
    items.push(item);
    Ok(())
}
