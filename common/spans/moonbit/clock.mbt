///|
#cfg(not(any(target="native", target="llvm")))
let origin : @bench.Timestamp = @bench.monotonic_clock_start()

///|
/// The nanoseconds since the program began, by the backend's monotonic clock.
#cfg(not(any(target="native", target="llvm")))
pub fn now() -> Int64 {
  (@bench.monotonic_clock_end(origin) * 1000.0 + 0.5).to_int64()
}

///|
/// Core's clock for native may be set back.
#cfg(any(target="native", target="llvm"))
extern "C" fn system_now() -> Int64 = "profpipe_spans_now"

///|
#cfg(any(target="native", target="llvm"))
let origin : Int64 = system_now()

///|
/// The nanoseconds since the program began, by the backend's monotonic clock.
#cfg(any(target="native", target="llvm"))
pub fn now() -> Int64 {
  system_now() - origin
}

///|
/// The smallest step that `now` is seen to make. A browser's clock may stand still for a millisecond.
fn smallest_step() -> Int64 {
  let mut smallest : Int64 = 0
  let mut last : Int64 = now()
  let mut steps : Int = 0
  let mut readings : Int = 0
  while steps < 8 && readings < 10_000_000 {
    let next : Int64 = now()
    if next > last {
      if steps == 0 || next - last < smallest {
        smallest = next - last
      }
      steps += 1
    }
    last = next
    readings += 1
  }
  smallest
}
