//! Tells which toolchain made a module, so that advice can fit it.

use crate::Guest;

/// The language of a module, or the toolchain where that matters more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Language {
    AssemblyScript,
    C,
    Emscripten,
    Go,
    MoonBit,
    Rust,
    TinyGo,
    Unknown,
}

impl Language {
    /// How to get a module with names.
    pub fn how_to_keep_names(self) -> &'static str {
        match self {
            Self::AssemblyScript => {
                "keep the name section: build with asc --debug, which goes with -O3 too"
            }
            Self::C => {
                "keep the name section: link without -s or --strip-all, and give wasm-opt the flag -g"
            }
            Self::Emscripten => {
                "keep the name section with emcc --profiling-funcs, or give --symbol-map the file of emcc --emit-symbol-map"
            }
            Self::Go => "keep the name section: build without -ldflags=-s",
            Self::MoonBit => "keep the name section: moon build --no-strip",
            Self::Rust => {
                "keep the name section: set strip = false in Cargo's profile, and give wasm-opt the flag -g (wasm-pack build --profiling)"
            }
            Self::TinyGo => "keep the name section: build without -no-debug",
            Self::Unknown => {
                "keep the name section: no -s or --strip-all, moon build --no-strip, zig -fno-strip, and wasm-opt -g"
            }
        }
    }
}

impl Guest {
    /// Its language, by its imports or else by the section in which compilers name themselves.
    pub fn language(&self) -> Language {
        let imports = |prefixes: &[&str]| {
            self.sections.imports.iter().any(|name| prefixes.iter().any(|it| name.starts_with(it)))
        };
        let producers =
            String::from_utf8_lossy(self.custom_section("producers").unwrap_or_default());
        let has_abort =
            (0..self.sections.imports.len()).map(profpipe_stream::Id::from_index).any(|import| {
                self.import(import) == Some("env.abort")
                    && self.signature(import).params().len() == 4
            });
        // Emscripten shortens the names of its imports to `a.a`, `a.b` and so on.
        let signs = [
            (Language::Emscripten, imports(&["env.emscripten_", "env.__syscall_", "a.a"])),
            (
                Language::MoonBit,
                imports(&["__moonbit_", "spectest.print_char"]) || producers.contains("MoonBit"),
            ),
            (Language::AssemblyScript, has_abort),
            (Language::TinyGo, producers.contains("TinyGo")),
            (
                Language::Go,
                producers.contains("Go cmd/compile") || self.custom_section("go:buildid").is_some(),
            ),
            (Language::Rust, producers.contains("rustc") || imports(&["wbg.", "__wbindgen"])),
            (Language::C, producers.contains("clang")),
        ];
        signs
            .into_iter()
            .find(|&(_, is_it)| is_it)
            .map_or(Language::Unknown, |(language, _)| language)
    }
}
