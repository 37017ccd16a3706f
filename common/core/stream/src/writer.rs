//! Writes a stream: each table entry just before its first use.

use std::io::{self, Write};
use std::num::NonZeroU32;

use crate::protobuf::{EncodedVarint, put_bytes, put_message, put_number, put_varint};
use crate::wire::{self, field, label_field, sample_field};
use crate::{
    Folding, FrameRules, FunctionId, Header, Id, IdMap, Label, LabelValue, LocationId, MappingId,
    Measured, Profile, Sample, StringId, VERSION, ValueType, keys, limits,
};

/// Bytes gathered before they are handed to the sink.
const BATCH_BYTES: usize = 128 << 10;

/// Numbers the entries of one table in the order in which they are written. The output therefore
/// depends on the samples alone, not on the order in which entries were interned.
struct Numbering<K> {
    numbers: IdMap<K, NonZeroU32>,
    last: u32,
}

impl<K: Id> Numbering<K> {
    fn new() -> Self {
        Self { numbers: IdMap::default(), last: 0 }
    }

    #[inline]
    fn get(&self, id: K) -> Option<u64> {
        self.numbers.get(id).map(|number| number.get().into())
    }

    fn next(&mut self) -> NonZeroU32 {
        let number = NonZeroU32::MIN.saturating_add(self.last);
        self.last = number.get();
        number
    }

    fn assign(&mut self, id: K) -> u64 {
        let number = self.next();
        self.numbers.insert(id, number);
        number.get().into()
    }
}

/// Writes one stream. Every call must be given the same [`Profile`], whose tables may have grown.
///
/// Dropping it without [`finish`](Self::finish) leaves a stream with no end, which every reader
/// refuses. That is how a failure travels down a pipeline.
pub struct Writer<W: Write> {
    sink: W,
    batch: Vec<u8>,
    /// The sample being encoded. The table entries that it needs go to `batch` meanwhile.
    record: Vec<u8>,
    /// Buffers for that sample's stack, and for any other field of it.
    stack: Vec<u8>,
    scratch: Vec<u8>,
    strings: Numbering<StringId>,
    functions: Numbering<FunctionId>,
    locations: IdMap<LocationId, EncodedVarint>,
    last_location: u32,
    mappings: Numbering<MappingId>,
    header_strings: foldhash::HashMap<String, u64>,
    /// These three are as they were last written.
    rules: FrameRules,
    period_type: Option<ValueType>,
    period: i64,
    /// The labels of the last sample and their encoding, since neighbours tend to share them.
    last_labels: Vec<Label>,
    encoded_labels: Vec<u8>,
    diff_declared: bool,
    samples: u64,
}

impl<W: Write> Writer<W> {
    /// Writes the start record and flushes it.
    ///
    /// # Errors
    /// Fails if the sink cannot be written, as does every other method.
    pub fn start(sink: W) -> io::Result<Self> {
        let mut writer = Self {
            sink,
            batch: Vec::new(),
            record: Vec::new(),
            stack: Vec::new(),
            scratch: Vec::new(),
            strings: Numbering::new(),
            functions: Numbering::new(),
            locations: IdMap::default(),
            last_location: 0,
            mappings: Numbering::new(),
            header_strings: foldhash::HashMap::default(),
            rules: FrameRules::default(),
            period_type: None,
            period: 0,
            last_labels: Vec::new(),
            encoded_labels: Vec::new(),
            diff_declared: false,
            samples: 0,
        };
        put_message(&mut writer.batch, field::START, &wire::Start { major: VERSION });
        put_bytes(&mut writer.batch, field::STRING, b"");
        writer.flush()?;
        Ok(writer)
    }

    /// Writes the failure record, which says that the user is being told why there is no end.
    pub fn abandon(&mut self) -> io::Result<()> {
        put_bytes(&mut self.batch, field::FAILURE, b"");
        self.flush()
    }

