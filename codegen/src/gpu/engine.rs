//! How a warp multiplies operands that lie in shared memory, with or without tensor cores.
//!
//! Every engine keeps its sums as the tensor cores do. A *patch* is 16 rows by 8 columns. A warp's threads come in 8
//! groups of 4, and member `m` of group `g` has four sums of each patch:
//!
//! ```text
//!              column 2m   column 2m + 1
//! row g           0             1
//! row g + 8       2             3
//! ```

use std::array::from_fn;

use itertools::{Itertools, iproduct};
use rulec_ir::DType::{self, BF16, F16, F32, U32};

use super::target::{Architecture, Gpu, Precision, VECTOR_BYTES};
use crate::fuse::{Product, Words};
use crate::kernel::{Array, Builder, Factors, Lanes, Val, WARP, narrow};

pub const PATCH_ROWS: usize = 16;
pub const PATCH_COLUMNS: usize = 8;
/// The 32-bit words of depth that a tensor core takes at a time.
const WORDS: usize = 8;
/// With no more depth than this, tensor cores gain too little to give up any bits for.
const SHALLOW: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    /// Each thread multiplies and adds for itself.
    Plain(Words),
    Tensor(Factors),
    /// f16 on sm_75, whose tensor cores take half the depth at a time.
    ShallowHalves,
    /// f32 as three products in tf32. With `x = high(x) + low(x)`, it leaves out only `low(a) * low(b)`.
    ///
    /// A patch has four more sums, for the two small products. Kept apart, they lose no bits to the large one, and
    /// can be dropped where an infinite operand has made them NaN.
    Split,
}

/// Some lines of an operand in shared memory, over some steps of depth.
#[derive(Clone, Copy)]
pub struct Strip<'k> {
    pub memory: Array<'k>,
    pub start: Val<'k>,
    /// The distance between lines if the steps lie side by side, and otherwise that between steps.
    pub pitch: usize,
    pub along_depth: bool,
}

/// The thread's group in its warp, and its place in the group.
pub fn group_and_member(k: &Builder) -> (Val<'_>, Val<'_>) {
    (k.thread() & (WARP - 1)).div_rem(4)
}

