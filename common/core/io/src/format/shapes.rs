//! The signs of a format that take code to recognise.

/// The first byte of each field that a pprof profile may open with.
const PPROF_FIELD_TAGS: &[u8] = b"\x0a\x12\x1a\x22\x2a\x32\x38\x40\x48\x50\x5a\x60\x68\x6a\x70";

/// A profile opens with one of its fields, and soon has control bytes that text does not.
pub fn is_protobuf(head: &[u8]) -> bool {
    let is_control = |byte: &&u8| matches!(byte, 0..=8 | 14..=26);
    head.first().is_some_and(|tag| PPROF_FIELD_TAGS.contains(tag))
        && head.iter().take(48).filter(is_control).count() >= 4
}

/// The digit is the level of compression. The mark of a block, or of the end, follows it.
pub fn is_bzip2(head: &[u8]) -> bool {
    matches!(head, [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
        if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P"))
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

/// Much text has lines that end in a number, so some line must also have a stack's look.
pub fn is_folded(lines: &Lines<'_>) -> bool {
    fn stack_of(line: &str) -> Option<&str> {
        let is_padded = line.starts_with(' ') || line.contains("   ");
        let (stack, count) = line.trim_end().rsplit_once(' ')?;
        (!is_padded && is_decimal(count)).then_some(stack)
    }
    let is_name = |stack: &str| !stack.contains(' ') && !is_decimal(stack);
    let mut stacks = lines.lines.iter().map(|line| stack_of(line));
    lines.mostly(|line| stack_of(line).is_some())
        && (stacks.clone().flatten().any(|stack| stack.contains(';'))
            || stacks.all(|stack| stack.is_some_and(is_name)))
}

pub fn is_dtrace(lines: &Lines<'_>) -> bool {
    let is_count = |line: &str| line.trim().parse::<u64>().is_ok();
    let is_frame = |line: &str| line.starts_with([' ', '\t']) && line.contains('`');
    lines.lines.iter().any(|line| is_frame(line)) && lines.mostly(|it| is_frame(it) || is_count(it))
}

/// Perl has `my $` too, so a line must have a word that it lacks, or be typical of short scripts.
pub fn is_raku(lines: &Lines<'_>) -> bool {
    const OPENINGS: [&str; 8] =
        ["say ", "multi ", "unit ", "grammar ", "sub MAIN", "for ^", "has $.", "has $!"];
    let is_raku = |line: &str| {
        OPENINGS.iter().any(|opening| line.starts_with(opening))
            || line.contains(".say")
            || line.contains("; say ")
            || line.contains(" -> $")
            || line.starts_with("sub ") && line.contains("($") && line.contains('{')
    };
    !lines.text.contains("use strict") && lines.lines.iter().any(|line| is_raku(line.trim_start()))
}

/// The lines that `head` opens with, without blank ones and comments.
fn first_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let lines = head.split(|&byte| byte == b'\n' || byte == b'\r').map(<[u8]>::trim_ascii);
    lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"))
}

fn has(line: &[u8], text: &str) -> bool {
    memchr::memmem::find(line, text.as_bytes()).is_some()
}

pub fn has_tagged_spans(head: &[u8]) -> bool {
    has(head, "profpipe-spans\tbegin\t")
}

pub fn declares_raku(head: &[u8]) -> bool {
    let first = head.split(|&byte| byte == b'\n').next().unwrap_or(head);
    first.starts_with(b"#!") && (has(first, "raku") || has(first, "perl6"))
        || first_lines(head).next().is_some_and(|line| line.starts_with(b"use v6"))
}

/// Whether one of the `key: value` lines that `head` opens with has this key.
fn has_header_key(head: &[u8], wanted: &str) -> bool {
    let is_key = |key: &&[u8]| key.iter().all(|&byte| byte.is_ascii_lowercase() || byte == b'_');
    // Xdebug puts a banner before each run that it appends.
    let lines = first_lines(head).skip_while(|line| line.starts_with(b"===="));
    let keys = lines.map_while(|line| Some(&line[..memchr::memchr(b':', line)?]));
    keys.take_while(is_key).any(|key| key == wanted.as_bytes())
}

pub fn is_callgrind(head: &[u8]) -> bool {
    has_header_key(head, "events") && first_lines(head).any(|line| line.starts_with(b"fn="))
}

pub fn is_massif(head: &[u8]) -> bool {
    head.starts_with(b"desc:") && has_header_key(head, "time_unit")
}

/// A map's entry that goes on after its first line.
pub fn is_bpftrace(head: &[u8]) -> bool {
    let mut lines = first_lines(head);
    lines.any(|line| line.starts_with(b"@") && (line.ends_with(b"[") || line.ends_with(b",")))
        && lines.any(|line| line.starts_with(b"]:") || line.starts_with(b","))
}

/// The words 0 and 3, of either size and byte order.
pub fn is_cpu_profile(head: &[u8]) -> bool {
    let (small, large) = (3_u32, 3_u64);
    let threes: [&[u8]; 4] =
        [&small.to_le_bytes(), &small.to_be_bytes(), &large.to_le_bytes(), &large.to_be_bytes()];
    threes.iter().any(|three| {
        head.strip_prefix(&[0; 8][..three.len()]).is_some_and(|it| it.starts_with(three))
    })
}

pub fn is_go_count(head: &[u8]) -> bool {
    let first = first_lines(head).next().unwrap_or(head);
    let mut words = first.split(|&byte| byte == b' ').skip(1);
    words.next() == Some(b"profile:") && words.next() == Some(b"total")
}

/// A dictionary in Python's marshal format, whose first key is a tuple of three.
pub fn is_cprofile(head: &[u8]) -> bool {
    const IS_SHARED: u8 = 0x80;
    matches!(*head, [dictionary, tuple, 3, ..]
        if dictionary & !IS_SHARED == b'{' && b"()".contains(&(tuple & !IS_SHARED)))
}

/// `v VERSION FORMAT`, and then the program.
pub fn is_heaptrack(head: &[u8]) -> bool {
    let mut lines = first_lines(head);
    let versions = lines.next().and_then(|line| line.strip_prefix(b"v "));
    versions.is_some_and(|it| {
        it.len() >= 5 && it.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b' ')
    }) && lines.next().is_some_and(|line| matches!(line, [b'X' | b'x' | b'I', b' ', ..]))
}
