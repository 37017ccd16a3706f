//! What holds for every profile.

use std::io::{Cursor, Read};

use profpipe_stream::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::property_config;
use crate::support::proto::{Pprof, gzip};

type AnyLine = (String, String, String, i64, i64, i64);
type AnyFrame = (Option<(u64, u64, u64, String, String, [bool; 4])>, u64, Vec<AnyLine>, bool);
type AnyLabel = (String, Result<String, (i64, String)>);
/// A sample with every id spelled out.
type AnySample = (Vec<AnyFrame>, [i64; 2], Vec<AnyLabel>);

fn text() -> impl Strategy<Value = String> {
    prop_oneof!["[ab]{0,2}", ".{0,6}"]
}

fn samples() -> impl Strategy<Value = Vec<AnySample>> {
    let line = (text(), text(), text(), any::<i64>(), any::<i64>(), 0..9_i64);
    let mapping = (any::<u64>(), any::<u64>(), any::<u64>(), text(), text(), any::<[bool; 4]>());
    let frame = (proptest::option::of(mapping), any::<u64>(), vec(line, 0..3), any::<bool>());
    let label = (text(), proptest::result::maybe_ok(".{1,4}", (any::<i64>(), text())));
    vec((vec(frame, 0..4), any::<[i64; 2]>(), vec(label, 0..3)), 0..4)
}

fn header() -> impl Strategy<Value = Header> {
    let outcome = prop_oneof![
        any::<i32>().prop_map(Outcome::Exited),
        (1..64).prop_map(Outcome::Signaled),
        text().prop_map(Outcome::Trapped),
        Just(Outcome::Interrupted),
        Just(Outcome::Stopped),
    ];
    let parts = (
        any::<[i64; 2]>(),
        0..1_i64 << 60,
        vec(text(), 0..3),
        text(),
        proptest::option::of(outcome),
    );
    parts.prop_map(|([period, time_nanos], duration_nanos, comments, doc_url, outcome)| Header {
        default_sample_type: "samples".to_owned(),
        period_type: Some(ValueType::cpu()),
        period,
        time_nanos,
        duration_nanos,
        comments,
        doc_url,
        outcome,
        ..Header::new([ValueType::samples(), ValueType::cpu()])
    })
}

fn write(header: &Header, samples: &[AnySample]) -> Vec<u8> {
    let p = &mut Profile::new(header.clone());
    let mut writer = Writer::start(Vec::new()).unwrap();
    for (frames, values, labels) in samples {
        let mut sample = Sample { values: values.to_vec(), ..Sample::default() };
        for (mapping, address, lines, folded) in frames {
            let folding = if *folded { Folding::Folded } else { Folding::Unique };
            let mut location = Location { address: *address, folding, ..Location::default() };
            if let Some((
                start,
                limit,
                offset,
                file,
                id,
                [functions, files, lines, inline_frames],
            )) = mapping.clone()
            {
                let symbolized = Symbolized { functions, files, lines, inline_frames };
                let (file, build_id) = (p.string(&file), p.string(&id));
                location.mapping = Some(p.mapping(Mapping {
                    start,
                    limit,
                    offset,
                    link_bias: 0,
                    file,
                    build_id,
                    symbolized,
                }));
            }
            for (name, system_name, file, start_line, line, column) in lines.clone() {
                let [name, system_name, file] = [name, system_name, file].map(|s| p.string(&s));
                let function = p.function(Function {
                    name,
                    system_name,
                    file,
                    start_line,
                    ..Function::default()
                });
                location.lines.push(Line { function, line, column });
            }
            sample.stack.push(p.location(location));
        }
        for (key, value) in labels {
            sample.labels.push(match value {
                Ok(text) => Label::text(p.string(key), p.string(text)),
                Err((number, unit)) => Label::number(p.string(key), *number, p.string(unit)),
            });
        }
        writer.sample(p, &sample).unwrap();
    }
    writer.finish(p).unwrap()
}

fn read(input: impl Read + Send + 'static) -> (Header, Vec<AnySample>) {
    let (p, samples) = read_all(input).unwrap();
    let text = |id: StringId| p[id].to_owned();
    let line = |line: &Line| {
        let f = p[line.function];
        (text(f.name), text(f.system_name), text(f.file), f.start_line, line.line, line.column)
    };
    let mapping = |id: MappingId| {
        let Mapping { start, limit, offset, file, build_id, symbolized: s, .. } = p[id];
        (
            start,
            limit,
            offset,
            text(file),
            text(build_id),
            [s.functions, s.files, s.lines, s.inline_frames],
        )
    };
    let frame = |&id: &LocationId| {
        let l = &p[id];
        (
            l.mapping.map(mapping),
            l.address,
            l.lines.iter().map(line).collect(),
            l.folding == Folding::Folded,
        )
    };
    let label = |label: &Label| match label.value {
        LabelValue::Text(value) => (text(label.key), Ok(text(value))),
        LabelValue::Number { value, unit } => (text(label.key), Err((value, text(unit)))),
    };
    let sample = |s: &Sample| {
        (
            s.stack.iter().map(frame).collect(),
            [s.values[0], s.values[1]],
            s.labels.iter().map(label).collect(),
        )
    };
    (p.header.clone(), samples.iter().map(sample).collect())
}

