//! One open device of a plug-in, and the things that it makes. Each is given back when it is dropped.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rulec_ir::{DeviceKind, DeviceName, refuse};

use super::Plugin;
use super::abi::{self, Allocate, Create, Destroy, Entries, Handle, Status};
use crate::{Meter, RunError};

#[derive(Clone)]
pub struct Unit(Arc<Open>);

struct Open {
    plugin: Arc<Plugin>,
    name: DeviceName,
    handle: Handle,
    meter: Meter,
}

// SAFETY: the header lets any threads use a device at once.
unsafe impl Send for Open {}
// SAFETY: as above.
unsafe impl Sync for Open {}

impl Drop for Open {
    fn drop(&mut self) {
        // SAFETY: everything that the device made keeps it open, so all of that is gone.
        unsafe { (self.plugin.entries.close)(self.handle) }
    }
}

/// Memory, a stream, an event, a timer or a kernel.
pub struct Owned {
    unit: Unit,
    pub handle: Handle,
    destroy: Destroy,
}

// SAFETY: the header lets any thread use a handle. `Stream` keeps two from using one stream, event or timer at once.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this device made it, and its owner has waited for the work that uses it.
        unsafe { (self.destroy)(self.unit.0.handle, self.handle) }
    }
}

pub struct Memory {
    pub owned: Owned,
    pub size: usize,
}

impl Unit {
    pub fn open(plugin: Arc<Plugin>, ordinal: u32) -> Result<Unit, RunError> {
        let (name, mut handle) = (DeviceName { kind: DeviceKind::Other(plugin.name), ordinal }, null_mut());
        // SAFETY: it is given a place for its result, and gives a C string or null.
        if let Some(cause) = unsafe { abi::text((plugin.entries.open)(ordinal, &mut handle)) } {
            refuse!(RunError::Device, "cannot open the device `{name}`: {cause}");
        }
        Ok(Unit(Arc::new(Open { plugin, name, handle, meter: Meter::default() })))
    }

    pub fn meter(&self) -> &Meter {
        &self.0.meter
    }

    pub(super) fn is(&self, other: &Unit) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn entries(&self) -> &Entries {
        &self.0.plugin.entries
    }

    /// # Safety
    /// `status` is what an entry has just returned.
    pub(super) unsafe fn check(&self, doing: &str, status: Status) -> Result<(), RunError> {
        // SAFETY: an entry gives a C string or null.
        unsafe { abi::text(status) }
            .map_or(Ok(()), |cause| refuse!(RunError::Device, "`{}` cannot {doing}: {cause}", self.0.name))
    }

    /// # Safety
    /// `make` calls an entry with the device and the place for a result, which `destroy` gives back.
    pub(super) unsafe fn make(
        &self,
        doing: &str,
        make: impl FnOnce(Handle, *mut Handle) -> Status,
        destroy: Destroy,
    ) -> Result<Owned, RunError> {
        let mut handle = null_mut();
        // SAFETY: the status is an entry's.
        unsafe { self.check(doing, make(self.0.handle, &mut handle))? };
        Ok(Owned { unit: self.clone(), handle, destroy })
    }

    fn create(&self, what: &str, create: Create, destroy: Destroy) -> Result<Owned, RunError> {
        // SAFETY: these are a pair of entries.
        unsafe { self.make(&format!("create {what}"), |device, made| create(device, made), destroy) }
    }

    fn reserve(&self, size: usize, allocate: Allocate, release: Destroy) -> Result<Memory, RunError> {
        let (size, doing) = (size.max(1), format!("allocate {size} bytes"));
        // SAFETY: these are a pair of entries, and the size is not 0.
        let owned = unsafe { self.make(&doing, |device, made| allocate(device, size, made), release)? };
        self.0.meter.allocated(size);
        Ok(Memory { owned, size })
    }

    pub(super) fn allocate(&self, size: usize) -> Result<Memory, RunError> {
        self.reserve(size, self.entries().allocate, self.entries().release)
    }

    pub(super) fn stream(&self) -> Result<Stream, RunError> {
        let entries = self.entries();
        let timer = entries.create_timer.zip(entries.destroy_timer);
        Ok(Stream {
            owned: self.create("a stream", entries.create_stream, entries.destroy_stream)?,
            event: self.create("an event", entries.create_event, entries.destroy_event)?,
            timer: timer.map(|(create, destroy)| self.create("a timer", create, destroy)).transpose()?,
            staging: vec![],
            staged: 0,
        })
    }
}

/// Dropping it ends its work, so it must go before any memory that the work uses.
pub struct Stream {
    pub owned: Owned,
    event: Owned,
    timer: Option<Owned>,
    /// Host memory for the copies. Those from `staged` on are free.
    staging: Vec<Memory>,
    staged: usize,
}

