//! Compiles the library that `native-alloc` preloads, so that it can travel inside the binary.
//! It has no dependencies, which is what lets rustc build it directly. Cargo can give a package
//! the `.so` of another only on nightly.

use std::env::var;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=common/record/preload/src");
    let target = var("TARGET")?;
    if !["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&target.as_str()) {
        return Ok(());
    }
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args([
        "common/record/preload/src/lib.rs",
        "--cfg=preloaded",
        "--crate-type=cdylib",
        "--edition=2024",
        "--target",
        &target,
    ]);
    rustc.args([
        "-Copt-level=3",
        "-Cpanic=abort",
        "-Clto",
        "-Cstrip=debuginfo",
        "-Cforce-unwind-tables",
    ]);
    // Its constructor must run before that of any library that allocates.
    rustc.arg("-Clink-arg=-Wl,-z,initfirst").arg("-o").arg(var("OUT_DIR")? + "/preload.so");
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() {
        Ok(())
    } else {
        Err("the preloaded library does not compile".into())
    }
}
