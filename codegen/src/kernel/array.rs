//! Typed loads and stores, and loops over them a vector at a time.

use std::ops::Range;

use rulec_ir::{DType, Dim};

use super::{Access, Address, Builder, Cache, Expression, Memory, Statement, Val, carrier};
use crate::plan::{Argument, BufferId};

/// Elements up to this far apart are loaded with all that lies between them, and then shuffled.
pub const SHORT_STRIDE: i64 = 4;

/// How many elements are handled at once, and which of them exist.
#[derive(Clone, Copy)]
pub struct Lanes<'k> {
    pub count: usize,
    pub mask: Option<Val<'k>>,
}

impl<'k> Lanes<'k> {
    pub const ONE: Lanes<'k> = Lanes { count: 1, mask: None };

    pub fn all(count: usize) -> Lanes<'k> {
        Lanes { count, mask: None }
    }

    /// The first `live` of `count` lanes. `live` may lie outside `0..=count`.
    pub fn first(live: Val<'k>, count: usize) -> Lanes<'k> {
        let live = live.min(count).max(0).convert(DType::I32);
        Lanes { count, mask: Some(live.k.lane_numbers(count).convert(DType::I32).lt(live)) }
    }

    /// Those from `first` on that lie within an axis of this size. `first` is a multiple of `count`.
    pub fn within(size: &Dim, first: Val<'k>, count: usize) -> Lanes<'k> {
        match size.exact_div(&count.into()) {
            Some(_) => Lanes::all(count),
            None => Lanes::first(first.k.dim(size) - first, count),
        }
    }

    /// `value` in the lanes that exist, and `filler` in the others.
    pub fn fill(self, value: Val<'k>, filler: Val<'k>) -> Val<'k> {
        self.mask.map_or(value, |mask| mask.select(value, filler)).splat(self.count)
    }
}

#[derive(Clone, Copy)]
pub struct Array<'k> {
    pub(super) k: &'k Builder,
    pub(super) memory: Memory,
    pub(super) dtype: DType,
    pub(super) start: usize,
}

impl Builder {
    /// The elements of a buffer from `offset` on.
    pub fn array(&self, buffer: BufferId, dtype: DType, offset: &Dim) -> Array<'_> {
        let address = Argument::Address { buffer, offset: offset * &dtype.size().into() };
        Array { k: self, memory: Memory::Argument(self.argument(address)), dtype, start: 0 }
    }

    /// Room that no other thread uses. It starts with arbitrary contents.
    pub fn scratch(&self, dtype: DType, count: usize) -> Array<'_> {
        let start = self.take_scratch(count * dtype.size()) / dtype.size();
        Array { k: self, memory: Memory::Scratch, dtype, start }
    }

    /// Goes over part of an axis of length `size` in whole vectors, then in one masked vector if `size` may
    /// leave a remainder. The range starts at a multiple of `count`, and ends at one or at `size`.
    pub fn fold_vectors<'k>(
        &'k self,
        range: Range<Val<'k>>,
        size: &Dim,
        count: usize,
        initial: &[Val<'k>],
        body: impl Fn(Val<'k>, Lanes<'k>, &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let whole = |end, initial: &[Val<'k>]| {
            self.fold(range.start..end, self.int(count), initial, |at, state| body(at, Lanes::all(count), state))
        };
        if size.exact_div(&count.into()).is_some() {
            return whole(range.end, initial);
        }
        let tail = range.end & self.bits(DType::I64, !(count as u64 - 1));
        let state = whole(tail, initial);
        self.choose(tail.lt(range.end), || body(tail, Lanes::first(range.end - tail, count), &state), || state.clone())
    }

    pub fn for_vectors<'k>(
        &'k self,
        range: Range<Val<'k>>,
        size: &Dim,
        count: usize,
        body: impl Fn(Val<'k>, Lanes<'k>),
    ) {
        self.fold_vectors(range, size, count, &[], |at, lanes, _| {
            body(at, lanes);
            vec![]
        });
    }
}

