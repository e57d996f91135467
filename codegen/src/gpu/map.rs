//! Maps and guards. Neighbouring threads take neighbouring elements.

use rulec_ir::Dim;

use super::index::{lanes_for, locate, vector_for};
use super::site::{Grid, Site};
use super::team::{THREADS, for_jobs};
use crate::fuse::{Formula, Fusion, Stage, div_ceil};
use crate::kernel::{Array, Lanes, Point, Val};
use crate::plan::Guard;

/// The least that a GPU reads or writes of its memory.
const SECTOR_BYTES: usize = 32;

pub fn map<'k>(site: &Site<'k>, stage: &Stage) -> Grid {
    let stage = stage.in_target_order(stage.formula.shape.len());
    let stage = stage.remap(&stage.merged_axes(0..stage.formula.shape.len()).into_iter().collect());
    let (k, shape, count) = (site.k, &stage.formula.shape, stage.formula.count());
    let compute = |at: &[Val<'k>], lanes: usize| {
        let point = Point::new(k, &[at], shape.len() - 1, Lanes::all(lanes));
        point.store(&stage.target, point.evaluate(&stage.formula));
    };
    let vector = vector_for(stage.formula.views().chain([&stage.target]));
    let lanes = lanes_for(Some(&stage.target), shape, shape.len() - 1, vector);
    if let Some((axis, band)) = read_across(&stage.formula, site.fusion) {
        return in_bands(site, shape, (axis, band), lanes, compute);
    }
    if lanes == vector || shape.len() > 1 || !stage.target.at.is_aligned(0, vector) || count.surely_le(&THREADS.into())
    {
        return for_jobs(site, &div_ceil(&count, lanes), |job| compute(&locate(job * lanes, shape), lanes));
    }
    // A single line of any length is whole vectors but for its end.
    for_jobs(site, &div_ceil(&count, vector), |job| {
        let (first, end) = (job * vector, k.dim(&count));
        let is_short = (end - first).lt(vector);
        k.when(!is_short, || compute(&[first], vector));
        k.when(is_short, || k.for_each(first..end, |position| compute(&[position], 1)));
    })
}

/// For a transposition, the axis along which the source lies side by side, and how much of it is worth taking at once.
fn read_across(formula: &Formula, fusion: &Fusion) -> Option<(usize, usize)> {
    let (rank, source) = (formula.shape.len(), formula.main_view(0..formula.shape.len())?);
    let axis = source.at.strides[..rank - 1].iter().position(|stride| *stride == Dim::ONE)?;
    let band = (SECTOR_BYTES / source.dtype.size()).min(16);
    let is_spread = fusion.expected(&source.at.strides[rank - 1]).unsigned_abs() >= band as u64;
    (is_spread && fusion.expected(&formula.shape[axis]) >= band as i64).then_some((axis, band))
}

/// Has `band` neighbouring threads go along `axis`, so that a warp both reads and writes whole sectors.
fn in_bands<'k>(
    site: &Site<'k>,
    shape: &[Dim],
    (axis, band): (usize, usize),
    lanes: usize,
    compute: impl FnOnce(&[Val<'k>], usize),
) -> Grid {
    let (mut bands, last) = (shape.to_vec(), shape.len() - 1);
    (bands[axis], bands[last]) = (div_ceil(&shape[axis], band), div_ceil(&shape[last], lanes));
    for_jobs(site, &(&Dim::product(&bands) * &band.into()), |job| {
        let (rest, within) = job.div_rem(band);
        let mut at = locate(rest, &bands);
        (at[axis], at[last]) = (at[axis] * band + within, at[last] * lanes);
        site.k.when(at[axis].lt(site.k.dim(&shape[axis])), || compute(&at, lanes));
    })
}

/// If a guard's formula has a value at fault, sets the flag that all guards share, and leaves one such in its `own`.
pub fn check<'k>(site: &Site<'k>, faults: &Formula, [shared, own]: [Array<'k>; 2]) -> Grid {
    let k = site.k;
    for_jobs(site, &faults.count(), |job| {
        let flag = Point::scalar(k, &locate(job, &faults.shape)).evaluate(faults) ^ k.dim(&Guard::PASSED.into());
        k.when(!flag.eq(0), || {
            shared.store(k.int(0), Lanes::ONE, k.int(1));
            own.store(k.int(0), Lanes::ONE, flag);
        });
    })
}
