//! The names that Emscripten's JavaScript has for a module's exports, which it shortens.
//!
//! ```text
//! k._malloc=c.La;
//! var _free = Module["_free"] = wasmExports["Ma"];
//! ```

use std::collections::HashMap;
use std::sync::LazyLock;

use profpipe_stream::Id;
use regex::Regex;

use crate::{FuncIndex, Guest, Language};

/// A shortened name is no longer than this.
const LONGEST_SHORT_NAME: usize = 3;

/// The full name for each short one.
fn names_in(glue: &str) -> HashMap<&str, &str> {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
        let (full, exports) =
            (r#"(?-u:\b)_([A-Za-z0-9_]+)["']?\]?"#, r#"[A-Za-z0-9_$]+(?:\.asm|\[["']asm["']\])?"#);
        let short = r#"(?:\.([A-Za-z0-9_$]+)|\[["']([A-Za-z0-9_$]+)["']\])[;,)}\n]"#;
        Regex::new(&format!("{full} *= *{exports}{short}")).expect("the pattern is valid")
    });
    let pairs = ASSIGNMENT.captures_iter(glue).filter_map(|found| {
        Some((found.get(2).or(found.get(3))?.as_str(), found.get(1)?.as_str()))
    });
    // The rest of a bundle may have the same shape by chance, so a name with two meanings is dropped.
    let mut names: HashMap<&str, Option<&str>> = HashMap::new();
    for (short, full) in pairs.filter(|(short, _)| short.len() <= LONGEST_SHORT_NAME) {
        names
            .entry(short)
            .and_modify(|known| *known = known.filter(|it| *it == full))
            .or_insert(Some(full));
    }
    names.into_iter().filter_map(|(short, full)| Some((short, full?))).collect()
}

impl Guest {
    /// The short name under which a function is exported, if the glue has given it another.
    pub fn short_name(&self, function: FuncIndex) -> Option<&str> {
        self.sections.replaced_names.get(&(function.index() as u32)).map(String::as_str)
    }

    /// Gives the exports of a stripped module the names that the script at `loader` has for them.
    pub(crate) fn take_names_from_glue(&mut self, loader: &std::path::Path) {
        if self.is_stripped() && self.language() == Language::Emscripten {
            let glue = std::fs::read_to_string(loader).unwrap_or_default();
            let names = names_in(&glue);
            self.sections.rename_exports(|short| names.get(short).copied());
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_style_of_glue_gives_its_names() {
        let glue = r#"ha=k._malloc=c.La;var _free=Module["_free"]=wasmExports["Ma"];
            (_realloc = Module["_realloc"] = Module["asm"]["N"]).apply(null); _a=x.q;_b=y.q;_c=z.f(1)"#;
        let mut names: Vec<_> = super::names_in(glue).into_iter().collect();
        names.sort_unstable();
        assert_eq!(names, [("La", "malloc"), ("Ma", "free"), ("N", "realloc")]);
    }
}
