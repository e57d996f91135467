//! What only a GPU's kernels have: threads that come in warps and blocks, and work together.
//!
//! Such a kernel is the work of one thread. [`Memory::Scratch`] is its block's shared memory. No access has a mask,
//! and a run of elements is aligned to its own size.

use std::ops::Range;

use rulec_ir::DType::{self, Bool, F32, I64, U32, U64};

use super::{Address, Array, Builder, Effect, Expression, Factors, Lanes, Memory, Simt, Statement, Val};

pub const WARP: usize = 32;

impl Builder {
    fn simt(&self, dtype: DType, lanes: usize, operation: Simt) -> Val<'_> {
        self.define(dtype, lanes, Expression::Simt(operation))
    }

    pub fn effect(&self, effect: Effect) {
        self.push(Statement::Simt(effect));
    }

    pub fn thread(&self) -> Val<'_> {
        self.simt(U32, 1, Simt::Thread).convert(I64)
    }

    pub fn block_number(&self) -> Val<'_> {
        self.simt(U32, 1, Simt::Block).convert(I64)
    }

    /// Every thread of the block must reach it.
    pub fn barrier(&self) {
        self.effect(Effect::Barrier);
    }

    pub fn multiply<'k>(
        &'k self,
        factors: Factors,
        left: &[Val<'k>],
        right: &[Val<'k>],
        sums: [Val<'k>; 4],
    ) -> [Val<'k>; 4] {
        let [left, right] = [left, right].map(|words| words.iter().map(|word| word.register).collect());
        let (dtype, sums) = (sums[0].ty.dtype, sums.map(|sum| sum.register));
        self.simt(dtype, 4, Simt::Multiply { factors, left, right, sums }).parts()
    }

    /// Shared memory from byte `start` on, which overlaps whatever else is there.
    pub fn overlay(&self, start: usize, dtype: DType, count: usize) -> Array<'_> {
        self.reserve_scratch(start + count * dtype.size());
        Array { k: self, memory: Memory::Scratch, dtype, start: start / dtype.size() }
    }

    /// As [`Builder::fold`], but `unroll` rounds at a time with no branch between them, so that their loads overlap.
    /// `body` must store nothing, since past the end it is run again on an earlier position.
    pub fn fold_unrolled<'k>(
        &'k self,
        range: Range<Val<'k>>,
        step: Val<'k>,
        unroll: usize,
        initial: &[Val<'k>],
        body: impl Fn(Val<'k>, &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let end = range.end;
        self.fold(range, step * unroll, initial, |first, state| {
            (1..unroll).fold(body(first, state), |state, round| {
                let position = first + step * round;
                let exists = position.lt(end);
                let next = body(exists.select(position, first), &state);
                next.into_iter().zip(state).map(|(next, old)| exists.select(next, old)).collect()
            })
        })
    }
}

impl<'k> Array<'k> {
    fn address(self, index: Val<'k>) -> Address {
        Address { memory: self.memory, offset: ((index + self.start) * self.dtype.size()).register }
    }

    /// See [`Simt::Matrices`].
    pub fn load_matrices(self, row: Val<'k>, transposed: bool) -> [Val<'k>; 4] {
        self.k.simt(U32, 4, Simt::Matrices { row: self.address(row), transposed }).parts()
    }

    /// See [`Effect::Copy`]. This array is the shared one.
    pub fn start_copy(self, index: Val<'k>, (source, first): (Array<'k>, Val<'k>), lanes: usize, exist: Val<'k>) {
        let (to, from, bytes) = (self.address(index), source.address(first), lanes * self.dtype.size());
        self.k.effect(Effect::Copy { to, from, bytes, exist: exist.register });
    }

    /// Whether this block is the last of `blocks` to come here, in which case it sees all that the others stored.
    /// Every thread must ask. The counter at `index` starts and ends as 0.
    pub fn is_last_to_arrive(self, index: Val<'k>, blocks: Val<'k>) -> Val<'k> {
        let (k, last) = (self.k, (blocks - 1).convert(U32));
        let verdict = k.scratch(Bool, 1);
        k.barrier();
        k.when(k.thread().eq(0), || {
            k.effect(Effect::Fence);
            let earlier = k.simt(U32, 1, Simt::Count { counter: self.address(index), last: last.register });
            k.effect(Effect::Fence);
            verdict.store(k.int(0), Lanes::ONE, earlier.eq(last));
        });
        k.barrier();
        verdict.get(k.int(0))
    }
}

impl<'k> Val<'k> {
    pub fn lane(self, lane: usize) -> Val<'k> {
        if self.ty.lanes == 1 { self } else { self.shuffle(self, [lane]) }
    }

    /// Its first lanes, as scalars.
    pub fn parts<const N: usize>(self) -> [Val<'k>; N] {
        std::array::from_fn(|lane| self.lane(lane))
    }

    /// A vector of these scalars.
    pub fn join(scalars: &[Val<'k>]) -> Val<'k> {
        let (first, registers) = (scalars[0], scalars.iter().map(|scalar| scalar.register).collect());
        if scalars.len() == 1 { first } else { first.k.simt(first.ty.dtype, scalars.len(), Simt::Join(registers)) }
    }

    fn each_lane(self, function: impl Fn(Val<'k>) -> Val<'k>) -> Val<'k> {
        Val::join(&Vec::from_iter((0..self.ty.lanes).map(|lane| function(self.lane(lane)))))
    }

    /// This value in the thread whose number differs in the bits `flips`, which is of the same warp.
    pub fn exchange(self, flips: usize) -> Val<'k> {
        let word = |word: Val<'k>| self.k.simt(U32, 1, Simt::Exchange(word.register, flips));
        self.each_lane(|value| match value.ty.dtype {
            dtype if dtype.size() == 8 => {
                let [low, high] = [0, 32].map(|at| word((value.bitcast(U64) >> at).convert(U32)).convert(U64));
                (high << 32 | low).bitcast(dtype)
            }
            F32 => word(value.bitcast(U32)).bitcast(F32),
            dtype => word(value.convert(U32)).convert(dtype),
        })
    }

    pub fn holds_across_warp(self) -> Val<'k> {
        self.k.simt(Bool, 1, Simt::Everywhere(self.register))
    }

    /// See [`Simt::Pack`]. This value goes in the low half.
    pub fn pack(self, high: Val<'k>, dtype: DType) -> Val<'k> {
        self.k.simt(U32, 1, Simt::Pack(dtype, [self.register, high.register]))
    }

    pub fn round_to_tf32(self) -> Val<'k> {
        self.k.simt(U32, 1, Simt::RoundToTf32(self.register))
    }

    pub fn quick_exp2(self) -> Val<'k> {
        self.each_lane(|x| self.k.simt(F32, 1, Simt::Exp2(x.register)))
    }

    pub fn quick_reciprocal(self) -> Val<'k> {
        self.each_lane(|x| self.k.simt(F32, 1, Simt::Reciprocal(x.register)))
    }
}