impl Stream {
    fn stage(&mut self, size: usize) -> Result<Handle, RunError> {
        let (unit, at) = (&self.owned.unit, self.staged);
        if self.staging.get(at).is_none_or(|memory| memory.size < size) {
            let memory = unit.reserve(size, unit.entries().allocate_host, unit.entries().release_host)?;
            if memory.owned.handle.is_null() {
                refuse!(RunError::Device, "`{}` gave NULL for host memory", unit.0.name);
            }
            self.staging.splice(at..self.staging.len().min(at + 1), [memory]);
        }
        self.staged += 1;
        Ok(self.staging[at].owned.handle)
    }

    /// # Safety
    /// Both sides hold `size` bytes, and are kept until the stream is waited for or dropped.
    unsafe fn transfer(&mut self, copy: abi::Transfer, to: Handle, from: Handle, size: usize) -> Result<(), RunError> {
        self.owned.unit.meter().copied(size);
        // SAFETY: the caller vouches for both sides.
        unsafe {
            self.owned.unit.check("copy", if size > 0 { copy(self.owned.handle, to, from, size) } else { null_mut() })
        }
    }

    /// # Safety
    /// `to` holds that many bytes, and is kept until the stream is waited for or dropped.
    pub unsafe fn upload(&mut self, to: &Memory, bytes: &[u8]) -> Result<(), RunError> {
        let staged = self.stage(bytes.len())?;
        // SAFETY: the staging memory is large enough, and nothing else uses it until the next wait.
        unsafe {
            bytes.as_ptr().copy_to_nonoverlapping(staged.cast(), bytes.len());
            self.transfer(self.owned.unit.entries().copy_to_device, to.owned.handle, staged, bytes.len())
        }
    }

    /// # Safety
    /// As for [`Stream::upload`], of both sides.
    pub unsafe fn copy(&mut self, to: &Memory, from: &Memory, size: usize) -> Result<(), RunError> {
        // SAFETY: the caller vouches for both sides.
        unsafe { self.transfer(self.owned.unit.entries().copy_on_device, to.owned.handle, from.owned.handle, size) }
    }

    /// Waits for the stream, and gives the first bytes of each.
    ///
    /// # Safety
    /// As for [`Stream::upload`].
    pub unsafe fn download(&mut self, parts: &[(&Memory, usize)]) -> Result<Vec<Bytes>, RunError> {
        let mut staged = vec![];
        for &(from, size) in parts {
            let to = *staged.push_mut((self.stage(size)?, size));
            // SAFETY: the staging memory is large enough, and the caller vouches for the other side.
            unsafe { self.transfer(self.owned.unit.entries().copy_to_host, to.0, from.owned.handle, size)? };
        }
        self.wait()?;
        // SAFETY: the copies have written these bytes.
        let read = |(at, size): (Handle, usize)| unsafe { std::slice::from_raw_parts(at.cast::<u8>(), size) };
        Ok(staged.into_iter().map(read).map(Bytes::copy_from_slice).collect())
    }

    pub fn wait(&mut self) -> Result<(), RunError> {
        let (unit, stream, event) = (&self.owned.unit, self.owned.handle, self.event.handle);
        let entries = unit.entries();
        // SAFETY: the stream and the event are the device's, and no other thread has them.
        unsafe {
            match entries.synchronize {
                Some(synchronize) => unit.check("finish its work", synchronize(stream))?,
                None => {
                    unit.check("record an event", (entries.record_event)(stream, event))?;
                    unit.check("finish its work", (entries.wait_event)(event))?;
                }
            }
        }
        self.staged = 0;
        Ok(())
    }

    /// How long the work that `queue` adds takes.
    pub fn time(&mut self, queue: impl FnOnce(&mut Stream) -> Result<(), RunError>) -> Result<Duration, RunError> {
        let (unit, stream) = (self.owned.unit.clone(), self.owned.handle);
        let Entries { start_timer, stop_timer, timer_nanoseconds, .. } = *unit.entries();
        let timer = self.timer.as_ref().map(|timer| timer.handle);
        let (Some(timer), Some(start), Some(stop), Some(read)) = (timer, start_timer, stop_timer, timer_nanoseconds)
        else {
            self.wait()?;
            let start = Instant::now();
            return queue(self).and_then(|()| self.wait()).map(|()| start.elapsed());
        };
        // SAFETY: the stream and the timer are the device's, and no other thread has them.
        unsafe {
            unit.check("start a timer", start(stream, timer))?;
            queue(self)?;
            unit.check("stop a timer", stop(stream, timer))?;
            self.wait().map(|()| Duration::from_nanos(read(timer)))
        }
    }
}
