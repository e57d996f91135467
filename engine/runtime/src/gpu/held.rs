//! Memory of a GPU that outlives a run, such as a variable's or that of another framework's tensor.
//!
//! All of rulec's own work on it has ended by the time that a call returns. But others queue work and go on, so a block
//! knows its [`Users`], and rulec waits for those before it reads the block, writes it, uses it again or frees it.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rulec_ir::{DeviceCopy, OpError, Resident, refuse};

use super::driver::{Span, Users};
use super::link::{Link, Owner, Transfer};
use crate::spares::{Spares, Taken};
use crate::{Meter, RunError, lock};

/// A GPU's memory, and the meter on which its use is counted.
#[derive(Clone)]
pub struct Heap {
    pub(super) link: Arc<dyn Link>,
    pub(super) meter: Arc<Meter>,
}

pub struct Block {
    address: u64,
    users: Mutex<Users>,
    /// Whether it is freed with its owner. If not, it goes back to a lender, whose own streams are its own affair.
    is_own: bool,
    _owner: Owner,
    link: Arc<dyn Link>,
}

/// The part of a block that one tensor takes.
pub struct Held {
    block: Taken<Block>,
    size: usize,
    /// Whether a caller has it, and may write to it between runs.
    is_lent: bool,
    heap: Heap,
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.is_own {
            // If this fails, so has the GPU, and nothing runs on it any more.
            let _ = self.link.wait_for(*lock(&self.users));
        }
    }
}

impl Heap {
    /// Its contents are arbitrary.
    pub fn allocate(&self, size: usize) -> Result<Held, RunError> {
        self.take(&Spares::default(), size)
    }

    pub(super) fn take(&self, spares: &Spares<Block>, size: usize) -> Result<Held, RunError> {
        let block = spares.take(size, |room| {
            let (owner, address) = self.link.allocate(room.max(1))?;
            self.meter.allocated(room);
            Ok(Block { address, users: Users::Nobody.into(), is_own: true, _owner: owner, link: self.link.clone() })
        })?;
        let held = Held { block, size, is_lent: false, heap: self.clone() };
        held.wait_for_users()?;
        *lock(&held.block.users) = Users::Nobody;
        Ok(held)
    }

    /// Memory that is valid for as long as `owner` lives, as are the streams of its `users`.
    pub fn borrow(&self, address: u64, size: usize, users: Users, owner: Owner) -> Result<Held, RunError> {
        if size == 0 {
            return self.allocate(0);
        }
        if address.checked_add(size as u64).is_none() || !self.link.has(Span { address, size }) {
            refuse!(RunError::Input, "the {size} bytes at {address:#x} are not in that GPU's memory");
        }
        let block = Block { address, users: users.into(), is_own: false, _owner: owner, link: self.link.clone() };
        Ok(Held { block: Spares::default().take(size, |_| Ok(block))?, size, is_lent: true, heap: self.clone() })
    }

    /// See [`Link::gate`]. It lasts as long as anything on this GPU does.
    pub fn gate(&self) -> Result<u64, RunError> {
        self.link.gate()
    }

    /// Until the work that anyone has queued on this GPU is done.
    pub fn synchronize(&self) -> Result<(), RunError> {
        self.link.wait_for(Users::Anyone)
    }

    /// The tensor's copy on this GPU, which is made if it has none.
    pub fn copy_of(&self, tensor: &Resident) -> Result<Arc<Held>, RunError> {
        self.copy_among(&Spares::default(), tensor)
    }

    pub(super) fn copy_among(&self, spares: &Spares<Block>, tensor: &Resident) -> Result<Arc<Held>, RunError> {
        let upload = |bytes: &[u8]| self.take(spares, bytes.len()).and_then(|held| held.write(bytes).map(|()| held));
        tensor.copy_on(|held: &Held| Arc::ptr_eq(&held.heap.link, &self.link), upload)
    }
}

impl Held {
    pub fn address(&self) -> u64 {
        self.block.address
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub(super) fn span(&self) -> Span {
        Span { address: self.block.address, size: self.size }
    }

    pub(super) fn users(&self) -> Users {
        *lock(&self.block.users)
    }

    /// These too may use it from now on. Their stream must last as long as the memory.
    pub fn share_with(&self, others: Users) {
        let mut users = lock(&self.block.users);
        *users = users.and(others);
    }

    /// Until the work that they have queued is done.
    pub fn wait_for_users(&self) -> Result<(), RunError> {
        self.heap.link.wait_for(self.users())
    }

    /// `size` is that of the other side.
    fn carry(&self, size: usize, transfer: Transfer) -> Result<(), RunError> {
        if size != self.size {
            refuse!(RunError::Input, "{size} bytes cannot take the place of {}", self.size);
        }
        if size > 0 {
            self.wait_for_users()?;
            self.heap.meter.copied(size);
            self.heap.link.carry(transfer)?;
        }
        Ok(())
    }

    fn read(&self) -> Result<Bytes, RunError> {
        let mut bytes = vec![];
        bytes.try_reserve_exact(self.size).map_err(|_| RunError::out_of_memory(self.size))?;
        bytes.resize(self.size, 0);
        self.carry(self.size, Transfer::Down { to: &mut bytes, from: self.span() })?;
        Ok(bytes.into())
    }

    /// For memory that is the caller's, while no run reads it.
    pub fn write(&self, bytes: &[u8]) -> Result<(), RunError> {
        self.carry(bytes.len(), Transfer::Up { to: self.span(), from: bytes })
    }

    /// As [`Held::write`]. From another GPU, the bytes pass through the host.
    pub fn copy_from(&self, source: &Held) -> Result<(), RunError> {
        let (to, from) = (self.span(), source.span());
        if !Arc::ptr_eq(&self.heap.link, &source.heap.link) {
            return self.write(&source.read()?);
        }
        if to.address < from.end() && from.address < to.end() {
            return self.copy_from(&source.duplicate()?);
        }
        source.wait_for_users()?;
        self.carry(source.size, Transfer::Within { to, from })
    }

    /// The same bytes in new memory of the same GPU.
    fn duplicate(&self) -> Result<Held, RunError> {
        self.heap.allocate(self.size).and_then(|copy| copy.copy_from(self).map(|()| copy))
    }

    /// For a caller to keep and to write to. It is copied only if something else has it too.
    pub fn hand_over(self: Arc<Held>) -> Result<Arc<Held>, RunError> {
        let alone =
            if self.is_lent { self.duplicate()? } else { Arc::try_unwrap(self).or_else(|it| it.duplicate())? };
        Ok(Arc::new(Held { is_lent: true, ..alone }))
    }
}

impl DeviceCopy for Held {
    fn fetch(&self) -> Result<Bytes, OpError> {
        self.read().map_err(RunError::of_a_copy)
    }

    fn duplicate_if_lent(&self) -> Option<Result<Arc<dyn DeviceCopy>, OpError>> {
        self.is_lent.then(|| Ok(Arc::new(self.duplicate().map_err(RunError::of_a_copy)?) as _))
    }
}
