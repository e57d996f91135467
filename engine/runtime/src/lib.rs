//! Runs launch plans on devices. It takes plans and tensors, and knows no op and no rule.

mod caches;
pub mod cpu;
mod error;
mod executable;
pub mod fork;
pub mod gpu;
mod memory;
mod meter;
pub mod plugin;
mod pool;
mod sizes;
mod spares;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use caches::{Caches, IN_PLACE, Lent, run_lent};
pub use error::RunError;
pub use executable::{Executable, Loader, Sharer};
pub use meter::{Memory, Meter, Profile, Timing, Traffic};
pub use pool::Pool;

/// Everything that a run locks is a cache or a counter, which a panic elsewhere leaves usable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
