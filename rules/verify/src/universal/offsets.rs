//! Reshapes, by way of an element's offset in row-major order.
//!
//! `Reshape(x, to)` at the index `i` is `x` at `unflat(from, flat(to, i))`. Both take a shape apart from its end, so
//! sizes that the two shapes share drop out. From `[G, M, N]` to `[Y.., M, N]`, at `[y.., m, n]`:
//!
//! ```text
//! flat      Digit[Digit[Flat[Y, y], M, m], N, n]
//! unflat    [Offset[G, Flat[Y, y]], m, n]
//! ```
//!
//! | term | number |
//! |---|---|
//! | `Digit[o, size, k]` | `o * size + k`, where `k` counts as 0 if `size` is 1. |
//! | `Quotient[o, size]`, `Remainder[o, size]` | Its two parts. |
//! | `Offset[size, o]` | `o`, as a position on an axis of that size. |
//! | `Flat[shape, i]`, `Unflat[shape, o]` | For sizes that are not in view. The second is an index. |
//!
//! An element is being read, so no size here is 0.

use super::term::{Head, Id, Step, Terms};

/// The most sizes that are brought into view.
const MAX_SPELLED: i64 = 6;

/// A shape whose sizes are all 1, except perhaps on one axis.
pub struct Line {
    pub rank: Id,
    pub axis: Id,
}

impl Terms {
    /// Brings into view the sizes of each reshape that something is known of: all, or the last few.
    pub fn spell_out_reshapes(&mut self) -> Step {
        for shape in self.reshapes.concat() {
            let rank = self.len(shape);
            let mut is_named = |count: &i64| {
                let (shape, back, is_there) = (self.simplify(shape), self.int(-count), self.at_least(rank, *count));
                let size = self.store(Head::At, vec![shape, back]);
                self.as_int(rank) == Some(*count) || self.rewrites.contains_key(&size) && self.holds(is_there)
            };
            if let Some(count) = (1..=MAX_SPELLED).rev().find(&mut is_named).filter(|_| !self.is_own(shape)) {
                self.split_back(shape, count as usize)?;
            }
        }
        Ok(())
    }

    /// The index in `from` that lies as far along as `index` does in `to`. The two have as many elements.
    pub fn reshape(&mut self, from: Id, to: Id, index: Id) -> Id {
        if self.ends_with(from, to) || self.ends_with(to, from) {
            return index;
        }
        let offset = self.flat(to, index);
        self.unflat(from, offset)
    }

    /// If so, and both have the same number of elements and some, the sizes before that end are all 1.
    fn ends_with(&mut self, shape: Id, end: Id) -> bool {
        self.parts(Head::Skip, end).is_some_and(|[whole, _]| self.same(whole, shape))
            || self.entries(shape).ends_with(&self.entries(end))
    }

    /// All but the last size, and that, if it is in view.
    fn last_size(&mut self, shape: Id) -> Option<(Id, Id)> {
        let mut entries = self.entries(shape);
        let last = entries.pop().filter(|&last| self.is_item(last))?;
        Some((self.list(&entries), last))
    }

    fn is_single(&mut self, shape: Id) -> bool {
        let entries = self.entries(shape);
        self.have_same_product(&entries, &[])
    }

    fn flat(&mut self, shape: Id, index: Id) -> Id {
        let zero = self.int(0);
        if self.is_single(shape) {
            return zero;
        }
        if let Some(Line { rank, axis }) = self.line(shape) {
            let (size, position) = (self.make(Head::Product, &[shape]), self.get(rank, axis, index));
            return self.digit(zero, size, position);
        }
        if let Some((front, size)) = self.last_size(shape) {
            let (rest, position) = self.pop(index);
            let outer = self.flat(front, rest);
            return self.digit(outer, size, position);
        }
        match self.parts(Head::Unflat, index) {
            Some([own, offset]) if self.same(own, shape) => offset,
            _ => self.make(Head::Flat, &[shape, index]),
        }
    }

