//! The examples of the documentation.

use super::ROOT;

/// The Markdown source of a page of the manual.
pub fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/man/{name}.md")).unwrap()
}

/// The language and the text of each fenced block.
pub fn code_blocks(markdown: &str) -> impl Iterator<Item = (&str, &str)> {
    markdown.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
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
    let example = |(language, text): (&str, &str)| {
        if language == "sh" {
            return Example::Commands(text.to_owned());
        }
        let name = text.lines().next().unwrap().trim_start_matches(['#', '/', ' ']);
        Example::File { name: name.to_owned(), text: text.to_owned() }
    };
    code_blocks(&page("profpipe-cookbook")).map(example).collect()
}

pub fn cookbook_file(wanted: &str) -> String {
    let text = |example: Example| match example {
        Example::File { name, text } if name == wanted => Some(text),
        _ => None,
    };
    cookbook().into_iter().find_map(text).unwrap()
}
