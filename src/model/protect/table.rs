//! A table of fixed size, keyed by a hash of a key's name. It never allocates, grows or needs a
//! sweep: each hash has one bucket of a few slots, and a newcomer takes the one that is worth least.

const WAYS: usize = 8;
const EMPTY: u64 = 0;

/// The hash of a key's name.
#[derive(Debug, Clone, Copy)]
pub struct NameHash(u64);

impl NameHash {
    #[inline]
    pub fn of(name: &[u8], seed: u64) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64_with_seed(name, seed) | 1)
    }
}

/// A position in a table.
#[derive(Debug, Clone, Copy)]
pub struct Slot(usize);

pub struct Table<T> {
    /// Apart from the items, so that a search for an absent name reads only these.
    hashes: Box<[u64]>,
    items: Box<[T]>,
}

impl<T: Clone + Default> Table<T> {
    pub fn new(capacity: usize) -> Self {
        assert!(capacity >= WAYS && capacity.is_power_of_two());
        Self { hashes: vec![EMPTY; capacity].into(), items: vec![T::default(); capacity].into() }
    }

    #[inline]
    fn bucket(&self, hash: NameHash) -> std::ops::Range<usize> {
        let start = (hash.0 >> 32) as usize & (self.hashes.len() - WAYS);
        start..start + WAYS
    }

    #[inline]
    pub fn find(&self, hash: NameHash, wanted: impl Fn(&T) -> bool) -> Option<Slot> {
        self.bucket(hash).find(|&at| self.hashes[at] == hash.0 && wanted(&self.items[at])).map(Slot)
    }

    /// An empty slot for this hash, or else the one whose item is worth least.
    pub fn cheapest<Worth: Ord>(&self, hash: NameHash, worth: impl Fn(&T) -> Worth) -> Slot {
        let bucket = self.bucket(hash);
        let empty = bucket.clone().find(|&at| self.hashes[at] == EMPTY);
        let least = || bucket.clone().min_by_key(|&at| worth(&self.items[at]));
        Slot(empty.or_else(least).unwrap_or(bucket.start))
    }

    pub fn put(&mut self, Slot(at): Slot, hash: NameHash, item: T) {
        (self.hashes[at], self.items[at]) = (hash.0, item);
    }

    pub fn clear(&mut self, slot: Slot) {
        self.put(slot, NameHash(EMPTY), T::default());
    }
}

impl<T> std::ops::Index<Slot> for Table<T> {
    type Output = T;

    fn index(&self, Slot(at): Slot) -> &T {
        &self.items[at]
    }
}

impl<T> std::ops::IndexMut<Slot> for Table<T> {
    fn index_mut(&mut self, Slot(at): Slot) -> &mut T {
        &mut self.items[at]
    }
}
