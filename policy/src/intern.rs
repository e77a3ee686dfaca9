//! One copy of each value that many pods share.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

const SMALLEST_SWEEP: usize = 256;

#[derive(Debug)]
pub struct Pool<T: ?Sized> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: SMALLEST_SWEEP }
    }
}

impl<T: ?Sized + Eq + Hash> Pool<T> {
    pub fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(value) {
            *value = known.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = SMALLEST_SWEEP.max(self.values.len() * 2);
        }
        self.values.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_share_memory_and_unused_ones_are_forgotten() {
        let mut pool = Pool::<str>::default();
        let (mut first, mut second) = (Arc::from("web"), Arc::from("web"));
        pool.share(&mut first);
        (0..10_000).for_each(|number| pool.share(&mut number.to_string().into()));
        pool.share(&mut second);
        assert!(Arc::ptr_eq(&first, &second));
        assert!(pool.values.len() <= SMALLEST_SWEEP);
    }
}
