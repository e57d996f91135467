//! Brings a block's lines of an operand into shared memory, a strip of depth at a time.
//!
//! There are two buffers. Threads load the next strip into registers, compute with the present one, and then store
//! the next, so the loads overlap the arithmetic and each strip costs one barrier.

use std::ops::Range;

use rulec_ir::DType;

use super::operand::{Access, Operand};
use super::tile::{Engine, Strip, Tiling};
use crate::kernel::{Array, Builder, Lanes, Val};

pub struct Feed<'k, 'a> {
    operand: &'a Operand<'k>,
    engine: Engine,
    /// Each buffer is over `[words of depth, pitch]`.
    memory: Array<'k>,
    words: usize,
    pitch: usize,
    shares: Vec<Share<'k>>,
}

/// A vector that this thread brings in each strip.
struct Share<'k> {
    /// Counted from the block's first line, and the strip's first step.
    line: Val<'k>,
    step: Val<'k>,
    coordinates: Vec<Val<'k>>,
    exists: Val<'k>,
}

/// The shared memory of a feed, which outlives the choice of its lines.
#[derive(Clone, Copy)]
pub struct Room<'k> {
    memory: Array<'k>,
    lines: usize,
}

impl<'k> Room<'k> {
    pub fn new(k: &'k Builder, tiling: &Tiling, operand: &Operand, lines: usize) -> Room<'k> {
        Room { memory: k.scratch(operand.dtype(), 2 * tiling.depth * tiling.engine.pitch(lines)), lines }
    }
}

impl<'k, 'a> Feed<'k, 'a> {
    pub fn new(
        tiling: &Tiling,
        operand: &'a Operand<'k>,
        Room { memory, lines }: Room<'k>,
        first: Val<'k>,
    ) -> Feed<'k, 'a> {
        let (k, Access { along_depth, lanes }, engine) = (first.k, operand.access, tiling.engine);
        let share = |number: usize| {
            let position = (k.thread() + number * tiling.threads) * lanes;
            let (outer, inner) = position.div_rem(if along_depth { tiling.depth } else { lines });
            let (line, step) = if along_depth { (outer, inner) } else { (inner, outer) };
            let exists = (first + line).lt(k.dim(&operand.line_count()));
            Share { line, step, coordinates: operand.line(first + line), exists }
        };
        debug_assert!((lines * tiling.depth).is_multiple_of(lanes * tiling.threads));
        let shares = (0..lines * tiling.depth / lanes / tiling.threads).map(share).collect();
        Feed { operand, engine, memory, words: tiling.depth / engine.parts(), pitch: engine.pitch(lines), shares }
    }

    fn fetch(&self, first: Val<'k>, end: Val<'k>) -> Vec<Val<'k>> {
        let read = |share: &Share<'k>| {
            let step = first + share.step;
            self.operand.read(&share.coordinates, step, self.operand.access, share.exists & step.lt(end))
        };
        self.shares.iter().map(read).collect()
    }

    fn keep(&self, values: &[Val<'k>], side: Val<'k>) {
        let (Access { along_depth, lanes }, parts) = (self.operand.access, self.engine.parts());
        let place = |line: Val<'k>, step: Val<'k>| {
            let (word, part) = step.div_rem(parts);
            ((side * self.words + word) * self.pitch + line) * parts + part
        };
        for (&Share { line, step, .. }, &value) in self.shares.iter().zip(values) {
            let value = if self.engine == Engine::Tf32 { to_tf32(value) } else { value };
            if !along_depth && parts == 1 {
                self.memory.store(place(line, step), Lanes::all(lanes), value);
                continue;
            }
            for lane in 0..lanes {
                let at = if along_depth { place(line, step + lane) } else { place(line + lane, step) };
                self.memory.store(at, Lanes::ONE, value.lane(lane));
            }
        }
    }

    pub fn strip(&self, side: Val<'k>) -> Strip<'k> {
        Strip { memory: self.memory, start: side * (self.words * self.pitch), pitch: self.pitch }
    }
}

/// Rounds to nearest, as tensor cores would only cut the low bits off.
fn to_tf32(value: Val<'_>) -> Val<'_> {
    ((value.bitcast(DType::U32) + 0x1000) & !0x1fff).bitcast(DType::F32).unless(value.is_nan(), f64::NAN)
}

/// Folds over the strips of `steps`. `compute` gets how many steps are done, and the side that holds the next.
/// It ends with a barrier, after which the buffers are free.
pub fn stream<'k>(
    tiling: &Tiling,
    feeds: &[&Feed<'k, '_>],
    steps: Range<Val<'k>>,
    initial: &[Val<'k>],
    compute: impl FnOnce(Val<'k>, Val<'k>, &[Val<'k>]) -> Vec<Val<'k>>,
) -> Vec<Val<'k>> {
    let k = steps.start.k;
    let fetch = |done: Val<'k>| Vec::from_iter(feeds.iter().map(|feed| feed.fetch(steps.start + done, steps.end)));
    let keep = |fetched: Vec<Vec<Val<'k>>>, side: Val<'k>| {
        feeds.iter().zip(&fetched).for_each(|(feed, values)| feed.keep(values, side));
        k.barrier();
    };
    keep(fetch(k.int(0)), k.int(0));
    k.fold(k.int(0)..steps.end - steps.start, k.int(tiling.depth), initial, |done, sums| {
        let (next, side) = (fetch(done + tiling.depth), done.div_rem(tiling.depth).0 & 1);
        let sums = compute(done, side, sums);
        keep(next, side ^ 1);
        sums
    })
}
