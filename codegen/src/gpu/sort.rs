//! Argsort. A first launch sorts each tile of a line in shared memory. Each further one merges four sorted runs into
//! one: an element finds its place by a binary search of the other three.
//!
//! What is sorted is a key, an unsigned integer in the order that is wanted, together with its position in the line.

use rulec_ir::DType::{self, I32, I64, U32, U64};
use rulec_ir::Dim;

use super::index::locate;
use super::launch::{Piece, Scheduler};
use super::site::{Grid, Site};
use super::team::{THREADS, for_jobs};
use crate::CodegenError;
use crate::fuse::{Stage, View, div_ceil, exceeds};
use crate::kernel::{Array, Lanes, Point, Val};

const TILE_BITS: usize = 10;
const TILE: usize = 1 << TILE_BITS;
/// No GPU holds a longer line.
const LONGEST_BITS: usize = 36;
const RUNS: usize = 4;

#[derive(Clone)]
struct Sort {
    /// Over `[lines.., length]`.
    stage: Stage,
    lines: Vec<Dim>,
    length: Dim,
    descending: bool,
    /// Sorted runs go back and forth between the two, each over `[line, length]`.
    sides: [Side; 2],
}

#[derive(Clone)]
struct Side {
    keys: View,
    positions: View,
}

fn key_dtype(dtype: DType) -> DType {
    if dtype.size() == 8 { U64 } else { U32 }
}

/// NaN is the greatest, and the zeros are equal.
fn key(value: Val<'_>, descending: bool) -> Val<'_> {
    let (dtype, unsigned) = (value.ty.dtype, key_dtype(value.ty.dtype));
    let sign = value.k.bits(unsigned, 1 << (unsigned.bits() - 1));
    let ascending = if dtype.is_float() {
        let bits = (value + 0.0).bitcast(unsigned);
        (bits | sign).unless(value.lt(0), !bits).unless(value.is_nan(), -1)
    } else if dtype.is_signed_int() {
        value.convert(if unsigned == U64 { I64 } else { I32 }).convert(unsigned) ^ sign
    } else {
        value.convert(unsigned)
    };
    if descending { !ascending } else { ascending }
}

impl Scheduler<'_> {
    /// At the sizes for which `chosen` is 1.
    pub(super) fn argsort(&mut self, stage: &Stage, descending: bool, chosen: &Dim) -> Result<(), CodegenError> {
        let (merged, lines, length) = stage.in_lines();
        let longer_than = |width: usize| chosen * &exceeds(&length, width);
        let position = if length.surely_le(&(u32::MAX as usize).into()) { U32 } else { I64 };
        let shape = [Dim::product(&lines), length.clone()];
        let sides = [TILE, RUNS * TILE].map(|width| Side {
            keys: self.temporary(key_dtype(stage.formula.dtype()), &shape, &longer_than(width)),
            positions: self.temporary(position, &shape, &longer_than(width)),
        });
        let shared = sides[0].keys.buffer;
        let sort = Sort { stage: merged, lines, length: length.clone(), descending, sides };
        let own = sort.clone();
        self.gather(Piece::new(stage, move |site, _| own.sort_tiles(site)).named("tiles", chosen).using(shared))?;
        for (pass, bits) in (TILE_BITS..LONGEST_BITS).step_by(RUNS.ilog2() as usize).enumerate() {
            let own = sort.clone();
            let merge = Piece::new(stage, move |site, _| own.merge(site, bits, pass % 2));
            self.gather(merge.named("merge", &longer_than(1 << bits)).using(shared))?;
        }
        Ok(())
    }
}

