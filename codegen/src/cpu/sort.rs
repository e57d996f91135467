//! Argsort. A long line of narrow keys is sorted by their digits, and any other by merging. Both are stable.

use rulec_ir::DType::{F32, I32, I64, U32};
use rulec_ir::Dim;

use crate::fuse::{Stage, View};
use crate::kernel::{Builder, Lanes, Point, Val, coordinates};
use crate::plan::BufferId;

/// In a shorter line, going through every digit takes longer than merging.
const SHORTEST_BY_DIGITS: usize = 64;
const DIGIT_BITS: usize = 8;
/// While a line is sorted by digits, each word has a key in its high half and a position in this many bits.
const POSITION_BITS: usize = 32;

/// One line. Passes come in pairs, from `order` to `spare` and back, which leaves the result in the target.
struct Line<'k, 'a> {
    k: &'k Builder,
    stage: &'a Stage,
    descending: bool,
    spare: &'a View,
    at: Vec<Val<'k>>,
    length: Val<'k>,
}

pub fn argsort(k: &Builder, stage: &Stage, descending: bool, spare: BufferId) -> Dim {
    let (stage, lines, length) = &stage.in_lines();
    let spare = &View { buffer: spare, ..stage.target.clone() };
    k.for_tasks(|task| {
        let line = Line { k, stage, descending, spare, at: coordinates(task, lines), length: k.dim(length) };
        if stage.formula.dtype().bits() > 32 || length.surely_le(&SHORTEST_BY_DIGITS.into()) {
            return line.merge();
        }
        let has_digits = line.length.gt(SHORTEST_BY_DIGITS) & (line.length >> POSITION_BITS).eq(0);
        k.when(has_digits, || line.sort_by_digits());
        k.when(!has_digits, || line.merge());
    });
    Dim::product(lines)
}

/// A `u32` in the order of the keys, in which the zeros are equal and NaN is above infinity.
fn ordinal(key: Val<'_>) -> Val<'_> {
    let signed = match key.ty.dtype {
        F32 => {
            let size = (key.bitcast(I32) & i32::MAX).min(f32::INFINITY.to_bits() as i32 + 1);
            size.unless(key.lt(0.0), -size)
        }
        dtype if dtype.is_signed_int() => key.convert(I32),
        _ => return key.convert(U32),
    };
    (signed ^ i32::MIN).convert(U32)
}

impl<'k> Line<'k, '_> {
    fn point(&self, position: Val<'k>) -> Point<'k> {
        Point::scalar(self.k, &[&self.at[..], &[position]].concat())
    }

    fn key(&self, position: Val<'k>) -> Val<'k> {
        self.point(position).evaluate(&self.stage.formula)
    }

    fn for_positions(&self, body: impl FnOnce(Val<'k>)) {
        self.k.for_each(self.k.int(0)..self.length, body);
    }

    fn merge(&self) {
        let (k, length, order) = (self.k, self.length, &self.stage.target);
        let precedes = |a: Val<'k>, b: Val<'k>| {
            let [a, b] = if self.descending { [b, a] } else { [a, b] }.map(|position| self.key(position));
            a.lt(b) | (b.is_nan() & !a.is_nan())
        };
        // Merges each pair of sorted runs of `width` positions.
        let pass = |from: &View, to: &View, width: Val<'k>| {
            k.for_steps(k.int(0)..length, width * 2, |start| {
                let (middle, end) = ((start + width).min(length), (start + width * 2).min(length));
                k.fold(start..end, k.int(1), &[start, middle], |position, heads| {
                    let (left, right) = (heads[0], heads[1]);
                    let [first, second] = [left, right].map(|head| self.point(head.min(end - 1)).load(from));
                    let take_right = right.lt(end) & (left.eq(middle) | precedes(second, first));
                    self.point(position).store(to, take_right.select(second, first));
                    vec![(left + 1).unless(take_right, left), right.unless(take_right, right + 1)]
                });
            });
        };
        self.for_positions(|position| self.point(position).store(order, position));
        k.for_steps(k.int(0)..k.int(62), k.int(2), |doublings| {
            let width = k.int(1) << doublings;
            k.when(width.lt(length), || {
                pass(order, self.spare, width);
                pass(self.spare, order, width * 2);
            });
        });
    }

    /// A radix sort, from the lowest digit up.
    fn sort_by_digits(&self) {
        let (k, order, digits) = (self.k, &self.stage.target, 1usize << DIGIT_BITS);
        // How many words have each digit, and then where the next of them goes.
        let places = k.scratch(I64, digits);
        let take_place = |word: Val<'k>, shift: Val<'k>| {
            let digit = (word >> shift) & (digits - 1);
            let place = places.get(digit);
            places.store(digit, Lanes::ONE, place + 1);
            place
        };
        let pass = |from: &View, to: &View, shift: Val<'k>| {
            k.for_each(k.int(0)..k.int(digits), |digit| places.store(digit, Lanes::ONE, k.int(0)));
            self.for_positions(|position| _ = take_place(self.point(position).load(from), shift));
            k.fold(k.int(0)..k.int(digits), k.int(1), &[k.int(0)], |digit, before| {
                let count = places.get(digit);
                places.store(digit, Lanes::ONE, before[0]);
                vec![before[0] + count]
            });
            self.for_positions(|position| {
                let word = self.point(position).load(from);
                self.point(take_place(word, shift)).store(to, word);
            });
        };
        self.for_positions(|position| {
            let rank = if self.descending { !ordinal(self.key(position)) } else { ordinal(self.key(position)) };
            self.point(position).store(order, rank.convert(I64) << POSITION_BITS | position);
        });
        k.for_steps(k.int(POSITION_BITS)..k.int(64), k.int(2 * DIGIT_BITS), |shift| {
            pass(order, self.spare, shift);
            pass(self.spare, order, shift + DIGIT_BITS);
        });
        self.for_positions(|position| {
            let point = self.point(position);
            point.store(order, point.load(order) & ((1usize << POSITION_BITS) - 1));
        });
    }
}
