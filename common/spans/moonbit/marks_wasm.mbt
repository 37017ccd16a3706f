// Tells a recorder of the open spans, on wasm and wasm-gc.
//
// A new import would keep the program from starting under any other host. So this is the clock's
// import a second time, with two more parameters. JavaScript hosts, of which moonrun is one, pass
// over them. A recorder takes them for a request and its value.

///|
#cfg(any(target="wasm", target="wasm-gc"))
#external
priv type Instant

///|
#cfg(any(target="wasm", target="wasm-gc"))
fn instant() -> Instant = "__moonbit_time_unstable" "instant_now"

///|
#cfg(any(target="wasm", target="wasm-gc"))
fn request(instant : Instant, kind : Int, value : Int) -> Double = "__moonbit_time_unstable" "instant_elapsed_as_secs_f64"

///|
#cfg(any(target="wasm", target="wasm-gc"))
let any_instant : Instant = instant()

///|
/// The order is the recorders'.
#cfg(any(target="wasm", target="wasm-gc"))
priv enum Request {
  Greeting
  Unit
  Name
  Begin
  End
  Pause
  Resume
}

///|
#cfg(any(target="wasm", target="wasm-gc"))
fn ask(kind : Request, value : Int) -> Int {
  let number : Int = match kind {
    Greeting => 0
    Unit => 1
    Name => 2
    Begin => 3
    End => 4
    Pause => 5
    Resume => 6
  }
  request(any_instant, number, value).to_int()
}

///|
/// Only a recorder answers with a negative time.
#cfg(any(target="wasm", target="wasm-gc"))
let is_recorded : Bool = ask(Greeting, 0) < 0

///|
/// A label as the recorder takes it.
#cfg(any(target="wasm", target="wasm-gc"))
priv struct Mark(Int)

///|
#cfg(any(target="wasm", target="wasm-gc"))
fn Mark::new(label : String) -> Mark {
  if is_recorded {
    for at in 0..<label.length() {
      ask(Unit, label[at].to_int()) |> ignore
    }
    Mark(ask(Name, 0))
  } else {
    Mark(0)
  }
}

///|
#cfg(any(target="wasm", target="wasm-gc"))
fn pause() -> Int {
  ask(Pause, 0)
}

///|
#cfg(any(target="wasm", target="wasm-gc"))
fn unpause(_ : Int) -> Unit {
  ask(Resume, 0) |> ignore
}

///|
#cfg(any(target="wasm", target="wasm-gc"))
fn Mark::begin(self : Mark, _ : Int) -> Unit {
  ask(Begin, self.0) |> ignore
}

///|
#cfg(any(target="wasm", target="wasm-gc"))
fn end_and_pause() -> Unit {
  ask(End, 0) |> ignore
}
