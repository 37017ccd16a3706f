//! Puts the page together. Nothing from the profile is in its markup: the data is packed, and the
//! script writes it as text.

use std::io::Write;

use data_encoding::BASE64;
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use crate::data::Data;

const BODY: &str = include_str!("page/body.html");
const STYLE: &str = include_str!("page/style.css");
/// Each comes after those that it imports.
const MODULES: [&str; 10] = [
    include_str!("page/data.mjs"),
    include_str!("page/state.mjs"),
    include_str!("page/model.mjs"),
    include_str!("page/text.mjs"),
    include_str!("page/pipeline.mjs"),
    include_str!("page/ranking.mjs"),
    include_str!("page/flame.mjs"),
    include_str!("page/details.mjs"),
    include_str!("page/controls.mjs"),
    include_str!("page/main.mjs"),
];

/// The modules as one, since a module inside a page cannot be imported.
fn script() -> String {
    let lines = MODULES
        .iter()
        .flat_map(|module| module.lines())
        .filter(|line| !line.starts_with("import "));
    lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect()
}

pub fn write(data: &mut Data, marks: Vec<String>) -> String {
    data.marks = marks;
    let mut packer = GzEncoder::new(Vec::new(), Compression::new(4));
    let json = serde_json::to_vec(data).expect("its keys are text");
    let packed =
        packer.write_all(&json).and_then(|()| packer.finish()).expect("it writes to memory");
    let (packed, script) = (BASE64.encode(&packed), script());
    let [style_hash, script_hash] = [STYLE, &script].map(|it| BASE64.encode(&Sha256::digest(it)));
    format!(
        r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'">
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<title>Profile</title><style>{STYLE}</style></head>
<body>{BODY}<script type="application/gzip" id="data">{packed}</script>
<script type="module">{script}</script></body></html>
"#
    )
}
