//! One profile of a file, sampled or evented, as a weight for each distinct stack.

use foldhash::HashMap;
use profpipe_io::Result;
use profpipe_json::Json;
use profpipe_stream::{Decimal, Id, Timeline, ValueType, limits, typed_id};

/// How far from the innermost open frame the one that an event closes may be.
const MAX_SEARCH: usize = 4096;

typed_id!(
    /// A distinct stack. The default is the empty one.
    pub Stack
);

pub struct Node {
    pub caller: Stack,
    /// An index of `shared.frames`, which may come later in the file.
    pub frame: u32,
    pub weight: Decimal,
}

#[derive(Default)]
pub struct Weights {
    pub name: String,
    pub unit: String,
    /// What `speedscope-export` says that the weights are.
    pub exported: Option<ValueType>,
    pub has_events: bool,
    /// Whether frames are still open at the last event.
    pub is_cut: bool,
    /// A caller comes before its callees.
    pub nodes: Vec<Node>,
    callees: HashMap<(Stack, u32), Stack>,
    /// Where the profile begins on the axis that all of a file share.
    pub start: Decimal,
    /// Each stretch of the profile with its length, in order, if a timeline needs them. One with no
    /// stack is idle.
    pub stretches: Option<Vec<(Option<Stack>, Decimal)>>,
}

fn frame_index(json: &mut Json) -> Result<u32> {
    let index = json.integer()?;
    u32::try_from(index).map_err(|_| json.error(format!("there is no frame {index}")))
}

impl Weights {
    pub fn read(json: &mut Json, timeline: Option<Timeline>) -> Result<Self> {
        let root = Node { caller: Stack::default(), frame: 0, weight: Decimal::default() };
        let mut profile =
            Self { nodes: vec![root], stretches: timeline.map(|_| Vec::new()), ..Self::default() };
        let (mut samples, mut weights) = (Vec::new(), None);
        json.object()?;
        while let Some(key) = json.key()? {
            match key {
                b"name" => profile.name = json.text()?,
                b"unit" => profile.unit = json.text()?,
                b"sampleType" => profile.exported.get_or_insert_default().name = json.text()?,
                b"sampleUnit" => profile.exported.get_or_insert_default().unit = json.text()?,
                b"startValue" if timeline.is_some() && !profile.has_events => {
                    profile.start = json.decimal()?
                }
                b"samples" => samples = profile.read_samples(json)?,
                b"weights" => weights = json.optional(|json| json.list(Json::decimal))?,
                b"events" => {
                    profile.has_events = true;
                    profile.read_events(json)?;
                }
                _ => json.skip()?,
            }
        }
        let weights = weights.unwrap_or_default();
        if samples.len() != weights.len() {
            let (samples, weights) = (samples.len(), weights.len());
            let what =
                format!("the profile that ends here has {samples} samples and {weights} weights");
            return Err(json.error(what));
        }
        samples.into_iter().zip(weights).for_each(|(stack, weight)| profile.add(stack, weight));
        profile.callees = HashMap::default();
        Ok(profile)
    }

    fn add(&mut self, stack: Stack, weight: Decimal) {
        let sum = &mut self.nodes[stack.index()].weight;
        *sum = *sum + weight;
        self.stretches.iter_mut().for_each(|all| all.push((Some(stack), weight)));
    }

    fn callee(&mut self, json: &Json, caller: Stack, frame: u32) -> Result<Stack> {
        if self.nodes.len() == limits::TABLE_ENTRIES {
            let limit = limits::TABLE_ENTRIES;
            return Err(
                json.error(format!("its call tree has more nodes than the limit of {limit}"))
            );
        }
        Ok(*self.callees.entry((caller, frame)).or_insert_with(|| {
            self.nodes.push(Node { caller, frame, weight: Decimal::default() });
            Stack::from_index(self.nodes.len() - 1)
        }))
    }

    fn read_samples(&mut self, json: &mut Json) -> Result<Vec<Stack>> {
        // A stack usually shares its outer frames with the one before it.
        let mut path: Vec<(u32, Stack)> = Vec::new();
        json.list(|json| {
            let (mut stack, mut depth) = (Stack::default(), 0);
            json.each(|json| {
                let frame = frame_index(json)?;
                if path.get(depth).is_none_or(|&(earlier, _)| earlier != frame) {
                    if depth == limits::STACK_DEPTH {
                        return Err(json
                            .error(format!("a stack is deeper than the limit of {depth} frames")));
                    }
                    path.truncate(depth);
                    path.push((frame, self.callee(json, stack, frame)?));
                }
                stack = path[depth].1;
                depth += 1;
                Ok(())
            })?;
            Ok(stack)
        })
    }

    /// The stack of the `open` frames, now that time passes in them. Those from `settled` on have
    /// changed since time last passed, so they must be new.
    fn settle(
        &mut self,
        json: &Json,
        open: &mut [(u32, Option<Stack>)],
        settled: usize,
    ) -> Result<Option<Stack>> {
        let mut stack = open[..settled].last().and_then(|&(_, stack)| stack);
        for (frame, known) in &mut open[settled..] {
            if known.is_some() {
                let what = format!("frame {frame} is still open after its caller has closed");
                return Err(json.error(what));
            }
            stack = Some(self.callee(json, stack.unwrap_or_default(), *frame)?);
            *known = stack;
        }
        Ok(stack)
    }

    /// The events of one instant may close their frames in any order.
    fn read_events(&mut self, json: &mut Json) -> Result<()> {
        let mut open: Vec<(u32, Option<Stack>)> = Vec::new();
        let (mut settled, mut since) = (0, None);
        json.each(|json| {
            let (mut kind, mut frame, mut at) = (None, None, None);
            json.object()?;
            while let Some(key) = json.key()? {
                match key {
                    b"type" => kind = json.bytes()?.first().copied(),
                    b"frame" => frame = Some(frame_index(json)?),
                    b"at" => at = Some(json.decimal()?),
                    _ => json.skip()?,
                }
            }
            let (Some(kind @ (b'O' | b'C')), Some(frame), Some(at)) = (kind, frame, at) else {
                return Err(json.error("an event needs a `type` of O or C, a `frame` and an `at`"));
            };
            if since.is_none() {
                self.start = at;
            }
            let elapsed = at - since.replace(at).unwrap_or(at);
            if elapsed.is_negative() {
                return Err(
                    json.error("the event that ends here is earlier than the one before it")
                );
            }
            if elapsed != Decimal::default() {
                match self.settle(json, &mut open, settled)? {
                    Some(stack) => self.add(stack, elapsed),
                    // Time with nothing open is idle.
                    None => self.stretches.iter_mut().for_each(|all| all.push((None, elapsed))),
                }
                settled = open.len();
            }
            if kind == b'O' {
                if open.len() == limits::STACK_DEPTH {
                    return Err(json.too_deep());
                }
                open.push((frame, None));
                return Ok(());
            }
            let inside = open.iter().rev().take(MAX_SEARCH).position(|&(it, _)| it == frame);
            let inside = inside.ok_or_else(|| {
                json.error(format!("frame {frame} is closed, and is not the innermost open one"))
            })?;
            let closed = open.len() - 1 - inside;
            open.remove(closed);
            settled = settled.min(closed);
            Ok(())
        })?;
        self.is_cut = !open.is_empty();
        Ok(())
    }
}
