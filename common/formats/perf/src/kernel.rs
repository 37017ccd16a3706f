//! The kernel's symbols, from a `kallsyms` file that belongs to the recorded kernel.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use profpipe_io::cache::Cache;
use profpipe_symbols::{Locator, Unnamed, hex, same_build_id};

use crate::host::is_running_release;

const RUNNING: &str = "/proc/kallsyms";
const NOTE_BUILD_ID: u32 = 3;
/// No function is this long, so an address this far past the last symbol is in other code.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// What a recording says about its kernel. Texts that it does not give are empty.
#[derive(Clone, Debug, Default)]
pub struct RecordedKernel {
    pub build_id: String,
    pub release: String,
    /// A symbol, usually `_text`, and the address that it had.
    pub anchor: (String, u64),
    /// The end of its code.
    pub end: u64,
    /// A copy of its symbols that may have come with the recording.
    pub copy: Option<PathBuf>,
}

#[derive(Clone)]
struct Symbol {
    address: u64,
    /// Its line after the address: `t name\t[module]`.
    line: Range<usize>,
}

pub struct Kallsyms {
    text: String,
    /// In order of address.
    symbols: Vec<Symbol>,
    /// What to add to a recorded address. The kernel is at another place after each boot.
    shift: u64,
    /// Set if it has only the kernel's own code. The whole list is then read when it is needed.
    whole: Option<OnceLock<Option<Box<Self>>>>,
}

/// The running kernel takes 50 ms to list its symbols. Those of its own code stay as they are until
/// the next boot, so they are kept under the boot's id.
const OWN_CODE: Cache = Cache { name: "kernel", max_bytes: 32 << 20 };
const END_OF_OWN_CODE: &str = " _etext\n";

/// The build id among the ELF notes of the running kernel.
fn running_build_id() -> Option<String> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let mut rest = &notes[..];
    loop {
        let ([name_len, id_len, kind], _) = rest.as_chunks::<4>().0.split_first_chunk()?;
        let [name_len, id_len] = [name_len, id_len].map(|len| u32::from_ne_bytes(*len) as usize);
        let (name, after) = rest[12..].split_at_checked(name_len.next_multiple_of(4))?;
        if u32::from_ne_bytes(*kind) == NOTE_BUILD_ID && name == b"GNU\0" {
            return after.get(..id_len).map(hex);
        }
        rest = after.get(id_len.next_multiple_of(4)..)?;
    }
}

impl Kallsyms {
    /// Finds the symbols of `kernel`.
    ///
    /// # Errors
    /// Says why there are none.
    pub fn find(kernel: &RecordedKernel, locator: &Locator) -> Result<Self, Unnamed> {
        let running = Path::new(RUNNING);
        let copies = (kernel.copy.iter().cloned())
            .chain(locator.under_roots(running))
            .chain(locator.in_perf_cache(&kernel.build_id, "kallsyms"));
        let read = |path: &Path| {
            let text = path.is_file().then(|| std::fs::read_to_string(path))?.ok()?;
            Self::parse(text, kernel)
        };
        // perf's cache may be of an earlier boot, where the modules were elsewhere.
        let mut copies = copies.filter_map(|path| read(&path));
        let copy = match copies.next() {
            Some(copy) if copy.shift == 0 => return Ok(copy),
            other => other,
        };
        let is_running = match (kernel.build_id.as_str(), kernel.release.as_str()) {
            ("", "") => None,
            ("", release) => Some(is_running_release(release)),
            (recorded, _) => running_build_id().map(|ours| same_build_id(recorded, &ours)),
        };
        // The running kernel is too slow to ask for each fuzz input.
        if is_running == Some(false) || cfg!(fuzzing) {
            return copy.ok_or(Unnamed::OtherKernel);
        }
        let Some(ours) = Self::of_running(kernel) else {
            return copy.ok_or(Unnamed::KernelHidden);
        };
        // A killed recording does not name its kernel, but the place and size of the code tell.
        let is_alike = || ours.shift == 0 && ours.address_of("_etext") == Some(kernel.end);
        if is_running.unwrap_or_else(is_alike) {
            Ok(ours)
        } else {
            copy.ok_or(Unnamed::UnknownKernel)
        }
    }