impl<'k> Strip<'k> {
    pub fn index(&self, line: Val<'k>, step: Val<'k>) -> Val<'k> {
        self.start + if self.along_depth { line * self.pitch + step } else { step * self.pitch + line }
    }

    pub fn from(&self, line: Val<'k>, step: Val<'k>) -> Strip<'k> {
        Strip { start: self.index(line, step), ..*self }
    }

    fn at(&self, line: usize, step: usize) -> Strip<'k> {
        self.from(self.start.k.int(line), self.start.k.int(step))
    }

    /// This thread's words of 16 lines and 8 words of depth, which make four quarters. `quarter` gives which half of
    /// the lines and which half of the depth each register is to hold.
    fn fragment(&self, quarter: impl Fn(Val<'k>) -> [Val<'k>; 2]) -> [Val<'k>; 4] {
        let (k, per_word) = (self.start.k, 4 / self.memory.dtype().size());
        if per_word == 1 && !self.along_depth {
            let (group, member) = group_and_member(k);
            return from_fn(|register| {
                let [lines, depth] = quarter(k.int(register));
                self.memory.get(self.index(lines * 8 + group, depth * 4 + member)).bitcast(U32)
            });
        }
        let (register, row) = (k.thread() & (WARP - 1)).div_rem(8);
        let [lines, depth] = quarter(register);
        let (line, step) = (lines * 8, depth * (4 * per_word));
        let first = if self.along_depth { self.index(line + row, step) } else { self.index(line, step + row) };
        self.memory.load_matrices(first, !self.along_depth)
    }

    fn as_left(&self) -> [Val<'k>; 4] {
        self.fragment(|register| [register & 1, register >> 1])
    }

    /// For two patches.
    fn as_right(&self) -> [[Val<'k>; 2]; 2] {
        let [a, b, c, d] = self.fragment(|register| [register >> 1, register & 1]);
        [[a, b], [c, d]]
    }

    /// The first `count` steps of a line.
    fn steps_of(&self, line: Val<'k>, count: usize) -> Vec<Val<'k>> {
        let k = line.k;
        if !self.along_depth {
            return (0..count).map(|step| self.memory.get(self.index(line, k.int(step)))).collect();
        }
        let vector = self.memory.load(self.index(line, k.int(0)), Lanes::all(count));
        (0..count).map(|step| vector.lane(step)).collect()
    }

    /// The same for an even line and the next.
    fn steps_of_pair(&self, line: Val<'k>, count: usize) -> [Vec<Val<'k>>; 2] {
        if self.along_depth {
            return [0, 1].map(|next| self.steps_of(line + next, count));
        }
        let pairs = (0..count).map(|step| self.memory.load(self.index(line, line.k.int(step)), Lanes::all(2)));
        let pairs = pairs.collect_vec();
        [0, 1].map(|next| pairs.iter().map(|pair| pair.lane(next)).collect())
    }
}

/// The bits of an f32 that a tensor core keeps.
fn high_part(word: Val<'_>) -> Val<'_> {
    word & !0x1fff
}

fn low_part(word: Val<'_>) -> Val<'_> {
    (word.bitcast(F32) - high_part(word).bitcast(F32)).bitcast(U32)
}

impl Engine {
    pub fn for_product(product: &Product, gpu: &Gpu) -> Engine {
        let is_deep = !product.steps().surely_le(&SHALLOW.into());
        match (product.left.dtype, gpu.architecture, gpu.precision) {
            (F16, Architecture::Sm75, _) => Engine::ShallowHalves,
            (_, Architecture::Sm75, _) => Engine::Plain(product.words),
            (dtype @ (F16 | BF16), ..) => Engine::Tensor(Factors::Halves(dtype)),
            (F32, _, Precision::Tf32) => Engine::Tensor(Factors::Tf32),
            (F32, Architecture::Sm80 | Architecture::Sm90, Precision::Split) if is_deep => Engine::Split,
            _ if product.words == Words::Bytes => Engine::Tensor(Factors::Bytes),
            _ => Engine::Plain(product.words),
        }
    }

    fn halves(self) -> Option<DType> {
        match self {
            Engine::Tensor(Factors::Halves(dtype)) => Some(dtype),
            Engine::ShallowHalves => Some(F16),
            _ => None,
        }
    }

    /// Depths are multiples of this many steps.
    pub fn grain(self) -> usize {
        if self.halves().is_some() { 2 * WORDS } else { WORDS }
    }

    /// How many sums a thread has of each patch.
    pub fn sums_in_patch(self) -> usize {
        if self == Engine::Split { 8 } else { 4 }
    }

    /// Four for each patch.
    pub fn results<'k>(self, sums: &[Val<'k>]) -> Vec<Val<'k>> {
        let join = |large: Val<'k>, small: Val<'k>| (large + small).unless((large + small).is_nan(), large);
        match self {
            Engine::Split => sums.chunks(8).flat_map(|patch| (0..4).map(|n| join(patch[n], patch[4 + n]))).collect(),
            _ => sums.to_vec(),
        }
    }

    /// One grain of one patch, on tensor cores.
    fn multiply<'k>(self, a: [Val<'k>; 4], b: [Val<'k>; 2], sums: &mut [Val<'k>]) {
        let (k, old) = (a[0].k, from_fn(|n| sums[n]));
        let new = match self {
            // By themselves they would only cut the low bits off.
            Engine::Tensor(Factors::Tf32) => {
                let round = |word: Val<'k>| word.bitcast(F32).round_to_tf32();
                k.multiply(Factors::Tf32, &a.map(round), &b.map(round), old)
            }
            Engine::Tensor(factors) => k.multiply(factors, &a, &b, old),
            Engine::ShallowHalves => {
                let factors = Factors::Halves(F16);
                k.multiply(factors, &a[2..], &b[1..], k.multiply(factors, &a[..2], &b[..1], old))
            }
            Engine::Split => {
                let (high_a, high_b) = (a.map(high_part), b.map(high_part));
                let small = k.multiply(Factors::Tf32, &a.map(low_part), &high_b, from_fn(|n| sums[4 + n]));
                // Tensor cores round their sums towards 0, which over a long depth would add up. So these start afresh.
                let large = k.multiply(Factors::Tf32, &high_a, &high_b, [k.zero(F32); 4]);
                sums[4..].copy_from_slice(&k.multiply(Factors::Tf32, &high_a, &b.map(low_part), small));
                from_fn(|n| old[n] + large[n])
            }
            Engine::Plain(_) => unreachable!("it has no fragments"),
        };
        sums[..4].copy_from_slice(&new);
    }

    /// Adds the product of `[rows, depth]` and `[columns, depth]` to the warp's sums, which go patch by patch along
    /// the rows of the result. Both counts of lines are multiples of 16.
    pub fn accumulate<'k>(
        self,
        [left, right]: [Strip<'k>; 2],
        [rows, columns, depth]: [usize; 3],
        sums: &[Val<'k>],
    ) -> Vec<Val<'k>> {
        if let Engine::Plain(words) = self {
            return accumulate_plainly(words, [left, right], [rows, columns, depth], sums);
        }
        let mut sums = sums.to_vec();
        for step in (0..depth).step_by(self.grain()) {
            let a = (0..rows).step_by(16).map(|row| left.at(row, step).as_left()).collect_vec();
            let b = (0..columns).step_by(16).flat_map(|column| right.at(column, step).as_right()).collect_vec();
            for (patch, (&a, &b)) in sums.chunks_mut(self.sums_in_patch()).zip(iproduct!(&a, &b)) {
                self.multiply(a, b, patch);
            }
        }
        sums
    }

    /// Adds `weights` times `values` to `results`. The weights are the f32 results of an earlier product with 16 rows,
    /// and stay in registers: each of their columns is a step of this one.
    pub fn mix<'k>(self, weights: &[Val<'k>], values: Strip<'k>, results: &[Val<'k>]) -> Vec<Val<'k>> {
        let k = values.start.k;
        let two_patches = |(number, results): (usize, &[Val<'k>])| {
            let padded = |patch: &[Val<'k>]| [patch, &vec![k.zero(F32); self.sums_in_patch() - 4]].concat();
            let mut sums = results.chunks(4).flat_map(padded).collect_vec();
            for (grain, weights) in weights.chunks(self.grain() / 2).enumerate() {
                self.mix_grain(weights, values.at(16 * number, grain * self.grain()), &mut sums);
            }
            self.results(&sums)
        };
        results.chunks(8).enumerate().flat_map(two_patches).collect()
    }

    fn mix_grain<'k>(self, weights: &[Val<'k>], values: Strip<'k>, sums: &mut [Val<'k>]) {
        let (group, member) = group_and_member(values.start.k);
        let (a, b) = match (self, self.halves()) {
            (Engine::Plain(_), _) => return mix_plainly(weights, values, sums),
            (Engine::ShallowHalves, _) => {
                let half = |n: usize| narrow(weights[n], F16).convert(U32);
                (from_fn(|n| half(2 * n) | half(2 * n + 1) << 16), values.as_right())
            }
            (_, Some(dtype)) => (from_fn(|n| weights[2 * n].pack(weights[2 * n + 1], dtype)), values.as_right()),
            // A tensor core wants steps `m` and `m + 4` of a thread that has `2m` and `2m + 1`. The order of the steps
            // is of no matter, if the values are read in the same one.
            _ => {
                let word = |line: usize, next: usize| values.memory.get(values.index(group + line, member * 2 + next));
                let b = [0, PATCH_COLUMNS].map(|line| [0, 1].map(|next| word(line, next).bitcast(U32)));
                ([0, 2, 1, 3].map(|n| weights[n].bitcast(U32)), b)
            }
        };
        sums.chunks_mut(self.sums_in_patch()).zip(b).for_each(|(patch, b)| self.multiply(a, b, patch));
    }
}

