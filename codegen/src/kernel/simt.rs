//! What only a GPU's kernels have: threads that come in warps and blocks, and work together.
//!
//! Such a kernel is the work of one thread. [`Memory::Scratch`] is its block's shared memory. No access has a mask,
//! and a run of elements is aligned to its own size.

use rulec_ir::DType::{self, F32, I64, U32, U64};

use super::{Array, Builder, Expression, Memory, Register, Statement, Val};

pub const WARP: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Simt {
    /// The thread's number in its block, and the block's in the grid.
    Thread,
    Block,
    /// The `u32` that this register holds in the thread whose number differs in these bits. The whole warp asks.
    Exchange(Register, usize),
    /// A warp's product of 16 x 8 words with 8 x 8, added to four sums in each thread. A word is a tf32 or two f16.
    Multiply {
        halves: bool,
        left: [Register; 4],
        right: [Register; 2],
        sums: Register,
    },
}

impl Builder {
    pub fn thread(&self) -> Val<'_> {
        self.define(U32, 1, Expression::Simt(Simt::Thread)).convert(I64)
    }

    pub fn block_number(&self) -> Val<'_> {
        self.define(U32, 1, Expression::Simt(Simt::Block)).convert(I64)
    }

    /// Every thread of the block must reach it.
    pub fn barrier(&self) {
        self.push(Statement::Barrier);
    }

    pub fn multiply<'k>(&'k self, halves: bool, left: [Val<'k>; 4], right: [Val<'k>; 2], sums: Val<'k>) -> Val<'k> {
        let (left, right) = (left.map(|word| word.register), right.map(|word| word.register));
        self.define(F32, 4, Expression::Simt(Simt::Multiply { halves, left, right, sums: sums.register }))
    }

    /// Shared memory that overlaps every other array made this way, and all that [`Builder::scratch`] has given.
    pub fn overlay(&self, dtype: DType, count: usize) -> Array<'_> {
        self.reserve_scratch(count * dtype.size());
        Array { k: self, memory: Memory::Scratch, dtype, start: 0 }
    }
}

impl<'k> Array<'k> {
    /// The same bytes, as other elements.
    pub fn viewed_as(self, dtype: DType) -> Array<'k> {
        Array { dtype, start: self.start * self.dtype.size() / dtype.size(), ..self }
    }
}

impl<'k> Val<'k> {
    pub fn lane(self, lane: usize) -> Val<'k> {
        if self.ty.lanes == 1 { self } else { self.shuffle(self, [lane]) }
    }

    /// A vector of these scalars.
    pub fn join(scalars: &[Val<'k>]) -> Val<'k> {
        let numbers = scalars[0].k.lane_numbers(scalars.len());
        (1..scalars.len()).fold(scalars[0], |vector, lane| vector.unless(numbers.eq(lane), scalars[lane]))
    }

    /// This value in the thread whose number differs in the bits `flips`, which is of the same warp.
    pub fn exchange(self, flips: usize) -> Val<'k> {
        let word = |word: Val<'k>| self.k.define(U32, 1, Expression::Simt(Simt::Exchange(word.register, flips)));
        let scalar = |value: Val<'k>| match value.ty.dtype {
            dtype if dtype.size() == 8 => {
                let [low, high] = [0, 32].map(|at| word((value.bitcast(U64) >> at).convert(U32)).convert(U64));
                (high << 32 | low).bitcast(dtype)
            }
            F32 => word(value.bitcast(U32)).bitcast(F32),
            dtype => word(value.convert(U32)).convert(dtype),
        };
        Val::join(&Vec::from_iter((0..self.ty.lanes).map(|lane| scalar(self.lane(lane)))))
    }
}
