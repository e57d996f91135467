//! Attention, with scores that never leave the registers.
//!
//! A warp takes 16 queries of one head, and the keys a strip at a time. For each query it keeps the greatest logit so
//! far, the *peak*, and the total of the weights and the weighted sum of the values, both relative to that peak.
//! Where queries are few, as in decoding, the warps of a block share the keys instead, and so do several blocks.

use std::array::from_fn;
use std::f64::consts::LOG2_E;

use itertools::{Itertools, iproduct};
use rulec_ir::DType::{self, F32};
use rulec_ir::Dim;

use super::engine::{Engine, PATCH_COLUMNS, PATCH_ROWS, group_and_member};
use super::epilogue::{Layers, Partial, finish};
use super::feed::{Layout, Ring, Stream};
use super::index::locate;
use super::launch::{Piece, Scheduler};
use super::logits::Logits;
use super::operand::Operand;
use super::product::SPARE_BYTES;
use super::site::{Grid, Site, Split, least_blocks, parts_for, parts_to_reach};
use super::target::{Architecture, MULTIPROCESSORS};
use super::team::{Formation, across_warp};
use crate::CodegenError;
use crate::fuse::{Attention, Fusion, Stage, div_ceil, exceeds};
use crate::kernel::{Lanes, Ty, Val, WARP};

/// The threads that share a query.
const GROUP: Formation = Formation { size: 4, stride: 1 };
const SLOTS: usize = 2;
/// Of keys and values together.
const STRIP_ELEMENTS: usize = 8192;
/// With fewer blocks of 64 queries, the blocks take 16.
const MANY_BLOCKS: usize = 128;

/// The widest whose strips fit in shared memory.
pub fn widest_head(architecture: Architecture) -> usize {
    if architecture == Architecture::Sm75 { 128 } else { 256 }
}

/// How a block's warps divide their work.
#[derive(Clone, Copy)]
struct Shape {
    query_warps: usize,
    key_warps: usize,
    /// Those of a strip that one warp takes.
    keys: usize,
}

#[derive(Clone)]
struct Schedule {
    attention: Attention,
    engine: Engine,
    architecture: Architecture,
    /// The sizes of a key and of a value, rounded up for the engine.
    features: usize,
    width: usize,
}

/// What a thread knows of its two queries.
struct Progress<'k> {
    peaks: [Val<'k>; 2],
    /// Of this thread's keys alone.
    totals: [Val<'k>; 2],
    sums: Vec<Val<'k>>,
}

/// Layers of sums, with each row's peak and total in its margin.
struct Weighted<'k> {
    sums: Layers<'k>,
    /// Whether weights that are NaN count as 0.
    zeroes_nan: bool,
    has_no_keys: Val<'k>,
}

impl Scheduler<'_> {
    pub(super) fn attend(&mut self, stage: &Stage, attention: &Attention) -> Result<(), CodegenError> {
        let (Attention { scores, mix, .. }, engine) = (attention, Engine::for_product(&attention.scores, self.gpu));
        let rounded = |size: &Dim, unit| size.as_usize().expect("a fused head has a fixed size").next_multiple_of(unit);
        let (features, width) = (rounded(&scores.steps(), engine.grain()), rounded(&mix.columns, 2 * PATCH_COLUMNS));
        let architecture = self.gpu.architecture;
        let schedule = Schedule { attention: attention.clone(), engine, architecture, features, width };

        let keys = if scores.left.dtype == F32 || width > 128 { 32 } else { 64 };
        let many = Shape { query_warps: 4, key_warps: 1, keys };
        // A block takes at least a strip, so that a long one would leave a cache of wide heads to few blocks.
        let key_warps = 1 << (2 * STRIP_ELEMENTS / keys / (features + width)).clamp(2, 4).ilog2();
        let few = Shape { query_warps: 1, key_warps, keys: keys / 2 };
        let blocks = &Dim::product(&scores.batch) * &div_ceil(&scores.row_count(), many.queries());
        let are_many = exceeds(&scores.row_count(), PATCH_ROWS).minimum(&exceeds(&blocks, MANY_BLOCKS - 1));
        let choices = [(many, "many queries", are_many.clone()), (few, "few queries", &Dim::ONE - &are_many)];
        self.launch_one_of(choices.map(|(shape, name, chosen)| {
            let schedule = schedule.clone();
            Piece::new(stage, move |site, stage| schedule.write(site, stage, shape)).named(name, &chosen)
        }))
    }
}

impl Shape {
    fn queries(&self) -> usize {
        self.query_warps * PATCH_ROWS
    }

    fn strip(&self) -> usize {
        self.key_warps * self.keys
    }

