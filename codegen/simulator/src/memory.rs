//! Loads and stores, each checked for its bounds and alignment, and in shared memory for races.

use crate::decode::Form;
use crate::registers::{Mask, Registers, Slot, Type, WARP, lanes_in};
use crate::{Fault, Parameter};

/// A pointer carries the position of its parameter above this many bits, so it cannot stray into another buffer.
const REGION_BITS: u32 = 44;

pub struct Transfer {
    shared: bool,
    stores: bool,
    ty: Type,
    values: Vec<Slot>,
    base: Slot,
    displacement: u64,
}

/// Who has touched a byte of shared memory since the last barrier.
#[derive(Clone, Copy, Default)]
struct Touch {
    writer: Option<u16>,
    /// Two different readers are enough to conflict with any writer.
    readers: [Option<u16>; 2],
}

pub struct Memory<'a> {
    parameters: &'a [Parameter],
    allocations: &'a mut [Vec<u8>],
    shared: Vec<u8>,
    /// Empty unless races are looked for.
    touches: Vec<Touch>,
}

fn region_of(address: u64) -> u64 {
    address.wrapping_add(1 << (REGION_BITS - 1)) >> REGION_BITS
}

impl<'a> Memory<'a> {
    pub fn new(parameters: &'a [Parameter], allocations: &'a mut [Vec<u8>], shared_bytes: usize) -> Memory<'a> {
        Memory { parameters, allocations, shared: vec![0; shared_bytes], touches: vec![] }
    }

    /// What the kernel sees of a parameter.
    pub fn parameter(&self, position: usize) -> u64 {
        match &self.parameters[position] {
            Parameter::Integer(value) => *value as u64,
            Parameter::Pointer { buffer, offset, .. } => {
                (((position as u64 + 1) << REGION_BITS) + buffer.start as u64).wrapping_add(*offset as u64)
            }
        }
    }

    /// Shared memory starts full of NaN.
    pub fn start_block(&mut self, looks_for_races: bool) {
        self.shared.fill(0xff);
        self.touches.clear();
        self.touches.resize(if looks_for_races { self.shared.len() } else { 0 }, Touch::default());
    }

    pub fn pass_barrier(&mut self) {
        self.touches.fill(Touch::default());
    }

    /// The bytes that an address may reach, and the address of the first.
    fn buffer_of(&mut self, address: u64) -> Option<(&mut [u8], u64)> {
        let region = region_of(address);
        let Parameter::Pointer { allocation, buffer, .. } = self.parameters.get(region.checked_sub(1)? as usize)?
        else {
            return None;
        };
        let bytes = self.allocations.get_mut(*allocation)?.get_mut(buffer.clone())?;
        Some((bytes, (region << REGION_BITS) + buffer.start as u64))
    }
}

impl Transfer {
    pub fn decode(form: &Form) -> Option<Transfer> {
        let ([space @ ("global" | "shared"), rest @ ..], &[ty]) = (&form.modifiers[..], &form.types[..]) else {
            return None;
        };
        let ([first, second], stores) = (<&[_; 2]>::try_from(&form.operands[..]).ok()?, form.name == "st");
        let (values, address) = if stores { (second, first) } else { (first, second) };
        let known = ty.bits >= 8 && matches!((rest, values.len()), ([], 1) | (["v2"], 2) | (["v4"], 4));
        let (shared, displacement) = (*space == "shared", form.displacement);
        known.then(|| Transfer { shared, stores, ty, values: values.clone(), base: address[0], displacement })
    }

