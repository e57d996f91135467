//! What the runs of one session share, on any device.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rulec_dsl::Library;

pub struct Resources {
    library: Mutex<Library>,
    random: Mutex<fastrand::Rng>,
}

impl Resources {
    pub fn new(library: Library, seed: u64) -> Resources {
        Resources { library: library.into(), random: fastrand::Rng::with_seed(seed).into() }
    }

    /// A handle for one thread. All handles share what they have computed.
    pub fn library(&self) -> Library {
        lock(&self.library).clone()
    }

    pub fn seed(&self) -> u64 {
        lock(&self.random).u64(..)
    }
}

/// Everything that a session locks is a cache or a counter, which a panic elsewhere leaves usable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
