//! Turns the left operand of a block product into codes. [`Coding::steps`] describes what it stores.

use rulec_ir::DType::{F32, I8, I16, I32};
use rulec_ir::Dim;

use crate::fuse::{Coding, Stage, div_ceil};
use crate::kernel::{Builder, Lanes, Point, Val, coordinates, fold_lanes};

/// Every block is a multiple of this, which is a multiple of the codes in a word of weights.
const LANES: usize = 16;
const TASK_ELEMENTS: usize = 2048;
/// As in `in_blocks` of `stdlib/core.rules`.
const LEAST_PEAK: f64 = 1e-30;
const GREATEST_CODE: f64 = 127.0;
/// Adding this rounds to even, and leaves the integer in the low bits of the sum.
const ROUNDER: f64 = 1.5 * (1 << 23) as f64;

pub fn encode(k: &Builder, stage: &Stage, coding: Coding) -> Dim {
    let (shape, per_task) = (&stage.formula.shape, TASK_ELEMENTS.div_ceil(coding.size));
    let grid = [shape[0].clone(), div_ceil(&shape[1], per_task)];
    k.for_tasks(|task| {
        let at = coordinates(task, &grid);
        let blocks = at[1] * per_task..(at[1] * per_task + per_task).min(k.dim(&shape[1]));
        k.for_each(blocks, |block| encode_block(stage, coding, [at[0], block]));
    });
    Dim::product(&grid)
}

fn encode_block<'k>(Stage { formula, target, .. }: &Stage, coding: Coding, at: [Val<'k>; 2]) {
    let (k, lanes) = (at[0].k, Lanes::all(LANES));
    let numbers = k.scratch(F32, coding.size);
    let over_block = |initial: Val<'k>, step: &dyn Fn(Val<'k>, Val<'k>) -> Val<'k>| {
        let all = k.int(0)..k.int(coding.size);
        k.fold(all, k.int(LANES), &[initial.splat(LANES)], |place, state| vec![step(place, state[0])])[0]
    };
    // Magnitudes are in the order of their bits, in which a NaN is the greatest.
    let peaks = over_block(k.number(F32, LEAST_PEAK).bitcast(I32), &|place, peaks| {
        let value = Point::in_row(&at, place, lanes).evaluate(formula);
        numbers.store(place, lanes, value);
        peaks.max(value.bitcast(I32) & i32::MAX)
    });
    let peak = fold_lanes(peaks, |a, b| a.max(b)).bitcast(F32);

    let array = |dtype| k.array(target.buffer, dtype, &Dim::ZERO);
    let (record, factor) = (Point::scalar(k, &at).index(&target.at), peak.like(GREATEST_CODE) / peak);
    let sums = over_block(k.zero(I32), &|place, sums| {
        let codes = (numbers.load(place, lanes) * factor + ROUNDER).bitcast(I32) - peak.like(ROUNDER).bitcast(I32);
        let narrow = codes.convert(if coding.parts() == 4 { I8 } else { I16 });
        let in_steps = narrow.shuffle(narrow, (0..LANES).map(|lane| source_of(lane, coding)));
        array(narrow.ty.dtype).store(record * coding.parts() + place, lanes, in_steps);
        sums + codes
    });
    // A block that holds an infinity has no codes.
    let scale = (peak / GREATEST_CODE).unless(peak.eq(f64::INFINITY), f64::NAN);
    array(F32).store(record + coding.steps(), Lanes::ONE, scale);
    array(I32).store(record + coding.steps() + 1, Lanes::ONE, fold_lanes(sums, |a, b| a + b) * -coding.middle());
}

/// The place in a block of the code that is stored at `place`.
fn source_of(place: usize, coding: Coding) -> usize {
    let (word, within) = (place / coding.word_codes(), place % coding.word_codes());
    let (step, part) = (within / coding.parts(), within % coding.parts());
    word * coding.word_codes() + part * coding.word_steps() + step
}
