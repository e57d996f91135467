//! `core.places` and `core.suppress`, in which each choice depends on those before it.
//!
//! Suppression visits the boxes of a line from the best down, and seldom gets far, so it does not sort them. Each has a
//! *key*, which is its rank above its position, and the greatest key that is left in each group of 64 is kept:
//!
//! ```text
//! keys     3 9 1 | 7 2 8 | 5 4     the best is 9
//! maxima   9       8       5       only its group is searched again, which leaves 3, 8 and 5
//! ```

use rulec_ir::DType::{Bool, F32, I64};
use rulec_ir::{Dim, Fold};

use super::scheduler::Scheduler;
use crate::fuse::{Stage, Suppression, div_ceil};
use crate::kernel::{Array, Builder, Lanes, Point, Val, combine, coordinates, fold_lanes};

const GROUP: usize = 64;
const POSITION_BITS: usize = 31;
const LAST_POSITION: usize = (1 << POSITION_BITS) - 1;

/// The least and the greatest coordinate along one axis, and then along the other.
type Sides<'k> = [Val<'k>; 4];

pub fn places(k: &Builder, stage: &Stage, count: &Dim) -> Dim {
    let (length, count) = (k.dim(&stage.formula.shape[0]), k.dim(count));
    k.for_tasks(|_| {
        let found = k.fold(k.int(0)..length, k.int(1), &[k.int(0)], |place, found| {
            // The next place is written over one that is not chosen, so that no branch depends on the flags.
            k.when(found[0].lt(count), || Point::scalar(k, found).store(&stage.target, place));
            vec![found[0] + Point::scalar(k, &[place]).evaluate(&stage.formula).convert(I64)]
        });
        k.for_each(found[0]..count, |rest| Point::scalar(k, &[rest]).store(&stage.target, k.int(0)));
    });
    Dim::ONE
}

/// The boxes of one image and class.
struct Line<'k, 'a> {
    k: &'k Builder,
    stage: &'a Stage,
    boxes: &'a Suppression,
    /// Of f32.
    lanes: usize,
    at: Vec<Val<'k>>,
    groups: Dim,
    /// Each with where this line's part starts. `kept` has a run of `most` for each side.
    maxima: (Array<'k>, Val<'k>),
    kept: (Array<'k>, Val<'k>),
}

impl Scheduler<'_> {
    pub(super) fn suppress(&mut self, k: &Builder, stage: &Stage, boxes: &Suppression) -> Dim {
        let (lines, groups) = (&stage.formula.shape[..2], div_ceil(&stage.formula.shape[2], GROUP));
        let rooms = [(I64, groups.clone()), (F32, &boxes.most * &4usize.into())];
        let rooms = rooms.map(|(dtype, each)| (self.temporary(dtype, &(&Dim::product(lines) * &each)), each));
        let lanes = self.target.lanes(F32);
        k.for_tasks(|task| {
            let [maxima, kept] =
                rooms.map(|(view, each)| (k.array(view.buffer, view.dtype, &Dim::ZERO), task * k.dim(&each)));
            Line { k, stage, boxes, lanes, at: coordinates(task, lines), groups, maxima, kept }.choose_boxes();
        });
        Dim::product(lines)
    }
}

