//! Copies entries from one profile's tables to another's.

use foldhash::HashMap;
use profpipe_stream::{
    FunctionId, IdMap, Label, LabelValue, Location, LocationId, Mapping, MappingId, Profile,
    StringId,
};

/// What makes two mappings the same object, wherever each was loaded: the build id or else the
/// path, the offset, and the size in pages.
pub(crate) type ObjectKey = (StringId, u64, u64);

const PAGE_BYTES: u64 = 4096;

/// Remembers what has been copied from one source.
#[derive(Default)]
pub(crate) struct Copier {
    strings: IdMap<StringId, StringId>,
    functions: IdMap<FunctionId, FunctionId>,
    locations: IdMap<LocationId, LocationId>,
    /// Each mapping's counterpart, and how far its addresses move.
    mappings: IdMap<MappingId, (MappingId, u64)>,
    mappings_copied: usize,
}

impl Copier {
    fn string(&mut self, from: &Profile, to: &mut Profile, id: StringId) -> StringId {
        self.strings.memo(id, || to.string_from_bytes(from.bytes(id)))
    }

    /// Copies the mappings that `from` has gained, in order, so that the main program stays first.
    #[inline]
    pub fn copy_new_mappings(
        &mut self,
        from: &Profile,
        to: &mut Profile,
        objects: &mut HashMap<ObjectKey, MappingId>,
    ) {
        if self.mappings_copied == from.mappings().len() {
            return;
        }
        for id in from.mappings().skip(self.mappings_copied) {
            let mapping = from[id];
            let (file, build_id) =
                (self.string(from, to, mapping.file), self.string(from, to, mapping.build_id));
            let name = if build_id == StringId::EMPTY { file } else { build_id };
            let key = (
                name,
                mapping.offset,
                mapping.limit.wrapping_sub(mapping.start).div_ceil(PAGE_BYTES),
            );
            let copy = *objects
                .entry(key)
                .or_insert_with(|| to.mapping(Mapping { file, build_id, ..mapping }));
            self.mappings.insert(id, (copy, to[copy].start.wrapping_sub(mapping.start)));
        }
        self.mappings_copied = from.mappings().len();
    }

    #[inline(always)]
    pub fn location(&mut self, from: &Profile, to: &mut Profile, id: LocationId) -> LocationId {
        self.locations.get(id).copied().unwrap_or_else(|| self.new_location(from, to, id))
    }

    #[inline(never)]
    fn new_location(&mut self, from: &Profile, to: &mut Profile, id: LocationId) -> LocationId {
        let mut location: Location = from[id].clone();
        if let Some(&(mapping, shift)) = location.mapping.and_then(|id| self.mappings.get(id)) {
            location.mapping = Some(mapping);
            if location.address != 0 {
                location.address = location.address.wrapping_add(shift);
            }
        }
        for line in &mut location.lines {
            line.function = self.function(from, to, line.function);
        }
        self.locations.memo(id, || to.location(location))
    }

    fn function(&mut self, from: &Profile, to: &mut Profile, id: FunctionId) -> FunctionId {
        self.functions.get(id).copied().unwrap_or_else(|| {
            let function = from[id].with_strings(|it| self.string(from, to, it));
            self.functions.memo(id, || to.function(function))
        })
    }

    pub fn label(&mut self, from: &Profile, to: &mut Profile, label: Label) -> Label {
        let key = self.string(from, to, label.key);
        match label.value {
            LabelValue::Text(text) => Label::text(key, self.string(from, to, text)),
            LabelValue::Number { value, unit } => {
                Label::number(key, value, self.string(from, to, unit))
            }
        }
    }
}