    fn of_running(kernel: &RecordedKernel) -> Option<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let kept = boot.and_then(|it| OWN_CODE.entry(it.trim())).ok();
        let text = kept.as_ref().and_then(|it| String::from_utf8(it.read()?).ok());
        if let Some(own) = text.and_then(|it| Self::parse(it, kernel)) {
            return Some(Self { whole: Some(OnceLock::new()), ..own });
        }
        let whole = Self::parse(std::fs::read_to_string(RUNNING).ok()?, kernel)?;
        if let Some((kept, at)) = kept.zip(whole.text.find(END_OF_OWN_CODE)) {
            let _ = kept.write(&whole.text.as_bytes()[..at + END_OF_OWN_CODE.len()]);
        }
        Some(whole)
    }

    /// Reads lines such as `ffffffff81000000 T _text`.
    fn of_text(text: String, shift: u64) -> Self {
        let mut symbols: Vec<Symbol> = Vec::new();
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text.as_bytes()) {
            if let Some(len) = text.as_bytes()[start..end].iter().position(|&byte| byte == b' ')
                && let Ok(address @ 1..) = u64::from_str_radix(&text[start..start + len], 16)
            {
                symbols.push(Symbol { address, line: start + len + 1..end });
            }
            start = end + 1;
        }
        symbols.sort_by_key(|symbol| symbol.address);
        Self { text, symbols, shift, whole: None }
    }

    fn parse(text: String, kernel: &RecordedKernel) -> Option<Self> {
        let mut kallsyms = Self::of_text(text, 0);
        let (anchor, recorded) = &kernel.anchor;
        let here = kallsyms.address_of(anchor)?;
        kallsyms.shift = if *recorded == 0 { 0 } else { here.wrapping_sub(*recorded) };
        Some(kallsyms)
    }

    /// A symbol's type, its name, and its module or nothing.
    fn fields(&self, symbol: &Symbol) -> (&str, &str, &str) {
        let (kind, rest) = self.text[symbol.line.clone()].split_once(' ').unwrap_or_default();
        let (name, module) = rest.split_once('\t').unwrap_or((rest, ""));
        (kind, name.trim_end(), module.trim_end().trim_matches(['[', ']']))
    }

    fn address_of(&self, name: &str) -> Option<u64> {
        self.symbols.iter().find(|it| self.fields(it).1 == name).map(|symbol| symbol.address)
    }

    /// The function at a recorded `address` in `module`, or in the kernel itself if that is empty.
    /// Of several names, it gives the last, as perf does.
    pub fn function(&self, address: u64, module: &str) -> Result<&str, Unnamed> {
        if !module.is_empty() && self.shift != 0 {
            return Err(Unnamed::OtherKernel);
        }
        let (recorded, address) = (address, address.wrapping_add(self.shift));
        let ends = self.symbols.first().zip(self.symbols.last());
        let is_known =
            ends.is_some_and(|(first, last)| (first.address..last.address).contains(&address));
        if let Some(whole) = self.whole.as_ref().filter(|_| !is_known) {
            let read =
                || Some(Self::of_text(std::fs::read_to_string(RUNNING).ok()?, self.shift).into());
            return whole
                .get_or_init(read)
                .as_ref()
                .ok_or(Unnamed::KernelHidden)?
                .function(recorded, module);
        }
        let symbol = self.symbols[..self.symbols.partition_point(|it| it.address <= address)]
            .last()
            .ok_or(Unnamed::NotInKernel)?;
        let (kind, name, owner) = self.fields(symbol);
        let is_owner = owner == module || (module.is_empty() && self.shift == 0);
        let is_code = ["T", "t", "W", "w"].contains(&kind) && name != "_etext";
        (is_code && is_owner && address - symbol.address < MAX_FUNCTION_BYTES)
            .then_some(name)
            .ok_or(Unnamed::NotInKernel)
    }
}

#[cfg(test)]
mod tests {
    use super::{Kallsyms, RecordedKernel, Unnamed};

    const TEXT: &str =
        "1000 T _text\n1000 T start\n1100 t idle\n1200 T _etext\n9000 t read\t[ext4]\n";

    #[test]
    fn addresses_of_another_boot_are_shifted_and_its_modules_are_not_named() {
        for (text_was_at, address, module, name) in [
            (0x1000, 0x1010, "", Ok("start")),
            (0x1000, 0x1210, "", Err(Unnamed::NotInKernel)),
            (0x1000, 0x9010, "ext4", Ok("read")),
            (0x1000, 0x9010, "xfs", Err(Unnamed::NotInKernel)),
            (0x5000, 0x5110, "", Ok("idle")),
            (0x5000, 0x9010, "ext4", Err(Unnamed::OtherKernel)),
        ] {
            let kernel =
                RecordedKernel { anchor: ("_text".into(), text_was_at), ..Default::default() };
            let kallsyms = Kallsyms::parse(TEXT.to_owned(), &kernel).unwrap();
            assert_eq!(kallsyms.function(address, module), name, "{address:x} {module}");
        }
    }

    #[test]
    fn hidden_addresses_are_no_symbols() {
        let kernel = RecordedKernel { anchor: ("_text".into(), 0x1000), ..Default::default() };
        assert!(Kallsyms::parse("0000 T _text\n0000 t idle\n".to_owned(), &kernel).is_none());
    }
}
