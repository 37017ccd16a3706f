//! Tells whether a text is the one that V8 compiled, from where V8 says that a function begins.

use profpipe_stream::Function;

/// The lines of a script, in the units in which V8 counts columns.
pub struct Text(Vec<Vec<u16>>);

impl Text {
    pub fn new(text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let lines = text.split(['\n', '\r', '\u{2028}', '\u{2029}']);
        Self(lines.map(|line| line.encode_utf16().collect()).collect())
    }

    /// Whether `function` could begin where it is said to. That is at its parameters, or else at the
    /// keyword of a class or at one of its fields.
    pub fn has(&self, function: &Function, name: &str) -> bool {
        /// An arrow is looked for this far.
        const REACH: usize = 80;
        let (line, column) = (function.start_line as usize, function.start_column as usize);
        if !can_be_checked(function, name) {
            return line <= self.0.len();
        }
        let Some(rest) = self.0.get(line - 1).and_then(|line| line.get(column - 1..)) else {
            return false;
        };
        let rest = String::from_utf16_lossy(&rest[..rest.len().min(REACH)]);
        let after_word = rest.trim_start_matches(|c: char| c.is_alphanumeric() || "_$".contains(c));
        let word = &rest[..rest.len() - after_word.len()];
        match word {
            "" => rest.starts_with('('),
            "async" | "class" => true,
            _ => after_word.trim_start().starts_with("=>"),
        }
    }
}

/// A script itself begins at its first byte in any text. The initializers of a class have no syntax
/// of their own.
pub fn can_be_checked(function: &Function, name: &str) -> bool {
    let position = (function.start_line, function.start_column);
    position.0 > 0 && position.1 > 0 && position != (1, 1) && !name.starts_with('<')
}

#[cfg(test)]
mod tests {
    use profpipe_stream::Function;

    use super::Text;

    #[test]
    fn a_function_begins_at_its_parameters() {
        let text =
            Text::new("\u{feff}let \u{1f600} = x => 1;\r\nfunction f(a) {}\ninterface Loaf {}");
        for (start_line, start_column, fits) in [
            (1, 10, true),
            (2, 11, true),
            (2, 10, false),
            (3, 11, false),
            (3, 99, false),
            (4, 2, false),
        ] {
            let function = Function { start_line, start_column, ..Function::default() };
            assert_eq!(text.has(&function, "f"), fits, "{start_line}:{start_column}");
        }
    }
}
