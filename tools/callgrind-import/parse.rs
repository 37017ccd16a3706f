//! Reads the lines of a file.
//!
//! ```text
//! events: Ir Dr       the costs that each line has
//! fl=(1) main.c       the file and
//! fn=(1) main         the function of the lines that follow
//! 16 20 4             line 16 itself costs 20 and 4
//! cfn=(2) parse       the function that is called next
//! calls=3 50          three calls, to its line 50
//! +1 400 90           from line 17, and they cost 400 and 90 in all
//! ```

use profpipe_cli::{LineParser, Syntax, read_lines};
use profpipe_io::{Error, Format, Result, Text};
use profpipe_stream::{limits, lossy};

use crate::graph::{Call, Creator, Graph, Node, NodeId, Site, overflow};
use crate::names::{Kind, NameId, Names};

/// The keys that begin another part when they come after costs.
const PART_KEYS: [&[u8]; 6] = [b"version", b"creator", b"pid", b"part", b"thread", b"events"];

/// What `cob=`, `cfi=` and `cfn=` have said. The first two hold for one call.
#[derive(Default)]
struct Callee {
    object: Option<NameId>,
    file: Option<NameId>,
    name: Option<NameId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    #[default]
    Header,
    Costs,
    /// The line `totals:` has been read.
    Closed,
}

struct Parser {
    names: Names,
    graph: Graph,
    progress: Progress,
    /// Whether any part so far has had costs, or has said that there are none.
    has_content: bool,
    /// How many numbers come before the costs, and which of them is the line.
    positions: usize,
    line_position: Option<usize>,
    object: NameId,
    /// The file that `fl=` has named, and the one that `fi=` may have changed to.
    function_file: NameId,
    file: NameId,
    node: Option<NodeId>,
    line: i64,
    callee: Callee,
    /// Set after `calls=`, when the next costs are those of the call.
    pending_call: Option<NodeId>,
    costs: Vec<i64>,
}

/// Calls `visit` with each part of the file. A file has several if its dumps were combined.
pub fn each_part(text: Text, visit: impl FnMut(&Graph, &Names) -> Result<()>) -> Result<()> {
    read_lines(text, Parts { parser: Parser::new(), visit })
}

struct Parts<Visit> {
    parser: Parser,
    visit: Visit,
}

impl<Visit: FnMut(&Graph, &Names) -> Result<()>> LineParser for Parts<Visit> {
    const FORMAT: Format = Format::Callgrind;
    const SYNTAX: Syntax = Syntax::Strict;
    type Output = ();

    #[inline]
    fn line(&mut self, _: u64, line: &[u8]) -> Result<()> {
        self.parser.line(line.trim_ascii_start(), &mut self.visit)
    }

    fn finish(mut self, _: &str) -> Result<()> {
        self.parser.end_part(&mut self.visit)?;
        match self.parser.has_content {
            true => Ok(()),
            false => Err(Error::new("it has no costs, so it may be cut short")),
        }
    }
}

#[inline]
fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b' ' || byte == b'\t').filter(|word| !word.is_empty())
}

/// Reads a decimal or hexadecimal number, which may have a sign.
#[inline]
fn number(word: &[u8]) -> Result<i64> {
    let (sign, digits) = match word {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] | rest => (1, rest),
    };
    let (radix, digits) = digits.strip_prefix(b"0x").map_or((10, digits), |rest| (16, rest));
    let value = digits.iter().try_fold(0_i64, |value, &digit| {
        value.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into())
    });
    match value {
        Some(value) if !digits.is_empty() => Ok(sign * value),
        _ => Err(Error::new(format!("'{}' is not a whole number of 63 bits", lossy(word)))),
    }
}

impl Parser {
    fn new() -> Self {
        let (object, function_file, file, callee, graph, progress) = Default::default();
        Self {
            names: Names::new(),
            graph,
            progress,
            has_content: false,
            positions: 1,
            line_position: Some(0),
            object,
            function_file,
            file,
            node: None,
            line: 0,
            callee,
            pending_call: None,
            costs: Vec::new(),
        }
    }

