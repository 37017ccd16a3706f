// A histogram of durations with 64 buckets for each power of two, as in the Rust crate. The middle
// of a bucket is within 1/128 of all that is in it, and there are at most 3,712 buckets.

///|
const MAX_NANOS : Int64 = 0x7fff_ffff_ffff_ffff

///|
const SUB_BUCKET_BITS : Int = 6

///|
/// The sums stop at the largest value that they can hold.
priv struct Bucket {
  mut calls : UInt64
  mut total : UInt64
  /// The part of `total` that was in no inner span.
  mut own : UInt64
}

///|
priv struct Distribution {
  buckets : Map[Int, Bucket]
  mut min : Int64
  mut max : Int64
}

///|
fn saturating_add(left : UInt64, right : UInt64) -> UInt64 {
  if left + right < left {
    0xffff_ffff_ffff_ffff
  } else {
    left + right
  }
}

///|
fn clamped(value : UInt64) -> Int64 {
  if value > MAX_NANOS.reinterpret_as_uint64() {
    MAX_NANOS
  } else {
    value.reinterpret_as_int64()
  }
}

///|
fn bucket_index(nanos : Int64) -> Int {
  let excess : Int = 64 - nanos.clz() - (SUB_BUCKET_BITS + 1)
  let shift : Int = if excess > 0 { excess } else { 0 }
  (shift << SUB_BUCKET_BITS) + (nanos >> shift).to_int()
}

///|
fn Distribution::new() -> Distribution {
  { buckets: {}, min: MAX_NANOS, max: 0 }
}

///|
fn Bucket::add(self : Bucket, calls : UInt64, total : UInt64, own : UInt64) -> Unit {
  self.calls = saturating_add(self.calls, calls)
  self.total = saturating_add(self.total, total)
  self.own = saturating_add(self.own, own)
}

///|
fn Distribution::bucket(self : Distribution, index : Int) -> Bucket {
  self.buckets.get_or_init(index, () => { calls: 0, total: 0, own: 0 })
}

///|
fn Distribution::widen(self : Distribution, min : Int64, max : Int64) -> Unit {
  if min < self.min {
    self.min = min
  }
  if max > self.max {
    self.max = max
  }
}

///|
fn Distribution::record(self : Distribution, nanos : Int64, own : Int64) -> Unit {
  self.widen(nanos, nanos)
  self
  .bucket(bucket_index(nanos))
  .add(1, nanos.reinterpret_as_uint64(), own.reinterpret_as_uint64())
}

///|
fn Distribution::merge(self : Distribution, other : Distribution) -> Unit {
  self.widen(other.min, other.max)
  for index, bucket in other.buckets {
    self.bucket(index).add(bucket.calls, bucket.total, bucket.own)
  }
}

///|
/// Each bucket with the duration that stands for it, shortest first.
fn Distribution::points(self : Distribution) -> Array[(Int64, Bucket)] {
  let indexes : Array[Int] = self.buckets.keys().collect()
  indexes.sort()
  indexes.map(index => {
    let shift : Int = if index >> SUB_BUCKET_BITS > 0 {
      (index >> SUB_BUCKET_BITS) - 1
    } else {
      0
    }
    let start : Int64 = (index - (shift << SUB_BUCKET_BITS)).to_int64() << shift
    let middle : Int64 = start + (1L << shift) / 2
    let nanos : Int64 = if middle < self.min {
      self.min
    } else if middle > self.max {
      self.max
    } else {
      middle
    }
    (nanos, self.bucket(index))
  })
}

///|
/// The figures of one label. Durations are nanoseconds, and percentiles are right to within 1%.
pub struct Summary {
  label : String
  calls : Int64
  /// It includes inner spans, and stops at the largest `Int64`.
  total : Int64
  total_saturated : Bool
  /// The part of the total that was in no inner span.
  own : Int64
  average : Int64
  min : Int64
  max : Int64
  p50 : Int64
  p95 : Int64
  p99 : Int64
}

///|
fn Distribution::summary(self : Distribution, label : String) -> Summary {
  let points : Array[(Int64, Bucket)] = self.points()
  let all : Bucket = { calls: 0, total: 0, own: 0 }
  points.each(point => all.add(point.1.calls, point.1.total, point.1.own))
  // The least duration that so many percent of the calls do not exceed.
  fn percentile(percent : UInt64) -> Int64 {
    let rank : UInt64 = all.calls / 100 * percent +
      (all.calls % 100 * percent + 99) / 100
    if rank <= 1 {
      return self.min
    }
    let mut passed : UInt64 = 0
    for point in points {
      passed = saturating_add(passed, point.1.calls)
      if passed >= rank && rank < all.calls {
        return point.0
      }
    }
    self.max
  }

  {
    label,
    calls: clamped(all.calls),
    total: clamped(all.total),
    total_saturated: all.total > MAX_NANOS.reinterpret_as_uint64(),
    own: clamped(all.own),
    average: clamped(all.total) / clamped(all.calls),
    min: self.min,
    max: self.max,
    p50: percentile(50),
    p95: percentile(95),
    p99: percentile(99),
  }
}
