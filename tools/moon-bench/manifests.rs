//! What `moon.mod`, `moon.work` and `moon.pkg` say, in either of their forms.

use std::path::{Path, PathBuf};

use regex::Regex;

/// The text of the manifest `name` in `folder`, or of its JSON form, without lines of comment.
fn read(folder: &Path, name: &str) -> Option<String> {
    let forms = [folder.join(name), folder.join(format!("{name}.json"))];
    let text = forms.iter().find_map(|path| std::fs::read_to_string(path).ok())?;
    let lines: Vec<&str> =
        text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    Some(lines.join("\n"))
}

/// What the first group of `value` matches after `key =`, `key:` or `"key":`.
fn setting<'a>(text: &'a str, key: &str, value: &str) -> Option<&'a str> {
    let pattern = Regex::new(&format!(r#"(?:^|[\s{{(,])"?{key}"?\s*[=:]\s*{value}"#)).ok()?;
    Some(pattern.captures(text)?.get(1)?.as_str())
}

pub struct Module {
    pub name: String,
    /// The folder of its packages, if that is not its own.
    pub source: Option<PathBuf>,
}

impl Module {
    pub fn read(folder: &Path) -> Option<Self> {
        let text = read(folder, "moon.mod")?;
        let string = |key: &str| setting(&text, key, r#""([^"]*)""#);
        let name = string("name").unwrap_or("").to_owned();
        Some(Self { name, source: string("source").map(PathBuf::from) })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PackageKind {
    Main,
    Library,
}

/// `None` if the folder is no package.
pub fn package_kind(folder: &Path) -> Option<PackageKind> {
    let text = read(folder, "moon.pkg")?;
    let is_main =
        setting(&text, "is[-_]main", "(true)").or(setting(&text, "kind", r#""(executable)""#));
    Some(if is_main.is_some() { PackageKind::Main } else { PackageKind::Library })
}

pub struct Workspace {
    pub root: PathBuf,
    pub members: Vec<PathBuf>,
}

impl Workspace {
    fn read(root: &Path) -> Option<Self> {
        let text = read(root, "moon.work")?;
        let list = setting(&text, "members", r"\[([^\]]*)\]")?;
        let paths = list.split('"').skip(1).step_by(2);
        let members = paths.filter_map(|path| root.join(path).canonicalize().ok()).collect();
        Some(Self { root: root.to_owned(), members })
    }

    /// The workspace that moon would build `module` in: the nearest that lists it, unless the
    /// environment names one or turns them off.
    pub fn of(module: &Path) -> Option<Self> {
        let is_off = std::env::var_os("MOON_NO_WORKSPACE").is_some_and(|value| value != "0");
        let lists_module = |workspace: &Self| workspace.members.iter().any(|it| it == module);
        match std::env::var("MOON_WORK").unwrap_or_default().as_str() {
            "off" => None,
            "" | "auto" if is_off => None,
            "" | "auto" => module.ancestors().filter_map(Self::read).find(lists_module),
            file => Self::read(Path::new(file).canonicalize().ok()?.parent()?).filter(lists_module),
        }
    }
}
