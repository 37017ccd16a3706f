//! The string table, in one allocation.

use profpipe_convert::redact_urls;

#[derive(Default)]
pub(crate) struct Strings {
    text: String,
    ends: Vec<usize>,
}

impl Strings {
    pub fn push(&mut self, string: &str) {
        self.text.push_str(&redact_urls(string));
        self.ends.push(self.text.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, index: u32) -> &str {
        let index = index as usize;
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    /// The indexes of the strings that contain `part`. A match across two strings counts too.
    pub fn containing<'a>(&'a self, part: &'a str) -> impl Iterator<Item = u32> + 'a {
        let found = memchr::memmem::find_iter(self.text.as_bytes(), part);
        found.map(|at| self.ends.partition_point(|&end| end <= at) as u32)
    }
}