fn accumulate_plainly<'k>(
    words: Words,
    [left, right]: [Strip<'k>; 2],
    [rows, columns, depth]: [usize; 3],
    sums: &[Val<'k>],
) -> Vec<Val<'k>> {
    let (k, count) = (left.start.k, (VECTOR_BYTES / left.memory.dtype().size()).min(4));
    let (group, member) = group_and_member(k);
    k.fold(k.int(0)..k.int(depth), k.int(count), sums, |step, sums| {
        let [left, right] = [left.from(group, step), right.from(member * 2, step)];
        let a = (0..rows).step_by(PATCH_ROWS).map(|row| [row, row + 8].map(|row| left.steps_of(k.int(row), count)));
        let b = (0..columns).step_by(PATCH_COLUMNS).map(|column| right.steps_of_pair(k.int(column), count));
        let (a, b, mut sums) = (a.collect_vec(), b.collect_vec(), sums.to_vec());
        for step in 0..count {
            for (sum, (a, b, n)) in sums.iter_mut().zip(iproduct!(&a, &b, 0..4)) {
                *sum = a[n / 2][step].dot_add(words, b[n % 2][step], *sum);
            }
        }
        sums
    })
}

/// One patch of weights for two of sums. A thread needs the weights of its whole group.
fn mix_plainly<'k>(weights: &[Val<'k>], values: Strip<'k>, sums: &mut [Val<'k>]) {
    let (k, (_, member)) = (values.start.k, group_and_member(values.start.k));
    for flips in 0..4 {
        let weights: [Val; 4] = from_fn(|n| if flips == 0 { weights[n] } else { weights[n].exchange(flips) });
        for (number, patch) in sums.chunks_mut(4).enumerate() {
            let columns = values.from(member * 2, (member ^ flips) * 2).steps_of_pair(k.int(PATCH_COLUMNS * number), 2);
            for (step, n) in iproduct!(0..2, 0..4) {
                patch[n] = weights[n / 2 * 2 + step].mul_add(columns[n % 2][step], patch[n]);
            }
        }
    }
}