impl Sort {
    /// Stores an element at a `place` of its line: in the target if the line is now sorted, and otherwise on `side`.
    fn put<'k>(&self, side: usize, is_sorted: Val<'k>, [line, place]: [Val<'k>; 2], [key, position]: [Val<'k>; 2]) {
        let (k, Side { keys, positions }) = (line.k, &self.sides[side]);
        k.when(is_sorted, || {
            let (point, target) = (Point::in_row(&locate(line, &self.lines), place, Lanes::ONE), &self.stage.target);
            point.store(target, position.convert(target.dtype));
        });
        k.when(!is_sorted, || {
            let point = Point::scalar(k, &[line, place]);
            point.store(keys, key);
            point.store(positions, position.convert(positions.dtype));
        });
    }

    /// A block's tile is cut into segments, so that it can hold several short lines.
    fn sort_tiles<'k>(&self, site: &Site<'k>) -> Grid {
        let (k, length) = (site.k, site.k.dim(&self.length));
        let segment = (self.length.bounds().1.clamp(1, TILE as i128) as usize).next_power_of_two();
        let segments = [Dim::product(&self.lines), div_ceil(&self.length, segment)];
        let unsigned = key_dtype(self.stage.formula.dtype());
        let (keys, origins) = (k.scratch(unsigned, TILE), k.scratch(U32, TILE));
        // `body` gets each slot of the tile, its line, the start of its segment there, and whether it holds an element.
        let for_slots = |body: &dyn Fn(Val<'k>, Val<'k>, Val<'k>, Val<'k>)| {
            k.for_steps(k.thread()..k.int(TILE), k.int(THREADS), |slot| {
                let number = site.block * (TILE / segment) + slot.div_rem(segment).0;
                let at = locate(number, &segments);
                let start = at[1] * segment;
                let exists = number.lt(k.dim(&Dim::product(&segments))) & (start + (slot & (segment - 1))).lt(length);
                body(slot, at[0], start, exists);
            });
        };
        for_slots(&|slot, line, start, exists| {
            let origin = slot & (segment - 1);
            let point = || Point::in_row(&locate(line, &self.lines), start + origin, Lanes::ONE);
            let read = || vec![key(point().evaluate(&self.stage.formula), self.descending)];
            keys.store(slot, Lanes::ONE, k.choose(exists, read, || vec![k.bits(unsigned, u64::MAX)])[0]);
            origins.store(slot, Lanes::ONE, origin);
        });
        k.barrier();
        k.for_each(k.int(0)..k.int(segment.ilog2() as usize), |level| {
            k.when((k.int(1) << level).lt(length), || merge_pairs_of_runs(keys, origins, level));
        });
        for_slots(&|slot, line, start, exists| {
            k.when(exists, || {
                let element = [keys.get(slot), start + origins.get(slot).convert(I64)];
                self.put(0, !length.gt(TILE), [line, start + (slot & (segment - 1))], element);
            });
        });
        Grid { blocks: div_ceil(&Dim::product(&segments), TILE / segment), threads: THREADS }
    }

    /// Merges runs of `2^bits` elements that lie on `side`.
    fn merge<'k>(&self, site: &Site<'k>, bits: usize, side: usize) -> Grid {
        let (k, Side { keys, positions }) = (site.k, &self.sides[side]);
        let shape = [Dim::product(&self.lines), self.length.clone()];
        for_jobs(site, &Dim::product(&shape), |job| {
            let (at, length, bits) = (locate(job, &shape), k.dim(&self.length), k.parameter(&bits.into()));
            let (line, place, width) = (at[0], at[1], k.int(1) << bits);
            let element = [keys, positions].map(|view| Point::scalar(k, &at).load(view));
            let starts = Vec::from_iter((1..RUNS).map(|flips| (place & -width) ^ (width * flips)));
            // How many elements of each other run come first. Of equal keys, that of the earlier run does.
            let counts = k.fold(k.int(0)..bits + 1, k.int(1), &[k.int(0); RUNS - 1], |halvings, counts| {
                let extend = |(&start, &count): (&Val<'k>, &Val<'k>)| {
                    let more = count + (width >> halvings);
                    let exists = !more.gt(width) & !(start + more).gt(length);
                    let other = Point::scalar(k, &[line, exists.select(start + more - 1, place)]).load(keys);
                    count.unless(exists & (other.lt(element[0]) | (other.eq(element[0]) & start.lt(place))), more)
                };
                starts.iter().zip(counts).map(extend).collect()
            });
            let own = (place & -(width * RUNS)) + (place & (width - 1));
            let place = counts.into_iter().fold(own, |sum, count| sum + count);
            self.put(1 - side, !length.gt(width * RUNS), [line, place], element);
        })
    }
}

/// One level of a bitonic network: each two sorted runs of `2^level` slots become one.
fn merge_pairs_of_runs<'k>(keys: Array<'k>, origins: Array<'k>, level: Val<'k>) {
    let k = level.k;
    k.for_each(k.int(0)..level + 1, |halvings| {
        let width = k.int(1) << (level - halvings);
        for pair in (0..TILE / 2).step_by(THREADS).map(|first| k.thread() + first) {
            let low = ((pair & -width) << 1) | (pair & (width - 1));
            // The first round meets the second run from its end.
            let slots = [low, (low | width).unless(halvings.eq(0), low ^ (width * 2 - 1))];
            let [[a, b], [i, j]] = [keys, origins].map(|array| slots.map(|slot| array.get(slot)));
            k.when(b.lt(a) | (b.eq(a) & j.lt(i)), || {
                for (slot, key, origin) in [(slots[0], b, j), (slots[1], a, i)] {
                    keys.store(slot, Lanes::ONE, key);
                    origins.store(slot, Lanes::ONE, origin);
                }
            });
        }
        k.barrier();
    });
}
