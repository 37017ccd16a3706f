//! Takes a frame of generated JavaScript back to its source.

use profpipe_stream::{Function, Line, Profile};
use profpipe_symbols::{Original, SourceMap};

use crate::moonbit_closures::TopLevel;
use crate::{anonymous, position_of_anonymous};

/// Without the script's text, an entry this many lines below a function's head is taken to be its own.
const NEARBY_LINES: u32 = 1;
/// A generated line whose entries reach past this column is minified, and holds many statements.
const LONGEST_STATEMENT: u32 = 400;

/// The text of a script, as far as it is needed.
#[derive(Default)]
pub struct Script {
    /// Of each line that is not blank, its number and its indentation.
    indents: Vec<(u32, usize)>,
    top_level: TopLevel,
    /// The URL in its `sourceMappingURL` comment.
    pub map_url: Option<String>,
}

/// The URL in the `sourceMappingURL` comment of a script.
pub fn source_map_comment(text: &str) -> Option<&str> {
    let comment = text.rfind("# sourceMappingURL=").or_else(|| text.rfind("@ sourceMappingURL="));
    let at = comment.filter(|&at| text[..at].ends_with("//") || text[..at].ends_with("/*"))?;
    match text[at..].split_once('=')?.1 {
        // JSON that is not in base64 may have spaces.
        url if url.starts_with("data:") => {
            Some(url.lines().next()?.trim_end().trim_end_matches("*/").trim_end())
        }
        // With a quote after it, it is in a string.
        url => url.split_whitespace().next().filter(|url| !url.contains(['"', '\'', '`'])),
    }
}

impl Script {
    /// Reads a script.
    pub fn new(text: &str) -> Self {
        let indent =
            |(number, line): (u32, &str)| Some((number, line.find(|c: char| !c.is_whitespace())?));
        Self {
            indents: (1..).zip(text.lines()).filter_map(indent).collect(),
            top_level: TopLevel::new(text),
            map_url: source_map_comment(text).map(str::to_owned),
        }
    }

    /// The last line inside the function that begins on `head`, as indentation tells.
    fn last_line_inside(&self, head: u32) -> u32 {
        let Ok(at) = self.indents.binary_search_by_key(&head, |&(number, _)| number) else {
            return head.saturating_add(NEARBY_LINES);
        };
        let inside = self.indents[at + 1..].iter().take_while(|line| line.1 > self.indents[at].1);
        inside.last().map_or(head, |line| line.0)
    }

    /// Where a function begins. Some compilers map only statements, and then its first one stands in.
    fn definition(&self, map: &SourceMap, head: (u32, u32)) -> Option<Original> {
        let on_head = map.at_or_before(head).filter(|entry| entry.generated.0 == head.0);
        on_head.or_else(|| {
            map.at_or_after(head).filter(|entry| entry.generated.0 <= self.last_line_inside(head.0))
        })
    }

    /// The entry for a position that is not a function's head. V8's ticks have no column, so they
    /// tell nothing of a minified line.
    fn statement(map: &SourceMap, position: (u32, u32)) -> Option<Original> {
        let on_line = |entry: &Original| entry.generated.0 == position.0;
        let first = map.at_or_before(position).filter(on_line);
        let first = first.or_else(|| map.at_or_after(position).filter(on_line))?;
        let last = map.at_or_before((position.0, u32::MAX - 1)).filter(on_line);
        let is_minified = |last: &Original| {
            last.generated.1 > LONGEST_STATEMENT
                && (&last.file, last.line) != (&first.file, first.line)
        };
        (position.1 > 0 || !last.is_some_and(|last| is_minified(&last))).then_some(first)
    }

    /// `None` if the map knows nothing of the function.
    pub fn original(&self, map: &SourceMap, profile: &mut Profile, line: Line) -> Option<Line> {
        let function = profile[line.function];
        let name = &profile[function.name];
        let position = (u32::try_from(line.line).ok()?, u32::try_from(line.column).ok()?);
        let named_column =
            position_of_anonymous(name).and_then(|text| text.rsplit(':').next()?.parse().ok());
        let head = match u32::try_from(function.start_line).ok()? {
            start if start == 0 || start == position.0 => position,
            start => (start, named_column.or(function.start_column.try_into().ok()).unwrap_or(0)),
        };
        let is_anonymous = position_of_anonymous(name).is_some();
        let definition = if is_anonymous && head == (1, 1) {
            // The script itself, which a bundle makes of many files.
            let first = map.at_or_after(head).filter(|_| map.has_one_source())?;
            Original { line: 1, column: 1, ..first }
        } else {
            self.definition(map, head)?
        };
        let closure = self.top_level.closure(map, name, head.0, &definition);
        let head_line = match &closure {
            Some((_, line)) => Some(*line),
            None if definition.generated.0 == head.0 || head == (1, 1) => Some(definition.line),
            None => map.head_above(&definition, Some(name).filter(|_| !is_anonymous)),
        };
        let definition = Original { line: head_line.unwrap_or(definition.line), ..definition };
        let here = Some(position).filter(|&position| position != head);
        let here = here.and_then(|position| Self::statement(map, position));
        // Time with no line of its own must not seem to be that of the first statement.
        let (line, column) = match here.filter(|here| here.file == definition.file) {
            Some(here) => (here.line, here.column),
            None => head_line.map_or((0, 0), |line| (line, definition.column)),
        };

        // V8 points just past a function's name, or past the `=` after it. There a minifier's map has
        // the name that it had.
        let renamed = [0, 1].into_iter().find_map(|gap: u32| {
            let start = (head.0, head.1.checked_sub(name.encode_utf16().count() as u32 + gap)?);
            map.at_or_before(start)
                .filter(|entry| entry.generated == start && !entry.name.is_empty())
        });
        let name = match (closure, renamed) {
            (Some((symbol, _)), _) => symbol,
            _ if is_anonymous => {
                anonymous(&definition.file, definition.line.into(), definition.column.into())
            }
            (_, Some(entry)) if function.system_name == Default::default() => entry.name,
            _ => name.to_owned(),
        };
        let (name, file) = (profile.string(&name), profile.string(&definition.file));
        let function = profile.function(Function {
            name,
            file,
            start_line: definition.line.into(),
            ..function
        });
        Some(Line { function, line: line.into(), column: column.into() })
    }
}
