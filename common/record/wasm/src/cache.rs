//! Keeps compiled code between runs.
//!
//! An entry is machine code that we will run. wasmtime's own cache does not serve: it has no
//! checksum, and it trims itself on a thread that a short run does not wait for.

use std::hash::{Hash, Hasher};
use std::io;

use profpipe_io::cache::{Cache, Entry};
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use xxhash_rust::xxh3::Xxh3;

const COMPILED_CODE: Cache = Cache { name: "wasm", max_bytes: 1 << 30 };

/// The place for `wasm`, as `engine` compiles it.
pub(crate) fn entry_of(engine: &Engine, wasm: &[u8]) -> io::Result<Entry> {
    let mut settings = Xxh3::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    let digest =
        Sha256::new().chain_update(settings.finish().to_le_bytes()).chain_update(wasm).finalize();
    COMPILED_CODE.entry(&profpipe_symbols::hex(&digest))
}
