// Tells native-sample and native-alloc of the open spans, through stub.c.

///|
#cfg(any(target="native", target="llvm"))
extern "C" fn has_recorder() -> Int = "profpipe_spans_is_recorded"

///|
/// Makes `spans` the open ones, with `name` inside them unless `len` is negative. It returns those
/// that were open.
#cfg(any(target="native", target="llvm"))
#borrow(name)
extern "C" fn set_spans(spans : Int, name : FixedArray[Byte], len : Int) -> Int = "profpipe_spans_set"

///|
#cfg(any(target="native", target="llvm"))
let is_recorded : Bool = has_recorder() != 0

///|
#cfg(any(target="native", target="llvm"))
let no_name : FixedArray[Byte] = []

///|
/// A label as the recorder takes it: its UTF-8, and the length of that.
#cfg(any(target="native", target="llvm"))
priv struct Mark(FixedArray[Byte], Int)

///|
#cfg(any(target="native", target="llvm"))
fn Mark::new(label : String) -> Mark {
  let bytes : FixedArray[Byte] = FixedArray::make(3 * label.length(), 0)
  let mut len : Int = 0
  for char in label {
    len += bytes.set_utf8_char(len, char)
  }
  Mark(bytes, len)
}

///|
/// The recorders take -1 for the package's own work.
#cfg(any(target="native", target="llvm"))
fn pause() -> Int {
  set_spans(-1, no_name, -1)
}

///|
#cfg(any(target="native", target="llvm"))
fn unpause(outer : Int) -> Unit {
  set_spans(outer, no_name, -1) |> ignore
}

///|
#cfg(any(target="native", target="llvm"))
fn Mark::begin(self : Mark, outer : Int) -> Unit {
  set_spans(outer, self.0, self.1) |> ignore
}

///|
#cfg(any(target="native", target="llvm"))
fn end_and_pause() -> Unit {
  pause() |> ignore
}