impl<'k> Array<'k> {
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// An element's position in the whole of its memory.
    fn placed(self, index: Val<'k>) -> Val<'k> {
        match self.start {
            0 => index,
            start if self.k.in_routine.get() => index + self.k.dim(&start.into()),
            start => index + start,
        }
    }

    fn access(self, index: Val<'k>, lanes: Lanes<'k>) -> Access {
        let index = self.placed(index);
        Access { memory: self.memory, index: index.register, mask: lanes.mask.map(|mask| mask.register) }
    }

    fn stored(self) -> DType {
        if self.dtype == DType::Bool { DType::U8 } else { carrier(self.dtype) }
    }

    /// A run of elements from a scalar index, or one for each lane of a vector index.
    pub fn load(self, index: Val<'k>, lanes: Lanes<'k>) -> Val<'k> {
        let load = Expression::Load(self.access(index, lanes));
        self.k.define(self.stored(), lanes.count, load).convert(carrier(self.dtype))
    }

    pub fn get(self, index: Val<'k>) -> Val<'k> {
        self.load(index, Lanes::ONE)
    }

    pub fn store(self, index: Val<'k>, lanes: Lanes<'k>, value: Val<'k>) {
        let value = value.convert(self.stored()).splat(lanes.count);
        self.k.push(Statement::Store(self.access(index, lanes), value.register));
    }

    /// Elements `stride` apart, by the cheapest means. A stride of 0 gives a scalar.
    pub fn load_strided(self, index: Val<'k>, stride: &Dim, lanes: Lanes<'k>) -> Val<'k> {
        let k = self.k;
        let gather = || self.load(index + k.lane_numbers(lanes.count) * k.dim(stride), lanes);
        match stride.as_int() {
            _ if lanes.count == 1 => self.load(index, lanes),
            Some(0) => self.get(index),
            Some(1) => self.load(index, lanes),
            Some(step @ 2..=SHORT_STRIDE) if lanes.mask.is_none() && !k.is_gpu => {
                self.load_spaced(index, step as usize, lanes.count)
            }
            Some(step @ 2..=SHORT_STRIDE) if step == 2 || !k.is_gpu => {
                let (step, live) =
                    (step as usize, lanes.mask.unwrap_or_else(|| k.bits(DType::Bool, 1).splat(lanes.count)));
                let pick = |at: usize| if at.is_multiple_of(step) { at / step } else { lanes.count }.min(lanes.count);
                let count = (step * lanes.count).next_power_of_two();
                let all =
                    self.load(index, Lanes { count, mask: Some(live.shuffle(live.like(0), (0..count).map(pick))) });
                all.shuffle(all, (0..lanes.count).map(|lane| step * lane))
            }
            Some(_) => gather(),
            // A broadcast between two symbols usually turns out to be none.
            None => k.choose(k.dim(stride).eq(1), || vec![self.load(index, lanes)], || vec![gather()])[0],
        }
    }

    /// Two runs hold them all: one from the first element, and one up to the last. Masks would slow the stream down.
    fn load_spaced(self, index: Val<'k>, step: usize, count: usize) -> Val<'k> {
        let span = step * (count - 1) + 1;
        let run = span.next_power_of_two() / 2;
        let [front, back] = [0, span - run].map(|start| self.load(index + start, Lanes::all(run)));
        front.shuffle(back, (0..span).step_by(step).map(|at| if at < run { at } else { at + 2 * run - span }))
    }

    pub fn store_strided(self, index: Val<'k>, stride: &Dim, lanes: Lanes<'k>, value: Val<'k>) {
        let spread = || index + self.k.lane_numbers(lanes.count) * self.k.dim(stride);
        self.store(if *stride == Dim::ONE { index } else { spread() }, lanes, value);
    }

    /// Takes a range of elements from the same places of another array of its dtype.
    pub fn copy_from(self, source: Array<'k>, range: Range<Val<'k>>) {
        let size = self.dtype.size();
        let start =
            |array: Array<'k>| Address { memory: array.memory, offset: (array.placed(range.start) * size).register };
        self.k.push(Statement::Copy([self, source].map(start), ((range.end - range.start) * size).register));
    }

    pub fn prefetch(self, index: Val<'k>, cache: Cache) {
        self.k.push(Statement::Prefetch(self.memory, (self.placed(index) * self.dtype.size()).register, cache));
    }
}
