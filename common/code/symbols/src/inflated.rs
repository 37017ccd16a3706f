//! Inflates the compressed sections of debug files, and keeps the result for the next run.
//!
//! Those of the C library take 30 ms, which would be a third of what a short recording costs.

use std::ops::Range;

use object::CompressedData;
use profpipe_io::cache::Cache;
use xxhash_rust::xxh3::xxh3_128;

const SECTIONS: Cache = Cache { name: "debug", max_bytes: 256 << 20 };
/// A smaller section is soon inflated, and a larger one would push out too many others.
const KEPT_BYTES: Range<u64> = 256 << 10..32 << 20;

pub(crate) fn inflate(stored: CompressedData<'_>) -> Option<Vec<u8>> {
    let is_kept = KEPT_BYTES.contains(&stored.uncompressed_size) && !cfg!(fuzzing);
    let entry =
        is_kept.then(|| SECTIONS.entry(&format!("{:032x}", xxh3_128(stored.data))).ok()).flatten();
    entry.as_ref().and_then(|it| it.read()).or_else(|| {
        let inflated = stored.decompress().ok()?.into_owned();
        entry.inspect(|it| _ = it.write(&inflated));
        Some(inflated)
    })
}
