//! The names of rows, for the frames that are not simply a function.

use std::borrow::Cow;

use profpipe_stream::{Function, Line, Location, Profile};

use crate::Definition;

pub(crate) const UNKNOWN: &str = "<unknown>";

/// `mix app.c:7`, as far as that is known.
pub(crate) fn of_line<'p>(profile: &'p Profile, function: &Function, line: i64) -> Cow<'p, str> {
    let (name, file) = (&profile[function.shown_name()], &profile[function.file]);
    let gap = if name.is_empty() { "" } else { " " };
    match line {
        0 if file.is_empty() => name.into(),
        0 => format!("{name}{gap}{file}").into(),
        _ => format!("{name}{gap}{file}:{line}").into(),
    }
}

/// A function with its first line.
pub(crate) fn of_definition<'p>(profile: &'p Profile, function: &Function) -> Cow<'p, str> {
    let name = &profile[function.shown_name()];
    // The name of an anonymous function of JavaScript is its position already.
    if name.starts_with("(anonymous ") && name.contains(&profile[function.file]) {
        return name.into();
    }
    let file =
        if profile[function.start_file].is_empty() { function.file } else { function.start_file };
    of_line(profile, &Function { file, ..*function }, function.start_line)
}

/// The code of the object at `path` that has no name.
pub(crate) fn of_object(path: &str) -> Cow<'_, str> {
    match path.rsplit('/').next() {
        None | Some("") => UNKNOWN.into(),
        Some(file) => format!("[{file}]").into(),
    }
}

/// `libz.so.1+0x3a40`, with the address that objdump and addr2line use. If no tool has seen the file,
/// it is the offset there, and failing that the address as it was recorded.
pub(crate) fn of_address(profile: &Profile, location: &Location) -> Option<String> {
    let address = Some(location.address).filter(|&address| address != 0)?;
    let object = profile.object_of(location).rsplit('/').next().unwrap_or("");
    Some(match location.mapping.map(|id| profile[id]) {
        _ if object.is_empty() => format!("{address:#x}"),
        Some(mapping) if (mapping.start..mapping.limit).contains(&address) => {
            format!(
                "{object}+{:#x}",
                (address - mapping.start)
                    .wrapping_add(mapping.offset)
                    .wrapping_add(mapping.link_bias)
            )
        }
        _ => format!("{address:#x} in {object}"),
    })
}

/// Whether some report calls a row `text` in which it counts the frame `line` of `location`, or
/// with `None` the whole location.
pub fn is_row_of(text: &str, profile: &Profile, location: &Location, line: Option<&Line>) -> bool {
    let text = [" (inline)", " (partial-inline)"]
        .iter()
        .find_map(|it| text.strip_suffix(it))
        .unwrap_or(text);
    let address = text.contains("0x").then(|| of_address(profile, location)).flatten();
    let Some(line) = line else {
        let is_nameless = || {
            location.lines.iter().all(|it| profile[profile[it.function].shown_name()].is_empty())
        };
        return address.is_some_and(|it| it == text)
            || (text.ends_with([']', '>'])
                && is_nameless()
                && of_object(profile.object_of(location)) == text);
    };
    let function = &profile[line.function];
    let name = &profile[function.shown_name()];
    let text = address.and_then(|it| text.strip_prefix(&it)?.strip_prefix(' ')).unwrap_or(text);
    text.starts_with(name)
        && !text.is_empty()
        && (text == name
            || of_line(profile, function, line.line) == text
            || of_definition(profile, function) == text
            || Definition::in_report(profile, location, function).is_labelled(name, text))
}
