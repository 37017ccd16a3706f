//! Small profiles for the tests of this crate.

use profpipe_stream::{Header, Profile, Sample, ValueType};

/// A profile from stacks that are written root first, as in `main;parse:12`, where 12 is a line.
pub fn profile_of(stacks: &[(&str, i64)]) -> (Profile, Vec<Sample>) {
    let mut profile = Profile::new(Header::new([ValueType::samples()]));
    let mut samples = Vec::new();
    for &(text, value) in stacks {
        let frame = |frame: &str| {
            let (name, line) = frame.split_once(':').unwrap_or((frame, "0"));
            profile.frame(name, "", line.parse().unwrap())
        };
        let stack = text.rsplit(';').map(frame).collect();
        samples.push(Sample { stack, values: vec![value], labels: Vec::new() });
    }
    (profile, samples)
}

/// A sample's function names, root first.
pub fn stack_text(profile: &Profile, sample: &Sample) -> String {
    let name =
        |&id: &profpipe_stream::LocationId| &profile[profile[profile[id].lines[0].function].name];
    sample.stack.iter().rev().map(name).collect::<Vec<&str>>().join(";")
}
