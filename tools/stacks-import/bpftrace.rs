//! The maps that bpftrace prints. A stack is a key that has a line for each frame:
//!
//! ```text
//! @[
//!     vfs_read+153           the first key, leaf first
//!     ksys_read+103
//! ,
//!     read+13                the second key
//!     main+12
//! , bakery]: 25              a key that is no stack, and the value
//! ```

use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexMap;
use profpipe_cli::SeriesReading;
use profpipe_convert::Import;
use profpipe_io::{Error, Result, warn_incomplete};
use profpipe_stream::{Location, LocationId, Mapping, Profile, Sample, StringId};

use crate::Dialect;
use crate::entries::{self, Entry};
use crate::frames::{Frame, address, check_depth, count, key_labels, without_offset};

/// The frames that bpftrace keeps by default, and the most that the kernel gives it by default.
const USUAL_LIMITS: &[usize] = &[127];

/// How the outermost functions of a kernel stack begin, on x86-64 and on aarch64.
const KERNEL_ROOTS: [&str; 15] = [
    "do_syscall_64",
    "__x64_sys_",
    "__arm64_sys_",
    "entry_SYS",
    "entry_INT80",
    "asm_exc_",
    "asm_sysvec_",
    "asm_common_interrupt",
    "ret_from_fork",
    "secondary_startup",
    "common_startup",
    "el0_",
    "el0t_",
    "__primary_switched",
    "__secondary_switched",
];

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Space {
    Kernel,
    #[default]
    User,
}

#[derive(Default)]
struct Stack {
    space: Space,
    frames: Vec<LocationId>,
}

/// An entry whose `]:` has not come yet.
#[derive(Default)]
struct OpenEntry {
    map: String,
    stacks: Vec<Stack>,
    keys: Vec<String>,
    /// The keys as they are printed, with the offsets of the frames.
    text: DefaultHasher,
}

#[derive(Default)]
struct Map {
    entries: Vec<Entry>,
    has_stacks: bool,
    /// The first value that is not a number.
    other_value: Option<String>,
}

#[derive(Default)]
pub struct Maps {
    wanted: Option<String>,
    maps: IndexMap<String, Map>,
    entry: Option<OpenEntry>,
    /// Whether other lines have come since the last entry.
    follows_gap: bool,
}

/// Splits `@name[rest` into `@name` and `rest`.
fn split_name(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.trim_start_matches("^C").split_once('[')?;
    let is_name = name.strip_prefix('@')?.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((name, rest))
}

fn is_loss(line: &str) -> bool {
    line.starts_with("Lost ") && line.ends_with(" events") || line.contains("WARNING: Map full")
}

fn is_greeting(line: &str) -> bool {
    line.starts_with("Attach") && line.contains(" probe")
}

/// Whether only bpftrace prints such a line.
pub fn is_own_line(line: &str) -> bool {
    let line = line.trim_start();
    split_name(line).is_some() || is_loss(line) || is_greeting(line)
}

/// Reads `main+27`, `0x55d4`, `55d4c3a0120b main+27 (/bin/app)` or `main+27@main.c:12`.
fn frame(line: &str) -> (Frame<'_>, Space) {
    let mut frame = Frame { symbol: line, ..Frame::default() };
    let mut at = address(line);
    if let Some((first, rest)) = line.split_once(' ')
        && first.bytes().any(|byte| byte.is_ascii_digit())
        && let Ok(first) = u64::from_str_radix(first, 16)
    {
        at = Some(first);
        let with_object = rest.strip_suffix(')').and_then(|rest| {
            let start = rest.rfind(" (/").or_else(|| rest.rfind(" (["))?;
            Some((&rest[..start], &rest[start + 2..]))
        });
        (frame.symbol, frame.object) = with_object.unwrap_or((rest, ""));
    }
    if let Some((symbol, source)) = frame.symbol.rsplit_once('@')
        && let Some(placed) = (Frame { symbol, ..frame }).at_source(source)
    {
        frame = placed;
    }
    frame.symbol = without_offset(frame.symbol.trim_start_matches("[inlined] "));
    let is_kernels = at.is_some_and(|address| address >= profpipe_classify::FIRST_KERNEL_ADDRESS)
        || KERNEL_ROOTS.iter().any(|root| frame.symbol.starts_with(root));
    (frame, if is_kernels { Space::Kernel } else { Space::User })
}

/// Reads a frame of `ustack(build_id)`: a build id, and an offset in the file that has it.
fn offset_in_build(line: &str) -> Option<(&str, u64)> {
    const ADDRESS_DIGITS: usize = 16;
    let (id, offset) = line.split_once(' ')?;
    let is_id = id.len() > ADDRESS_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then_some(id).zip(address(offset.trim_start()))
}

impl OpenEntry {
    /// Takes the keys on a line that has no frame. An empty one is a stack.
    fn add_keys(&mut self, text: &str) {
        text.hash(&mut self.text);
        let keys = text.split(", ").map(|key| key.trim_matches([',', ' ']));
        self.keys.extend(keys.filter(|key| !key.is_empty()).map(str::to_owned));
        self.stacks.push(Stack::default());
    }