    /// Writes a sample, after whatever it refers to that is not yet written.
    pub fn sample(&mut self, profile: &Profile, sample: &Sample) -> io::Result<()> {
        if sample.values.len() != profile.header.sample_types.len() {
            return Err(io::Error::other("a sample needs one value for each sample type"));
        }
        if sample.stack.len() > limits::STACK_DEPTH {
            let limit = limits::STACK_DEPTH;
            return Err(io::Error::other(format!("a stack has more than {limit} frames")));
        }
        if self.samples == 0 {
            if sample.labels.iter().any(|label| label.key == keys::TIME) {
                self.period(&profile.header);
            }
            self.sample_types(profile);
        }
        self.frame_rules(&profile.header.frame_rules);
        self.samples += 1;

        self.record.clear();
        if self.stack.len() < EncodedVarint::WRITE_BYTES * sample.stack.len() {
            self.stack.resize(EncodedVarint::WRITE_BYTES * sample.stack.len(), 0);
        }
        let mut len = 0;
        for &location in &sample.stack {
            let number = self.locations.get(location).copied();
            let number = number.unwrap_or_else(|| self.location(profile, location));
            len += number.write(&mut self.stack[len..]);
        }
        if len > 0 {
            put_bytes(&mut self.record, sample_field::LOCATION, &self.stack[..len]);
        }
        self.scratch.clear();
        for &value in &sample.values {
            put_varint(&mut self.scratch, value.cast_unsigned());
        }
        put_bytes(&mut self.record, sample_field::VALUE, &self.scratch);
        if self.last_labels != sample.labels {
            self.encode_labels(profile, &sample.labels);
        }
        self.record.extend_from_slice(&self.encoded_labels);
        put_bytes(&mut self.batch, field::SAMPLE, &self.record);

        if self.batch.len() >= BATCH_BYTES { self.write_batch() } else { Ok(()) }
    }

    /// Writes the mappings that are not yet written, in their order, whether or not a sample will
    /// use them. A transform calls this so that none is lost and the main program stays first.
    pub fn all_mappings(&mut self, profile: &Profile) {
        if (self.mappings.last as usize) < profile.mappings().len() {
            for mapping in profile.mappings() {
                self.mapping(profile, mapping);
            }
        }
    }

