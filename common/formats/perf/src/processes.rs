//! Follows the threads' names and the processes' mappings through forks, execs and exits.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use profpipe_stream::{Program, lossy};

use crate::address_map::AddressMap;
use crate::objects::ObjectId;
use crate::record::{Inheritance, Pid, Task};

/// A thread is still sampled for a moment after its exit, so this many are remembered.
pub const ENDED_THREADS_KEPT: usize = 4096;

/// What is mapped in a range of addresses.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub object: ObjectId,
    /// What to take from an address to get its place in the object.
    pub bias: u64,
}

pub type AddressSpace = AddressMap<Region>;

/// What a process has had since its exec, and hands on to its children.
#[derive(Clone, Default)]
pub struct Image {
    /// A child shares it with its parent until either maps something.
    pub space: Rc<AddressSpace>,
    /// Its executable, which is the first file of code that it has mapped.
    pub executable: Option<ObjectId>,
    /// Only a sampler looks for this.
    pub program: Option<Rc<Program>>,
    /// Where the samples of its language's runtime are counted, if it has one.
    pub runtime: Option<usize>,
}

#[derive(Default)]
struct Process {
    image: Image,
    threads: usize,
}

struct Thread {
    pid: Pid,
    name: Option<Rc<str>>,
    has_ended: bool,
}

#[derive(Default)]
pub struct Processes {
    pub kernel: AddressSpace,
    processes: HashMap<Pid, Process>,
    threads: HashMap<i32, Thread>,
    ended: VecDeque<i32>,
}

impl Processes {
    pub fn image(&self, pid: Pid) -> Option<&Image> {
        self.processes.get(&pid).map(|process| &process.image)
    }

    pub fn image_mut(&mut self, pid: Pid) -> &mut Image {
        &mut self.processes.entry(pid).or_default().image
    }

    pub fn space(&self, pid: Pid) -> Option<&AddressSpace> {
        self.image(pid).map(|image| &*image.space)
    }

    /// A thread's name. As in perf, the idle thread is `swapper`, and an unknown one `:tid`.
    pub fn name(&self, task: Task) -> Rc<str> {
        match self.threads.get(&task.tid).and_then(|thread| thread.name.clone()) {
            Some(name) => name,
            None if task.tid == 0 => "swapper".into(),
            None => format!(":{}", task.tid).into(),
        }
    }

    pub fn map(&mut self, pid: Pid, range: Range<u64>, region: Region) {
        Rc::make_mut(&mut self.image_mut(pid).space).insert(range, region, drop);
    }

    fn add_thread(&mut self, task: Task, name: Option<Rc<str>>) {
        self.processes.entry(task.pid).or_default().threads += 1;
        let replaced =
            self.threads.insert(task.tid, Thread { pid: task.pid, name, has_ended: false });
        replaced.into_iter().for_each(|thread| self.forget(&thread));
    }

    fn forget(&mut self, thread: &Thread) {
        if let Some(process) = self.processes.get_mut(&thread.pid) {
            process.threads -= 1;
            if process.threads == 0 {
                self.processes.remove(&thread.pid);
            }
        }
    }

    pub fn rename(&mut self, task: Task, name: &[u8]) {
        self.add_thread(task, Some(lossy(name).into()));
    }

    pub fn exec(&mut self, task: Task, name: &[u8]) {
        self.rename(task, name);
        *self.image_mut(task.pid) = Image::default();
    }

    pub fn fork(&mut self, child: Task, parent: Task, mappings: Inheritance) {
        let name = self.threads.get(&parent.tid).and_then(|thread| thread.name.clone());
        self.add_thread(child, name);
        if child.is_main_thread() && child.pid != parent.pid {
            let inherited = self.image(parent.pid).filter(|_| mappings == Inheritance::FromParent);
            *self.image_mut(child.pid) = inherited.cloned().unwrap_or_default();
        }
    }

    pub fn exit(&mut self, task: Task) {
        let Some(thread) = self.threads.get_mut(&task.tid) else { return };
        thread.has_ended = true;
        self.ended.push_back(task.tid);
        if self.ended.len() > ENDED_THREADS_KEPT
            && let Some(oldest) = self.ended.pop_front()
            // Its id may have gone to a new thread since.
            && self.threads.get(&oldest).is_some_and(|thread| thread.has_ended)
            && let Some(thread) = self.threads.remove(&oldest)
        {
            self.forget(&thread);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Inheritance, ObjectId, Pid, Processes, Region, Task};

    #[test]
    fn a_fork_copies_the_mappings_and_an_exec_clears_them() {
        let [parent, child] = [7, 8].map(|id| Task { pid: Pid(id), tid: id });
        let region = Region { object: ObjectId::default(), bias: 0 };
        let mapped = |all: &Processes, task: Task| {
            [10, 20].map(|address| all.space(task.pid).unwrap().get(address).is_some())
        };
        let mut all = Processes::default();
        all.exec(parent, b"sh");
        all.map(parent.pid, 10..11, region);
        all.fork(child, parent, Inheritance::FromParent);
        all.map(child.pid, 20..21, region);
        assert_eq!((mapped(&all, parent), mapped(&all, child)), ([true, false], [true, true]));
        assert_eq!(&*all.name(child), "sh");
        all.exec(child, b"cc");
        assert_eq!((mapped(&all, parent), mapped(&all, child)), ([true, false], [false, false]));
    }
}
