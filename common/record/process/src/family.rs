//! Which processes descend from which. Linux tells that in `/proc`, and any other system through `ps`.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// Whether `/proc` lists children.
static HAS_PROC: LazyLock<bool> =
    LazyLock::new(|| fs::exists("/proc/thread-self/children").unwrap_or(false));

/// The children of a process, as far as `/proc` tells.
pub(crate) fn children(pid: u32) -> Vec<u32> {
    let mut found = Vec::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        found.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
    }
    found
}

/// Each process with its parent, without `ps` itself.
fn parents_from_ps() -> Option<Vec<(u32, u32)>> {
    let mut ps = Command::new("ps");
    ps.args(["-A", "-o", "pid=", "-o", "ppid="]).stdin(Stdio::null()).stdout(Stdio::piped());
    let ps = ps.stderr(Stdio::null()).spawn().ok()?;
    let own_pid = ps.id();
    let listed = String::from_utf8(ps.wait_with_output().ok()?.stdout).ok()?;
    let pair = |line: &str| {
        let (pid, parent) = line.trim().split_once(' ')?;
        Some((pid.parse().ok()?, parent.trim_start().parse().ok()?))
    };
    Some(
        listed
            .lines()
            .filter_map(pair)
            .filter(|&(pid, parent)| pid != own_pid && pid != parent)
            .collect(),
    )
}

fn tree_by(pid: u32, children: impl Fn(u32) -> Vec<u32>) -> Vec<u32> {
    let mut tree = vec![pid];
    let mut next = 0;
    while let Some(&parent) = tree.get(next) {
        tree.extend(children(parent));
        next += 1;
    }
    tree
}

fn tree_from_ps(pid: u32) -> Vec<u32> {
    let parents = parents_from_ps().unwrap_or_default();
    tree_by(pid, |parent| parents.iter().filter(|it| it.1 == parent).map(|it| it.0).collect())
}

/// A process and all that it has started.
pub fn process_tree(pid: u32) -> Vec<u32> {
    if *HAS_PROC { tree_by(pid, children) } else { tree_from_ps(pid) }
}

/// Whether a process exists and has not ended. Without `/proc`, one that has ended counts until its
/// parent has collected it.
pub fn is_running(pid: u32) -> bool {
    if *HAS_PROC {
        // The main thread may have ended before the others.
        let mut threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        return threads.any(|thread| {
            let stat = fs::read(thread.path().join("stat")).unwrap_or_default();
            let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
            !matches!(after_name.trim_ascii_start().first(), None | Some(b'Z' | b'X'))
        });
    }
    // SAFETY: the call takes only integers, and signal 0 sends nothing.
    unsafe { libc::kill(pid.cast_signed(), 0) == 0 }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn ps_finds_a_grandchild() {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", "exec 3<&0; cat <&3 & echo $!; wait"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let (mut shell, mut printed) = (shell.spawn().unwrap(), String::new());
        BufReader::new(shell.stdout.take().unwrap()).read_line(&mut printed).unwrap();
        let expected = [shell.id(), printed.trim().parse().unwrap()];
        assert_eq!([tree_from_ps(shell.id()), process_tree(shell.id())], [expected; 2]);
        shell.wait().unwrap();
    }
}
