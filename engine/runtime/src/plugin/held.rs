//! Memory of a plug-in's device that outlives a run, such as a variable's.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rulec_ir::{DeviceCopy, OpError, Resident};

use super::unit::{Memory, Stream, Unit};
use crate::spares::{Spares, Taken};
use crate::{RunError, lock};

/// A device's memory, with streams for the copies that are no part of a run.
#[derive(Clone)]
pub struct Heap {
    idle: Arc<Mutex<Vec<Stream>>>,
    pub unit: Unit,
}

/// The part of a block that one tensor takes. No queued work uses it, except within a run.
pub struct Held {
    pub memory: Taken<Memory>,
    size: usize,
    heap: Heap,
}

impl Heap {
    pub fn new(unit: &Unit) -> Heap {
        Heap { idle: Arc::default(), unit: unit.clone() }
    }

    /// Its contents are arbitrary.
    pub fn take(&self, spares: &Spares<Memory>, size: usize) -> Result<Held, RunError> {
        Ok(Held { memory: spares.take(size, |room| self.unit.allocate(room))?, size, heap: self.clone() })
    }

    /// The tensor's copy on this device, which is made if it has none.
    pub fn copy_among(&self, spares: &Spares<Memory>, tensor: &Resident) -> Result<Arc<Held>, RunError> {
        let upload = |bytes: &[u8]| {
            let held = self.take(spares, bytes.len())?;
            // SAFETY: the memory is large enough, and outlives the stream's work.
            self.with_stream(|stream| unsafe { stream.upload(&held.memory, bytes) }.and_then(|()| stream.wait()))?;
            Ok(held)
        };
        tensor.copy_on(|held: &Held| held.heap.unit.is(&self.unit), upload)
    }

    /// `work` waits for the stream. If it fails the stream is dropped, which ends what was queued.
    fn with_stream<T>(&self, work: impl FnOnce(&mut Stream) -> Result<T, RunError>) -> Result<T, RunError> {
        let idle = lock(&self.idle).pop();
        let mut stream = idle.map_or_else(|| self.unit.stream(), Ok)?;
        let outcome = work(&mut stream)?;
        lock(&self.idle).push(stream);
        Ok(outcome)
    }
}

impl DeviceCopy for Held {
    fn fetch(&self) -> Result<Bytes, OpError> {
        // SAFETY: the memory is large enough, and outlives the stream's work.
        let fetched = self.heap.with_stream(|stream| unsafe { stream.download(&[(&self.memory, self.size)]) });
        Ok(fetched.map_err(RunError::of_a_copy)?.remove(0))
    }
}