impl<'k> Line<'k, '_> {
    fn point(&self, last: Val<'k>) -> Point<'k> {
        Point::scalar(self.k, &[self.at[0], self.at[1], last])
    }

    fn choose_boxes(&self) {
        let (k, most) = (self.k, self.k.dim(&self.boxes.most));
        k.for_each(k.int(0)..k.dim(&self.groups), |group| self.search_group(group, None));
        // The state is how many boxes are kept, and whether to go on. A loop cannot be left, but can be skipped.
        let unless_done =
            |state: &[Val<'k>], work: &dyn Fn() -> Vec<Val<'k>>| k.choose(state[1], work, || state.to_vec());
        let state = k.fold(k.int(0)..k.dim(&self.groups), k.int(1), &[k.int(0), most.gt(0)], |_, state| {
            let visit = |_, state: &[Val<'k>]| unless_done(state, &|| self.visit_best(state[0], most));
            unless_done(state, &|| k.fold(k.int(0)..k.int(GROUP), k.int(1), state, visit))
        });
        k.for_each(state[0]..most, |slot| self.point(slot).store(&self.stage.target, !k.int(0)));
    }

    /// Records the greatest key of a group that is `below` the one that was visited last.
    fn search_group(&self, group: Val<'k>, below: Option<Val<'k>>) {
        let (k, length, lanes) = (self.k, &self.stage.formula.shape[2], self.lanes / 2);
        let places = group * GROUP..(group * GROUP + GROUP).min(k.dim(length));
        let greatest = k.fold_vectors(places, length, lanes, &[k.int(0).splat(lanes)], |place, lanes, greatest| {
            let rank = Point::in_row(&self.at, place, lanes).evaluate(&self.stage.formula).convert(I64);
            let key = (rank - i32::MIN) << POSITION_BITS | ((k.lane_numbers(lanes.count) + place) ^ LAST_POSITION);
            let key = below.map_or(key, |below| key.unless(!key.lt(below), 0));
            vec![lanes.fill(greatest[0].max(key), greatest[0])]
        });
        self.maxima.0.store(self.maxima.1 + group, Lanes::ONE, fold_lanes(greatest[0], |a, b| a.max(b)));
    }

    /// Keeps the best box that is left, unless it overlaps one of the `count` before it. Gives the next state.
    fn visit_best(&self, count: Val<'k>, most: Val<'k>) -> Vec<Val<'k>> {
        let (k, lanes, (maxima, first)) = (self.k, self.lanes / 2, self.maxima);
        let groups = k.int(0)..k.dim(&self.groups);
        let best = k.fold_vectors(groups, &self.groups, lanes, &[k.int(0).splat(lanes)], |group, lanes, best| {
            vec![lanes.fill(best[0].max(maxima.load(first + group, lanes)), best[0])]
        });
        let best = fold_lanes(best[0], |a, b| a.max(b));
        let take = || {
            let place = !best & LAST_POSITION;
            self.search_group(place.div_rem(GROUP).0, Some(best));
            let own = self.boxes.sides.each_ref().map(|side| self.point(place).evaluate(side));
            let is_kept = !self.overlaps_any(own, count, most);
            // A box that is not kept is written over by the next.
            for (side, value) in own.into_iter().enumerate() {
                self.kept.0.store(self.kept.1 + most * side + count, Lanes::ONE, value);
            }
            self.point(count).store(&self.stage.target, place);
            let count = count + is_kept.convert(I64);
            vec![count, count.lt(most)]
        };
        k.choose(best.gt(LAST_POSITION), take, || vec![count, k.bits(Bool, 0)])
    }

    fn overlaps_any(&self, own: Sides<'k>, count: Val<'k>, most: Val<'k>) -> Val<'k> {
        let (k, (kept, first)) = (self.k, self.kept);
        let threshold = self.point(k.int(0)).evaluate(&self.boxes.threshold);
        let none = k.bits(Bool, 0).splat(self.lanes);
        // As a size of 1 would, the count may leave part of a vector.
        let found = k.fold_vectors(k.int(0)..count, &Dim::ONE, self.lanes, &[none], |slot, lanes, found| {
            let others = [0usize, 1, 2, 3].map(|side| kept.load(first + most * side + slot, lanes));
            vec![lanes.fill(found[0] | overlap_share(own, others).gt(threshold), found[0])]
        });
        found[0].any()
    }
}

fn area(sides: Sides<'_>) -> Val<'_> {
    let [height, width] = [0, 2].map(|low| combine(Fold::Max, sides[low + 1] - sides[low], sides[low].like(0)));
    height * width
}

fn overlap_share<'k>(a: Sides<'k>, b: Sides<'k>) -> Val<'k> {
    let inner = |side: usize| combine([Fold::Max, Fold::Min][side % 2], a[side], b[side]);
    let shared = area([0, 1, 2, 3].map(inner));
    shared.gt(0).select(shared / (area(a) + area(b) - shared), shared.like(0))
}
