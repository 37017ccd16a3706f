//! Turns a Markdown page of the manual into roff.
//!
//! | Markdown | roff |
//! |---|---|
//! | `# name(1)` and the paragraph after it | the title, and the section NAME |
//! | `##` and `###` | a section and a subsection |
//! | code, strong text and the text of a link | bold |
//! | a list item whose first line ends in `\` | a term with its definition |
//! | a table | a table for `tbl` |
//!
//! Comments are left out. Markdown that has no form here is an error, so that no text is lost.

use profpipe_io::{Error, Result};
use pulldown_cmark::{Alignment, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

/// The man page for a page in Markdown.
///
/// # Errors
/// Fails if the page does not open with a title and a summary, or uses HTML, images or quotations.
pub fn markdown_to_roff(markdown: &str) -> Result<String> {
    let mut page = Page { events: Parser::new_ext(markdown, Options::ENABLE_TABLES) };
    let mut out = page.title()?;
    while let Some(event) = page.next() {
        let block = page.block(event)?;
        // A heading starts a paragraph by itself.
        let follows_heading = (out.lines().next_back())
            .is_some_and(|line| line.starts_with(".SH ") || line.starts_with(".SS "));
        out += if follows_heading { block.trim_start_matches(".PP\n") } else { &block };
    }
    if out.contains("\n.TS\n") {
        // This first line tells man to run tbl.
        out.insert_str(0, "'\\\" t\n");
    }
    Ok(out)
}

/// Stands for a hard line break in the result of [`Page::inline`].
const LINE_BREAK: &str = "\n.br\n";

struct Page<'a> {
    events: Parser<'a>,
}

impl<'a> Page<'a> {
    /// The next event that is not part of a comment.
    fn next(&mut self) -> Option<Event<'a>> {
        self.events.find(|event| match event {
            Event::Start(Tag::HtmlBlock) | Event::End(TagEnd::HtmlBlock) => false,
            Event::Html(html) => !html.starts_with("<!--"),
            _ => true,
        })
    }

    fn title(&mut self) -> Result<String> {
        let malformed = || Error::new("a page must open with `# name(section)` and a summary");
        let Some(Event::Start(Tag::Heading { level: HeadingLevel::H1, .. })) = self.next() else {
            return Err(malformed());
        };
        let title = self.inline()?;
        let (name, section) = title.trim_end_matches(')').split_once('(').ok_or_else(malformed)?;
        let Some(Event::Start(Tag::Paragraph)) = self.next() else { return Err(malformed()) };
        let summary = self.inline()?;
        Ok(format!(
            ".TH {} {section} \"\" profpipe \"profpipe manual\"\n.SH NAME\n{name} \\- {}\n",
            name.replace("\\-", "-").to_uppercase(),
            summary.trim_end_matches('.'),
        ))
    }

    /// Reads the block that `start` opens.
    fn block(&mut self, start: Event<'a>) -> Result<String> {
        let Event::Start(tag) = &start else { return Err(unsupported(&start)) };
        Ok(match tag {
            Tag::Heading { level: HeadingLevel::H2, .. } => {
                format!(".SH {}\n", self.inline()?.to_uppercase())
            }
            Tag::Heading { .. } => format!(".SS {}\n", self.inline()?),
            Tag::Paragraph => format!(".PP\n{}\n", self.inline()?),
            Tag::CodeBlock(_) => format!(".PP\n.nf\n{}.fi\n", self.inline()?),
            Tag::List(first_number) => self.list(*first_number)?,
            Tag::Table(columns) => self.table(columns)?,
            _ => return Err(unsupported(&start)),
        })
    }

    fn list(&mut self, mut number: Option<u64>) -> Result<String> {
        let mut out = String::new();
        while let Some(Event::Start(Tag::Item)) = self.next() {
            let text = self.inline()?;
            out += &match (number, text.split_once(LINE_BREAK)) {
                (Some(number), _) => format!(".IP {number}. 4\n{text}\n"),
                (None, Some((term, definition))) => format!(".TP\n{term}\n{definition}\n"),
                (None, None) => format!(".IP \\(bu 2\n{text}\n"),
            };
            number = number.map(|number| number + 1);
        }
        Ok(out)
    }

    fn table(&mut self, columns: &[Alignment]) -> Result<String> {
        let format = |column: &Alignment| if *column == Alignment::Right { "r" } else { "l" };
        let formats: Vec<&str> = columns.iter().map(format).collect();
        // The first format line is for the heading, which is bold.
        let mut out = format!(".PP\n.TS\n{}b\n{}.\n", formats.join("b "), formats.join(" "));
        while let Some(Event::Start(Tag::TableHead | Tag::TableRow)) = self.next() {
            let mut cells = Vec::new();
            while let Some(Event::Start(Tag::TableCell)) = self.next() {
                cells.push(self.inline()?);
            }
            out += cells.join("\t").trim_end();
            out.push('\n');
        }
        Ok(out + ".TE\n")
    }

    /// Reads text up to the end of the element that is open.
    fn inline(&mut self) -> Result<String> {
        let mut out = String::new();
        while let Some(event) = self.next() {
            match event {
                Event::End(_) => break,
                Event::Text(text) => push_escaped(&mut out, &text),
                Event::Code(code) => {
                    out += "\\fB";
                    push_escaped(&mut out, &code);
                    out += "\\fR";
                }
                Event::SoftBreak => out.push('\n'),
                Event::HardBreak => out += LINE_BREAK,
                Event::Start(Tag::Strong) => out += &format!("\\fB{}\\fR", self.inline()?),
                Event::Start(Tag::Emphasis) => out += &format!("\\fI{}\\fR", self.inline()?),
                Event::Start(Tag::Link { .. }) => {
                    // In a reference such as profpipe(7), only the name is bold.
                    let text = self.inline()?;
                    let (name, section) = text.split_at(text.find('(').unwrap_or(text.len()));
                    out += &format!("\\fB{name}\\fR{section}");
                }
                _ => return Err(unsupported(&event)),
            }
        }
        Ok(out)
    }
}

