//! Pairs functions whose symbols differ only in a hash, which changes from build to build.

use foldhash::{HashMap, HashSet};
use profpipe_demangle::Demangler;
use profpipe_stream::{Profile, StringId};

/// For each symbol that only one side has, the new side's symbol with the same readable name.
///
/// The instances of a generic function share that name, and nothing tells which is which. So they
/// all become one, on both sides.
pub fn pairs(
    profile: &Profile,
    base: &HashSet<StringId>,
    new: &HashSet<StringId>,
) -> HashMap<StringId, StringId> {
    let mut groups: HashMap<String, [Vec<StringId>; 2]> = HashMap::default();
    for &symbol in base.symmetric_difference(new) {
        if let Some(readable) = Demangler::default().name(&profile[symbol]) {
            groups.entry(readable).or_default()[usize::from(new.contains(&symbol))].push(symbol);
        }
    }
    let mut pairs = HashMap::default();
    for [of_base, of_new] in groups.into_values().filter(|[of_base, _]| !of_base.is_empty()) {
        if let Some(&first) = of_new.iter().min_by_key(|&&symbol| &profile[symbol]) {
            pairs.extend(of_base.into_iter().chain(of_new).map(|symbol| (symbol, first)));
        }
    }
    pairs
}
