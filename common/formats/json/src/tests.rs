//! The parser against serde_json, and the places where it differs on purpose.

use std::io::{self, Cursor, Read};

use fastrand::Rng;
use profpipe_io::{Arrival, Input, Result};
use serde_json::Value;

use crate::{Json, Kind};

/// Gives a random number of bytes on each read, so that tokens are split at every place.
struct Trickle {
    bytes: Cursor<Vec<u8>>,
    random: Rng,
    most: usize,
}

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.random.usize(1..=self.most).min(buffer.len());
        self.bytes.read(&mut buffer[..len])
    }
}

/// Reads of a few bytes take the slow paths, and long ones the fast paths.
const READ_SIZES: [usize; 2] = [5, 1 << 16];

fn parser(text: impl AsRef<[u8]>, most: usize) -> Json {
    let bytes = text.as_ref().to_vec();
    let random = Rng::with_seed(bytes.len() as u64);
    let bytes = Box::new(Trickle { bytes: Cursor::new(bytes), random, most });
    let input = Input { name: "test".to_owned(), arrival: Arrival::Stored, bytes };
    Json::new(input.verbatim_text().unwrap())
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn random_string(random: &mut Rng) -> String {
    const PIECES: [&str; 20] = [
        "a",
        "a longer run of plain text",
        "[",
        "]",
        "{",
        "}",
        ",",
        ":",
        "\u{e9}",
        "\u{1f600}",
        r#"\""#,
        r"\\",
        r"\/",
        r"\b",
        r"\f",
        r"\n\r\t",
        r"\u0000",
        r"\u00E9",
        r"\u20ac",
        r"\ud83d\ude00",
    ];
    let pieces: String = (0..random.usize(..6)).map(|_| pick(random, &PIECES)).collect();
    format!("\"{pieces}\"")
}

/// It is small and has at most three decimals, so that serde_json's float holds it well enough.
fn random_number(random: &mut Rng) -> String {
    let sign = pick(random, &["", "", "-"]);
    let whole = random.u32(..) >> random.u32(..32);
    let rest = pick(random, &["", "", ".5", ".025", "e2", "E+1", "e-3", ".75e-1"]);
    format!("{sign}{whole}{rest}")
}

fn random_document(random: &mut Rng, depth: usize) -> String {
    let space = |random: &mut Rng| pick(random, &["", "", "", " ", "\r\n\t"]);
    let members = 0..random.usize(..5);
    let value = match random.u8(..if depth == 0 { 3 } else { 6 }) {
        0 => random_string(random),
        1 => random_number(random),
        2 => pick(random, &["null", "true", "false"]).to_owned(),
        3 => {
            let elements: Vec<String> =
                members.map(|_| random_document(random, depth - 1)).collect();
            format!("[{}{}]", elements.join(","), space(random))
        }
        _ => {
            let member = |_| {
                let key = [space(random), &random_string(random), space(random)].concat();
                format!("{key}:{}", random_document(random, depth - 1))
            };
            format!("{{{}{}}}", members.map(member).collect::<Vec<_>>().join(","), space(random))
        }
    };
    [space(random), &value, space(random)].concat()
}

/// Reads a value with its numbers in thousandths. Booleans can only be skipped, and become null.
fn read_value(json: &mut Json) -> Result<Value> {
    Ok(match json.next_kind()? {
        Some(Kind::String) => json.string()?.into(),
        Some(Kind::Number) => json.scaled(3)?.into(),
        Some(Kind::Array) => json.list(read_value)?.into(),
        Some(Kind::Object) => {
            let mut object = serde_json::Map::new();
            json.object()?;
            while let Some(key) = json.key()? {
                object.insert(String::from_utf8(key.to_vec()).unwrap(), read_value(json)?);
            }
            object.into()
        }
        _ => json.skip().map(|()| Value::Null)?,
    })
}

/// Brings serde_json's value into the form of [`read_value`].
fn comparable(value: Value) -> Value {
    match value {
        Value::Bool(_) => Value::Null,
        Value::Number(number) => ((number.as_f64().unwrap() * 1000.0).round() as i64).into(),
        Value::Array(elements) => elements.into_iter().map(comparable).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, value)| (key, comparable(value))).collect()
        }
        other => other,
    }
}