    #[inline]
    fn line(
        &mut self,
        line: &[u8],
        visit: &mut impl FnMut(&Graph, &Names) -> Result<()>,
    ) -> Result<()> {
        match line {
            [] | [b'#', ..] => return Ok(()),
            [b'0'..=b'9' | b'+' | b'-' | b'*', ..] => return self.cost_line(line),
            // Xdebug puts this banner before each run that it appends.
            _ if line.starts_with(b"==== NEW PROFILING FILE") => return Ok(()),
            _ if self.pending_call.is_some() => {
                return Err(Error::new("the line before is `calls=`, so this must be their cost"));
            }
            _ => {}
        }
        let key_len = line.iter().position(|byte| !byte.is_ascii_alphanumeric());
        match line.split_at(key_len.unwrap_or(line.len())) {
            (key, [b'=', value @ ..]) => self.specification(key, value),
            (key, [b':', value @ ..]) => {
                if self.progress != Progress::Header && PART_KEYS.contains(&key) {
                    self.end_part(visit)?;
                }
                self.header_line(key, value.trim_ascii())
            }
            _ => Err(Error::new("this is no line of a callgrind file")
                .remedy("record one with: valgrind --tool=callgrind PROGRAM")),
        }
    }

    fn header_line(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let description = &mut self.graph.description;
        let text = |bytes: &[u8]| lossy(bytes).into_owned();
        match key {
            b"creator" if value.starts_with(b"callgrind") => {
                description.creator = Creator::Callgrind;
            }
            b"creator" if value.starts_with(b"xdebug") => description.creator = Creator::Xdebug,
            b"creator" => description.creator = Creator::Other,
            b"version" if description.creator == Creator::Unnamed => {
                description.creator = Creator::Other;
            }
            b"cmd" => {
                description.command = text(value);
                if description.creator == Creator::Unnamed && description.events.is_empty() {
                    description.creator = Creator::Cachegrind;
                }
            }
            b"summary" if description.creator == Creator::Cachegrind => match self.progress {
                Progress::Header => description.creator = Creator::Other,
                Progress::Costs | Progress::Closed => self.check_totals(value)?,
            },
            b"summary" if description.creator == Creator::Xdebug => self.graph.has_end = true,
            b"pid" => description.pid = text(value),
            b"thread" => description.thread = text(value),
            b"events" if words(value).count() > limits::SAMPLE_TYPES => {
                let limit = limits::SAMPLE_TYPES;
                return Err(Error::new(format!("there are more events than the limit of {limit}")));
            }
            b"events" => description.events = words(value).map(text).collect(),
            b"positions" => {
                self.positions = words(value).count();
                self.line_position = words(value).position(|word| word == b"line");
            }
            b"totals" if self.progress == Progress::Costs => self.check_totals(value)?,
            b"totals" => self.graph.has_end = true,
            _ => {}
        }
        Ok(())
    }

    /// Other writers than Valgrind round their costs, and so miss their own totals.
    fn check_totals(&mut self, totals: &[u8]) -> Result<()> {
        (self.progress, self.graph.has_end) = (Progress::Closed, true);
        let description = &self.graph.description;
        for (index, (event, word)) in description.events.iter().zip(words(totals)).enumerate() {
            let sum: i128 = self.graph.own.of_event(index).iter().copied().map(i128::from).sum();
            let total = number(word)?;
            if sum != i128::from(total) && description.creator.writes_totals() {
                return Err(Error::new(format!(
                    "the file is damaged: its total of {event} is {total}, and its lines add up to {sum}"
                )));
            }
        }
        Ok(())
    }

