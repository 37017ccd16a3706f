//! The two blocks of a tool's Markdown page that come from its clap definition.
//!
//! A block is what stands between a line `<!-- NAME: ... -->` and a line `<!-- end of NAME -->`,
//! where NAME is `synopsis` or `options`.

use clap::{Arg, Command};
use profpipe_io::{Error, Result};

/// Returns `page` with both blocks written anew.
pub(super) fn refresh(mut command: Command, page: &str) -> Result<String> {
    command.build();
    let page = replace_block(page, "synopsis", &synopsis(&mut command))?;
    replace_block(&page, "options", &options(&command))
}

fn replace_block(page: &str, name: &str, content: &str) -> Result<String> {
    let (opening, closing) = (format!("<!-- {name}:"), format!("<!-- end of {name} -->"));
    let missing = || Error::new(format!("the page has no block from `{opening}` to `{closing}`"));
    let opening_at = page.find(&opening).ok_or_else(missing)?;
    let start = opening_at + page[opening_at..].find('\n').ok_or_else(missing)?;
    let end = start + page[start..].find(&closing).ok_or_else(missing)?;
    Ok(format!("{}\n\n{content}\n{}", &page[..start], &page[end..]))
}

/// The tool's purpose, and its usage lines.
fn synopsis(command: &mut Command) -> String {
    let purpose = escape(&command.get_about().map(ToString::to_string).unwrap_or_default());
    let usage = command.render_usage().to_string();
    let usage: Vec<&str> = usage.trim_start_matches("Usage: ").lines().map(str::trim).collect();
    format!("{purpose}.\n\n## Synopsis\n\n```text\n{}\n```\n", usage.join("\n"))
}

/// Whether profpipe(7) describes it, for all tools.
fn is_common(arg: &Arg) -> bool {
    match arg.get_long() {
        Some(flag) => ["help", "version", "output", "gzip", "no-gzip"].contains(&flag),
        None => arg.get_help().is_some_and(|it| it.to_string().starts_with("Files to read,")),
    }
}

/// A list of the flags, and then of the positional arguments. The common ones are only named.
fn options(command: &Command) -> String {
    let mut arguments: Vec<&Arg> =
        command.get_arguments().filter(|arg| !arg.is_hide_set()).collect();
    arguments.sort_by_key(|arg| arg.is_positional());
    let item = |arg: &&Arg| format!("- `{}`\\\n  {}\n", spelling(arg), meaning(arg).join("\n  "));
    let (common, own): (Vec<&Arg>, Vec<&Arg>) = arguments.into_iter().partition(|it| is_common(it));
    let name = |arg: &Arg| {
        let long = || Some(format!("`--{}`", arg.get_long()?));
        arg.get_short().map(|it| format!("`-{it}`")).or_else(long)
    };
    let names: Vec<String> = common.into_iter().filter_map(name).collect();
    let last = format!("- {}\\\n  See [profpipe(7)](profpipe.md).\n", names.join(", "));
    own.iter().map(item).chain((!names.is_empty()).then_some(last)).collect()
}

/// How an argument is typed, such as `-o, --output <FILE>`.
fn spelling(arg: &Arg) -> String {
    match (arg.get_short(), arg.get_long()) {
        (Some(short), Some(_)) => format!("-{short}, {arg}"),
        _ => arg.to_string(),
    }
}

/// An argument's help, its possible values and its default, as sentences.
fn meaning(arg: &Arg) -> Vec<String> {
    let help = arg.get_long_help().or(arg.get_help()).map(ToString::to_string).unwrap_or_default();
    let mut sentences: Vec<String> =
        help.lines().filter(|line| !line.is_empty()).map(sentence).collect();
    if !arg.get_action().takes_values() {
        return sentences;
    }

    let mut values = arg.get_possible_values();
    values.retain(|value| !value.is_hide_set() && !arg.is_hide_possible_values_set());
    if !values.is_empty() {
        let describe = |value: &clap::builder::PossibleValue| match value.get_help() {
            Some(help) => format!("`{}` ({})", value.get_name(), escape(&help.to_string())),
            None => format!("`{}`", value.get_name()),
        };
        let values: Vec<String> = values.iter().map(describe).collect();
        sentences.push(format!("The values are {}.", values.join(", ")));
    }

    let defaults: Vec<_> =
        arg.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
    if !defaults.is_empty() && !arg.is_hide_default_value_set() {
        sentences.push(format!("The default is `{}`.", defaults.join(",")));
    }
    sentences
}

/// A line of help with the full stop that clap has taken off.
fn sentence(help: &str) -> String {
    format!("{}.", escape(help.trim_end_matches('.')))
}

/// Keeps Markdown from reading plain help text as markup, and sets flags as code.
fn escape(text: &str) -> String {
    let escape_word = |word: &str| {
        let flag = word.trim_end_matches([',', ';', ':', '.', ')', ']']);
        if flag.len() > 2 && flag.starts_with("--") {
            return format!("`{flag}`{}", &word[flag.len()..]);
        }
        let mut escaped = String::new();
        for character in word.chars() {
            // An underscore inside a word is not markup.
            let opens_emphasis = character == '_' && !escaped.ends_with(char::is_alphanumeric);
            if opens_emphasis || "\\`*<$".contains(character) {
                escaped.push('\\');
            }
            escaped.push(character);
        }
        escaped
    };
    text.split(' ').map(escape_word).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command() -> Command {
        let sort = Arg::new("sort").short('s').long("sort").value_name("KEY").help("Order rows");
        Command::new("tool")
            .about("List things")
            .disable_help_flag(true)
            .arg(Arg::new("FILE").help("Read <FILE>, as --sort does"))
            .arg(sort.value_parser(["flat", "cum"]).default_value("flat"))
    }

    #[test]
    fn blocks_are_replaced_and_the_rest_is_kept() {
        let page = "# tool(1)\n<!-- synopsis: x -->\nold\n<!-- end of synopsis -->\nprose\n\
                    <!-- options: x -->\n<!-- end of options -->\n";
        let expected = "# tool(1)\n<!-- synopsis: x -->\n\nList things.\n\n## Synopsis\n\n\
                        ```text\ntool [OPTIONS] [FILE]\n```\n\n<!-- end of synopsis -->\nprose\n\
                        <!-- options: x -->\n\n- `-s, --sort <KEY>`\\\n  Order rows.\n  \
                        The values are `flat`, `cum`.\n  The default is `flat`.\n\
                        - `[FILE]`\\\n  Read \\<FILE>, as `--sort` does.\n\n<!-- end of options -->\n";
        assert_eq!(refresh(command(), page).unwrap(), expected);
        assert_eq!(refresh(command(), expected).unwrap(), expected);
    }

    #[test]
    fn a_page_without_a_block_is_refused() {
        assert!(refresh(command(), "# tool(1)\n").is_err());
    }
}
