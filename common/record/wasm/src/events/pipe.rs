//! Reads what `agent.cjs` sends for one thread.
//!
//! A message is four 64-bit floats, which JavaScript writes fastest. The first is its kind, plus
//! [`KINDS`] times the number of the instance. Two kinds are followed by JSON, whose length in bytes
//! is their second number. Instances and stacks are numbered in the order in which they are sent.

use profpipe_stream::Id;
use serde::Deserialize;

use super::{Event, Frame, InstanceId, Origin, Seen, StackId};
use crate::{FuncIndex, ModuleId};

const MESSAGE_BYTES: usize = 32;
const KINDS: usize = 16;

/// `(module)`
const INSTANCE: usize = 0;
/// Followed by the frames.
const STACK: usize = 1;
/// Followed by a text that says what could not be recorded.
const GAP: usize = 2;
/// `(stack, or -1 - site; pointer; size)`
const ALLOCATED: usize = 3;
/// `(pointer)`
const FREED: usize = 4;
/// `(stack or -1, level)`
const ENTERED: usize = 5;
/// `(function, level, nanoseconds)`
const CALLED: usize = 6;
/// `(unused, level, nanoseconds)`
const RETURNED: usize = 7;
/// All has been sent, until the next message.
const IDLE: usize = 8;
/// `(unused, level, instructions)`
const EXECUTED: usize = 9;
/// `(how many allocations the next one stands for)`
const WEIGHT: usize = 10;
/// `(bytes that a new memory has, bytes by which one has grown)`
const MEMORY: usize = 11;

#[derive(Deserialize)]
#[serde(untagged)]
enum SentFrame {
    /// The module, the function and the offset.
    Wasm(u32, u32, usize),
    /// The name, the script, the line and column of the function, and the line of the call.
    Script(String, String, u32, u32, u32),
}

impl From<SentFrame> for Frame {
    fn from(sent: SentFrame) -> Self {
        match sent {
            SentFrame::Wasm(module, function, offset) => Self::Wasm {
                module: ModuleId::from_index(module as usize),
                function: FuncIndex::from_index(function as usize),
                offset,
            },
            SentFrame::Script(name, url, first_line, column, line) => {
                Self::Script { name, url, start: (first_line, column), line }
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Pipe {
    /// The start of a message whose rest has not come yet.
    unread: Vec<u8>,
    instances: Vec<InstanceId>,
    stacks: Vec<StackId>,
    /// Whether the agent may have events that it has not sent.
    pub is_busy: bool,
    is_damaged: bool,
    weight: Option<u32>,
}

impl Pipe {
    /// Takes the next bytes, and calls `each` with the events that they complete.
    pub fn read(&mut self, bytes: &[u8], seen: &mut Seen, mut each: impl FnMut(&Seen, Event)) {
        let mut all = std::mem::take(&mut self.unread);
        all.extend_from_slice(if self.is_damaged { &[] } else { bytes });
        let mut rest = &all[..];
        while let Some((message, after)) = rest.split_first_chunk::<MESSAGE_BYTES>() {
            let numbers: [f64; 4] =
                std::array::from_fn(|index| f64::from_ne_bytes(message.as_chunks().0[index]));
            let json_len =
                if [STACK, GAP].contains(&(numbers[0] as usize)) { numbers[1] as usize } else { 0 };
            let Some((json, after)) = after.split_at_checked(json_len) else { break };
            match self.message(numbers, json, seen) {
                Some(Some(event)) => each(seen, event),
                Some(None) => {}
                None => {
                    self.is_damaged = true;
                    return seen.add_gap("the events of a thread were damaged".to_owned());
                }
            }
            rest = after;
        }
        self.unread = rest.to_vec();
    }

    /// The event of a message, if it has one. The outer `None` is for a message that makes no sense.
    fn message(
        &mut self,
        [tag, a, b, c]: [f64; 4],
        json: &[u8],
        seen: &mut Seen,
    ) -> Option<Option<Event>> {
        let (kind, instance) =
            (tag as usize % KINDS, self.instances.get(tag as usize / KINDS).copied());
        let stack = if a < 0.0 { None } else { self.stacks.get(a as usize).copied() };
        self.is_busy = kind != IDLE;
        match kind {
            INSTANCE if (a as usize) < seen.symbols.len() => {
                self.instances.push(InstanceId::from_index(seen.instances.len()));
                seen.instances.push(ModuleId::from_index(a as usize));
            }
            STACK => {
                let frames: Vec<SentFrame> = serde_json::from_slice(json).ok()?;
                self.stacks.push(seen.add_stack(frames.into_iter().map(Frame::from).collect()));
            }
            GAP => seen.add_gap(serde_json::from_slice(json).ok()?),
            IDLE => {}
            WEIGHT => self.weight = Some(a as u32),
            MEMORY => {
                let growth = seen.growth.get_or_insert_default();
                growth.initial = growth.initial.saturating_add(a as u64);
                growth.largest = growth.largest.saturating_add((a + b) as u64);
            }
            _ => {
                return Some(Some(match kind {
                    ALLOCATED => {
                        let origin = stack.map_or(Origin::Site((-1.0 - a) as u32), Origin::Stack);
                        Event::Allocated {
                            instance: instance?,
                            origin,
                            pointer: b as u32,
                            size: c as u64,
                            weight: self.weight.take().unwrap_or(1),
                        }
                    }
                    FREED => Event::Freed { instance: instance?, pointer: a as u32 },
                    ENTERED => Event::Entered { stack, level: b as u32 },
                    CALLED => {
                        let function = FuncIndex::from_index(a as u32 as usize);
                        Event::Called {
                            instance: instance?,
                            function,
                            level: b as u32,
                            nanos: c as u64,
                        }
                    }
                    EXECUTED => Event::Executed { level: b as u32, instructions: c as u64 },
                    RETURNED => Event::Returned { level: b as u32, nanos: c as u64 },
                    _ => return None,
                }));
            }
        }
        Some(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(numbers: [f64; 4]) -> Vec<u8> {
        numbers.into_iter().flat_map(f64::to_ne_bytes).collect()
    }

    #[test]
    fn messages_may_come_in_any_pieces_and_damage_is_noticed() {
        let json = br#"[[0,7,99],["run","a.js",1,2,3]]"#;
        let bytes = [
            message([1.0, json.len() as f64, 0.0, 0.0]),
            json.to_vec(),
            message([5.0, 0.0, 2.0, 0.0]),
            message([15.0; 4]),
        ]
        .concat();
        for piece in [1, 7, bytes.len()] {
            let (mut pipe, mut seen, mut levels) = (Pipe::default(), Seen::default(), Vec::new());
            for bytes in bytes.chunks(piece) {
                pipe.read(bytes, &mut seen, |_, event| {
                    if let Event::Entered { stack: Some(_), level } = event {
                        levels.push(level);
                    }
                });
            }
            assert_eq!((levels, seen.stacks[0].len(), seen.gaps.len()), (vec![2], 2, 1));
        }
    }
}