    fn add_frame(&mut self, line: &str, profile: &mut Profile) -> Result<()> {
        let Some(stack) = self.stacks.last_mut() else { return Ok(()) };
        line.hash(&mut self.text);
        if let Some((build_id, address)) = offset_in_build(line) {
            let mapping = Mapping::whole_file(StringId::EMPTY, profile.string(build_id));
            let mapping = Some(profile.mapping(mapping));
            stack.frames.push(profile.location(Location {
                mapping,
                address,
                ..Location::default()
            }));
        } else {
            let (frame, space) = frame(line);
            stack.space = stack.space.min(space);
            stack.frames.push(frame.intern(profile));
        }
        check_depth(stack.frames.len())
    }
}

impl Maps {
    pub fn new(wanted: Option<&str>) -> Self {
        let wanted = wanted.map(|name| format!("@{}", name.trim_start_matches('@')));
        Self { wanted, ..Self::default() }
    }

    /// Takes a line of `entry` that has keys, and may end it.
    fn keys_line(&mut self, mut entry: OpenEntry, text: &str, profile: &mut Profile) -> Result<()> {
        let Some((keys, value)) = text.rsplit_once("]:") else {
            entry.add_keys(text);
            self.entry = Some(entry);
            return Ok(());
        };
        entry.add_keys(keys);
        // The kernel's frames are the callees of the program's, whichever key comes first.
        entry.stacks.sort_by_key(|stack| stack.space);
        let mut stacks = entry.stacks.iter().filter(|stack| !stack.frames.is_empty());
        let kernel_frames = match (stacks.next(), stacks.next()) {
            (Some(inner), outer) if inner.space == Space::Kernel || outer.is_some() => {
                inner.frames.len()
            }
            _ => 0,
        };
        let stack: Vec<LocationId> = entry.stacks.into_iter().flat_map(|it| it.frames).collect();
        check_depth(stack.len())?;
        let map = self.maps.entry(entry.map).or_default();
        map.has_stacks |= !stack.is_empty();
        match count(value.trim_start())? {
            Some(value) => {
                let labels = key_labels(&entry.keys, profile);
                let sample = Sample { stack, values: vec![value], labels };
                let (key, follows_gap) =
                    (entry.text.finish(), std::mem::take(&mut self.follows_gap));
                map.entries.push(Entry { sample, key, follows_gap, kernel_frames });
            }
            None => drop(map.other_value.get_or_insert_with(|| value.trim_start().to_owned())),
        }
        Ok(())
    }

    fn chosen(&self) -> Result<(&String, &Map)> {
        let with_stacks: Vec<(&String, &Map)> =
            self.maps.iter().filter(|(_, map)| map.has_stacks).collect();
        let names: Vec<&str> = with_stacks.iter().map(|(name, _)| name.as_str()).collect();
        let names = names.join(", ");
        match (&self.wanted, &with_stacks[..]) {
            (_, []) => Err(Error::new("no map has a stack in its keys")
                .remedy("count by stack, as in: @[kstack, ustack, comm] = count();")),
            (Some(wanted), _) => self.maps.get_key_value(wanted).ok_or_else(|| {
                Error::new(format!("there is no map {wanted}; these have stacks: {names}"))
            }),
            (None, &[only]) => Ok(only),
            (None, _) => Err(Error::new(format!("several maps have stacks: {names}"))
                .remedy("choose one with --map")),
        }
    }
}

impl Dialect for Maps {
    fn line(&mut self, line: &str, import: &mut Import) -> Result<()> {
        let (text, profile) = (line.trim_start(), &mut import.profile);
        match (self.entry.take(), split_name(text)) {
            (Some(_), Some(_)) => Err(Error::new("an entry begins before the last one has ended")),
            (None, Some((name, rest))) => self.keys_line(
                OpenEntry { map: name.to_owned(), ..OpenEntry::default() },
                rest,
                profile,
            ),
            (Some(entry), None) if text.starts_with([',']) || text.starts_with("]:") => {
                self.keys_line(entry, text, profile)
            }
            (Some(mut entry), None) => {
                if !text.is_empty() {
                    entry.add_frame(text, profile)?;
                }
                self.entry = Some(entry);
                Ok(())
            }
            (None, None) if is_loss(text) => {
                warn_incomplete(&mut profile.header, format!("bpftrace said: {text}"));
                Ok(())
            }
            (None, None) => {
                self.follows_gap = true;
                Ok(())
            }
        }
    }

    fn finish(self: Box<Self>, reading: Option<SeriesReading>, import: &mut Import) -> Result<()> {
        if self.entry.is_some() {
            return Err(Error::new("it is cut short: the last entry has no value"));
        }
        let (name, map) = self.chosen()?;
        if let Some(value) = &map.other_value {
            let value = if value.is_empty() { "a histogram" } else { value };
            return Err(Error::new(format!("a value of {name} is not one number: {value}"))
                .remedy("aggregate with count() or sum()"));
        }
        entries::write(&map.entries, name, reading, USUAL_LIMITS, import)
    }
}
