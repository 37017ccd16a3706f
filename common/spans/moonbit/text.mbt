///|
/// A label as one field of a line.
fn escaped(label : String) -> String {
  let field : StringBuilder = StringBuilder::new()
  for char in label {
    match char {
      '\\' => field.write_string("\\\\")
      '\t' => field.write_string("\\t")
      '\r' => field.write_string("\\r")
      '\n' => field.write_string("\\n")
      _ => field.write_char(char)
    }
  }
  field.to_string()
}

///|
/// A duration for people, with three digits or more.
fn duration_text(nanos : Int64) -> String {
  let units : Array[(Int64, String)] = [
    (1_000_000_000, "s"),
    (1_000_000, "ms"),
    (1000, "us"),
  ]
  for unit in units {
    if nanos >= unit.0 {
      let step : Int64 = unit.0 / 100
      let hundredths : Int64 = nanos / step + nanos % step * 2 / step
      return "\{hundredths / 100}.\{hundredths / 10 % 10}\{hundredths % 10}\{unit.1}"
    }
  }
  "\{nanos}ns"
}

///|
/// A table for people, with a row for each label.
pub fn Profiler::report(self : Profiler) -> String {
  let text : StringBuilder = StringBuilder::new()
  fn row(figures : Array[String], label : String) -> Unit {
    figures.each(figure => text.write_string(figure.pad_start(9, ' ') + " "))
    text.write_string(" \{label}\n")
  }

  row(
    ["calls", "total", "own", "average", "min", "p50", "p95", "p99", "max"],
    "label",
  )
  for it in self.snapshot() {
    let times : Array[Int64] = [
      it.total,
      it.own,
      it.average,
      it.min,
      it.p50,
      it.p95,
      it.p99,
      it.max,
    ]
    let mark : String = if it.total_saturated { " (total saturated)" } else { "" }
    row([it.calls.to_string(), ..times.map(duration_text)], escaped(it.label) + mark)
  }
  if self.omitted > 0 {
    text.write_string("negative durations left out: \{self.omitted}\n")
  }
  text.write_string("clock resolution: \{duration_text(self.resolution())}")
  text.to_string()
}

///|
/// The whole state, as the tagged lines that span-import reads. It stands for all since the last
/// `reset`, and span-import lets it replace an earlier state of the same spans.
pub fn Profiler::state(self : Profiler) -> String {
  let text : StringBuilder = StringBuilder::new()
  text.write_string(
    "profpipe-spans\tbegin\t1\t\{self.serial}\t\{self.times_printed}\t\{self.omitted}\t\{self.resolution()}\n",
  )
  self.times_printed += 1
  for path in self.paths {
    let durations : Distribution = path.durations
    text.write_string(
      "profpipe-spans\tspan\t\{path.parent + 1}\t\{escaped(path.label)}\t\{durations.min}\t\{durations.max}\t",
    )
    for point in durations.points() {
      text.write_string(
        "\{point.0}:\{point.1.calls}:\{point.1.total}:\{point.1.own} ",
      )
    }
    text.write_string(".\n")
  }
  text.write_string("profpipe-spans\tend\t\{self.paths.length()}")
  text.to_string()
}

///|
/// Prints `state` on standard output.
pub fn Profiler::print_state(self : Profiler) -> Unit {
  println(self.state())
}
