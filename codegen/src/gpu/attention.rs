//! Attention, with scores that never leave the block.
//!
//! A block takes some queries of one head, and the keys a strip at a time. For each query it keeps the greatest logit
//! so far, and the total of the weights and the weighted sum of the values, both relative to that logit.

use itertools::Itertools;
use rulec_ir::DType::F32;
use rulec_ir::Dim;

use super::feed::{Feed, Room, stream};
use super::normalise::greater;
use super::operand::Operand;
use super::team::{Formation, across_warp};
use super::tile::{ACROSS, Engine, Strip, Tiling, result_point};
use super::{Grid, VECTOR, div_ceil, locate};
use crate::fuse::{Attention, Stage, Words};
use crate::kernel::{Builder, Lanes, Val, decay};

/// The threads that share a query.
const ROW: Formation = Formation { size: ACROSS, stride: 1 };
/// The queries of each thread.
const QUERIES: usize = VECTOR;

/// As wide as a head, with the rows and threads of `scoring`. Wide strips are shallow, to fit in shared memory.
fn mixing(scoring: Tiling, head: usize) -> Tiling {
    let columns = if head <= 32 { 32 } else { head.next_multiple_of(64) };
    Tiling { columns, depth: if columns > 64 { 8 } else { 16 }, ..scoring }
}

pub fn attend<'k>(k: &'k Builder, stage: &Stage, attention: &Attention) -> Grid {
    let Attention { scores, mix, zeroes_nan, .. } = attention;
    let scoring = Tiling::small(Engine::Plain(Words::Whole));
    let mixing = mixing(scoring, mix.columns.as_usize().expect("fusion groups only heads of a fixed size"));
    let grid = [Dim::product(&scores.batch), div_ceil(&scores.row_count(), scoring.rows)];
    let (at, zero, key_count) = (locate(k.block_number(), &grid), k.zero(F32), k.dim(&scores.columns));
    let (head, first_query) = (at[0], at[1] * scoring.rows);

    let (queries, keys, values) =
        (Operand::left(scores, head), Operand::right(scores, head), Operand::right(mix, head));
    let queries = Feed::new(&scoring, &queries, Room::new(k, &scoring, &queries, scoring.rows), first_query);
    let values = Feed::new(&mixing, &values, Room::new(k, &mixing, &values, mixing.columns), k.int(0));
    let (key_room, pitch) = (Room::new(k, &scoring, &keys, scoring.columns), scoring.engine.pitch(scoring.rows));
    let weights = k.scratch(F32, scoring.columns * pitch);
    // A NaN stays out of the sums if it is to count as 0. The total still shows it.
    let guarded = |weight: Val<'k>| if *zeroes_nan { weight.unless(weight.is_nan(), 0) } else { weight };

    // From a finite peak, a strip that is all masked gets weights of 0 rather than NaN.
    let initial = [vec![zero.like(f64::from(f32::MIN)); QUERIES], vec![zero; QUERIES], mixing.zeros(k, F32)].concat();
    let per_query = (initial.len() - 2 * QUERIES) / QUERIES;
    let state = k.fold(k.int(0)..key_count, k.int(scoring.columns), &initial, |first_key, state| {
        let (keys, features) = (Feed::new(&scoring, &keys, key_room, first_key), k.int(0)..k.dim(&scores.steps()));
        let products = stream(&scoring, &[&queries, &keys], features, &scoring.zeros(k, F32), |_, side, sums| {
            scoring.accumulate(queries.strip(side), keys.strip(side), sums)
        });
        let (mut peaks, mut totals, mut sums) = (vec![], vec![], vec![]);
        for (query, [row, column, products]) in scoring.pieces(&products).into_iter().enumerate() {
            let logit =
                |lane| logit(attention, [head, first_query + row, first_key + column + lane], products.lane(lane));
            let logits = (0..VECTOR).map(logit).collect_vec();
            let peak = across_warp(logits.iter().copied().fold(state[query], greater), ROW, greater);
            let kept = guarded(decay(state[query] - peak));
            let mut total = state[QUERIES + query] * kept;
            for (lane, logit) in logits.into_iter().enumerate() {
                let weight = decay(logit - peak);
                weights.store((column + lane) * pitch + row, Lanes::ONE, guarded(weight));
                total = total + weight;
            }
            peaks.push(peak);
            totals.push(total);
            sums.extend(state[2 * QUERIES + query * per_query..][..per_query].iter().map(|&sum| sum * kept));
        }
        let strip = first_key..(first_key + scoring.columns).min(key_count);
        let sums = stream(&mixing, &[&values], strip, &sums, |done, side, sums| {
            mixing.accumulate(Strip { memory: weights, start: done * pitch, pitch }, values.strip(side), sums)
        });
        [peaks, totals, sums].concat()
    });

    let mut results = vec![];
    for (&total, sums) in state[QUERIES..].iter().zip(state[2 * QUERIES..].chunks(per_query)) {
        let total = across_warp(total, ROW, |a, b| a + b);
        let factor = (zero.like(1.0) / total).unless(if *zeroes_nan { !total.gt(0) } else { key_count.eq(0) }, 0);
        results.extend(sums.iter().map(|&sum| sum * factor));
    }
    mixing.finish(stage, mix, [head, first_query, k.int(0)], &results);
    Grid { blocks: Dim::product(&grid), threads: scoring.threads }
}

/// The logit of a head, query and key. Places past the last query or key get no weight.
fn logit<'k>(Attention { scores, logits, .. }: &Attention, at: [Val<'k>; 3], score: Val<'k>) -> Val<'k> {
    let k = score.k;
    let exists = at[1].lt(k.dim(&scores.row_count())) & at[2].lt(k.dim(&scores.columns));
    let evaluate = || vec![result_point(scores, &logits.shape, at, 1).finish(logits, score)];
    k.choose(exists, evaluate, || vec![score.like(f64::NEG_INFINITY)])[0]
}
