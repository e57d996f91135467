//! Memory of a GPU that outlives a run, such as a variable's.

use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::driver::{Driver, Span};
use crate::executable::Resident;
use crate::{Meter, RunError, lock};

/// Allocations that nothing holds any more. A variable takes turns between two, and so its runs come to repeat their
/// addresses, and can be replayed.
pub type Spares<D> = Arc<Mutex<Vec<(<D as Driver>::Memory, Span)>>>;

pub struct Held<D: Driver> {
    memory: Option<(D::Memory, Span)>,
    /// The part of that which is in use.
    span: Span,
    spares: Spares<D>,
    driver: Arc<D>,
    meter: Arc<Meter>,
}

impl<D: Driver> Held<D> {
    /// Its contents are arbitrary.
    pub fn new(driver: &Arc<D>, meter: &Arc<Meter>, spares: &Spares<D>, size: usize) -> Result<Held<D>, RunError> {
        let spare = lock(spares).pop();
        let allocate = |size: usize| {
            let (memory, address) = driver.allocate(size.max(1))?;
            meter.allocated(size);
            Ok::<_, RunError>((memory, Span { address, size }))
        };
        let (memory, whole) = match spare {
            Some((memory, whole)) if whole.size >= size => (memory, whole),
            // A decoder's cache grows a little with each run.
            Some(_) => allocate(size.saturating_add(size / 4))?,
            None => allocate(size)?,
        };
        let (spares, driver, meter) = (spares.clone(), driver.clone(), meter.clone());
        Ok(Held { memory: Some((memory, whole)), span: Span { size, ..whole }, spares, driver, meter })
    }

    pub fn copy_of(driver: &Arc<D>, meter: &Arc<Meter>, bytes: &[u8]) -> Result<Held<D>, RunError> {
        let held = Held::new(driver, meter, &Spares::<D>::default(), bytes.len())?;
        // SAFETY: the bytes are borrowed until the stream has been waited for.
        held.transfer(|stream| unsafe { driver.upload(stream, held.span, bytes.as_ptr()) })?;
        Ok(held)
    }

    /// Waits for what `queue` starts, even if that fails.
    fn transfer(&self, queue: impl FnOnce(&D::Stream) -> Result<(), RunError>) -> Result<(), RunError> {
        if self.span.size == 0 {
            return Ok(());
        }
        self.meter.copied(self.span.size);
        let stream = self.driver.stream()?;
        queue(&stream).and(self.driver.synchronize(&stream))
    }
}

impl<D: Driver> Resident for Held<D> {
    fn address(&self) -> u64 {
        self.span.address
    }

    fn fetch(&self) -> Result<Bytes, RunError> {
        let (mut bytes, size) = (vec![], self.span.size);
        bytes.try_reserve_exact(size).map_err(|_| RunError::out_of_memory(size))?;
        bytes.resize(size, 0);
        // SAFETY: the vector has the span's size, and is left alone until the stream has been waited for.
        self.transfer(|stream| unsafe { self.driver.download(stream, self.span, bytes.as_mut_ptr()) })?;
        Ok(bytes.into())
    }
}

impl<D: Driver> Drop for Held<D> {
    fn drop(&mut self) {
        lock(&self.spares).extend(self.memory.take());
    }
}
