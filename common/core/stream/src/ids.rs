//! Typed handles to the entries of a [`Profile`](crate::Profile), and a map keyed by them.

use std::marker::PhantomData;

/// A dense index into one table.
pub trait Id: Copy {
    /// The id of the entry at `index`.
    fn from_index(index: usize) -> Self;
    /// The entry's position in its table.
    fn index(self) -> usize;
}

/// Declares a 32-bit newtype that implements [`Id`]. An `Option` of it is 32 bits too.
#[macro_export]
macro_rules! typed_id {
    ($(#[$doc:meta])* $vis:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name(::std::num::NonZeroU32);

        impl $name {
            #[inline]
            const fn nth(index: usize) -> Self {
                assert!(index < u32::MAX as usize, "memory runs out before a table is this long");
                Self(::std::num::NonZeroU32::MIN.saturating_add(index as u32))
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::nth(0)
            }
        }

        impl $crate::Id for $name {
            #[inline]
            fn from_index(index: usize) -> Self {
                Self::nth(index)
            }

            #[inline]
            fn index(self) -> usize {
                self.0.get() as usize - 1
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
    pub const EMPTY: Self = Self::nth(0);
}

/// Label keys and values whose id is the same in every profile.
pub mod keys {
    use super::StringId;

    pub(crate) const TEXTS: [&str; 16] = [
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
        "process",
        "command",
        "pending",
    ];

    /// The name of a thread or process.
    pub const COMM: StringId = StringId::nth(1);
    /// A process id, as text.
    pub const PID: StringId = StringId::nth(2);
    /// A thread id, as text.
    pub const TID: StringId = StringId::nth(3);
    /// The event that caused the sample.
    pub const EVENT: StringId = StringId::nth(4);
    /// The type of an allocated object.
    pub const TYPE: StringId = StringId::nth(5);
    /// The application span that was open.
    pub const SPAN: StringId = StringId::nth(6);
    /// The run that a sample of a diff belongs to.
    pub const RUN: StringId = StringId::nth(7);
    /// Nanoseconds since the recording began.
    pub const TIME: StringId = StringId::nth(8);
    /// The length of a call, in nanoseconds.
    pub const DURATION: StringId = StringId::nth(9);
    /// Marks the negated samples of a diff's base.
    pub const BASE: StringId = StringId::nth(10);
    /// The value of [`BASE`].
    pub const TRUE: StringId = StringId::nth(11);
    /// The unit of [`TIME`] and [`DURATION`].
    pub const NANOSECONDS: StringId = StringId::nth(12);
    /// The file name of a process's executable.
    pub const PROCESS: StringId = StringId::nth(13);
    /// A process's command line.
    pub const COMMAND: StringId = StringId::nth(14);
    /// See [`pending`](crate::pending).
    pub const PENDING: StringId = StringId::nth(15);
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
    /// The value stored for `key`, to change it.
    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.slots.get_mut(key.index())?.as_mut()
    }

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

    /// Like [`get_or_insert_with`](Self::get_or_insert_with), but it returns a copy and keeps
    /// `make` out of line, which suits the innermost loops.
    #[inline(always)]
    pub fn memo(&mut self, key: K, make: impl FnOnce() -> V) -> V
    where
        V: Copy,
    {
        match self.get(key) {
            Some(&value) => value,
            None => self.insert_new(key, make),
        }
    }

    #[cold]
    #[inline(never)]
    fn insert_new(&mut self, key: K, make: impl FnOnce() -> V) -> V
    where
        V: Copy,
    {
        *self.slot(key).insert(make())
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
