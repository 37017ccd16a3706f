//! The source files of Rakudo and NQP, which profiles name as `SETTING::src/core.c/Int.rakumod`.

use std::path::{Path, PathBuf};

/// How the files of Rakudo's compiler begin, which have no prefix.
const COMPILER_FOLDERS: [&str; 4] = ["gen/moar/", "src/Perl6/", "src/Raku/", "src/vm/moar/"];

/// The folders above the installed Rakudo. One that is built from source is installed inside it.
fn installations() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let raku =
        std::env::split_paths(&path).find_map(|folder| folder.join("raku").canonicalize().ok());
    let homes = std::env::var_os("RAKUDO_HOME").map(PathBuf::from).into_iter().chain(raku);
    homes
        .flat_map(|home| home.ancestors().take(5).map(Path::to_owned).collect::<Vec<_>>())
        .collect()
}

/// Where `file` may be, if it is one of theirs. Its last part alone is never tried, since many
/// modules have a file called `List.rakumod` too.
pub fn candidates(folders: &[PathBuf], file: &str) -> Option<Vec<PathBuf>> {
    let (projects, path): (&[&str], &str) = match file.split_once("::") {
        Some(("SETTING", path)) => (&["", "rakudo"], path),
        Some(("NQP", path)) => (&["nqp", "rakudo/nqp", ""], path),
        _ if COMPILER_FOLDERS.iter().any(|it| file.starts_with(it)) => {
            (&["", "rakudo", "nqp"], file)
        }
        _ => return None,
    };
    let mut candidates: Vec<PathBuf> = Vec::new();
    for root in folders.iter().cloned().chain(installations()).chain([PathBuf::new()]) {
        candidates.extend(projects.iter().map(|project| root.join(project).join(path)));
    }
    let in_source = path.strip_prefix("src/").into_iter();
    candidates.extend(in_source.flat_map(|path| folders.iter().map(move |it| it.join(path))));
    Some(candidates)
}
