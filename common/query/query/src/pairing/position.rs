//! Finds the source position in a name that has one, as those of anonymous functions do.

use profpipe_v8::position_of_anonymous;

/// A name taken apart around the position in it.
#[derive(Debug, PartialEq, Eq)]
pub struct PositionedName<'a> {
    /// The text before and after the position.
    pub around: (&'a str, &'a str),
    /// It is empty if the name has only a line.
    pub file: &'a str,
    /// The line and the column. Each is 0 if the name has none.
    pub place: (u64, u64),
}

/// Splits `FILE:LINE:COLUMN`, of which the numbers may be missing.
fn split_numbers(position: &str) -> (&str, (u64, u64)) {
    fn last_number(text: &str) -> Option<(&str, u64)> {
        let (rest, number) = text.rsplit_once(':')?;
        Some((rest, number.parse().ok()?))
    }
    let Some((rest, last)) = last_number(position) else { return (position, (0, 0)) };
    last_number(rest).map_or((rest, (last, 0)), |(file, line)| (file, (line, last)))
}

impl<'a> PositionedName<'a> {
    /// `None` if the readable `name` has no position. The tests show each form that is known.
    pub fn parse(name: &'a str) -> Option<Self> {
        if let Some(position) =
            position_of_anonymous(name).filter(|&text| !text.starts_with("namespace)"))
        {
            let (file, place) = split_numbers(position);
            return Some(Self { around: ("(anonymous ", ")"), file, place });
        }
        if let Some(position) = name.strip_prefix("(block ").and_then(|it| it.strip_suffix(')')) {
            let (file, place) = split_numbers(position);
            return Some(Self { around: ("(block ", ")"), file, place });
        }
        Self::moonbit(name).or_else(|| Self::clang(name)).or_else(|| Self::trailing(name))
    }

    fn moonbit(name: &'a str) -> Option<Self> {
        let (before, rest) = name.split_once(".anonymous[")?;
        let (numbers, after) = rest.split_once(']')?;
        // The last number is the line, or else the uuid, which grows through the file too.
        let line = numbers.rsplit_once('=')?.1.parse().ok()?;
        Some(Self { around: (before, after), file: "", place: (line, 0) })
    }

    fn clang(name: &'a str) -> Option<Self> {
        let (before, rest) = name.split_once("(lambda at ")?;
        let (position, after) = rest.split_once(')')?;
        let (file, place) = split_numbers(position);
        Some(Self { around: (before, after), file, place })
    }

    /// A name that ends in `FILE:LINE`, as in perf maps and in the profiles of scripting languages.
    fn trailing(name: &'a str) -> Option<Self> {
        let (text, after) = name.strip_suffix(')').map_or((name, ""), |text| (text, ")"));
        let (text, place) = split_numbers(text);
        let space = if after.is_empty() {
            text.find(" /").or_else(|| text.rfind(' '))?
        } else {
            text.find(" (")? + 1
        };
        let (before, file) = text.split_at(space + 1);
        let is_position = place.0 > 0 && file.contains(['.', '/']);
        is_position.then_some(Self { around: (before, after), file, place })
    }
}

#[cfg(test)]
mod tests {
    use super::PositionedName;

    #[test]
    fn each_runtime_has_its_own_way_to_write_a_position() {
        for (name, expected) in [
            ("(anonymous /my app/a.js:3:17)", Some(("/my app/a.js", (3, 17)))),
            ("(anonymous /a.js)", Some(("/a.js", (0, 0)))),
            ("(block lib/A.rakumod:7)", Some(("lib/A.rakumod", (7, 0)))),
            ("JS:* /my app/a.js:3:17", Some(("/my app/a.js", (3, 17)))),
            ("JS:*parse file:///a.mjs:3:17", Some(("file:///a.mjs", (3, 17)))),
            ("<lambda> (app/a.py:12)", Some(("app/a.py", (12, 0)))),
            ("run<(lambda at /a.cc:4:9)>", Some(("/a.cc", (4, 9)))),
            ("@a.f.anonymous[uuid=7,line=30]", Some(("", (30, 0)))),
            ("(anonymous namespace)::f(int)", None),
            ("main::{closure#0}", None),
            ("worker thread:12", None),
        ] {
            let found = PositionedName::parse(name).map(|found| (found.file, found.place));
            assert_eq!(found, expected, "{name}");
        }
    }
}