    /// `first` is the thread in lane 0.
    pub fn run(&self, registers: &mut Registers, mask: Mask, first: usize, memory: &mut Memory) -> Result<(), Fault> {
        let size = self.values.len() * self.ty.bits as usize / 8;
        let mut places = registers.read(self.base, Type::unsigned(if self.base.wide { 64 } else { 32 }));
        let lead = mask.trailing_zeros() as usize;
        if !self.shared {
            // LLVM may turn a choice between two loads into one between two pointers.
            let elsewhere = lanes_in(mask).filter(|&lane| region_of(places[lane]) != region_of(places[lead]));
            if let others @ 1.. = elsewhere.fold(0, |others: Mask, lane| others | 1 << lane) {
                return [mask & !others, others]
                    .into_iter()
                    .try_for_each(|mask| self.run(registers, mask, first, memory));
            }
        }
        let (bytes, start) = match self.shared {
            true => (&mut memory.shared[..], 0),
            false => memory
                .buffer_of(places[lead].wrapping_add(self.displacement))
                .ok_or_else(|| format!("thread {} goes out of bounds, far from any buffer", first + lead))?,
        };
        places = places.map(|base| base.wrapping_add(self.displacement).wrapping_sub(start));
        let (length, end) = (bytes.len(), (bytes.len() as u64 + 1).saturating_sub(size as u64));
        let is_misaligned = |place: u64| place.wrapping_add(start) & (size as u64 - 1) != 0;
        if let Some(lane) = lanes_in(mask).find(|&lane| places[lane] >= end || is_misaligned(places[lane])) {
            let (place, kind) = (places[lane], if self.shared { "shared memory" } else { "a buffer" });
            let fault = if place >= end { "out of bounds" } else { "misaligned" };
            let thread = first + lane;
            return Err(format!(
                "thread {thread} is {fault}, with {size} bytes at {} in {kind} of {length}",
                place as i64
            ));
        }
        match self.ty.bits {
            32 if !self.stores && !self.values[0].wide => self.load_words(registers, mask, bytes, &places),
            _ => self.copy(registers, mask, bytes, &places),
        }
        if self.shared && !memory.touches.is_empty() {
            for lane in lanes_in(mask) {
                self.touch(&mut memory.touches[places[lane] as usize..][..size], (first + lane) as u16)?;
            }
        }
        Ok(())
    }

    /// The commonest case.
    fn load_words(&self, registers: &mut Registers, mask: Mask, bytes: &[u8], places: &[u64; WARP]) {
        let mut rows = [[0; WARP]; 4];
        for lane in lanes_in(mask) {
            let (words, _) = bytes[places[lane] as usize..][..4 * self.values.len()].as_chunks();
            rows.iter_mut().zip(words).for_each(|(row, word)| row[lane] = u32::from_le_bytes(*word));
        }
        self.values.iter().zip(&rows).for_each(|(slot, row)| registers.write_row(slot.row, mask, row));
    }

    fn copy(&self, registers: &mut Registers, mask: Mask, bytes: &mut [u8], places: &[u64; WARP]) {
        let size = self.ty.bits as usize / 8;
        for (number, &slot) in self.values.iter().enumerate() {
            let mut values = if self.stores { registers.read(slot, self.ty) } else { [0; WARP] };
            for lane in lanes_in(mask) {
                let element = &mut bytes[places[lane] as usize + number * size..][..size];
                if self.stores {
                    element.iter_mut().zip(values[lane].to_le_bytes()).for_each(|(old, new)| *old = new);
                } else {
                    values[lane] = self.ty.extend(element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
                }
            }
            if !self.stores {
                registers.write(slot, mask, &values);
            }
        }
    }

    fn touch(&self, touches: &mut [Touch], thread: u16) -> Result<(), Fault> {
        for touch in touches {
            let readers = if self.stores { touch.readers } else { [None; 2] };
            if let Some(other) = readers.into_iter().chain([touch.writer]).flatten().find(|other| *other != thread) {
                return Err(format!(
                    "threads {other} and {thread} race on shared memory, with no barrier between them"
                ));
            }
            if self.stores {
                touch.writer = Some(thread);
            } else if touch.readers[0] != Some(thread) {
                touch.readers = [Some(thread), touch.readers[0]];
            }
        }
        Ok(())
    }
}
