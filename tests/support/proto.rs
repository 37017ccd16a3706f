//! Writes pprof as another producer would, with no code of ours: samples first, strings last.

use std::io::Write;

fn varint(mut value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
    out
}

pub fn number(field: u64, value: i64) -> Vec<u8> {
    [varint(field << 3), varint(value as u64)].concat()
}

pub fn bytes(field: u64, payload: &[u8]) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(payload.len() as u64), payload].concat()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A profile in the making.
#[derive(Default)]
pub struct Pprof {
    records: Vec<u8>,
    strings: Vec<String>,
    frames: Vec<String>,
    mappings: Vec<String>,
    ids: i64,
}

impl Pprof {
    /// `types` is like `samples/count cpu/nanoseconds`.
    pub fn new(types: &str) -> Self {
        let mut profile = Self { strings: vec![String::new()], ..Self::default() };
        for (name, unit) in types.split(' ').map(|column| column.split_once('/').unwrap()) {
            let column = [number(1, profile.string(name)), number(2, profile.string(unit))];
            profile.records.extend(bytes(1, &column.concat()));
        }
        profile
    }

    /// A profile of `samples/count`, from lines like `main;parse 3`.
    pub fn folded(lines: &str) -> Vec<u8> {
        let add = |profile: Self, line: &str| {
            let (stack, count) = line.rsplit_once(' ').unwrap();
            profile.sample(stack, &[count.parse().unwrap()], "")
        };
        lines.lines().fold(Self::new("samples/count"), add).finish()
    }

    fn string(&mut self, text: &str) -> i64 {
        if !self.strings.iter().any(|known| known == text) {
            self.strings.push(text.to_owned());
        }
        self.strings.iter().position(|known| known == text).unwrap() as i64
    }

    /// A frame is `name`, `name#file:line`, or `outer^inlined`, with `%binary` after it if wanted.
    fn location(&mut self, frame: &str) -> i64 {
        if let Some(index) = self.frames.iter().position(|known| known == frame) {
            return index as i64 + 1;
        }
        self.frames.push(frame.to_owned());
        let id = self.frames.len() as i64;
        let mut location = [number(1, id), number(3, 0x1000 + id)].concat();
        let (lines, binary) = frame.split_once('%').unwrap_or((frame, ""));
        if !binary.is_empty() {
            if !self.mappings.iter().any(|known| known == binary) {
                self.mappings.push(binary.to_owned());
                let mapping =
                    [number(1, self.mappings.len() as i64), number(5, self.string(binary))];
                self.records.extend(bytes(3, &mapping.concat()));
            }
            let index = self.mappings.iter().position(|known| known == binary).unwrap();
            location.extend(number(2, index as i64 + 1));
        }
        for line in lines.rsplit('^').filter(|line| !line.is_empty()) {
            let (name, place) = line.split_once('#').unwrap_or((line, ":0"));
            let (file, line) = place.rsplit_once(':').unwrap();
            self.ids += 1;
            let function =
                [number(1, self.ids), number(2, self.string(name)), number(4, self.string(file))];
            self.records.extend(bytes(5, &function.concat()));
            location.extend(bytes(
                4,
                &[number(1, self.ids), number(2, line.parse().unwrap())].concat(),
            ));
        }
        self.records.extend(bytes(4, &location));
        id
    }

    /// `stack` is root first. `labels` is like `pid=7 size:4096:bytes`.
    pub fn sample(mut self, stack: &str, values: &[i64], labels: &str) -> Self {
        let frames = stack.rsplit(';').filter(|frame| !frame.is_empty());
        let mut sample: Vec<u8> =
            frames.flat_map(|frame| number(1, self.location(frame))).collect();
        sample.extend(values.iter().flat_map(|&value| number(2, value)));
        for label in labels.split_whitespace() {
            let fields = if let Some((key, text)) = label.split_once('=') {
                vec![number(1, self.string(key)), number(2, self.string(text))]
            } else {
                let parts: Vec<_> = label.split(':').collect();
                let (key, unit) = (self.string(parts[0]), self.string(parts[2]));
                vec![number(1, key), number(3, parts[1].parse().unwrap()), number(4, unit)]
            };
            sample.extend(bytes(3, &fields.concat()));
        }
        self.records.extend(bytes(2, &sample));
        self
    }

    /// Sets a field of the profile that is an index into the strings.
    pub fn text(mut self, field: u64, text: &str) -> Self {
        let index = self.string(text);
        self.number(field, index)
    }

    pub fn number(mut self, field: u64, value: i64) -> Self {
        self.records.extend(number(field, value));
        self
    }

    pub fn finish(self) -> Vec<u8> {
        let strings = self.strings.iter().flat_map(|text| bytes(6, text.as_bytes()));
        self.records.into_iter().chain(strings).collect()
    }
}
