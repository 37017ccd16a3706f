//! The runtimes of languages whose functions no symbol table names.

use crate::objects::{file_name, library_name};

/// An interpreter or a virtual machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Runtime {
    /// With the second number of its version, if its file's name has that.
    Python3(Option<u32>),
    Java,
    Node,
    Ruby,
    Php,
}

impl Runtime {
    /// The runtime that the executable or the library at `path` is.
    pub fn of(path: &str) -> Option<Self> {
        let name = match library_name(path) {
            Some(_) => file_name(path).strip_prefix("lib")?.split(".so").next()?,
            None => file_name(path),
        };
        let stem = name.split(|c: char| c.is_ascii_digit()).next()?;
        match stem.trim_end_matches('-') {
            "python" => {
                let minor = name.strip_prefix("python3")?.strip_prefix('.');
                let digits = minor.and_then(|it| it.split(|c: char| !c.is_ascii_digit()).next());
                Some(Self::Python3(digits.and_then(|it| it.parse().ok())))
            }
            "jvm" => Some(Self::Java),
            "node" | "nodejs" => Some(Self::Node),
            "ruby" => Some(Self::Ruby),
            "php" | "php-fpm" | "php-cgi" => Some(Self::Php),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Runtime::{self, *};

    #[test]
    fn only_a_whole_name_is_a_runtimes() {
        for (path, runtime) in [
            ("/usr/bin/python3.11", Some(Python3(Some(11)))),
            ("/opt/lib/libpython3.13t.so.1.0", Some(Python3(Some(13)))),
            ("/opt/bin/python3", Some(Python3(None))),
            ("/usr/lib/jvm/17/lib/server/libjvm.so", Some(Java)),
            ("/usr/lib/libnode.so.108", Some(Node)),
            ("/usr/lib/libruby-3.1.so.3.1.2", Some(Ruby)),
            ("/usr/sbin/php-fpm8.2 (deleted)", Some(Php)),
            ("/usr/bin/node_exporter", None),
            ("/opt/ruby/bin/rubyfmt", None),
            ("/usr/lib/libboost_python311.so", None),
        ] {
            assert_eq!(Runtime::of(path), runtime, "{path}");
        }
    }
}