/// Gives its bytes a few at a time, as a slow pipe does.
struct Trickle(Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = buffer.len().min(self.1);
        self.0.read(&mut buffer[..len])
    }
}

/// Plain, one gzip member, a member for every few bytes, or gzipped twice.
fn pack(bytes: Vec<u8>, how: usize) -> Vec<u8> {
    match how {
        0 => bytes,
        1 => gzip(&bytes),
        2 => gzip(&gzip(&bytes)),
        size => bytes.chunks(size * 13).flat_map(gzip).collect(),
    }
}

proptest! {
    #![proptest_config(property_config(64))]

    #[test]
    fn write_then_read_loses_nothing(header in header(), samples in samples(), how in 0..6_usize, pace in 1..99_usize) {
        let bytes = pack(write(&header, &samples), how);
        prop_assert_eq!(read(Trickle(Cursor::new(bytes), pace)), (header, samples));
    }

    #[test]
    fn a_stream_cut_at_any_byte_is_refused(header in header(), samples in samples(), how in 0..2_usize) {
        let bytes = pack(write(&header, &samples[..samples.len().min(2)]), how);
        for len in 0..bytes.len() {
            prop_assert!(read_all(Cursor::new(bytes[..len].to_vec())).is_err(), "cut at {}", len);
            let joined = [&bytes[..len], &bytes].concat();
            prop_assert!(len == 0 || read_all(Cursor::new(joined)).is_err(), "cut at {} and joined", len);
        }
    }

    #[test]
    fn streams_in_a_row_are_their_sum(parts in vec((header(), samples(), 0..2_usize), 1..4)) {
        let bytes: Vec<u8> = parts.iter().flat_map(|(h, s, how)| pack(write(h, s), *how)).collect();
        let (header, samples) = read(Cursor::new(bytes));
        prop_assert_eq!(samples, parts.iter().flat_map(|part| part.1.clone()).collect::<Vec<_>>());
        prop_assert_eq!(header.duration_nanos, parts.iter().map(|p| p.0.duration_nanos).sum::<i64>());
        prop_assert_eq!(header.period, parts.iter().map(|p| p.0.period).max().unwrap());
        let failed = |header: &Header| header.outcome.as_ref().is_some_and(Outcome::failed);
        prop_assert_eq!(failed(&header), parts.iter().any(|part| failed(&part.0)));
    }

    #[test]
    fn foreign_profiles_and_streams_in_a_row_are_their_sum(
        parts in vec((vec(("[a-d]", 1..99_i64), 1..4), any::<bool>(), 0..2_usize), 1..5),
        pace in 1..400_usize,
    ) {
        let (mut bytes, mut plain_foreign_before) = (Vec::new(), false);
        for (stacks, is_stream, how) in &parts {
            let add = |p: Pprof, (name, value): &(String, i64)| p.sample(name, &[1, *value], "");
            let foreign = stacks.iter().fold(Pprof::new("samples/count cpu/nanoseconds"), add).finish();
            let (header, samples) = read(Cursor::new(foreign.clone()));
            // Only two plain foreign profiles have nothing between them to tell them apart by.
            let how = if plain_foreign_before && !is_stream { 1 } else { *how };
            plain_foreign_before = !is_stream && how == 0;
            bytes.extend(pack(if *is_stream { write(&header, &samples) } else { foreign }, how));
        }
        let samples = read(Trickle(Cursor::new(bytes), pace)).1;
        let found: Vec<_> = samples.iter().map(|s| (s.0[0].2[0].0.clone(), s.1[1])).collect();
        prop_assert_eq!(found, parts.iter().flat_map(|part| part.0.clone()).collect::<Vec<_>>());
    }

    #[test]
    fn damaged_bytes_never_panic(samples in samples(), flips in vec((any::<usize>(), any::<u8>()), 1..4), skip in 0..2_usize) {
        let header = Header::new([ValueType::samples(), ValueType::cpu()]);
        let mut bytes = write(&header, &samples).split_off(skip * 5);
        for (at, byte) in flips {
            let len = bytes.len();
            bytes[at % len] = byte;
        }
        if let Ok((profile, samples)) = read_all(Cursor::new(bytes)) {
            prop_assert!(samples.iter().all(|s| s.values.len() == profile.header.sample_types.len()));
        }
    }
}
