//! The report of macOS's `sample`: a tree for each thread, whose counts include those of callees.
//!
//! ```text
//! Call graph:
//!     100 Thread_9001   DispatchQueue_1: com.apple.main-thread  (serial)
//!     + 100 main  (in bakery) + 41  [0x100003f29]  bakery.cpp:27
//!     +   70 knead(int)  (in bakery) + 12,20,...  [0x100003e0c,0x100003e14,...]
//!     +   ! 5 ???  (in bakery)  load address 0x100000000 + 0x3d10  [0x100003d10]
//! ```

use foldhash::HashMap;
use profpipe_cli::SeriesReading;
use profpipe_convert::Import;
use profpipe_io::{Error, Result};
use profpipe_stream::{Location, LocationId, Mapping, Profile, Sample, Thread};

use crate::Dialect;
use crate::frames::{Frame, address, check_depth, count};

const OPENING: &str = "Analysis of sampling ";
const TREE: &str = "Call graph:";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Section {
    #[default]
    Header,
    Tree,
    /// The sections that repeat the counts, and list the objects.
    Closing,
}

struct Node {
    /// The line after its count.
    text: String,
    column: usize,
    parent: Option<usize>,
    /// Its count without those of its children.
    own: i64,
}

/// An entry of `Binary Images`.
struct Image {
    path: String,
    uuid: String,
}

#[derive(Default)]
pub struct Report {
    section: Section,
    process: Thread,
    nodes: Vec<Node>,
    /// From the thread to the last node.
    ancestors: Vec<usize>,
    /// By load address.
    images: HashMap<u64, Image>,
}

pub fn opens_report(line: &str) -> bool {
    line.starts_with(OPENING) || line == TREE
}

/// Reads `0x100000000 - 0x100003fff +bakery (0) <0A1B2C3D-...> /srv/bakery`.
fn image(line: &str) -> Option<(u64, Image)> {
    let start = address(line.split_whitespace().next()?)?;
    let (uuid, path) = line.split_once(" <")?.1.split_once("> ")?;
    let uuid = uuid.replace('-', "").to_ascii_lowercase();
    Some((start, Image { path: path.trim_start().to_owned(), uuid }))
}

impl Report {
    fn tree_line(&mut self, line: &str) -> Result<()> {
        let rest = line.trim_start_matches([' ', '\t', '+', '!', ':', '|']);
        let column = line.len() - rest.len();
        let (number, text) = rest.split_once(' ').unwrap_or((rest, ""));
        let own = count(number)?.filter(|&own| own >= 0);
        let own = own.ok_or_else(|| Error::new("a line of the call graph has no count"))?;
        while self.ancestors.pop_if(|node| self.nodes[*node].column >= column).is_some() {}
        let parent = self.ancestors.last().copied();
        if let Some(parent) = parent.map(|index| &mut self.nodes[index]) {
            if own > parent.own {
                return Err(Error::new("the callees have more samples than their caller"));
            }
            parent.own -= own;
        }
        self.ancestors.push(self.nodes.len());
        self.nodes.push(Node { text: text.trim_start().to_owned(), column, parent, own });
        check_depth(self.ancestors.len())
    }

    /// Reads `Thread_9002: oven timer`, or `Thread_9001   DispatchQueue_1: ...` for one with no name.
    fn thread(&self, text: &str) -> Thread {
        let rest = text.strip_prefix("Thread_").unwrap_or("");
        let (tid, rest) = rest.split_at(rest.find([' ', ':']).unwrap_or(rest.len()));
        let name = rest.strip_prefix(": ").and_then(|rest| rest.split("   ").next());
        let name = name.unwrap_or(&self.process.name).to_owned();
        Thread { pid: self.process.pid.clone(), tid: tid.to_owned(), name }
    }

    /// Code with no name is an offset in its object, so that pprof-symbolize can name it.
    fn nameless(&self, object: &str, details: &str, profile: &mut Profile) -> Option<LocationId> {
        let (start, rest) = details.split_once("load address ")?.1.split_once(" + ")?;
        let offset = address(rest.split_whitespace().next()?)?;
        let image = self.images.get(&address(start)?);
        let (path, uuid) = image.map_or((object, ""), |image| (&image.path, &image.uuid));
        let mapping = Mapping::image(profile.string(path), profile.string(uuid));
        let mapping = Some(profile.mapping(mapping));
        Some(profile.location(Location { mapping, address: offset, ..Location::default() }))
    }

    fn location(&self, text: &str, profile: &mut Profile) -> LocationId {
        let (symbol, rest) = text.rsplit_once(" (in ").unwrap_or((text, ""));
        // An object's name may have brackets, as `Code Helper (GPU)` does.
        let end = rest.find(") + ").or_else(|| rest.find(")  ")).or_else(|| rest.rfind(')'));
        let (object, details) = rest.split_at(end.unwrap_or(0));
        let (addresses, source) = details.split_once(']').unwrap_or((details, ""));
        let mut frame = Frame { symbol: symbol.trim_end(), object, ..Frame::default() };
        if frame.symbol == "???" {
            if let Some(location) = self.nameless(object, details, profile) {
                return location;
            }
            frame.symbol =
                addresses.rsplit('[').next().filter(|it| address(it).is_some()).unwrap_or("0x0");
        }
        frame.at_source(source.trim_start()).unwrap_or(frame).intern(profile)
    }

    fn write(&self, import: &mut Import) -> Result<()> {
        let mut sample = Sample::default();
        let mut locations: Vec<LocationId> = Vec::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            locations.push(match node.parent {
                Some(_) => self.location(&node.text, &mut import.profile),
                None => {
                    sample.labels = self.thread(&node.text).labels(&mut import.profile);
                    LocationId::default()
                }
            });
            if node.own > 0 {
                let chain = std::iter::successors(Some(index), |&at| self.nodes[at].parent);
                let frames = chain.filter(|&at| self.nodes[at].parent.is_some());
                sample.stack = frames.map(|at| locations[at]).collect();
                sample.values = vec![node.own];
                import.sample(&sample)?;
            }
        }
        Ok(())
    }
}

impl Dialect for Report {
    fn line(&mut self, line: &str, import: &mut Import) -> Result<()> {
        if let Some(title) = line.strip_prefix(OPENING) {
            std::mem::take(self).write(import)?;
            let (name, rest) = title.rsplit_once(" (pid ").unwrap_or_default();
            let pid = rest.split(')').next().unwrap_or("");
            self.process =
                Thread { pid: pid.to_owned(), tid: String::new(), name: name.to_owned() };
            import.profile.header.comments.push(line.to_owned());
            return Ok(());
        }
        match self.section {
            _ if line == TREE => (self.section, self.ancestors) = (Section::Tree, Vec::new()),
            Section::Header => {}
            Section::Tree if line.is_empty() => {}
            Section::Tree if line.starts_with(char::is_alphabetic) => {
                self.section = Section::Closing
            }
            Section::Tree => self.tree_line(line)?,
            Section::Closing => self.images.extend(image(line)),
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: Option<SeriesReading>, import: &mut Import) -> Result<()> {
        if self.nodes.is_empty() {
            return Err(Error::new("the report has no call graph"));
        }
        if self.section == Section::Tree {
            let reason = "the report ends inside its call graph, so it may be cut short";
            profpipe_io::warn_incomplete(&mut import.profile.header, reason);
        }
        self.write(import)
    }
}
