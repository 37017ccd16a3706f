//! Compiles the libraries that `native-alloc` and `native-sample` give to a program, so that they can
//! travel inside the binaries. They have no dependencies, which is what lets rustc build them
//! directly. Cargo can give a package the `.so` of another only on nightly.

use std::env::var;
use std::error::Error;
use std::process::Command;

fn compile(name: &str, target: &str, linker_flag: &str) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=common/record/{name}/src");
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.arg(format!("common/record/{name}/src/lib.rs"));
    rustc.args(["--cfg=preloaded", "--crate-type=cdylib", "--edition=2024", "--target", target]);
    rustc.args([
        "-Copt-level=3",
        "-Cpanic=abort",
        "-Clto",
        "-Ccodegen-units=1",
        "-Cstrip=debuginfo",
    ]);
    rustc.args(["-Cforce-unwind-tables", &format!("-Clink-arg=-Wl,{linker_flag}")]);
    rustc.arg("-o").arg(format!("{}/{name}.so", var("OUT_DIR")?));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() {
        Ok(())
    } else {
        Err(format!("{name}.so does not compile").into())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=tools/native-alloc/build.rs");
    let target = var("TARGET")?;
    if !["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&target.as_str()) {
        return Ok(());
    }
    // Its constructor must run before that of any library that allocates.
    compile("preload", &target, "-z,initfirst")?;
    compile("marks", &target, "-z,nodelete")
}