    /// The next to try if this one takes too much shared memory.
    fn smaller(self) -> Option<Shape> {
        match self {
            Shape { keys: 32.., .. } => Some(Shape { keys: self.keys / 2, ..self }),
            Shape { key_warps: 2.., .. } => Some(Shape { key_warps: self.key_warps / 2, ..self }),
            Shape { query_warps: 2.., .. } => Some(Shape { query_warps: self.query_warps / 2, ..self }),
            _ => None,
        }
    }
}

/// `exp(logit - peak)`
fn weight<'k>(logit: Val<'k>, peak: Val<'k>) -> Val<'k> {
    ((logit - peak) * LOG2_E).quick_exp2()
}

impl Schedule {
    /// The queries, keys and values of one head.
    fn operands<'k>(&self, head: Val<'k>, fusion: &Fusion) -> [Operand<'k>; 3] {
        let Attention { scores, mix, .. } = &self.attention;
        [Operand::left(scores, head, fusion), Operand::right(scores, head, fusion), Operand::right(mix, head, fusion)]
    }

    fn layouts(&self, [queries, keys, values]: &[Operand; 3], shape: Shape) -> [Layout; 3] {
        [
            Layout::new(queries, shape.queries(), self.features),
            Layout::new(keys, shape.strip(), self.features),
            Layout::new(values, self.width, shape.strip()).for_mixing(),
        ]
    }

    fn fitted(&self, operands: &[Operand; 3], wanted: Shape) -> Shape {
        let fits = |shape: &Shape| {
            let [queries, keys, values] = self.layouts(operands, *shape).map(|layout| layout.bytes());
            let results = Layers::bytes(F32, [shape.key_warps, shape.queries(), self.width]);
            results.max(queries + SLOTS * (keys + values)) + SPARE_BYTES <= self.architecture.shared_bytes()
        };
        std::iter::successors(Some(wanted), |shape| shape.smaller()).find(fits).expect("the head is not too wide")
    }

    /// The blocks among which the keys are split. Queries that come with their own keys alone never need that.
    fn parts(&self, shape: Shape, blocks: &Dim, strips: &Dim, least: &Dim) -> Dim {
        let scores = &self.attention.scores;
        match shape.query_warps == 1 && !scores.columns.surely_le(&scores.row_count()) {
            true => parts_for(blocks, 2 * MULTIPROCESSORS, strips, 2).maximum(&parts_to_reach(least, blocks, strips)),
            false => Dim::ONE,
        }
    }

    fn write<'k>(&self, site: &Site<'k>, stage: &Stage, wanted: Shape) -> Grid {
        let (k, engine, architecture) = (site.k, self.engine, self.architecture);
        let Attention { scores, mix, zeroes_nan, .. } = &self.attention;
        let shape = self.fitted(&self.operands(k.int(0), site.fusion), wanted);
        let threads = WARP * shape.query_warps * shape.key_warps;
        let tiles = [Dim::product(&scores.batch), div_ceil(&scores.row_count(), shape.queries())];
        let strips = div_ceil(&scores.columns, shape.strip());
        let split = Split::new(site, self.parts(shape, &Dim::product(&tiles), &strips, &least_blocks(stage)));
        let tile = locate(split.job, &tiles);
        // Under a causal mask the last queries have the most to do, so they start first.
        let (head, first_query) = (tile[0], (k.dim(&tiles[1]) - 1 - tile[1]) * shape.queries());

        let operands = self.operands(head, site.fusion);
        let layouts = self.layouts(&operands, shape);
        let ring = |n: usize, slots| Ring::new(k, &operands[n], layouts[n], [slots, threads], architecture);
        let (queries, keys, values, zero) = (ring(0, 1), ring(1, SLOTS), ring(2, SLOTS), k.int(0));
        let (query_feed, value_feed) = (queries.feed(first_query), values.feed(zero));
        query_feed.keep(zero, zero, &query_feed.request(zero, zero));

        let (query_warp, key_warp) = k.thread().div_rem(WARP).0.div_rem(shape.key_warps);
        let (own_query, own_key) = (query_warp * PATCH_ROWS, key_warp * shape.keys);
        let stream = Stream { first: split.part, stride: split.parts, end: k.dim(&strips), slots: SLOTS, architecture };
        let state = stream.fold(
            |strip| [(keys.feed(strip * shape.strip()), zero), (value_feed.clone(), strip * shape.strip())],
            &Progress::start(k.zero(F32), self.width).flat(),
            |strip, slot, state| {
                let corner = [head, first_query + own_query, strip * shape.strip() + own_key];
                let (logits, progress) =
                    (Logits::request(&self.attention, corner, [shape.keys, shape.strip()]), Progress::of(state));
                let advance = || {
                    let strips = [queries.strip(zero).from(own_query, zero), keys.strip(slot).from(own_key, zero)];
                    let zeros = vec![k.zero(F32); shape.keys / PATCH_COLUMNS * engine.sums_in_patch()];
                    let products = engine.accumulate(strips, [PATCH_ROWS, shape.keys, self.features], &zeros);
                    let (weights, rescaled) = progress.weigh(&logits.of(&engine.results(&products)));
                    let sums = engine.mix(&weights, values.strip(slot).from(zero, own_key), &rescaled.sums);
                    Progress { sums, ..rescaled }.flat()
                };
                k.choose(logits.are_hidden(progress.peaks), || state.to_vec(), advance)
            },
        );

        let sums = Layers::new(k, F32, [shape.key_warps, shape.queries(), self.width]);
        Progress::of(&state).store(&sums, key_warp, own_query);
        let weighted = Weighted { sums, zeroes_nan: *zeroes_nan, has_no_keys: k.dim(&scores.columns).eq(0) };
        finish(stage, mix, [head, first_query, zero], (&split, threads), &weighted);
        Grid { blocks: &Dim::product(&tiles) * &split.count, threads }
    }
}

