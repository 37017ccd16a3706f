//! The sockets on which a process listens for TCP, and the event loops that watch them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};

use crate::TaskId;

/// A socket that listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listener {
    /// Its number in the process.
    pub descriptor: i32,
    /// Where it listens.
    pub address: SocketAddr,
    /// What tells it from every other socket.
    pub inode: u64,
}

impl TaskId {
    fn descriptors(self) -> impl Iterator<Item = (i32, FDTarget)> {
        let all = Process::new(self.0.cast_signed()).and_then(|process| process.fd());
        all.into_iter().flatten().flatten().map(|it| (it.fd, it.target))
    }

    /// Those of the process itself, by their descriptors.
    pub fn listeners(self) -> Vec<Listener> {
        let Ok(process) = Process::new(self.0.cast_signed()) else { return Vec::new() };
        let socket = |(number, target)| match target {
            FDTarget::Socket(inode) => Some((inode, number)),
            _ => None,
        };
        let own: BTreeMap<u64, i32> = self.descriptors().filter_map(socket).collect();
        let sockets = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
        let listening = sockets.filter(|it| it.state == TcpState::Listen).filter_map(|it| {
            Some(Listener {
                descriptor: *own.get(&it.inode)?,
                address: it.local_address,
                inode: it.inode,
            })
        });
        listening.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// For each of its epoll instances, the inodes of the files that it watches.
    pub fn event_loops(self) -> Vec<BTreeSet<u64>> {
        let is_epoll =
            |target: &FDTarget| matches!(target, FDTarget::AnonInode(it) if it == "[eventpoll]");
        let watched = |(number, _)| {
            let text =
                fs::read_to_string(self.file(&format!("fdinfo/{number}"))).unwrap_or_default();
            let inodes = text.lines().filter(|line| line.starts_with("tfd:")).filter_map(|line| {
                line.split_whitespace().find_map(|word| word.strip_prefix("ino:"))
            });
            inodes.filter_map(|inode| u64::from_str_radix(inode, 16).ok()).collect()
        };
        self.descriptors().filter(|(_, target)| is_epoll(target)).map(watched).collect()
    }
}