    /// Hands everything so far to the sink and flushes it.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_batch()?;
        self.sink.flush()
    }

    /// Writes the rest of the header and the end record, and returns the sink, unflushed.
    pub fn finish(mut self, profile: &Profile) -> io::Result<W> {
        let header = &profile.header;
        if self.samples == 0 {
            self.sample_types(profile);
        }
        self.frame_rules(&header.frame_rules);
        self.declare_diff(header);
        self.period(header);
        for (number, value) in
            [(field::TIME, header.time_nanos), (field::DURATION, header.duration_nanos)]
        {
            if value != 0 {
                put_number(&mut self.batch, number, value.cast_unsigned());
            }
        }
        for comment in &header.comments {
            self.text_field(field::COMMENT, comment);
        }
        if !header.doc_url.is_empty() {
            self.text_field(field::DOC_URL, &header.doc_url);
        }
        let measured = if header.diff.is_none() { header.measured } else { Measured::default() };
        let end = wire::End {
            measured_cpu: measured.cpu,
            measured_peak_resident: measured.peak_resident,
            measured_peak_linear: measured.peak_linear,
            samples: self.samples,
            outcome: header.outcome.as_ref().map(wire::Outcome::from),
            strings: u64::from(self.strings.last) + 1,
        };
        put_message(&mut self.batch, field::END, &end);
        self.write_batch()?;
        Ok(self.sink)
    }

    fn write_batch(&mut self) -> io::Result<()> {
        self.sink.write_all(&self.batch)?;
        self.batch.clear();
        Ok(())
    }

    /// Writes the part of the header that must come before the first sample.
    fn sample_types(&mut self, profile: &Profile) {
        let header = &profile.header;
        for column in &header.sample_types {
            self.value_type(field::SAMPLE_TYPE, column);
        }
        if !header.default_sample_type.is_empty() {
            self.text_field(field::DEFAULT_SAMPLE_TYPE, &header.default_sample_type);
        }
        self.declare_diff(header);
    }

    /// Writes the period if it is new. A reader that cuts an endless stream into profiles needs it
    /// before the end, so it is written with the first sample that has a time.
    fn period(&mut self, header: &Header) {
        if let Some(kind) =
            header.period_type.as_ref().filter(|_| header.period_type != self.period_type)
        {
            self.value_type(field::PERIOD_TYPE, kind);
        }
        if header.period != self.period {
            put_number(&mut self.batch, field::PERIOD, header.period.cast_unsigned());
        }
        (self.period_type, self.period) = (header.period_type.clone(), header.period);
    }

    fn declare_diff(&mut self, header: &Header) {
        if let Some(runs) = header.diff.filter(|_| !self.diff_declared) {
            self.diff_declared = true;
            self.text_field(field::COMMENT, &runs.to_comment());
        }
    }

    #[inline]
    fn frame_rules(&mut self, rules: &FrameRules) {
        let unset = self.rules.drop.is_empty() && rules.drop.is_empty();
        if !unset && self.rules != *rules {
            self.rules = rules.clone();
            self.text_field(field::DROP_FRAMES, &rules.drop);
            self.text_field(field::KEEP_FRAMES, &rules.keep);
        }
    }

    fn encode_labels(&mut self, profile: &Profile, labels: &[Label]) {
        self.last_labels.clear();
        self.last_labels.extend_from_slice(labels);
        self.encoded_labels.clear();
        for label in labels {
            let key = self.string(profile, label.key);
            let (text, value, unit) = match label.value {
                LabelValue::Text(text) => (self.string(profile, text), 0, 0),
                LabelValue::Number { value, unit } => {
                    (0, value.cast_unsigned(), self.string(profile, unit))
                }
            };
            self.scratch.clear();
            for (number, value) in [
                (label_field::KEY, key),
                (label_field::TEXT, text),
                (label_field::NUMBER, value),
                (label_field::UNIT, unit),
            ] {
                if value != 0 {
                    put_number(&mut self.scratch, number, value);
                }
            }
            put_bytes(&mut self.encoded_labels, sample_field::LABEL, &self.scratch);
        }
    }

    fn header_string(&mut self, text: &str) -> u64 {
        if text.is_empty() {
            return 0;
        }
        *self.header_strings.entry(text.to_owned()).or_insert_with(|| {
            put_bytes(&mut self.batch, field::STRING, text.as_bytes());
            self.strings.next().get().into()
        })
    }

    fn text_field(&mut self, number: u32, text: &str) {
        let index = self.header_string(text);
        put_number(&mut self.batch, number, index);
    }

    fn value_type(&mut self, number: u32, column: &ValueType) {
        let (name, unit) = (self.header_string(&column.name), self.header_string(&column.unit));
        put_message(&mut self.batch, number, &wire::ValueType { name, unit });
    }

    #[inline]
    fn string(&mut self, profile: &Profile, id: StringId) -> u64 {
        if id == StringId::EMPTY {
            return 0;
        }
        self.strings.get(id).unwrap_or_else(|| {
            put_bytes(&mut self.batch, field::STRING, profile.bytes(id));
            self.strings.assign(id)
        })
    }

    fn function(&mut self, profile: &Profile, id: FunctionId) -> u64 {
        self.functions.get(id).unwrap_or_else(|| {
            let function = &profile[id];
            let message = wire::Function {
                id: self.functions.assign(id),
                name: self.string(profile, function.name),
                system_name: self.string(profile, function.system_name),
                file: self.string(profile, function.file),
                start_line: function.start_line,
                start_column: function.start_column,
                start_file: self.string(profile, function.start_file),
            };
            put_message(&mut self.batch, field::FUNCTION, &message);
            message.id
        })
    }

    fn mapping(&mut self, profile: &Profile, id: MappingId) -> u64 {
        self.mappings.get(id).unwrap_or_else(|| {
            let mapping = &profile[id];
            let message = wire::Mapping {
                id: self.mappings.assign(id),
                start: mapping.start,
                limit: mapping.limit,
                offset: mapping.offset,
                link_bias: mapping.link_bias,
                file: self.string(profile, mapping.file),
                build_id: self.string(profile, mapping.build_id),
                has_functions: mapping.symbolized.functions,
                has_filenames: mapping.symbolized.files,
                has_line_numbers: mapping.symbolized.lines,
                has_inline_frames: mapping.symbolized.inline_frames,
            };
            put_message(&mut self.batch, field::MAPPING, &message);
            message.id
        })
    }

    #[cold]
    fn location(&mut self, profile: &Profile, id: LocationId) -> EncodedVarint {
        let location = &profile[id];
        self.last_location += 1;
        let message = wire::Location {
            id: self.last_location.into(),
            mapping: location.mapping.map_or(0, |mapping| self.mapping(profile, mapping)),
            address: location.address,
            lines: (location.lines.iter())
                .map(|line| wire::Line {
                    function: self.function(profile, line.function),
                    line: line.line,
                    column: line.column,
                })
                .collect(),
            is_folded: location.folding == Folding::Folded,
        };
        put_message(&mut self.batch, field::LOCATION, &message);
        self.locations.memo(id, || EncodedVarint::new(self.last_location))
    }
}
