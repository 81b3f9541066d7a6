//! The numbers by which compiled code names a density.
//!
//! A number is never reused and never read as an address, so a stale or invented one is an error
//! and nothing worse.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use pyo3::PyErr;

use crate::density::SharedDensity;

/// A reference count of the registration's own, on a cache line of its own, so that chains with a
/// registration each share nothing that they write.
#[repr(align(128))]
pub struct Registered {
    density: Arc<dyn SharedDensity>,
    failure: Mutex<Option<PyErr>>,
}

impl Registered {
    pub fn dimension(&self) -> usize {
        self.density.dimension()
    }

    /// The log density, or nothing if it raised. The error is kept for the registration's owner.
    pub fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> Option<f64> {
        let value = self.density.evaluate(position, gradient);
        value.map_err(|error| self.swap_failure(Some(error))).ok()
    }

    fn swap_failure(&self, error: Option<PyErr>) -> Option<PyErr> {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut failure, error)
    }
}

type Entry = Weak<Registered>;

static ENTRIES: RwLock<BTreeMap<u64, Entry>> = RwLock::new(BTreeMap::new());

/// Keeps a density alive, and callable under its number, until it is dropped.
pub struct Registration {
    pub number: u64,
    registered: Arc<Registered>,
}

impl Registration {
    pub fn new(density: Arc<dyn SharedDensity>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let failure = Mutex::default();
        let registered = Arc::new(Registered { density, failure });
        let mut entries = ENTRIES.write().unwrap_or_else(PoisonError::into_inner);
        entries.insert(number, Arc::downgrade(&registered));
        Self { number, registered }
    }

    pub fn take_failure(&self) -> Option<PyErr> {
        self.registered.swap_failure(None)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut entries = ENTRIES.write().unwrap_or_else(PoisonError::into_inner);
        entries.remove(&self.number);
    }
}

pub fn find(number: u64) -> Option<Arc<Registered>> {
    thread_local! {
        // Chains would otherwise fight over the lock's cache line at every gradient.
        static LATEST: RefCell<Option<(u64, Entry)>> = const { RefCell::new(None) };
    }
    LATEST.with_borrow_mut(|latest| {
        if latest.as_ref().is_none_or(|(known, _)| *known != number) {
            let entries = ENTRIES.read().unwrap_or_else(PoisonError::into_inner);
            *latest = Some((number, entries.get(&number)?.clone()));
        }
        latest.as_ref()?.1.upgrade()
    })
}
