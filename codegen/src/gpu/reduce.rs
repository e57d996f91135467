//! Reductions. A team takes each result, or each vector of results, and a long one is split among blocks.

use rulec_ir::{Dim, Fold};

use super::index::{lanes_for, locate, vector_for};
use super::site::{Grid, Site, least_blocks};
use super::team::Formation;
use crate::fuse::{Fusion, Kind, Stage, div_ceil, identity_bits};
use crate::kernel::{Lanes, Point, Val, combine, fold_lanes, sum_dtype};

/// A reduction of up to this many terms is left to one thread, or up to the second if it is over several axes.
pub const FEW_TERMS: i64 = 32;
const WINDOW: i64 = 128;
/// So is one with this many results, which keep a GPU busy by themselves.
const MANY_RESULTS: i64 = 1 << 17;

/// A guess at a symbol is not enough to go by.
pub fn are_many(results: &Dim, fusion: &Fusion) -> bool {
    Dim::from(MANY_RESULTS).surely_le(&fusion.as_typical(results))
}

pub fn reduce<'k>(site: &Site<'k>, stage: &Stage) -> Grid {
    let Kind::Reduce { fold, axes, .. } = stage.kind else { unreachable!("the stage is a reduction") };
    let (k, rank) = (site.k, stage.formula.shape.len() - axes);
    let least = least_blocks(stage);
    let (stage, split) = stage.in_target_order(rank).merged_around(rank);
    let Stage { kind: Kind::Reduce { finish, .. }, formula, target, .. } = &stage else { unreachable!("it still is") };
    let (shape, last, main) = (&formula.shape, formula.shape.len() - 1, formula.main_view(0..formula.shape.len()));
    let (kept, reduced) = shape.split_at(split);
    let (results, terms) = (Dim::product(kept), Dim::product(reduced));
    let is_dense = |axis: usize| main.is_none_or(|view| view.at.strides[axis] == Dim::ONE);
    let is_short = terms.as_int().is_some_and(|terms| terms <= if reduced.len() > 1 { WINDOW } else { FEW_TERMS });
    let in_rows = (is_dense(last) && !(is_short && reduced.len() > 1)) || results == Dim::ONE;

    let axis = if in_rows { last } else { split - 1 };
    let lanes = lanes_for(main, shape, axis, vector_for(formula.views()));
    let (job_lanes, step_lanes) = if in_rows { (1, lanes) } else { (lanes, 1) };
    let (jobs, steps) = (div_ceil(&results, job_lanes), div_ceil(&terms, step_lanes));
    let formation = match in_rows {
        true if results == Dim::ONE && terms.as_int().is_none() => Formation::BLOCK,
        true => Formation::along(&steps, site.fusion),
        false if is_short || are_many(&results, site.fusion) => Formation::ALONE,
        false => Formation::across(lanes),
    };
    let wide = if fold == Fold::Sum { sum_dtype(formula.dtype(), &terms, formation.size) } else { formula.dtype() };
    let step = |a: Val<'k>, b: Val<'k>| combine(fold, a, b);
    let parts = if is_short { Dim::ONE } else { formation.parts(&jobs, &steps, &least) };
    formation.share(site, &jobs, [&parts, &least], |team| {
        let (at, identity) = (locate(team.job * job_lanes, kept), k.bits(wide, identity_bits(fold, wide)));
        let own = team.fold(&terms, step_lanes, identity.splat(lanes), |position, total| {
            Point::new(k, &[&at, &locate(position, reduced)], axis, Lanes::all(lanes)).accumulate(fold, formula, total)
        });
        team.conclude(if in_rows { fold_lanes(own, step) } else { own }, identity, step, |total| {
            let point = Point::new(k, &[&at], split - 1, Lanes::all(job_lanes));
            point.store(target, point.finish(finish, total.convert(formula.dtype())));
        });
    })
}