#[test]
fn random_documents_read_as_in_serde_json() {
    for seed in 0..400 {
        let text = random_document(&mut Rng::with_seed(seed), 4);
        let expected = comparable(serde_json::from_str(&text).unwrap());
        for most in READ_SIZES {
            let mut json = parser(&text, most);
            assert_eq!(read_value(&mut json).unwrap(), expected, "{text}");
            assert_eq!(json.next_kind().unwrap(), None, "{text}");

            let mut json = parser(format!("{text} 42"), most);
            json.skip().unwrap();
            assert_eq!(json.integer().unwrap(), 42, "{text}");
        }
    }
}

#[test]
fn a_document_that_is_cut_short_is_refused_as_in_serde_json() {
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let text = format!("[{}]", random_document(random, 3));
        let cut = &text.as_bytes()[..random.usize(1..text.len())];
        assert!(serde_json::from_slice::<Value>(cut).is_err());
        for most in READ_SIZES {
            assert!(read_value(&mut parser(cut, most)).is_err(), "{text}");
            assert!(parser(cut, most).skip().is_err(), "{text}");
        }
    }
}

#[test]
fn long_arrays_of_naturals_read_as_in_serde_json() {
    const WIDTH: usize = 7;
    for (seed, rows, most) in [(0, 0, 5), (1, 30, 5), (2, 1500, 300), (3, 1500, 1 << 16)] {
        let random = &mut Rng::with_seed(seed);
        let number = |_| {
            let bits = if random.u8(..10) == 0 { 63 } else { 30 };
            let number = random.u64(..1 << bits) >> random.u32(..bits);
            format!("{number}{}", pick(random, &["", "", "", "", "", "\n", " "]))
        };
        let text = format!("[{}]", (0..rows * WIDTH).map(number).collect::<Vec<_>>().join(","));
        let mut numbers = Vec::new();
        let take = |batch: &[u64]| {
            assert_eq!(batch.len() % WIDTH, 0);
            numbers.extend_from_slice(batch);
            Ok(())
        };
        parser(&text, most).naturals("nodes", WIDTH, take).unwrap();
        assert_eq!(numbers, serde_json::from_str::<Vec<u64>>(&text).unwrap());
    }
}

#[test]
fn numbers_are_exact_and_may_be_strings() {
    for (text, decimals, value) in [
        ("9007199254740993", 0, 9_007_199_254_740_993),
        ("1700000000000000.123", 3, 1_700_000_000_000_000_123),
        ("-9223372036854775807", 0, -i64::MAX),
        ("1.2346", 3, 1235),
        (r#"" 12.5 ""#, 1, 125),
    ] {
        for most in READ_SIZES {
            assert_eq!(parser(format!("{text},"), most).scaled(decimals).unwrap(), value, "{text}");
        }
    }
}

/// serde_json refuses all of these.
#[test]
fn what_real_producers_write_is_accepted() {
    for (text, string) in [(&br#""a\ud83db""#[..], "a\u{fffd}b"), (b"\"a\xffb\"", r"a\xffb")] {
        assert_eq!(parser(text, 5).string().unwrap(), string);
    }
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for text in ["NaN", "-Infinity", &deep] {
        let mut json = parser(text, 1 << 16);
        json.skip().unwrap();
        assert_eq!(json.next_kind().unwrap(), None);
    }
}

#[test]
fn an_error_says_what_is_wrong() {
    for (text, words) in [
        ("[1 2]", "expected `,` or `]`, found `2]`"),
        ("[1,]", "expected a value"),
        (r#"{"a" 1}"#, "expected `:`"),
        ("{1:2}", "expected a string"),
        (r#""\x""#, "an escape that JSON does not have"),
        (r#""\u12g4""#, "four hexadecimal digits"),
        ("1e30", "does not fit in 64 bits"),
        ("[\n1,\nnope]", "line 3"),
    ] {
        let message = read_value(&mut parser(text, 1 << 16)).unwrap_err().to_string();
        assert!(message.contains(words), "{text}: {message}");
    }
}
