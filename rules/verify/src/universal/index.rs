//! Indices of any rank.
//!
//! An index is an endless list of positions that ends at the last axis. A tensor ignores those beyond its rank, and
//! those on its axes of size 1. So an operand that broadcasts is read at the very index of the result, whatever the
//! ranks. An index is *valid* for a shape if it is in range on every other axis, and each function here makes a valid
//! index of an operand from one of the result.
//!
//! | term | index |
//! |---|---|
//! | `Index`, `Origin` | Any valid one; all zeros. |
//! | `Push[i, k]`, `Pop[i]`, `Top[i]` | With `k` as a new last position; without its last; that last position. |
//! | `Set[rank, axis, k, i]` | With `k` on an axis, counted from the start. |
//! | `Get[back, i]` | The position on an axis, counted from the end, where the last is 1. |
//! | `Permuted[p, i]` | Where `Transpose(x, perm = p)` reads `x`. |

use super::offsets::Line;
use super::term::{Head, Id, Terms};

/// An axis further from the end than this is not spelled out.
const MAX_BACK: i64 = 16;

impl Terms {
    pub fn pop(&mut self, index: Id) -> (Id, Id) {
        match self.parts(Head::Push, index) {
            Some([rest, last]) => (rest, last),
            None if self.head(index) == Head::Origin => (index, self.int(0)),
            None => (self.make(Head::Pop, &[index]), self.make(Head::Top, &[index])),
        }
    }

    /// Takes off the last `count` positions, and gives them in their order.
    pub fn pop_many(&mut self, mut index: Id, count: usize) -> (Id, Vec<Id>) {
        let mut positions = vec![0; count];
        for position in positions.iter_mut().rev() {
            (index, *position) = self.pop(index);
        }
        (index, positions)
    }

    pub fn push(&mut self, index: Id, positions: &[Id]) -> Id {
        positions.iter().fold(index, |rest, &last| match (self.parts(Head::Pop, rest), self.parts(Head::Top, last)) {
            (Some([whole]), Some([other])) if whole == other => whole,
            _ if self.head(rest) == Head::Origin && self.as_int(last) == Some(0) => rest,
            _ => self.make(Head::Push, &[rest, last]),
        })
    }

    /// How many positions there are from an axis to the end, if that is one number.
    fn back(&mut self, rank: Id, axis: Id) -> Option<usize> {
        self.distance(rank, axis).filter(|back| (1..=MAX_BACK).contains(back)).map(|back| back as usize)
    }

    pub fn get(&mut self, rank: Id, axis: Id, index: Id) -> Id {
        if let Some(back) = self.back(rank, axis) {
            return self.pop_many(index, back).1[0];
        }
        let back = self.subtract(rank, axis);
        if let Some([own_rank, own, position, _]) = self.parts(Head::Set, index)
            && self.subtract(own_rank, own) == back
        {
            return position;
        }
        if let Some([order, inner]) = self.parts(Head::Permuted, index) {
            let length = self.len(order);
            let axis = self.subtract(length, back);
            let is_inside = self.is_natural(axis) && self.bounds(back).0 > 0;
            if is_inside || self.same(length, rank) {
                let inverse = self.make(Head::Inverse, &[order]);
                let axis = self.at(inverse, axis);
                return self.get(length, axis, inner);
            }
        }
        self.make(Head::Get, &[back, index])
    }

    pub fn set(&mut self, rank: Id, axis: Id, position: Id, mut index: Id) -> Id {
        if let Some(back) = self.back(rank, axis) {
            let (rest, mut positions) = self.pop_many(index, back);
            positions[0] = position;
            return self.push(rest, &positions);
        }
        if let Some([own_rank, own, _, inner]) = self.parts(Head::Set, index)
            && self.same(own_rank, rank)
            && self.same(own, axis)
        {
            index = inner;
        }
        self.make(Head::Set, &[rank, axis, position, index])
    }

    fn has_length(&mut self, list: Id, length: Id) -> bool {
        let own = self.len(list);
        self.same(own, length)
    }

    /// `order` is a permutation.
    pub fn permute(&mut self, order: Id, index: Id) -> Id {
        let rank = self.len(order);
        if let Some(places) = self.moves_last_axes(order) {
            let (rest, positions) = self.pop_many(index, places.len());
            let mut moved = positions.clone();
            places.into_iter().zip(positions).for_each(|(place, position)| moved[place] = position);
            return self.push(rest, &moved);
        }
        if let Some([own_rank, axis, position, inner]) = self.parts(Head::Set, index)
            && self.same(own_rank, rank)
        {
            let (axis, inner) = (self.at(order, axis), self.permute(order, inner));
            return self.set(rank, axis, position, inner);
        }
        if let Some([first, inner]) = self.parts(Head::Permuted, index)
            && self.has_length(first, rank)
        {
            if self.are_inverses(order, first) {
                return inner;
            }
            let both = self.make(Head::Pick, &[order, first]);
            return self.permute(both, inner);
        }
        self.make(Head::Permuted, &[order, index])
    }

    /// For a permutation that keeps all but some last axes in place: what it makes of those.
    fn moves_last_axes(&mut self, order: Id) -> Option<Vec<usize>> {
        let ((front, last), zero) = (self.trailing(order), self.int(0));
        let front = self.list(&front);
        let kept = self.len(front);
        (self.make(Head::Range, &[zero, kept]) == front).then_some(())?;
        let places = last.iter().map(|&axis| usize::try_from(self.distance(axis, kept)?).ok());
        places.collect::<Option<Vec<_>>>().filter(|places| (0..places.len()).all(|place| places.contains(&place)))
    }

    /// The index with zeros wherever a tensor of this shape is known to ignore it.
    pub fn trim(&mut self, shape: Id, index: Id) -> Id {
        let ((_, last), origin, [zero, one]) =
            (self.trailing(shape), self.atom(Head::Origin), [0, 1].map(|n| self.int(n)));
        let (size, rank) = (self.make(Head::Product, &[shape]), self.len(shape));
        if let Some(Line { rank, axis }) = self.line(shape).filter(|_| size != one) {
            let position = self.get(rank, axis, index);
            return self.set(rank, axis, position, origin);
        }
        let depth = match self.as_int(rank) {
            _ if size == one => return origin,
            // The sizes before the last multiply to 1, since there is an element to read.
            _ if last.last() == Some(&size) => Some(1),
            rank => rank.filter(|rank| (0..=MAX_BACK).contains(rank)).map(|rank| rank as usize),
        };
        let (rest, mut positions) = self.pop_many(index, depth.unwrap_or(last.len()));
        let known = positions.iter_mut().rev().zip(last.iter().rev());
        known.filter(|(_, size)| **size == one).for_each(|(position, _)| *position = zero);
        self.push(if depth.is_some() { origin } else { rest }, &positions)
    }
}
