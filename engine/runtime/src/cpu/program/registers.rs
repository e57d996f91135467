//! The tensors that outlive a block of a plan's flow, as bytes.

use std::ptr::copy_nonoverlapping;

use bytes::Bytes;
use rulec_codegen::Register;

use crate::memory::Elements;
use crate::{Meter, RunError};

/// They keep their room from run to run.
#[derive(Default)]
pub struct Registers(Vec<Contents>);

#[derive(Default)]
struct Contents {
    /// Of `room`, if it has any.
    address: usize,
    size: usize,
    room: Option<Elements>,
}

impl Registers {
    /// Starts a run, with the first of `count` registers for its inputs.
    pub fn start<'a>(&mut self, count: usize, inputs: impl Iterator<Item = &'a [u8]>) {
        self.0.resize_with(count, Contents::default);
        // What the last run lent or gave away may be allocated again, and must not pass for the register's own.
        self.0
            .iter_mut()
            .filter(|contents| contents.room.is_none())
            .for_each(|contents| *contents = Contents::default());
        for (register, bytes) in inputs.enumerate() {
            self.lend(register, bytes.as_ptr() as usize, bytes.len());
        }
    }

    /// Has it stand for memory that is not its own, and that outlives the run.
    pub fn lend(&mut self, register: Register, address: usize, size: usize) {
        self.0[register] = Contents { address, size, room: None };
    }

    pub fn address(&self, register: Register) -> usize {
        self.0[register].address
    }

    /// Gives it `size` bytes that are yet to be written, and gives their address.
    pub fn renew(&mut self, register: Register, size: usize, meter: &Meter) -> Result<usize, RunError> {
        let contents = &mut self.0[register];
        if contents.room.as_ref().is_none_or(|room| room.size() < size) {
            contents.room = None;
            contents.address = contents.room.insert(Elements::new(size, meter)?).address() as usize;
        }
        contents.size = size;
        Ok(contents.address)
    }

    pub fn clear(&mut self, register: Register) {
        self.0[register].size = 0;
    }

    pub fn swap(&mut self, a: Register, b: Register) {
        self.0.swap(a, b);
    }

    pub fn set(&mut self, register: Register, word: i64, meter: &Meter) -> Result<(), RunError> {
        let address = self.renew(register, size_of::<i64>(), meter)?;
        // SAFETY: the register has just been given room for it.
        unsafe { (address as *mut i64).write_unaligned(word) };
        Ok(())
    }

    /// # Safety
    /// A step of this run has written the register, or it is one of this run's inputs.
    pub unsafe fn bytes(&self, register: Register) -> &[u8] {
        let Contents { address, size, .. } = self.0[register];
        // SAFETY: as the caller says.
        if size == 0 { &[] } else { unsafe { std::slice::from_raw_parts(address as *const u8, size) } }
    }

    /// Room at least doubles as it grows, so that stacking rows takes linear time.
    ///
    /// # Safety
    /// As for [`Registers::bytes`], of both. They differ.
    pub unsafe fn append(&mut self, from: Register, to: Register, meter: &Meter) -> Result<(), RunError> {
        let (Contents { address: source, size: added, .. }, contents) = (&self.0[from], &self.0[to]);
        let (source, added, kept) = (*source, *added, contents.size);
        if contents.room.as_ref().is_none_or(|room| room.size() - kept < added) {
            let mut room = Elements::new(kept.saturating_add(added.max(kept)), meter)?;
            // SAFETY: the new room is at least as large as what the old one holds.
            unsafe { copy(contents.address, room.address() as usize, kept) };
            self.0[to] = Contents { address: room.address() as usize, size: kept, room: Some(room) };
        }
        // SAFETY: there is room after what is kept.
        unsafe { copy(source, self.0[to].address + kept, added) };
        self.0[to].size += added;
        Ok(())
    }

    /// Its bytes, for the caller to keep. They are not copied if they fill its room.
    ///
    /// # Safety
    /// As for [`Registers::bytes`].
    pub unsafe fn take(&mut self, register: Register, meter: &Meter) -> Result<Bytes, RunError> {
        let Contents { address, size, ref mut room } = self.0[register];
        if let Some(exact) = room.take_if(|room| room.size() == size) {
            // SAFETY: a step has written it all.
            return Ok(unsafe { exact.into_bytes() });
        }
        let mut exact = Elements::new(size, meter)?;
        // SAFETY: the copy writes all of the new room.
        unsafe {
            copy(address, exact.address() as usize, size);
            Ok(exact.into_bytes())
        }
    }
}

/// # Safety
/// Unless `size` is 0, there are that many bytes at each address, and the two do not overlap.
pub unsafe fn copy(from: usize, to: usize, size: usize) {
    if size > 0 {
        // SAFETY: as the caller says.
        unsafe { copy_nonoverlapping(from as *const u8, to as *mut u8, size) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_starts_with_no_address_that_the_last_one_gave_away() {
        let (mut registers, meter) = (Registers::default(), Meter::default());
        registers.start(3, std::iter::empty());
        (0..2).for_each(|register| registers.set(register, 7, &meter).unwrap());
        registers.lend(2, 64, 0);
        let kept = registers.address(1);
        // SAFETY: it has just been set.
        assert_eq!(unsafe { registers.take(0, &meter) }.unwrap()[..], 7i64.to_ne_bytes());
        registers.start(3, std::iter::empty());
        assert_eq!([0, 1, 2].map(|register| registers.address(register)), [0, kept, 0]);
    }
}
