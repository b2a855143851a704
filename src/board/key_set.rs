//! A set of locks that has a fixed size, however many locks a transaction touches.

/// A Bloom filter of locks' keys. It may seem to have a lock that was never added, which costs that
/// lock's waiter one needless look.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct KeySet([u64; 16]);

impl KeySet {
    pub const EMPTY: Self = Self([0; 16]);
    pub const ALL: Self = Self([u64::MAX; 16]);

    pub fn add(&mut self, key: u64) {
        for (word, bit) in Self::bits(key) {
            self.0[word] |= bit;
        }
    }

    pub fn contains(&self, key: u64) -> bool {
        Self::bits(key).all(|(word, bit)| self.0[word] & bit != 0)
    }

    /// With only one bit for a key, a busy lock would soon share its bit with some waiter's lock.
    fn bits(key: u64) -> impl Iterator<Item = (usize, u64)> {
        let parts = [key, key >> 10, key >> 20].into_iter();
        parts.map(|part| ((part / 64 % 16) as usize, 1 << (part % 64)))
    }
}

impl FromIterator<u64> for KeySet {
    fn from_iter<I: IntoIterator<Item = u64>>(keys: I) -> Self {
        let mut set = Self::EMPTY;
        keys.into_iter().for_each(|key| set.add(key));
        set
    }
}
