//! Writes small recordings in perf's pipe form, as `perf_event_open(2)` describes its records.

/// IP, TID, TIME, CALLCHAIN and PERIOD.
const SAMPLE_TYPE: u64 = 1 | 2 | 4 | 32 | 256;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCKID: u64 = 1 << 25;
const MISC_USER: u16 = 2;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const CONTEXT_USER: u64 = -512_i64 as u64;
pub const PID: u32 = 4_100_007;

#[derive(Clone, Copy, PartialEq)]
pub enum Endian {
    Little,
    Big,
}

/// A recording of `cpu-clock` in one process.
pub struct Recording {
    pub bytes: Vec<u8>,
    endian: Endian,
}

impl Recording {
    pub fn new(endian: Endian) -> Self {
        let mut it = Self { bytes: Vec::new(), endian };
        it.bytes = it.words(&[u64::from_le_bytes(*b"PERFILE2"), 16]);
        let flags = SAMPLE_ID_ALL | USE_CLOCKID;
        let flags = if endian == Endian::Big { flags.reverse_bits() } else { flags };
        let attr = [
            it.pair(1, 96),
            it.words(&[0, 1000, SAMPLE_TYPE, 0, flags, 0, 0, 0, 0, 0]),
            // The second is the monotonic clock.
            it.pair(0, 1),
        ];
        it.record(64, &attr.concat());
        it
    }

    fn number(&self, value: u64, len: usize) -> Vec<u8> {
        match self.endian {
            Endian::Little => value.to_le_bytes()[..len].to_vec(),
            Endian::Big => value.to_be_bytes()[8 - len..].to_vec(),
        }
    }

    fn words(&self, words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.number(word, 8)).collect()
    }

    fn pair(&self, first: u32, second: u32) -> Vec<u8> {
        [self.number(first.into(), 4), self.number(second.into(), 4)].concat()
    }

    fn record(&mut self, kind: u32, body: &[u8]) -> &mut Self {
        let size = self.number(body.len() as u64 + 8, 2);
        let header = [self.number(kind.into(), 4), self.number(MISC_USER.into(), 2), size];
        self.bytes.extend(header.concat().iter().chain(body));
        self
    }

    /// A record that is not a sample ends in its thread and its time.
    fn side_band(&mut self, kind: u32, time: u64, body: Vec<u8>) -> &mut Self {
        self.record(kind, &[body, self.pair(PID, PID), self.words(&[time])].concat())
    }

    pub fn mmap(&mut self, time: u64, start: u64, len: u64, offset: u64, path: &str) -> &mut Self {
        let mut path = path.as_bytes().to_vec();
        path.resize((path.len() + 1).next_multiple_of(8), 0);
        self.side_band(
            1,
            time,
            [self.pair(PID, PID), self.words(&[start, len, offset]), path].concat(),
        )
    }

    /// Maps a page of code, with a header which says that `identity` is a build id.
    pub fn mmap_flagged_as_build_id(
        &mut self,
        start: u64,
        offset: u64,
        identity: [u64; 3],
        path: &str,
    ) -> &mut Self {
        let mut path = path.as_bytes().to_vec();
        path.resize((path.len() + 1).next_multiple_of(8), 0);
        let (place, readable_code) = (self.words(&[start, 0x1000, offset]), self.pair(5, 2));
        let body = [self.pair(PID, PID), place, self.words(&identity), readable_code, path];
        let misc_at = self.bytes.len() + 4;
        self.side_band(10, 1, body.concat());
        let misc = self.number((MISC_USER | MISC_MMAP_BUILD_ID).into(), 2);
        self.bytes[misc_at..misc_at + 2].copy_from_slice(&misc);
        self
    }

    pub fn lost(&mut self, time: u64, count: u64) -> &mut Self {
        self.side_band(2, time, self.words(&[0, count]))
    }

    /// A sample with the period 1000. `chain` has its address, and then the return addresses.
    pub fn sample(&mut self, time: u64, chain: &[u64]) -> &mut Self {
        let fields = self.words(&[time, 1000, chain.len() as u64 + 1, CONTEXT_USER]);
        self.record(
            9,
            &[self.words(&chain[..1]), self.pair(PID, PID), fields, self.words(chain)].concat(),
        )
    }

    pub fn end_round(&mut self) -> &mut Self {
        self.record(68, &[])
    }
}

/// A jitdump of functions of 16 bytes, each with its time, its address and its name.
pub fn jitdump(functions: &[(u64, u64, &str)]) -> Vec<u8> {
    let it = Recording { bytes: Vec::new(), endian: Endian::Little };
    let mut bytes =
        [it.pair(0x4a69_5444, 1), it.pair(40, 62), it.pair(0, PID), it.words(&[0, 0])].concat();
    for (index, &(time, address, name)) in functions.iter().enumerate() {
        let fields = it.words(&[address, address, 16, index as u64]);
        let body = [it.pair(PID, PID), fields, name.into(), vec![0; 17]].concat();
        bytes.extend([it.pair(0, body.len() as u32 + 16), it.words(&[time]), body].concat());
    }
    bytes
}
