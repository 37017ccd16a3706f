//! The names that `jeprof --raw`, and servers, put before a profile so that no binary is needed:
//!
//! ```text
//! --- symbol
//! binary=shop
//! 0x0000000000401100 stock--count      a function, and the one that is inlined there
//! ---
//! --- heap                             the profile follows, in any form
//! ```

use std::io::{BufRead, BufReader, Read};

use foldhash::HashMap;
use profpipe_io::{Bytes, Error, Input, Result};
use profpipe_stream::{Line, Profile, limits, lossy};

pub const OPENING: &[u8] = b"--- symbol";

#[derive(Default)]
pub struct Symbols(HashMap<u64, String>);

/// jeprof adds a symbol's address to a name that it has from nm, as in `main<0000000000001050>`.
fn without_address(name: &str) -> &str {
    let is_address = |it: &str| {
        it.len() >= 8 && it.starts_with('0') && it.bytes().all(|it| it.is_ascii_hexdigit())
    };
    let parts = name.strip_suffix('>').and_then(|it| it.rsplit_once('<'));
    parts.filter(|(_, address)| is_address(address)).map_or(name, |(name, _)| name)
}

impl Symbols {
    /// Reads the names, and returns them with the profile that follows.
    pub fn read(bytes: Bytes) -> Result<(Self, Bytes)> {
        let (name, arrival) = (bytes.name.clone(), bytes.arrival);
        let (mut reader, mut symbols, mut line) =
            (BufReader::new(bytes), Self::default(), Vec::new());
        loop {
            line.clear();
            if reader.by_ref().take(limits::LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
                return Err(Error::new("the file is cut short: no profile follows its symbols"));
            }
            let line = lossy(line.trim_ascii());
            match line.split_once(' ') {
                Some(("---", section)) if section != "symbol" => break,
                Some((address, names)) => {
                    let digits = address.strip_prefix("0x");
                    let address = digits.and_then(|it| u64::from_str_radix(it, 16).ok());
                    symbols.0.extend(address.map(|it| (it, names.trim_start().to_owned())));
                }
                None => {}
            }
        }
        Ok((symbols, Input { name, arrival, bytes: Box::new(reader) }.binary()?))
    }

    /// The functions at `address`, innermost first. A leaf is listed as the profile has it, which
    /// is one more than ours if it is a return address.
    pub fn lines(&self, address: u64, profile: &mut Profile) -> Vec<Line> {
        let names = self.0.get(&address).or_else(|| self.0.get(&address.saturating_add(1)));
        let names = names.map_or(String::new(), |it| it.replace("operator--", "operator\n"));
        let is_name = |name: &&str| !matches!(*name, "" | "??") && !name.starts_with("0x");
        let line = |name: &str| Line::new(profile.named_function(&name.replace('\n', "--"), ""), 0);
        names.rsplit("--").map(without_address).filter(is_name).map(line).collect()
    }
}
