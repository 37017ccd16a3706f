//! The names of perf's events, and of their columns.

use profpipe_stream::ValueType;

/// Intel's hybrid processors have one set of counters for each kind of core.
const INTEL_CORE_KINDS: [&str; 3] = ["cpu_core", "cpu_atom", "cpu_lowpower"];
/// Arm's have such names whether they are hybrid or not.
const ARM_CORE_PREFIXES: [&str; 4] = ["armv7_", "armv8_", "armv9_", "apple_"];

/// An event without the terms that only say how it was sampled: `page-faults/period=100/u` is
/// `page-faults:u`, and `cpu/event=0x3c,period=100/` is `cpu/event=0x3c/`.
fn column_name(event: &str) -> String {
    let Some((name, (terms, modifiers))) =
        event.split_once('/').and_then(|(name, rest)| Some((name, rest.rsplit_once('/')?)))
    else {
        return event.to_owned();
    };
    let sampling = ["period=", "freq=", "call-graph=", "stack-size=", "max-stack="];
    let kept = terms.split(',').filter(|term| !sampling.iter().any(|key| term.starts_with(key)));
    match (kept.collect::<Vec<&str>>().join(",").as_str(), modifiers.trim_start_matches(':')) {
        ("", "") => name.to_owned(),
        ("", modifiers) => format!("{name}:{modifiers}"),
        (terms, _) => format!("{name}/{terms}/{modifiers}"),
    }
}

/// An event's name without its modifiers: `cycles` for `cycles:uppp`.
pub fn stem(event: &str) -> String {
    let name = column_name(event);
    let are_modifiers = |text: &str| text.bytes().all(|byte| b"ukhpPGHSDIWebRX".contains(&byte));
    name.rsplit_once(':')
        .filter(|(_, tail)| are_modifiers(tail))
        .map_or(&*name, |(stem, _)| stem)
        .to_owned()
}

/// Whether the samples of `event` are taken when a thread leaves the CPU.
pub fn samples_switches(event: &str) -> bool {
    [profpipe_perf::SCHED_SWITCH, "context-switches", "cs"].contains(&&*stem(event))
}

/// Whether `event` measures time, and has the modifier for user code without that for the kernel.
pub fn leaves_out_kernel_time(event: &str) -> bool {
    let name = split_core_kind(event).map_or_else(|| column_name(event), |(_, name)| name);
    name.rsplit_once(':').is_some_and(|(stem, modifiers)| {
        ["cpu-clock", "task-clock", "cycles", "cpu-cycles", "ref-cycles"].contains(&stem)
            && modifiers.contains('u')
            && !modifiers.contains('k')
    })
}

/// The candidate that is `name`, or else differs from it only in terms, or else in modifiers that
/// just one of the two has.
pub fn best_match<'a, T>(name: &str, candidates: impl Iterator<Item = (T, &'a str)>) -> Option<T> {
    let distance = |other: &str| {
        let (a, b) = (column_name(name), column_name(other));
        [name == other, a == b, a == stem(other) || stem(name) == b].iter().position(|&same| same)
    };
    let ranked = candidates.filter_map(|(candidate, other)| Some((distance(other)?, candidate)));
    ranked.min_by_key(|&(distance, _)| distance).map(|(_, candidate)| candidate)
}

pub fn column_type(event: &str, existing: &[ValueType]) -> ValueType {
    let is_clock = matches!(stem(event).as_str(), "cpu-clock" | "task-clock");
    let names = [
        if is_clock { "cpu".to_owned() } else { column_name(event) },
        column_name(event),
        if event.is_empty() { "period".to_owned() } else { event.to_owned() },
    ];
    let is_free = |name: &String| !name.is_empty() && existing.iter().all(|t| t.name != *name);
    let name =
        names.into_iter().find(is_free).unwrap_or_else(|| format!("{event}#{}", existing.len()));
    let is_time = is_clock || stem(event) == "offcpu-time";
    ValueType::new(name, if is_time { "nanoseconds" } else { "count" })
}

/// The kind of core that an event was counted on, and its name without that: `cpu_core` and
/// `cycles:P` for `cpu_core/cycles/P`.
fn split_core_kind(event: &str) -> Option<(&str, String)> {
    let (kind, rest) = event.split_once('/')?;
    let is_core =
        INTEL_CORE_KINDS.contains(&kind) || ARM_CORE_PREFIXES.iter().any(|it| kind.starts_with(it));
    let (terms, modifiers) = rest.rsplit_once('/').filter(|_| is_core)?;
    let (name, terms) = terms.split_once(',').unwrap_or((terms, ""));
    // A raw code means something else on each kind of core.
    (!name.contains('=')).then(|| (kind, column_name(&format!("{name}/{terms}/{modifiers}"))))
}

/// The name of the column that adds `event` up over all kinds of core, if it is counted on one kind
/// of a hybrid processor. `all` are the recording's events.
pub fn sum_over_cores<'a>(event: &str, mut all: impl Iterator<Item = &'a str>) -> Option<String> {
    let (kind, name) = split_core_kind(event)?;
    let is_sibling = |other: &str| {
        split_core_kind(other)
            .is_some_and(|(its_kind, its_name)| its_kind != kind && its_name == name)
    };
    (INTEL_CORE_KINDS.contains(&kind) || all.any(is_sibling)).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::{column_name, sum_over_cores};

    #[test]
    fn a_column_is_named_without_the_terms_of_sampling() {
        for (event, name) in [
            ("cycles:u", "cycles:u"),
            ("page-faults/period=100/u", "page-faults:u"),
            ("cpu/event=0x3c,period=100/", "cpu/event=0x3c/"),
        ] {
            assert_eq!(column_name(event), name);
        }
    }

    #[test]
    fn only_one_event_on_several_kinds_of_core_is_added_up() {
        for (event, other, sum) in [
            ("cpu_atom/cycles/P", "", Some("cycles:P")),
            ("cpu_core/cycles:ppp/", "", Some("cycles:ppp")),
            ("cpu_core/cycles,period=9/", "", Some("cycles")),
            ("cpu_core/event=0x3c/", "cpu_atom/event=0x3c/", None),
            ("armv8_cortex_a53/cycles/", "armv8_cortex_a72/cycles/", Some("cycles")),
            ("armv8_pmuv3_0/cycles/", "armv8_pmuv3_0/instructions/", None),
            ("uncore_0/clockticks/", "uncore_1/clockticks/", None),
        ] {
            assert_eq!(sum_over_cores(event, [other].into_iter()).as_deref(), sum, "{event}");
        }
    }
}
