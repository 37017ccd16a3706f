//! Finds the symbols in plain text.

use crate::Demangler;

fn in_symbol(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$.".contains(&byte)
}

impl Demangler {
    /// Appends `text` to `out` with its symbols made readable. All other bytes stay as they are.
    pub fn text(self, text: &[u8], out: &mut Vec<u8>) {
        self.text_with(text, out, |name| name);
    }

    /// As [`text`](Self::text), with each readable name passed through `reword`.
    pub fn text_with(self, text: &[u8], out: &mut Vec<u8>, reword: impl Fn(String) -> String) {
        // Old MoonBit wasm names hold `/`, `:` and `|`, so whole words are tried before their parts.
        let separates = |byte: &u8| byte.is_ascii_whitespace() || *byte == b';';
        for word in text.chunk_by(|a, b| separates(a) == separates(b)) {
            let old_form = word.contains(&b'/') || word.contains(&b':');
            if !(old_form && self.replace(word, out, &reword)) {
                for part in word.chunk_by(|&a, &b| in_symbol(a) == in_symbol(b)) {
                    // Dots at the end close a sentence.
                    let dots = part.iter().rev().take_while(|&&byte| byte == b'.').count();
                    let (symbol, stop) = part.split_at(part.len() - dots);
                    if !self.replace(symbol, out, &reword) {
                        out.extend_from_slice(symbol);
                    }
                    out.extend_from_slice(stop);
                }
            }
        }
    }

    fn replace(self, word: &[u8], out: &mut Vec<u8>, reword: impl Fn(String) -> String) -> bool {
        let compound = |word: &&str| word.contains(['/', ':']);
        // A modern symbol would take the rest of a compound word for its suffix, and drop it.
        let whole_symbol = |word: &&str| !compound(word) || !crate::looks_mangled(word);
        let name = str::from_utf8(word).ok().filter(whole_symbol).and_then(|word| self.name(word));
        name.map(|name| out.extend_from_slice(reword(name).as_bytes())).is_some()
    }
}