fn unsupported(event: &Event) -> Error {
    Error::new(format!("a man page cannot show this Markdown: {event:?}"))
}

/// Appends text so that roff prints it as it is, and commands can be copied from the page.
fn push_escaped(out: &mut String, text: &str) {
    for character in text.chars() {
        let starts_line = out.is_empty() || out.ends_with('\n');
        match character {
            '\\' => *out += "\\e",
            '-' => *out += "\\-",
            '\'' => *out += "\\(aq",
            '`' => *out += "\\(ga",
            '^' => *out += "\\(ha",
            '~' => *out += "\\(ti",
            '.' if starts_line => *out += "\\&.",
            _ if character.is_ascii() => out.push(character),
            _ => *out += &format!("\\[u{:04X}]", u32::from(character)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::markdown_to_roff;

    const TITLE: &str = "# a-b(7)\n\n<!-- a comment -->\n\nDoes things.\n\n";
    const ROFF_TITLE: &str =
        ".TH A-B 7 \"\" profpipe \"profpipe manual\"\n.SH NAME\na\\-b \\- Does things\n";

    #[test]
    fn each_kind_of_markdown_has_its_roff() {
        for (markdown, roff) in [
            ("## See also\n\nOne.\n\nTwo.", ".SH SEE ALSO\nOne.\n.PP\nTwo.\n"),
            ("### Sizes\n\n*a* **b** `-c`", ".SS Sizes\n\\fIa\\fR \\fBb\\fR \\fB\\-c\\fR\n"),
            ("See [top(1)](top.md).", ".PP\nSee \\fBtop\\fR(1).\n"),
            ("```sh\n./a 'x' \\\n```", ".PP\n.nf\n\\&./a \\(aqx\\(aq \\e\n.fi\n"),
            ("- a\n- b\\\n  c", ".IP \\(bu 2\na\n.TP\nb\nc\n"),
            ("1. a\n2. µ", ".IP 1. 4\na\n.IP 2. 4\n\\[u00B5]\n"),
        ] {
            let page = markdown_to_roff(&format!("{TITLE}{markdown}")).unwrap();
            assert_eq!(page, format!("{ROFF_TITLE}{roff}"));
        }
    }

    #[test]
    fn a_page_with_a_table_asks_for_tbl() {
        let page = markdown_to_roff(&format!("{TITLE}| a | b |\n|---|--:|\n| c | 1 |")).unwrap();
        assert_eq!(page, format!("'\\\" t\n{ROFF_TITLE}.PP\n.TS\nlb rb\nl r.\na\tb\nc\t1\n.TE\n"));
    }

    #[test]
    fn what_roff_cannot_show_is_refused() {
        for markdown in ["a <unknown> frame", "![a](b.svg)", "> quoted", "- a\n  - nested"] {
            assert!(markdown_to_roff(&format!("{TITLE}{markdown}")).is_err(), "{markdown}");
        }
        assert!(markdown_to_roff("No title.").is_err());
    }
}
