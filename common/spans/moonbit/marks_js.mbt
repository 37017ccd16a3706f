// Tells v8-record of the open spans. It takes a name for a beginning, and nothing for an end.

///|
#cfg(target="js")
extern "js" fn has_recorder() -> Bool =
  #| () => Symbol.for("profpipe.span") in globalThis

///|
#cfg(target="js")
extern "js" fn begin_span(label : String) =
  #| (label) => globalThis[Symbol.for("profpipe.span")](label)

///|
#cfg(target="js")
extern "js" fn end_and_pause() =
  #| () => globalThis[Symbol.for("profpipe.span")]()

///|
#cfg(target="js")
let is_recorded : Bool = has_recorder()

///|
/// A label as the recorder takes it.
#cfg(target="js")
priv struct Mark(String)

///|
#cfg(target="js")
fn Mark::new(label : String) -> Mark {
  Mark(label)
}

///|
#cfg(target="js")
fn pause() -> Int {
  0
}

///|
#cfg(target="js")
fn unpause(_ : Int) -> Unit {
  ()
}

///|
#cfg(target="js")
fn Mark::begin(self : Mark, _ : Int) -> Unit {
  begin_span(self.0)
}
