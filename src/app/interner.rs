//! Shares one allocation among the equal values of many Apps.

use std::borrow::Borrow;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Deserializer};

use crate::sync::lock;

/// Apps arrive in runs that were made from a few templates, so a small cache finds most duplicates.
const CAPACITY: usize = 8;

/// An LRU cache of values, with the most recently used first.
pub struct Interner<T: ?Sized>(Mutex<Vec<Arc<T>>>);

impl<T: PartialEq + ?Sized> Interner<T> {
    pub const fn empty() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn intern(&self, value: impl Borrow<T> + Into<Arc<T>>) -> Arc<T> {
        let mut recent = lock(&self.0);
        let wanted: &T = value.borrow();
        let shared: Arc<T> = match recent.iter().position(|known| **known == *wanted) {
            Some(at) => recent.remove(at),
            None => value.into(),
        };
        recent.truncate(CAPACITY - 1);
        recent.insert(0, shared.clone());
        shared
    }
}

impl Interner<str> {
    pub fn read<'de, D: Deserializer<'de>>(&self, from: D) -> Result<Arc<str>, D::Error> {
        Ok(self.intern(String::deserialize(from)?.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_in_use_is_shared_and_one_out_of_use_is_let_go() {
        let interner = Interner::<usize>::empty();
        let (frequent, rare) = (interner.intern(100_usize), interner.intern(200_usize));
        for other in 0..CAPACITY {
            assert_eq!(*interner.intern(other), other);
            assert!(Arc::ptr_eq(&interner.intern(100_usize), &frequent));
        }
        assert_eq!(Arc::strong_count(&rare), 1);
    }
}
