//! Tells the user how to get the names of a language whose runtime has taken most of the time.

use std::path::Path;

use profpipe_classify::Runtime;

use crate::naming_report::Recorder;

/// The first version of Python 3 that can write a perf map.
const PYTHON_WITH_MAPS: u32 = 12;
/// The same for Java.
const JAVA_WITH_MAPS: u32 = 16;

/// The major version in the file `release`, in one of the folders above `libjvm.so`.
fn java_version(library: &str) -> Option<u32> {
    let mut folders = Path::new(library).ancestors().skip(1).take(5);
    let release = folders.find_map(|it| std::fs::read_to_string(it.join("release")).ok())?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// What to say of `runtime`, which is the file at `path`.
pub fn advice(runtime: Runtime, path: &str, recorder: Recorder) -> Option<String> {
    let (language, command) = match runtime {
        Runtime::Python3(Some(..PYTHON_WITH_MAPS)) => (
            "Python",
            "py-spy record -f speedscope -o py.json -- COMMAND; speedscope-import py.json | pprof-top",
        ),
        Runtime::Python3(_) => ("Python", "PYTHONPERFSUPPORT=1 native-sample -- COMMAND"),
        Runtime::Java if java_version(path).is_some_and(|it| it < JAVA_WITH_MAPS) => (
            "Java",
            "asprof -d 30 -o collapsed -f java.folded PID; folded-import java.folded | pprof-top",
        ),
        Runtime::Java => (
            "Java",
            "JAVA_TOOL_OPTIONS='-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer' native-sample -- COMMAND",
        ),
        Runtime::Node if recorder == Recorder::FaultSampler => {
            ("JavaScript", "NODE_OPTIONS=--perf-basic-prof native-sample -- COMMAND")
        }
        Runtime::Node => ("JavaScript", "v8-record -- COMMAND"),
        Runtime::Ruby => (
            "Ruby",
            "rbspy record --format speedscope --file rb.json -- COMMAND; speedscope-import rb.json | pprof-top",
        ),
        Runtime::Php => (
            "PHP",
            "php -d xdebug.mode=profile -d xdebug.output_dir=. SCRIPT; callgrind-import cachegrind.out.* | pprof-top",
        ),
    };
    let (cost, command) = match recorder {
        // The other profilers measure time.
        Recorder::FaultSampler => {
            let (variables, _) = command.split_once("native-sample")?;
            ("page faults are", format!("{variables}native-sample --resident -- COMMAND"))
        }
        Recorder::Perf | Recorder::Sampler => ("time is", command.to_owned()),
    };
    Some(format!(
        "most of the {cost} in {language}, whose own functions have no names here; for those, run: {command}"
    ))
}
