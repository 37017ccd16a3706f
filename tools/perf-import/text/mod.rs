//! Imports the text of `perf script`.
//!
//! Worker threads turn blocks of lines into tokens (`lexer`), and each distinct frame line is parsed
//! only once. The main thread takes the tokens in order and groups them into records (`assembler`).

mod assembler;
mod chain;
mod deferred;
mod frame;
mod header;
mod lexer;
mod line;
mod mappings;
mod quality;
mod words;
mod workers;

use profpipe_io::{Format, Result, Text};
use profpipe_stream::Profile;

use crate::output::Output;
use assembler::Assembler;
use workers::{Delivery, Workers};

pub fn import(
    text: Text,
    threads: usize,
    profile: &mut Profile,
    output: &mut Output,
) -> Result<()> {
    if let Some(format) = Format::certain(text.head()) {
        return Err(format.misplaced().in_file(&text.name));
    }
    let mut assembler = Assembler::new(&text, profile, output);
    for delivery in Workers::spawn(text, threads)? {
        match delivery? {
            Delivery::Batch(batch) => assembler.take(batch)?,
            Delivery::Idle => assembler.idle()?,
        }
    }
    assembler.finish()
}
