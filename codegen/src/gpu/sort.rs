//! Argsort, as a merge sort in which a block takes a line, and each element finds its own place.

use rulec_ir::Dim;

use super::team::Formation;
use super::{Grid, locate};
use crate::fuse::{Stage, View};
use crate::kernel::{Builder, Lanes, Point, Val};
use crate::plan::BufferId;

pub fn argsort<'k>(k: &'k Builder, stage: &Stage, descending: bool, spare: BufferId) -> Grid {
    let (stage, split) = stage.merged_around(stage.formula.shape.len() - 1);
    let (lines, size) = (&stage.formula.shape[..split], &stage.formula.shape[split]);
    let (order, spare) = (&stage.target, &View { buffer: spare, ..stage.target.clone() });
    Formation::BLOCK.share(k, &Dim::product(lines), |team| {
        let (line, length) = (locate(team.job, lines), k.dim(size));
        let at = |position: Val<'k>| Point::in_row(&line, position, Lanes::ONE);
        let less = |a: Val<'k>, b: Val<'k>| a.lt(b) | (b.is_nan() & !a.is_nan());
        // Equal keys go by their positions, so no two elements tie.
        let precedes = |a: Val<'k>, b: Val<'k>| {
            let [x, y] = if descending { [b, a] } else { [a, b] }.map(|position| at(position).evaluate(&stage.formula));
            less(x, y) | (a.lt(b) & !less(y, x))
        };
        // Merges each pair of sorted runs of `2^level` positions, by a binary search of the other run.
        let pass = |from: &View, to: &View, level: Val<'k>| {
            k.barrier();
            team.for_each(size, 1, |place| {
                let (own, width) = (at(place).load(from), k.int(1) << level);
                let other = (place & -width) ^ width;
                let count = (length - other).min(width);
                let before = k.fold(k.int(0)..level + 1, k.int(1), &[k.int(0)], |halvings, before| {
                    let more = before[0] + (width >> halvings);
                    let probe = || vec![before[0].unless(precedes(at(other + more - 1).load(from), own), more)];
                    k.choose(!more.gt(count), probe, || before.to_vec())
                });
                at((place & !width) + before[0]).store(to, own);
            });
        };
        team.for_each(size, 1, |place| at(place).store(order, place));
        // Passes come in pairs, which leaves the result in the target.
        k.for_steps(k.int(0)..k.int(62), k.int(2), |level| {
            k.when((k.int(1) << level).lt(length), || {
                pass(order, spare, level);
                pass(spare, order, level + 1);
            });
        });
    })
}
