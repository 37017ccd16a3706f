//! Turns a page of the manual on standard input into roff. `make man` runs this.

mod roff;

fn main() -> profpipe_io::Result<()> {
    let markdown = std::io::read_to_string(std::io::stdin())?;
    print!("{}", roff::markdown_to_roff(&markdown)?);
    Ok(())
}
