//! `cp.async`: copies to shared memory that land only when their thread waits for them.
//!
//! Until then their place reads as NaN, so a kernel that waits for too few shows it.

use std::collections::VecDeque;

use crate::Fault;
use crate::form::Form;
use crate::memory::{Memory, POISON, Space};
use crate::registers::{Mask, Registers, Slot, Type, lanes_in};

pub struct Copy {
    to: Slot,
    from: Slot,
    size: usize,
    /// How many of the bytes are read. The rest are zeros.
    read: Slot,
}

struct Pending {
    thread: usize,
    place: u64,
    size: usize,
    bytes: [u8; 16],
}

/// A warp's copies that have not landed, in groups.
#[derive(Default)]
pub struct Queue {
    closed: VecDeque<Vec<Pending>>,
    open: Vec<Pending>,
}

/// Fills `to` from the start of `from`. The usual lengths need no call.
#[inline(always)]
fn put(to: &mut [u8], from: &[u8]) {
    match to.len() {
        4 => to.copy_from_slice(&from[..4]),
        16 => to.copy_from_slice(&from[..16]),
        length => to.copy_from_slice(&from[..length]),
    }
}

impl Copy {
    pub fn decode(form: &Form, registers: &Registers) -> Option<Copy> {
        let [to, from, size, read] = form.plain().filter(|_| form.displacement == 0)?;
        let size = registers.0[size.row][0] as usize;
        let known = matches!((&form.modifiers[..], size), (["async", "ca", "shared", "global"], 4 | 8 | 16))
            || (&form.modifiers[..], size) == (&["async", "cg", "shared", "global"][..], 16);
        known.then_some(Copy { to, from, size, read })
    }
}

impl Queue {
    /// `first` is the thread in lane 0.
    pub fn start(
        &mut self,
        copy: &Copy,
        registers: &Registers,
        mask: Mask,
        first: usize,
        memory: &mut Memory,
    ) -> Result<(), Fault> {
        let (size, sources) = (copy.size, registers.read(copy.from, Type::unsigned(64)));
        let [places, counts] = [copy.to, copy.read].map(|slot| registers.read(slot, Type::unsigned(32)));
        let mut reading = 0;
        for lane in lanes_in(mask) {
            let (thread, place, mut bytes) = (first + lane, places[lane], [0; 16]);
            if counts[lane] > 0 {
                let count = size.min(counts[lane] as usize);
                put(&mut bytes[..count], memory.reach(Space::Global, sources[lane], size, thread)?);
                reading |= 1 << lane;
            }
            put(memory.reach(Space::Shared, place, size, thread)?, &[POISON; 16]);
            memory.touch(place, size, thread, true)?;
            self.open.push(Pending { thread, place, size, bytes });
        }
        memory.traffic.count(reading, &sources, size);
        Ok(())
    }

    pub fn close_group(&mut self) {
        self.closed.push_back(std::mem::take(&mut self.open));
    }

    /// Lands all but the latest `left` of the closed groups.
    pub fn wait(&mut self, left: usize, memory: &mut Memory) -> Result<(), Fault> {
        let done = self.closed.len().saturating_sub(left);
        for Pending { thread, place, size, bytes } in self.closed.drain(..done).flatten() {
            put(memory.reach(Space::Shared, place, size, thread)?, &bytes);
            memory.touch(place, size, thread, true)?;
        }
        Ok(())
    }
}
