//! Typed handles to the entries of a [`Profile`](crate::Profile), and a map keyed by them.

use std::marker::PhantomData;

/// A dense index into one table.
pub trait Id: Copy {
    /// The id of the entry at `index`.
    fn from_index(index: usize) -> Self;
    /// The entry's position in its table.
    fn index(self) -> usize;
}

/// Declares a `u32` newtype that implements [`Id`].
#[macro_export]
macro_rules! typed_id {
    ($(#[$doc:meta])* $vis:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name(u32);

        impl $crate::Id for $name {
            #[inline]
            fn from_index(index: usize) -> Self {
                Self(u32::try_from(index).expect("memory runs out before a table has 2^32 entries"))
            }

            #[inline]
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

typed_id!(
    /// An interned string. The default is the empty one.
    pub StringId
);
typed_id!(
    /// An interned [`Function`](crate::Function).
    pub FunctionId
);
typed_id!(
    /// An interned [`Location`](crate::Location).
    pub LocationId
);
typed_id!(
    /// An interned [`Mapping`](crate::Mapping).
    pub MappingId
);

impl StringId {
    /// The empty string, which pprof uses for "unknown".
    pub const EMPTY: Self = Self(0);
}

/// Label keys and values whose id is the same in every profile.
pub mod keys {
    use super::StringId;

    pub(crate) const TEXTS: [&str; 13] = [
        "",
        "comm",
        "pid",
        "tid",
        "event",
        "type",
        "span",
        "run",
        "time",
        "duration",
        "pprof::base",
        "true",
        "nanoseconds",
    ];

    /// The name of a thread or process.
    pub const COMM: StringId = StringId(1);
    /// A process id, as text.
    pub const PID: StringId = StringId(2);
    /// A thread id, as text.
    pub const TID: StringId = StringId(3);
    /// The event that caused the sample.
    pub const EVENT: StringId = StringId(4);
    /// The type of an allocated object.
    pub const TYPE: StringId = StringId(5);
    /// The application span that was open.
    pub const SPAN: StringId = StringId(6);
    /// The run that a sample of a diff belongs to.
    pub const RUN: StringId = StringId(7);
    /// Nanoseconds since the recording began.
    pub const TIME: StringId = StringId(8);
    /// The length of a call, in nanoseconds.
    pub const DURATION: StringId = StringId(9);
    /// Marks the negated samples of a diff's base.
    pub const BASE: StringId = StringId(10);
    /// The value of [`BASE`].
    pub const TRUE: StringId = StringId(11);
    /// The unit of [`TIME`] and [`DURATION`].
    pub const NANOSECONDS: StringId = StringId(12);
}

/// A value for some of a table's ids. Tools use it to work once per entry, not once per sample.
#[derive(Clone, Debug)]
pub struct IdMap<K, V> {
    slots: Vec<Option<V>>,
    key: PhantomData<K>,
}

impl<K, V> Default for IdMap<K, V> {
    fn default() -> Self {
        Self { slots: Vec::new(), key: PhantomData }
    }
}

impl<K: Id, V> IdMap<K, V> {
    /// The value stored for `key`.
    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        self.slots.get(key.index())?.as_ref()
    }

    /// Stores `value` for `key`.
    pub fn insert(&mut self, key: K, value: V) {
        *self.slot(key) = Some(value);
    }

    /// The value stored for `key`, which `make` computes the first time.
    #[inline]
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        self.slot(key).get_or_insert_with(make)
    }

    /// Forgets every value.
    pub fn clear(&mut self) {
        self.slots.clear();
    }

    #[inline]
    fn slot(&mut self, key: K) -> &mut Option<V> {
        if key.index() >= self.slots.len() {
            self.grow(key.index() + 1);
        }
        &mut self.slots[key.index()]
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        self.slots.resize_with(len, || None);
    }
}
