//! Argsort, as a bottom-up merge sort of each line.

use rulec_ir::Dim;

use crate::fuse::{Stage, View};
use crate::kernel::{Builder, Point, Val, coordinates};
use crate::plan::BufferId;

pub fn argsort<'k>(k: &'k Builder, stage: &Stage, descending: bool, spare: BufferId) -> Dim {
    let (stage, lines, length) = &stage.in_lines();
    let length = k.dim(length);
    let (order, spare) = (&stage.target, &View { buffer: spare, ..stage.target.clone() });
    k.for_tasks(|task| {
        let line = coordinates(task, lines);
        let at = |position: Val<'k>| Point::scalar(k, &[&line[..], &[position]].concat());
        let precedes = |a: Val<'k>, b: Val<'k>| {
            let [a, b] = if descending { [b, a] } else { [a, b] }.map(|position| at(position).evaluate(&stage.formula));
            a.lt(b) | (b.is_nan() & !a.is_nan())
        };
        // Merges each pair of sorted runs of `width` positions.
        let pass = |from: &View, to: &View, width: Val<'k>| {
            k.for_steps(k.int(0)..length, width * 2, |start| {
                let (middle, end) = ((start + width).min(length), (start + width * 2).min(length));
                k.fold(start..end, k.int(1), &[start, middle], |position, heads| {
                    let (left, right) = (heads[0], heads[1]);
                    let [first, second] = [left, right].map(|head| at(head.min(end - 1)).load(from));
                    let take_right = right.lt(end) & (left.eq(middle) | precedes(second, first));
                    at(position).store(to, take_right.select(second, first));
                    vec![(left + 1).unless(take_right, left), right.unless(take_right, right + 1)]
                });
            });
        };
        k.for_each(k.int(0)..length, |position| at(position).store(order, position));
        // Passes come in pairs, which leaves the result in the target.
        k.for_steps(k.int(0)..k.int(62), k.int(2), |doublings| {
            let width = k.int(1) << doublings;
            k.when(width.lt(length), || {
                pass(order, spare, width);
                pass(spare, order, width * 2);
            });
        });
    });
    Dim::product(lines)
}
