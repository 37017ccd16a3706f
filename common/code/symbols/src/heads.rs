//! Finds the head of a function in its source, from one of its statements, by indentation.

/// The words of `line` that a list of parameters follows, without their underscores, which a
/// mangled name may double.
fn declared_names(line: &str) -> impl Iterator<Item = String> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let before_bracket =
        line.match_indices(['(', '[', '<', '{']).map(|(at, _)| line[..at].trim_end());
    let words =
        before_bracket.map(move |text| text.rsplit(|c| !is_word(c)).next().unwrap_or_default());
    words.map(|word| word.replace('_', "")).filter(|word| !word.is_empty())
}

/// Whether `line` seems to declare the function `name`, which may be mangled, or is `None` for a
/// function with no name.
fn declares(line: &str, name: Option<&str>) -> bool {
    const STATEMENTS: [&str; 7] = ["if", "for", "while", "match", "loop", "else", "try"];
    let first = line.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty());
    let is_closure = ["=>", "fn(", "fn (", "function"].iter().any(|it| line.contains(it));
    let Some(name) = name.map(|name| name.replace('_', "")) else { return is_closure };
    !first.is_some_and(|first| STATEMENTS.contains(&first))
        && declared_names(line).any(|word| word != "fn" && name.contains(&word))
}

/// The line, from 1, on which the function that has the line `statement` begins.
pub(crate) fn head_above(text: &str, statement: u32, name: Option<&str>) -> Option<u32> {
    let indent = |line: &str| line.find(|c: char| !c.is_whitespace());
    let lines: Vec<&str> = text.lines().take(statement as usize).collect();
    let own = *lines.get((statement as usize).checked_sub(1)?)?;
    let mut limit = indent(own)?;
    for (index, &line) in lines.iter().enumerate().rev().skip(1) {
        let Some(depth) = indent(line).filter(|&depth| depth < limit) else { continue };
        if declares(line, name) {
            return Some(index as u32 + 1);
        }
        // The end of a signature of several lines is as deep as its beginning.
        limit = depth + usize::from(line[depth..].starts_with([')', ']', '>', '{']));
    }
    // A whole function may be on one line.
    declares(own, name).then_some(statement)
}

#[cfg(test)]
mod tests {
    use super::head_above;

    #[test]
    fn a_head_is_found_by_its_name_or_not_at_all() {
        let text = "fn one() { 1 }\n\npub fn[T] Page::to_html(\n  self : Page,\n) -> String {\n  if a(b) {\n    c()\n  }\n}";
        for (statement, name, head) in [
            (1, "_M0FP3one", Some(1)),
            (6, "_M0MP4Page8to__html", Some(3)),
            (7, "to_html", Some(3)),
            (7, "other", None),
            (99, "one", None),
        ] {
            assert_eq!(head_above(text, statement, Some(name)), head, "{statement} {name}");
        }
    }
}
