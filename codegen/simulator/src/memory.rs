//! Loads and stores, each checked for its bounds and alignment, and in shared memory for races.

use crate::form::Form;
use crate::registers::{Mask, Registers, Slot, Type, WARP, lanes_in};
use crate::{Fault, Parameter, Traffic};

/// It reads as NaN.
pub const POISON: u8 = 0xff;

/// A pointer carries the position of its parameter above this many bits, so it cannot stray into another buffer.
const REGION_BITS: u32 = 44;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
}

/// `atom.inc` on a counter in global memory.
pub struct Count {
    result: Slot,
    counter: Slot,
    last: Slot,
}

pub struct Transfer {
    space: Space,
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
    pub traffic: Traffic,
    /// Whether a block has counted itself in, so that the launch must be finished to leave its counters at 0.
    pub has_counted: bool,
}

fn region_of(address: u64) -> u64 {
    address.wrapping_add(1 << (REGION_BITS - 1)) >> REGION_BITS
}

impl<'a> Memory<'a> {
    pub fn new(parameters: &'a [Parameter], allocations: &'a mut [Vec<u8>], shared_bytes: usize) -> Memory<'a> {
        let (shared, traffic) = (vec![0; shared_bytes], Traffic::default());
        Memory { parameters, allocations, shared, touches: vec![], traffic, has_counted: false }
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
        self.shared.fill(POISON);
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

    /// All that `address` may reach, and the address of its start.
    #[inline(always)]
    fn region(&mut self, space: Space, address: u64, thread: usize) -> Result<(&mut [u8], u64), Fault> {
        match space {
            Space::Shared => Ok((&mut self.shared[..], 0)),
            Space::Global => self
                .buffer_of(address)
                .ok_or_else(|| format!("thread {thread} goes out of bounds, far from any buffer")),
        }
    }

    /// The bytes of one thread's access.
    #[inline(always)]
    pub fn reach(&mut self, space: Space, address: u64, size: usize, thread: usize) -> Result<&mut [u8], Fault> {
        let (bytes, start) = self.region(space, address, thread)?;
        let place = check(space, address, size, (start, bytes.len()), thread)?;
        Ok(&mut bytes[place as usize..][..size])
    }

    /// Notes an access to shared memory, and fails if it races with another.
    #[inline(always)]
    pub fn touch(&mut self, place: u64, size: usize, thread: usize, stores: bool) -> Result<(), Fault> {
        if self.touches.is_empty() { Ok(()) } else { self.note(place, size, thread as u16, stores) }
    }

    fn note(&mut self, place: u64, size: usize, thread: u16, stores: bool) -> Result<(), Fault> {
        for touch in self.touches.iter_mut().skip(place as usize).take(size) {
            let readers = if stores { touch.readers } else { [None; 2] };
            if let Some(other) = readers.into_iter().chain([touch.writer]).flatten().find(|other| *other != thread) {
                return Err(format!(
                    "threads {other} and {thread} race on shared memory, with no barrier between them"
                ));
            }
            if stores {
                touch.writer = Some(thread);
            } else if touch.readers[0] != Some(thread) {
                touch.readers = [Some(thread), touch.readers[0]];
            }
        }
        Ok(())
    }
}

/// The place of an access in a region with this start and length, if it lies inside and is aligned.
#[inline(always)]
fn check(space: Space, address: u64, size: usize, (start, length): (u64, usize), thread: usize) -> Result<u64, Fault> {
    #[cold]
    fn describe(fault: &str, space: Space, place: u64, [size, length, thread]: [usize; 3]) -> Fault {
        let kind = if space == Space::Shared { "shared memory" } else { "a buffer" };
        format!("thread {thread} is {fault}, with {size} bytes at {} in {kind} of {length}", place as i64)
    }
    let place = address.wrapping_sub(start);
    let fault = match place >= (length as u64 + 1).saturating_sub(size as u64) {
        true => "out of bounds",
        false if address & (size as u64 - 1) != 0 => "misaligned",
        false => return Ok(place),
    };
    Err(describe(fault, space, place, [size, length, thread]))
}

impl Count {
    pub fn decode(form: &Form) -> Option<Count> {
        let [result, counter, last] = form.plain()?;
        (form.opcode == "atom.global.inc.u32" && form.displacement == 0).then_some(Count { result, counter, last })
    }

    pub fn run(&self, registers: &mut Registers, mask: Mask, first: usize, memory: &mut Memory) -> Result<(), Fault> {
        let counters = registers.read(self.counter, Type::unsigned(64));
        memory.has_counted = true;
        for lane in lanes_in(mask) {
            let word = &mut memory.reach(Space::Global, counters[lane], 4, first + lane)?.as_chunks_mut().0[0];
            let old = u32::from_le_bytes(*word);
            *word = if old >= registers.0[self.last.row][lane] { 0 } else { old + 1 }.to_le_bytes();
            registers.0[self.result.row][lane] = old;
        }
        Ok(())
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
        let space = if *space == "shared" { Space::Shared } else { Space::Global };
        let displacement = form.displacement;
        known.then(|| Transfer { space, stores, ty, values: values.clone(), base: address[0], displacement })
    }

    /// `first` is the thread in lane 0.
    pub fn run(&self, registers: &mut Registers, mask: Mask, first: usize, memory: &mut Memory) -> Result<(), Fault> {
        let size = self.values.len() * self.ty.bits as usize / 8;
        let mut places = registers.read(self.base, Type::unsigned(if self.base.wide { 64 } else { 32 }));
        let lead = mask.trailing_zeros() as usize;
        if self.space == Space::Global {
            // LLVM may turn a choice between two loads into one between two pointers.
            let elsewhere = lanes_in(mask).filter(|&lane| region_of(places[lane]) != region_of(places[lead]));
            if let others @ 1.. = elsewhere.fold(0, |others: Mask, lane| others | 1 << lane) {
                return [mask & !others, others]
                    .into_iter()
                    .try_for_each(|mask| self.run(registers, mask, first, memory));
            }
        }
        places = places.map(|base| base.wrapping_add(self.displacement));
        if self.space == Space::Global {
            memory.traffic.count(mask, &places, size);
        }
        let (bytes, start) = memory.region(self.space, places[lead], first + lead)?;
        for lane in lanes_in(mask) {
            places[lane] = check(self.space, places[lane], size, (start, bytes.len()), first + lane)?;
        }
        match self.ty.bits {
            32 if !self.stores && !self.values[0].wide => self.load_words(registers, mask, bytes, &places),
            _ => self.copy(registers, mask, bytes, &places),
        }
        if self.space == Space::Shared && !memory.touches.is_empty() {
            for lane in lanes_in(mask) {
                memory.touch(places[lane], size, first + lane, self.stores)?;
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
}