    fn specification(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        // yappi, for one, leaves out the names of functions that it has no costs for.
        let is_strict = self.graph.description.creator.writes_totals() && !key.starts_with(b"c");
        let mut read = |kind: Kind| match self.names.read(kind, value) {
            Err(number) if is_strict => {
                Err(Error::new(format!("the name ({number}) is used before it is defined")))
            }
            known => Ok(known.unwrap_or_else(|number| self.names.unknown(kind, number))),
        };
        let unless_empty = |name: NameId| Some(name).filter(|&name| name != NameId::default());
        match key {
            b"ob" => self.object = read(Kind::Object)?,
            b"fl" => {
                self.file = read(Kind::File)?;
                self.function_file = self.file;
            }
            b"fi" | b"fe" => self.file = read(Kind::File)?,
            b"fn" => {
                let name = read(Kind::Function)?;
                let node = Node { object: self.object, file: self.function_file, name };
                self.node = Some(self.graph.node(node));
            }
            b"cob" => self.callee.object = unless_empty(read(Kind::Object)?),
            b"cfi" | b"cfl" => self.callee.file = unless_empty(read(Kind::File)?),
            b"cfn" => self.callee.name = Some(read(Kind::Function)?),
            b"calls" => {
                let name = self.callee.name;
                let name = name.ok_or_else(|| Error::new("no `cfn=` has named the callee"))?;
                let object = self.callee.object.take().unwrap_or(self.object);
                let file = self.callee.file.take().unwrap_or(self.file);
                self.pending_call = Some(self.graph.node(Node { object, file, name }));
            }
            // Jumps cost nothing, but may define a name that is used later.
            b"jfi" => drop(read(Kind::File)?),
            b"jfn" | b"frfn" => drop(read(Kind::Function)?),
            b"jump" | b"jcnd" | b"rec" => {}
            _ => return Err(Error::new(format!("`{}=` is not of this format", lossy(key)))),
        }
        Ok(())
    }

    #[inline]
    fn cost_line(&mut self, line: &[u8]) -> Result<()> {
        let events = self.graph.description.events.len();
        let (Some(node), 1..) = (self.node, events) else {
            return Err(Error::new("costs come before the lines `events:` and `fn=`"));
        };
        self.progress = Progress::Costs;
        let mut words = words(line);
        for (position, word) in words.by_ref().take(self.positions).enumerate() {
            self.line = match word {
                _ if Some(position) != self.line_position => continue,
                b"*" => continue,
                [b'+' | b'-', ..] => self.line.checked_add(number(word)?).ok_or_else(overflow)?,
                _ => number(word)?,
            };
        }
        self.costs.clear();
        for word in words {
            self.costs.push(number(word)?);
        }
        if self.costs.len() > events {
            return Err(Error::new(format!("the line has more costs than the {events} events")));
        }
        let site = Site { node, file: self.file, line: u32::try_from(self.line).unwrap_or(0) };
        let is_free = self.costs.is_empty();
        self.costs.resize(events, 0);
        match self.pending_call.take() {
            _ if is_free => Ok(()),
            Some(callee) => self.graph.calls.add(Call { site, callee }, &self.costs),
            None => self.graph.own.add(site, &self.costs),
        }
    }

    fn end_part(&mut self, visit: &mut impl FnMut(&Graph, &Names) -> Result<()>) -> Result<()> {
        let description = self.graph.description.clone();
        if description.events.is_empty() {
            return Err(Error::new("it has no line `events:`, so it is no callgrind file")
                .remedy("Valgrind leaves its file empty until the program has ended, and for good with --separate-threads"));
        }
        let lacks_totals = match self.progress {
            Progress::Header => description.creator == Creator::Callgrind && !self.graph.has_end,
            Progress::Costs => description.creator.writes_totals(),
            Progress::Closed => false,
        };
        if lacks_totals || self.pending_call.is_some() {
            return Err(Error::new("the file is cut short: it ends before its totals"));
        }
        self.has_content |= self.progress != Progress::Header || self.graph.has_end;
        visit(&self.graph, &self.names)?;
        self.graph = Graph { description, ..Graph::default() };
        (self.progress, self.node) = (Progress::Header, None);
        Ok(())
    }
}
