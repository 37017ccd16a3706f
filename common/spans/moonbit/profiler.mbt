///|
/// A label keeps its durations apart under this many outer spans. Under further ones, it is counted
/// as if it were outermost, so that its memory is bounded.
const PATHS_PER_LABEL : Int = 32

///|
const NO_PARENT : Int = -1

///|
/// A label under one chain of outer spans.
priv struct Path {
  label : String
  mark : Mark
  /// The index of an earlier path, or `NO_PARENT`.
  parent : Int
  mut durations : Distribution
}

///|
priv struct OpenSpan {
  path : Int
  /// The time of the inner spans that have ended.
  mut inner : Int64
}

///|
/// Collects the durations of labelled spans. It is for one thread.
struct Profiler {
  clock : () -> Int64
  mut resolution : Int64?
  paths : Array[Path]
  /// For each label, its paths by their parents.
  by_label : Map[String, Map[Int, Int]]
  open : Array[OpenSpan]
  mut omitted : Int64
  /// These tell span-import when a printed state replaces an earlier one.
  mut serial : Int
  mut times_printed : Int
}

///|
let serials : Ref[Int] = { val: 0 }

///|
fn next_serial() -> Int {
  serials.val += 1
  serials.val
}

///|
/// A profiler with no spans. `clock` gives nanoseconds, and is `now` unless you have a better one or
/// a test's. `resolution` is the nanoseconds in one step of your clock.
pub fn Profiler::new(clock? : () -> Int64, resolution? : Int64) -> Profiler {
  {
    clock: clock.unwrap_or(now),
    resolution: if clock is Some(_) {
      Some(resolution.unwrap_or(1))
    } else {
      resolution
    },
    paths: [],
    by_label: {},
    open: [],
    omitted: 0,
    serial: next_serial(),
    times_printed: 0,
  }
}

///|
/// The nanoseconds in the smallest step of the clock. A span that is not much longer is not timed well.
pub fn Profiler::resolution(self : Profiler) -> Int64 {
  let resolution : Int64 = self.resolution.unwrap_or_else(smallest_step)
  self.resolution = Some(resolution)
  resolution
}

///|
/// How many spans were left out because their duration was negative.
pub fn Profiler::omitted(self : Profiler) -> Int64 {
  self.omitted
}

///|
/// The path of `label` under `parent`. A recursion goes back to the path that it began on.
fn Profiler::path(self : Profiler, label : String, parent : Int) -> Int {
  let known : Map[Int, Int] = self.by_label.get_or_init(label, () => {})
  if known.get(parent) is Some(path) {
    return path
  }
  let mut outer : Int = parent
  while outer != NO_PARENT {
    if self.paths[outer].label == label {
      return outer
    }
    outer = self.paths[outer].parent
  }
  if parent != NO_PARENT && known.length() >= PATHS_PER_LABEL {
    return self.path(label, NO_PARENT)
  }
  known[parent] = self.paths.length()
  self.paths.push({
    label,
    mark: Mark::new(label),
    parent,
    durations: Distribution::new(),
  })
  self.paths.length() - 1
}

///|
fn Profiler::path_from_here(self : Profiler, label : String) -> Int {
  self.path(label, self.open.last().map_or(NO_PARENT, span => span.path))
}

///|
fn Profiler::end_span(self : Profiler, span : OpenSpan, nanos : Int64) -> Unit {
  if nanos < 0 {
    self.omitted += 1
    return
  }
  let own : Int64 = if nanos > span.inner { nanos - span.inner } else { 0 }
  self.paths[span.path].durations.record(nanos, own)
  if self.open.last() is Some(outer) {
    outer.inner = clamped(
      outer.inner.reinterpret_as_uint64() + nanos.reinterpret_as_uint64(),
    )
  }
}

///|
/// Calls `work`, counts how long it takes under `label`, and returns what it returns. A span that
/// begins meanwhile is nested in this one. The span also ends if `work` raises an error.
///
/// Under a recorder, the samples of `work` get the label. The bookkeeping before and after it is done
/// in a pause, so that its allocations are not counted.
pub fn[T] Profiler::measure(
  self : Profiler,
  label : String,
  work : () -> T raise?,
) -> T raise? {
  let outer : Int = if is_recorded { pause() } else { 0 }
  let span : OpenSpan = { path: self.path_from_here(label), inner: 0 }
  self.open.push(span)
  let start : Int64 = (self.clock)()
  defer {
    if is_recorded {
      end_and_pause()
    }
    let nanos : Int64 = (self.clock)() - start
    self.open.pop() |> ignore
    self.end_span(span, nanos)
    if is_recorded {
      unpause(outer)
    }
  }
  // The `defer` allocates too, so this comes after it.
  if is_recorded {
    self.paths[span.path].mark.begin(outer)
  }
  work()
}

///|
/// Counts a span that you have timed yourself, inside the one that is open.
pub fn Profiler::record(self : Profiler, label : String, nanos : Int64) -> Unit {
  let outer : Int = if is_recorded { pause() } else { 0 }
  self.end_span({ path: self.path_from_here(label), inner: 0 }, nanos)
  if is_recorded {
    unpause(outer)
  }
}

///|
/// The figures of each label that has ended a span, in the order in which the labels first came.
pub fn Profiler::snapshot(self : Profiler) -> Array[Summary] {
  let summaries : Array[Summary] = []
  for label, paths in self.by_label {
    let all : Distribution = Distribution::new()
    paths.each((_, path) => all.merge(self.paths[path].durations))
    if !all.buckets.is_empty() {
      summaries.push(all.summary(label))
    }
  }
  summaries
}

///|
/// Adds the ended spans of `other`, with their nesting.
pub fn Profiler::merge(self : Profiler, other : Profiler) -> Unit {
  let ours : Array[Int] = []
  for path in other.paths.copy() {
    let parent : Int = if path.parent == NO_PARENT {
      NO_PARENT
    } else {
      ours[path.parent]
    }
    let index : Int = self.path(path.label, parent)
    self.paths[index].durations.merge(path.durations)
    ours.push(index)
  }
  self.omitted += other.omitted
}

///|
/// Forgets all ended spans. Those that are open are counted when they end.
pub fn Profiler::reset(self : Profiler) -> Unit {
  if self.open.is_empty() {
    self.paths.clear()
    self.by_label.clear()
  }
  self.paths.each(path => path.durations = Distribution::new())
  self.omitted = 0
  self.serial = next_serial()
  self.times_printed = 0
}
