//! Comments in folded text, on which its reader and its writer must agree.

use profpipe_stream::Decimal;

/// Goes before a stack that would otherwise be read as a comment.
pub const COMMENT_ESCAPE: u8 = b'\\';

/// Splits a line into its stack and the count at its end.
#[inline]
pub fn split_count(line: &[u8]) -> Option<(&[u8], Decimal)> {
    let start = line.iter().rposition(u8::is_ascii_whitespace).map_or(0, |at| at + 1);
    Decimal::parse(&line[start..]).map(|count| (line[..start].trim_ascii_end(), count))
}

/// `# took 3` and `#took: 3` are comments. `#private 3` and `#private (a.js);f 3` are JavaScript.
#[inline]
pub fn is_comment(line: &[u8]) -> bool {
    let is_stack = |(stack, _): (&[u8], Decimal)| {
        let opens_name =
            stack.get(1).is_some_and(|&byte| !byte.is_ascii_whitespace() && byte != b'#');
        opens_name && (stack.contains(&b';') || !stack.iter().any(|byte| b" \t:=".contains(byte)))
    };
    line.starts_with(b"#") && !split_count(line).is_some_and(is_stack)
}

/// Whether a line of a stack must be written with [`COMMENT_ESCAPE`] before it. One that seems to
/// have that already gets another, so that every name reads back as it was.
#[inline]
pub fn needs_escape(line: &[u8]) -> bool {
    let escapes = line.iter().take_while(|&&byte| byte == COMMENT_ESCAPE).count();
    is_comment(line[escapes..].trim_ascii_start())
}

/// The line without the escape that its writer has added, if it has one.
#[inline]
pub fn unescaped(line: &[u8]) -> &[u8] {
    line.strip_prefix(&[COMMENT_ESCAPE]).filter(|rest| needs_escape(rest)).unwrap_or(line)
}