impl<'k> Progress<'k> {
    /// From a finite peak, a strip that is all masked gets weights of 0 rather than NaN.
    fn start(zero: Val<'k>, width: usize) -> Progress<'k> {
        Progress { peaks: [zero.like(f64::from(f32::MIN)); 2], totals: [zero; 2], sums: vec![zero; width / 2] }
    }

    fn flat(&self) -> Vec<Val<'k>> {
        [&self.peaks[..], &self.totals, &self.sums].concat()
    }

    fn of(flat: &[Val<'k>]) -> Progress<'k> {
        Progress { peaks: [flat[0], flat[1]], totals: [flat[2], flat[3]], sums: flat[4..].to_vec() }
    }

    /// The weights of some more logits, and the progress with them counted in all but the sums.
    fn weigh(&self, logits: &[Val<'k>]) -> (Vec<Val<'k>>, Progress<'k>) {
        let query_of = |position: usize| position / 2 % 2;
        let of_query = |values: &[Val<'k>], query: usize| {
            iproduct!(values.chunks(4), 0..2).map(|(patch, next)| patch[2 * query + next]).collect_vec()
        };
        let greater = |a: Val<'k>, b: Val<'k>| a.max(b);
        let peaks: [Val; 2] = from_fn(|query| {
            across_warp(of_query(logits, query).into_iter().fold(self.peaks[query], greater), GROUP, greater)
        });
        let kept: [Val; 2] = from_fn(|query| weight(self.peaks[query], peaks[query]));
        let weights = logits.iter().enumerate().map(|(n, &logit)| weight(logit, peaks[query_of(n)])).collect_vec();
        let totals =
            from_fn(|query| of_query(&weights, query).into_iter().fold(self.totals[query] * kept[query], |a, b| a + b));
        let sums = self.sums.iter().enumerate().map(|(n, &sum)| sum * kept[query_of(n)]).collect();
        (weights, Progress { peaks, totals, sums })
    }

    fn store(&self, layers: &Layers<'k>, layer: Val<'k>, first_row: Val<'k>) {
        let (k, (group, member)) = (layer.k, group_and_member(layer.k));
        layers.store(layer, [first_row, k.int(0)], layers.columns, &self.sums);
        for query in 0..2 {
            let both = Val::join(&[self.peaks[query], across_warp(self.totals[query], GROUP, |a, b| a + b)]);
            let (memory, index) = layers.margin(layer, first_row + group + 8 * query);
            k.when(member.eq(0), || memory.store(index, Lanes::all(2), both));
        }
    }
}

/// The sums, the peak and the total.
impl<'k> Partial<'k> for Weighted<'k> {
    fn layers(&self) -> Layers<'k> {
        self.sums
    }

    fn types(&self, lanes: usize) -> Vec<Ty> {
        [lanes, 1, 1].map(|lanes| Ty { dtype: DType::F32, lanes }).into()
    }

    fn load(&self, layer: usize, at: [Val<'k>; 2], lanes: usize) -> Vec<Val<'k>> {
        let (memory, index) = self.sums.margin(at[0].k.int(layer), at[0]);
        [&self.sums.load(layer, at, lanes)[..], &memory.load(index, Lanes::all(2)).parts::<2>()].concat()
    }

    fn merge(&self, a: &[Val<'k>], b: &[Val<'k>]) -> Vec<Val<'k>> {
        let peak = a[1].max(b[1]);
        let both = |n: usize| a[n].mul_add(weight(a[1], peak), b[n] * weight(b[1], peak));
        vec![both(0), peak, both(2)]
    }

    fn result(&self, merged: &[Val<'k>]) -> Val<'k> {
        let (sums, total) = (merged[0], merged[2]);
        (sums * (total.like(1.0) / total)).unless(if self.zeroes_nan { !total.gt(0) } else { self.has_no_keys }, 0)
    }
}
