//! The examples of the documentation.

use super::ROOT;

/// A page of the manual, without the escapes of roff.
pub fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/man/{name}"))
        .unwrap()
        .replace("\\-", "-")
        .replace("\\&", "")
        .replace("\\e", "\\")
}

pub enum Example {
    Commands(String),
    /// Its first line is a comment with its name.
    File {
        name: String,
        text: String,
    },
}

/// The blocks of the cookbook, in order.
pub fn cookbook() -> Vec<Example> {
    let example = |rest: &str| {
        let text = rest.split_once(".fi\n").unwrap().0.to_owned();
        let first = text.lines().next().unwrap();
        match first.strip_prefix("# ").or(first.strip_prefix("// ")) {
            Some(name) => Example::File { name: name.to_owned(), text },
            None => Example::Commands(text),
        }
    };
    page("profpipe-cookbook.7").split(".nf\n").skip(1).map(example).collect()
}

pub fn cookbook_file(wanted: &str) -> String {
    let text = |example: Example| match example {
        Example::File { name, text } if name == wanted => Some(text),
        _ => None,
    };
    cookbook().into_iter().find_map(text).unwrap()
}
