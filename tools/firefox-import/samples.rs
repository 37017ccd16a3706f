//! The threads' samples, added up by stack.

use std::collections::BTreeMap;

use foldhash::HashMap;
use profpipe_convert::{CallId, Import};
use profpipe_io::{Error, Result};
use profpipe_stream::{Carry, Decimal, Header, Overflow, Sample, Timeline, ValueType, keys};

use crate::document::{Document, ThreadData, WeightType};
use crate::frames::Stacks;
use crate::sidecar::Sidecar;
use crate::tables::View;

const NANOS_PER_MILLISECOND: i64 = 1_000_000;

/// The columns that a profile may have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Measure {
    Samples,
    Cpu,
    Wall,
    Bytes,
}

impl Measure {
    const ALL: [Self; 4] = [Self::Samples, Self::Cpu, Self::Wall, Self::Bytes];

    fn column(self) -> ValueType {
        match self {
            Self::Samples => ValueType::samples(),
            Self::Cpu => ValueType::cpu(),
            Self::Wall => ValueType::wall(),
            Self::Bytes => ValueType::new("alloc_space", "bytes"),
        }
    }

    /// `None` if the thread does not measure this.
    fn of(
        self,
        document: &Document,
        data: &ThreadData,
        weight: Decimal,
        cpu: Decimal,
    ) -> Option<Decimal> {
        let cpu_unit = document.cpu_unit.filter(|_| !data.samples.cpu_deltas.is_empty());
        match (self, data.samples.weight_type) {
            (Self::Samples, WeightType::Samples) | (Self::Bytes, WeightType::Bytes) => Some(weight),
            (Self::Wall, WeightType::Samples) => Some(weight * document.interval_nanos),
            (Self::Wall, WeightType::Milliseconds) => Some(weight * NANOS_PER_MILLISECOND),
            (Self::Cpu, _) => cpu_unit.map(|unit| cpu * unit),
            _ => None,
        }
    }
}

pub fn write(document: &Document, sidecar: &Sidecar, import: &mut Import) -> Result<()> {
    let threads = || document.threads.iter().filter(|data| !data.samples.stacks.is_empty());
    let zero = Decimal::default();
    let is_used =
        |measure: &Measure| threads().any(|data| measure.of(document, data, zero, zero).is_some());
    let mut measures: Vec<(Measure, Carry)> =
        Measure::ALL.into_iter().filter(is_used).map(|m| (m, Carry::default())).collect();
    if measures.is_empty() {
        measures.push((Measure::Samples, Carry::default()));
    }
    let mut columns: Vec<ValueType> =
        measures.iter().map(|(measure, _)| measure.column()).collect();
    if let Some(exported) = &document.exported {
        measures.truncate(1);
        let is_time = measures[0].0 == Measure::Wall;
        columns = vec![ValueType::new(
            &*exported.name,
            if is_time { "nanoseconds" } else { &exported.unit },
        )];
    }
    // A count of samples depends on the interval, so a time is the default wherever there is one.
    let has_cpu = |data: &ThreadData| Measure::Cpu.of(document, data, zero, zero).is_some();
    let is_cpu_known = threads().all(has_cpu)
        && threads().any(|data| data.samples.cpu_deltas.iter().any(|&delta| delta > 0));
    let default = measures.iter().position(|(measure, _)| match measure {
        Measure::Samples => document.interval_nanos == 0 && !is_cpu_known,
        Measure::Cpu => is_cpu_known,
        Measure::Wall | Measure::Bytes => true,
    });
    let default = default.unwrap_or(0);
    import.begin(Header {
        default_sample_type: columns[default].name.clone(),
        period_type: Some(ValueType::wall()),
        period: document.interval_nanos,
        time_nanos: document.start_nanos,
        ..Header::new(columns)
    })?;

    let shared = View { own: &document.shared, shared: &document.shared };
    let shared_stacks = Stacks::new(shared, sidecar, &mut import.profile)?;
    // Our own times count from the start of the run already.
    let first_time = threads().filter_map(|data| data.samples.times.first()).min().copied();
    let origin = first_time.filter(|_| document.exported.is_none()).unwrap_or(0);
    for data in threads() {
        let view = View { own: &data.tables, ..shared };
        let own = data
            .tables
            .has_stacks()
            .then(|| Stacks::new(view, sidecar, &mut import.profile))
            .transpose()?;
        let stacks = own.as_ref().unwrap_or(&shared_stacks);
        let sums = sum_by_stack(data, stacks, import.timeline(), origin)?;
        stacks.tree.check_size(sums.keys().map(|&(_, node)| node))?;
        let mut sample =
            Sample { labels: data.thread.labels(&mut import.profile), ..Sample::default() };
        let mut weights: HashMap<CallId, i64> = HashMap::default();
        for ((end, node), (weight, cpu)) in sums {
            sample.labels.retain(|label| label.key != keys::TIME);
            sample.labels.extend(end.map(Timeline::label_of_end));
            stacks.tree.stack(node, &mut sample.stack);
            sample.values.clear();
            for (measure, carry) in &mut measures {
                let value = measure.of(document, data, weight, cpu);
                sample
                    .values
                    .push(value.map_or(Some(0), |value| carry.round(value)).ok_or(Overflow)?);
            }
            let sum = weights.entry(node).or_default();
            *sum = sum.saturating_add(sample.values[default]);
            import.sample(&sample)?;
        }
        if document.exported.is_none() {
            let weight = |node: CallId| weights.get(&node).copied().unwrap_or(0);
            import.count_cut_stacks(stacks.tree.cut_share_at_any_limit(&import.profile, weight));
        }
    }
    Ok(())
}

/// The weight and the CPU time of each stack, by the end of its interval if there is a timeline.
type Sums = BTreeMap<(Option<i64>, CallId), (Decimal, Decimal)>;

fn sum_by_stack(
    data: &ThreadData,
    stacks: &Stacks,
    timeline: Option<Timeline>,
    origin: i64,
) -> Result<Sums> {
    let samples = &data.samples;
    if timeline.is_some() && samples.times.len() != samples.stacks.len() {
        return Err(Error::new("its samples have no times").remedy("leave out --timeline"));
    }
    let mut sums = Sums::new();
    for (row, &stack) in samples.stacks.iter().enumerate() {
        let missing = || {
            let name = &data.thread.name;
            Error::new(format!(
                "sample {row} of thread '{name}' has stack {stack}, and `stackTable` has no such row"
            ))
        };
        let node = match usize::try_from(stack) {
            Ok(stack) => *stacks.nodes.get(stack).ok_or_else(missing)?,
            Err(_) => CallId::default(),
        };
        let end = timeline.map(|it| it.end_of(samples.times[row].saturating_sub(origin)));
        let (weight, cpu) = sums.entry((end, node)).or_default();
        *weight = *weight + samples.weights.get(row).copied().unwrap_or(1.into());
        *cpu = *cpu + samples.cpu_deltas.get(row).copied().unwrap_or(0).into();
    }
    Ok(sums)
}
