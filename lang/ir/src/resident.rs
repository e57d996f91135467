//! A tensor that stays on the devices that use it.
//!
//! It is one value, with a copy in each memory that has needed it so far. Say a variable starts on the host, and two
//! replicas read it:
//!
//! ```text
//! at first        host
//! after a run     host, cuda:0, cuda:1     later runs copy nothing
//! once assigned   cuda:0                   a new value, which lies where it was computed
//! ```
//!
//! No copy is written to while the value lasts, so none can go stale. A value in memory that a caller has lent lasts
//! for one run.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use crate::{DType, OpError};

/// Dense, row-major elements in the memory of one device.
pub trait DeviceCopy: Any + Send + Sync {
    fn fetch(&self) -> Result<Bytes, OpError>;

    /// The same in new memory of that device, if this is only lent.
    fn duplicate_if_lent(&self) -> Option<Result<Arc<dyn DeviceCopy>, OpError>> {
        None
    }
}

/// A tensor whose elements may lie on devices. Clones share them, and only clones are equal.
#[derive(Clone)]
pub struct Resident {
    dtype: DType,
    shape: Vec<usize>,
    copies: Arc<Mutex<Copies>>,
}

/// There is at least one.
struct Copies {
    on_host: Option<Bytes>,
    on_devices: Vec<Arc<dyn DeviceCopy>>,
}

impl Copies {
    fn on_host(&mut self, dtype: DType) -> Result<Bytes, OpError> {
        let bytes = match &self.on_host {
            Some(bytes) => return Ok(bytes.clone()),
            // Another framework may have written any byte for true.
            None if dtype == DType::Bool => self.on_devices[0].fetch()?.iter().map(|&byte| byte.min(1)).collect(),
            None => self.on_devices[0].fetch()?,
        };
        Ok(self.on_host.insert(bytes).clone())
    }
}

impl Resident {
    /// `elements` has one for each place of `shape`.
    pub fn new(dtype: DType, shape: Vec<usize>, elements: Arc<dyn DeviceCopy>) -> Resident {
        Resident { dtype, shape, copies: Arc::new(Copies { on_host: None, on_devices: vec![elements] }.into()) }
    }

    pub(crate) fn on_host(dtype: DType, shape: Vec<usize>, elements: Bytes) -> Resident {
        Resident { dtype, shape, copies: Arc::new(Copies { on_host: Some(elements), on_devices: vec![] }.into()) }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The same bytes, as a tensor of another type that has as many.
    pub fn viewed_as(&self, dtype: DType, shape: Vec<usize>) -> Resident {
        Resident { dtype, shape, copies: self.copies.clone() }
    }

    fn copies(&self) -> MutexGuard<'_, Copies> {
        self.copies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only the first call copies anything.
    pub(crate) fn fetch(&self) -> Result<Bytes, OpError> {
        self.copies().on_host(self.dtype)
    }

    /// The same value, in no memory that is only lent.
    pub(crate) fn lasting(&self) -> Result<Resident, OpError> {
        let duplicate = self.copies().on_devices.first().and_then(|first| first.duplicate_if_lent()).transpose()?;
        Ok(duplicate.map_or_else(|| self.clone(), |copy| Resident::new(self.dtype, self.shape.clone(), copy)))
    }

    /// Its copy on the device that `is_there` recognises. If it has none yet, `upload` makes that from the elements.
    pub fn copy_on<C: DeviceCopy, E: From<OpError>>(
        &self,
        is_there: impl Fn(&C) -> bool,
        upload: impl FnOnce(&[u8]) -> Result<C, E>,
    ) -> Result<Arc<C>, E> {
        let mut copies = self.copies();
        let of_kind = |copy: &Arc<dyn DeviceCopy>| (copy.clone() as Arc<dyn Any + Send + Sync>).downcast::<C>().ok();
        if let Some(found) = copies.on_devices.iter().filter_map(of_kind).find(|copy| is_there(copy)) {
            return Ok(found);
        }
        let made = Arc::new(upload(&copies.on_host(self.dtype)?)?);
        copies.on_devices.push(made.clone());
        Ok(made)
    }
}

impl PartialEq for Resident {
    fn eq(&self, other: &Resident) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape) && Arc::ptr_eq(&self.copies, &other.copies)
    }
}

impl Eq for Resident {}

impl Hash for Resident {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape).hash(state);
    }
}

impl fmt::Debug for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Resident({}{:?})", self.dtype, self.shape)
    }
}