    fn digit(&mut self, outer: Id, size: Id, position: Id) -> Id {
        let is_first = self.as_int(outer) == Some(0);
        if self.as_int(size) == Some(1) || is_first && self.as_int(position) == Some(0) {
            return outer;
        }
        match (self.parts(Head::Offset, position), self.parts(Head::Remainder, position)) {
            (Some([own, offset]), _) if is_first && self.same(own, size) => offset,
            (_, Some([offset, own])) if self.same(own, size) && self.quotient(offset, size) == outer => offset,
            _ => self.make(Head::Digit, &[outer, size, position]),
        }
    }

    fn unflat(&mut self, shape: Id, offset: Id) -> Id {
        let origin = self.atom(Head::Origin);
        if self.as_int(offset) == Some(0) || self.is_single(shape) {
            return origin;
        }
        if let Some(Line { rank, axis }) = self.line(shape) {
            let size = self.make(Head::Product, &[shape]);
            let position = self.last_digit(offset, size).unwrap_or_else(|| self.make(Head::Offset, &[size, offset]));
            return self.set(rank, axis, position, origin);
        }
        let Some((front, size)) = self.last_size(shape) else {
            return match self.parts(Head::Flat, offset) {
                Some([own, index]) if self.same(own, shape) => index,
                _ => self.make(Head::Unflat, &[shape, offset]),
            };
        };
        let position = match self.last_digit(offset, size) {
            Some(position) => position,
            None if self.is_single(front) => self.make(Head::Offset, &[size, offset]),
            None => self.make(Head::Remainder, &[offset, size]),
        };
        let outer = self.quotient(offset, size);
        let rest = self.unflat(front, outer);
        self.push(rest, &[position])
    }

    /// The position on a last axis of this size, if the offset spells it out.
    fn last_digit(&mut self, offset: Id, size: Id) -> Option<Id> {
        if self.as_int(size) == Some(1) {
            return Some(self.int(0));
        }
        let [_, own, position] = self.parts(Head::Digit, offset)?;
        self.same(own, size).then_some(position)
    }

    /// Dividing by some sizes in turn takes off the last digits, if their sizes have the same product.
    fn quotient(&mut self, offset: Id, size: Id) -> Id {
        if self.as_int(size) == Some(1) {
            return offset;
        }
        let (mut rest, mut divisors, mut digits) = (offset, vec![size], vec![]);
        while let Some([inner, divisor]) = self.parts(Head::Quotient, rest) {
            rest = inner;
            divisors.push(divisor);
        }
        while let Some([outer, size, _]) = self.parts(Head::Digit, rest) {
            rest = outer;
            digits.push(size);
            if self.have_same_product(&divisors, &digits) {
                return outer;
            }
        }
        self.make(Head::Quotient, &[offset, size])
    }

    /// For a shape with ones that are not in view, or of which a condition has said that it is ones but for an axis.
    pub fn line(&mut self, shape: Id) -> Option<Line> {
        let entries = self.entries(shape);
        let mut others = (0..entries.len()).filter(|&at| !self.is_ones(entries[at]));
        if let (Some(at), None) = (others.next(), others.next())
            && self.is_item(entries[at])
            && entries.iter().any(|&entry| !self.is_item(entry))
        {
            let before = self.list(&entries[..at]);
            return Some(Line { rank: self.len(shape), axis: self.len(before) });
        }
        let mut said: Vec<(Id, Id)> = self.rewrites.iter().map(|(&key, &value)| (key, value)).collect();
        said.retain(|&(key, _)| self.head(key) == Head::Without);
        said.sort_unstable();
        said.into_iter().find_map(|(key, others)| {
            let [whole, axis] = *self.arguments(key) else { return None };
            let (sizes, others) = (self.entries(whole), self.entries(others));
            let is_line = sizes.ends_with(&entries) && others.iter().all(|&entry| self.is_ones(entry));
            is_line.then(|| Line { rank: self.len(whole), axis })
        })
    }
}
