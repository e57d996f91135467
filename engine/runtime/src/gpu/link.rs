//! What memory that outlives a run needs of its GPU, whichever the driver is.

use std::sync::{Arc, Mutex};

use super::driver::{Driver, Span, Users};
use crate::{RunError, lock};

/// Both sides have one size, which is not 0.
pub enum Transfer<'a> {
    Up { to: Span, from: &'a [u8] },
    Down { to: &'a mut [u8], from: Span },
    Within { to: Span, from: Span },
}

/// Keeps memory alive, and gives it back when it is dropped.
pub type Owner = Box<dyn Send + Sync>;

/// The methods that [`Driver`] has too are the same.
pub trait Link: Send + Sync {
    fn allocate(&self, size: usize) -> Result<(Owner, u64), RunError>;

    /// Returns when it is done.
    fn carry(&self, transfer: Transfer) -> Result<(), RunError>;

    fn has(&self, span: Span) -> bool;

    fn wait_for(&self, users: Users) -> Result<(), RunError>;

    /// A stream that has no work of rulec's. Whoever lends a tensor makes it wait until that is written.
    fn gate(&self) -> Result<u64, RunError>;
}

/// A GPU that is open.
pub struct Open<D: Driver> {
    /// As many as there have been transfers at one time.
    idle: Mutex<Vec<D::Stream>>,
    gate: Mutex<Option<D::Stream>>,
    pub driver: Arc<D>,
}

impl<D: Driver> Open<D> {
    pub fn new(driver: D) -> Open<D> {
        Open { idle: Mutex::default(), gate: Mutex::default(), driver: driver.into() }
    }
}

impl<D: Driver> Link for Open<D> {
    fn allocate(&self, size: usize) -> Result<(Owner, u64), RunError> {
        self.driver.allocate(size).map(|(memory, address)| (Box::new(memory) as Owner, address))
    }

    fn carry(&self, transfer: Transfer) -> Result<(), RunError> {
        let (driver, idle) = (&self.driver, lock(&self.idle).pop());
        let stream = idle.map_or_else(|| driver.stream(), Ok)?;
        let queued = match transfer {
            // SAFETY: the bytes are borrowed until the stream has been waited for, which it is even after a failure.
            Transfer::Up { to, from } => unsafe { driver.upload(&stream, to, from[..to.size].as_ptr()) },
            // SAFETY: as above.
            Transfer::Down { to, from } => unsafe { driver.download(&stream, from, to[..from.size].as_mut_ptr()) },
            Transfer::Within { to, from } => driver.copy(&stream, to, from.address),
        };
        queued.and(driver.synchronize(&stream))?;
        lock(&self.idle).push(stream);
        Ok(())
    }

    fn has(&self, span: Span) -> bool {
        self.driver.has(span)
    }

    fn wait_for(&self, users: Users) -> Result<(), RunError> {
        self.driver.wait_for(users)
    }

    fn gate(&self) -> Result<u64, RunError> {
        let mut gate = lock(&self.gate);
        let stream = gate.take().map_or_else(|| self.driver.stream(), Ok)?;
        Ok(D::handle(gate.insert(stream)))
    }
}
