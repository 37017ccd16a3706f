//! Every limit on input. `profpipe(7)` lists them for users.

/// Bytes in one line of text.
pub const LINE_BYTES: usize = 16 << 20;
/// Bytes in one record of a pprof profile.
pub const RECORD_BYTES: usize = 64 << 20;
/// Frames in one stack, and values or labels in one sample.
pub const STACK_DEPTH: usize = 1 << 20;
/// Columns in one profile.
pub const SAMPLE_TYPES: usize = 4096;
/// Strings, mappings, functions, locations and comments that one profile defines, all together.
pub const TABLE_ENTRIES: usize = 1 << 25;
/// Inflated bytes of a pprof profile that is not a stream, and so must be buffered.
pub const BUFFERED_BYTES: usize = 512 << 20;
/// Layers of gzip around one input.
pub const GZIP_LAYERS: usize = 4;
/// Bytes in one demangled name. A name that would be longer stays mangled.
pub const DEMANGLED_BYTES: usize = 256 << 10;
/// Levels of nesting in a mangled name. A deeper name stays mangled.
pub const NAME_NESTING: usize = 128;
/// Bytes in a JSON string that is skipped, or in a stretch of white space or of a web page.
pub const SKIPPED_BYTES: u64 = 256 << 20;
/// Bytes in a JSON array or object that is skipped.
pub const SKIPPED_VALUE_BYTES: u64 = 2 << 30;
/// Bytes in one JSON string that is used.
pub const JSON_STRING_BYTES: usize = 16 << 20;
/// Levels of nesting in JSON: enough for a call tree as deep as the deepest stack.
pub const JSON_NESTING: usize = 2 * STACK_DEPTH + 16;
/// Frames in all the stacks of one call tree together. A chain of n calls has n²/2.
pub const TREE_FRAMES: u64 = 1 << 30;
/// Span events on one thread of a trace.
pub const THREAD_SPANS: usize = 1 << 28;
/// Nodes, and edges, in one heap snapshot.
pub const HEAP_ROWS: usize = 1 << 31;
/// Runs on one side of a diff.
pub const RUNS: u32 = 1000;
/// Distinct labels of spans.
pub const SPAN_LABELS: usize = 1 << 20;
/// Bytes of a SQLite database, which is copied to be read.
pub const DATABASE_BYTES: u64 = 4 << 30;
/// How many times its stored size a compressed section of a binary may claim to be.
pub const INFLATION: u64 = 1100;
/// Stacks in all the intervals of one timeline together.
pub const TIMED_STACKS: usize = 1 << 24;
