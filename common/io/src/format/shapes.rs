//! The signs of a format that take code to recognise.

/// The first byte of each field that a pprof profile may open with.
const PPROF_FIELD_TAGS: &[u8] = b"\x0a\x12\x1a\x22\x2a\x32\x38\x40\x48\x50\x5a\x60\x68\x6a\x70";

/// A profile opens with one of its fields, and soon has control bytes that text does not.
pub fn is_protobuf(head: &[u8]) -> bool {
    let is_control = |byte: &&u8| matches!(byte, 0..=8 | 14..=26);
    head.first().is_some_and(|tag| PPROF_FIELD_TAGS.contains(tag))
        && head.iter().take(48).filter(is_control).count() >= 4
}

pub fn is_json(head: &[u8]) -> bool {
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{' | b'['))
    )
}

/// MoarVM's JSON opens with a long table of names by id.
pub fn is_moarvm_json(head: &[u8]) -> bool {
    matches!(head, [b'[', b'{', b'"', b'0'..=b'9', ..])
}

/// The ASCII characters of `head`. Dropping zeros and the byte order mark also serves for UTF-16.
pub fn ascii_of(head: &[u8]) -> String {
    head.iter().filter(|byte| (1..0x80).contains(*byte)).map(|&byte| char::from(byte)).collect()
}

/// The beginning of a text.
pub struct Lines<'a> {
    text: &'a str,
    /// Its whole lines, without blank ones and comments.
    lines: Vec<&'a str>,
}

impl<'a> Lines<'a> {
    pub fn of(text: &'a str) -> Self {
        let whole_lines = text.rsplit_once('\n').map_or(text, |(whole, _)| whole);
        let has_content = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
        Self { text, lines: whole_lines.lines().filter(has_content).collect() }
    }

    fn mostly(&self, test: impl Fn(&str) -> bool) -> bool {
        2 * self.lines.iter().filter(|line| test(line)).count() > self.lines.len()
    }
}

fn is_decimal(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit()) && word.parse::<f64>().is_ok()
}

pub fn is_perf_script(lines: &Lines<'_>) -> bool {
    let is_time = |word: &str| word.contains('.') && word.strip_suffix(':').is_some_and(is_decimal);
    lines.text.starts_with("# ========")
        || lines.mostly(|line| {
            let mut words = line.split_whitespace();
            let is_frame = line.starts_with(['\t', ' '])
                && words.next().is_some_and(|word| u64::from_str_radix(word, 16).is_ok());
            is_frame || words.any(is_time)
        })
}

pub fn is_moarvm_html(lines: &Lines<'_>) -> bool {
    lines.text.contains("MoarVM") && lines.text.contains("<html")
}

pub fn is_span_list(lines: &Lines<'_>) -> bool {
    lines.mostly(|line| {
        line.rsplit_once('\t').is_some_and(|(label, time)| !label.contains(';') && is_decimal(time))
    })
}

pub fn is_folded(lines: &Lines<'_>) -> bool {
    lines.mostly(|line| {
        let is_padded = line.starts_with(' ') || line.contains("   ");
        !is_padded && line.trim_end().rsplit_once(' ').is_some_and(|(_, count)| is_decimal(count))
    })
}
