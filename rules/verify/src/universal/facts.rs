//! What is known along one path through a rule. Everything here is true of every graph on which the rule fires by that
//! path, so a contradiction shows that there is no such graph.
//!
//! An equation is solved where it can be: `len(p) == len(q) + 1` replaces one length by the other from then on. What
//! cannot be solved is forgotten, which costs proofs and never makes one.
//!
//! This, `term.rs`, `laws.rs` and `lists.rs` are one recursion.

use super::laws::Linear;
use super::term::{Halt, Head, Id, Sort, Step, Terms};

const MAX_EQUATIONS: usize = 5000;
/// Stands for no bound. Sums of products of it and an `i64` still fit an `i128`.
const FAR: i128 = 1 << 56;

impl Terms {
    pub fn holds(&mut self, condition: Id) -> bool {
        self.decided(condition) == Some(true)
    }

    pub fn decided(&mut self, condition: Id) -> Option<bool> {
        let condition = self.simplify(condition);
        if let Some(&(_, value)) = self.facts.iter().find(|(fact, _)| *fact == condition) {
            return Some(value);
        }
        match (self.head(condition), &self.arguments(condition).to_vec()[..]) {
            (Head::Bool(value), _) => Some(value),
            (Head::Not, &[inner]) => self.decided(inner).map(|value| !value),
            (Head::NotNegative, &[value]) => match self.bounds(value) {
                (0.., _) => Some(true),
                (_, ..0) => Some(false),
                _ => None,
            },
            (Head::Equal, &[a, b]) if (self.sort(a), self.sort(b)) == (Sort::Int, Sort::Int) => {
                let difference = self.subtract(a, b);
                let (least, most) = self.bounds(difference);
                (least > 0 || most < 0).then_some(false)
            }
            _ => None,
        }
    }

    /// The least and the greatest value of an integer. Only their signs can be relied on if one is far off.
    pub(super) fn bounds(&self, value: Id) -> (i128, i128) {
        let sum = self.linear(value);
        let (mut least, mut most) = (Some(sum.constant), Some(sum.constant));
        for (&atom, &factor) in &sum.factors {
            let (low, high) = self.stated_bounds(&self.linear(atom));
            let floor = if matches!(self.head(atom), Head::Count(_)) { Some(1) } else { self.floor(atom) };
            let (low, high) = if factor > 0 { (low.max(floor), high) } else { (high, low.max(floor)) };
            let step = |so_far: Option<i128>, end: Option<i128>| so_far?.checked_add(end?.checked_mul(factor)?);
            (least, most) = (step(least, low), step(most, high));
        }
        let (low, high) = self.stated_bounds(&sum);
        (least.max(low).unwrap_or(-FAR), most.into_iter().chain(high).min().unwrap_or(FAR))
    }

    /// The bounds that single facts give.
    fn stated_bounds(&self, sum: &Linear) -> (Option<i128>, Option<i128>) {
        let (mut least, mut most) = (None, None::<i128>);
        for &(fact, _) in self.facts.iter().filter(|(fact, _)| self.head(*fact) == Head::NotNegative) {
            let known = self.linear(self.arguments(fact)[0]);
            let (above, below) = (sum.clone().plus(-1, &known), sum.clone().plus(1, &known));
            least = least.max(above.factors.is_empty().then_some(above.constant));
            most = most.into_iter().chain(below.factors.is_empty().then_some(below.constant)).min();
        }
        (least, most)
    }

    /// 0, for an integer that by its form is not negative.
    fn floor(&self, atom: Id) -> Option<i128> {
        let is_natural = match self.head(atom) {
            Head::Unknown { sort, .. } => sort == Sort::Natural,
            Head::Len | Head::Count(_) | Head::Stretched | Head::Wrapped | Head::Modulo | Head::Fewer | Head::Bits => {
                true
            }
            Head::At | Head::Product | Head::Least => self.is_natural(self.arguments(atom)[0]),
            _ => false,
        };
        is_natural.then_some(0)
    }

    /// Whether an integer, or each item of a list, is known not to be negative.
    pub fn is_natural(&self, id: Id) -> bool {
        match self.head(id) {
            Head::Unknown { sort: Sort::Naturals, .. } => true,
            Head::Inverse | Head::Broadcast | Head::Replaced | Head::Reduced | Head::AllWrapped => true,
            Head::ShapeOf(_) => true,
            Head::Sorted | Head::Without => self.is_natural(self.arguments(id)[0]),
            Head::List => self.arguments(id).iter().all(|&entry| self.is_natural(entry)),
            Head::Spread | Head::Range | Head::Repeat | Head::Pick | Head::Reverse | Head::Take | Head::Skip => {
                self.is_natural(self.arguments(id)[0])
            }
            _ => self.sort(id) == Sort::Int && self.bounds(id).0 >= 0,
        }
    }

    /// Learns that a condition has this value.
    pub fn assume(&mut self, condition: Id, value: bool) -> Step {
        let condition = self.simplify(condition);
        match self.decided(condition) {
            Some(known) => return if known == value { Ok(()) } else { Err(Halt::Dead) },
            None if self.frozen => return Err(Halt::Stuck),
            None => {}
        }
        match (self.head(condition), &self.arguments(condition).to_vec()[..], value) {
            (Head::Not, &[inner], _) => self.assume(inner, !value),
            (Head::NotNegative, &[number], false) => {
                let minus_one = self.int(-1);
                let opposite = self.subtract(minus_one, number);
                self.assume_at_least(opposite, 0)
            }
            (Head::NotNegative, &[number], true) => {
                let (is_zero, zero) = (self.bounds(number).1 == 0, self.int(0));
                self.record(condition, true);
                if is_zero { self.equate(number, zero) } else { Ok(()) }
            }
            (Head::Equal, &[a, b], true) => {
                self.equate(a, b)?;
                let condition = self.simplify(condition);
                self.record(condition, true);
                Ok(())
            }
            (Head::Equal, &[a, b], false) if (self.sort(a), self.sort(b)) == (Sort::Int, Sort::Int) => {
                self.record(condition, false);
                for (a, b) in [(a, b), (b, a)] {
                    let difference = self.subtract(a, b);
                    if self.bounds(difference).0 == 0 {
                        self.assume_at_least(difference, 1)?;
                    }
                }
                Ok(())
            }
            _ => {
                self.record(condition, value);
                Ok(())
            }
        }
    }

    pub fn assume_at_least(&mut self, value: Id, least: i64) -> Step {
        let condition = self.at_least(value, least);
        self.assume(condition, true)
    }

    fn record(&mut self, condition: Id, value: bool) {
        if !matches!(self.head(condition), Head::Bool(_)) {
            self.facts.push((condition, value));
            self.simplest.clear();
        }
    }

    /// Learns that two values are equal. Floats are left alone, since 0 equals -0.
    pub fn equate(&mut self, a: Id, b: Id) -> Step {
        let (a, b) = (self.simplify(a), self.simplify(b));
        if a == b {
            return Ok(());
        }
        self.equations += 1;
        self.spoilt |= self.equations > MAX_EQUATIONS;
        if self.frozen || self.spoilt {
            return Err(Halt::Stuck);
        }
        let equal = self.make(Head::Equal, &[a, b]);
        if self.decided(equal) == Some(false) {
            return Err(Halt::Dead);
        }
        match (self.sort(a), self.sort(b)) {
            (Sort::Int, Sort::Int) => self.equate_integers(a, b),
            (Sort::Ints, Sort::Ints) => self.equate_lists(a, b),
            (Sort::Word, Sort::Word) => self.replace_one(a, b, |head| matches!(head, Head::Unknown { .. })),
            _ => Ok(()),
        }
    }

    fn equate_integers(&mut self, a: Id, b: Id) -> Step {
        let zero = self.linear(a).plus(-1, &self.linear(b));
        let is_alone = |atom: Id| zero.factors.keys().all(|&other| other == atom || !self.contains(other, atom));
        let solvable = zero.factors.iter().filter(|(atom, factor)| factor.abs() == 1 && is_alone(**atom));
        let is_computed = |atom: Id| !matches!(self.head(atom), Head::Unknown { .. });
        let Some((&atom, &factor)) =
            solvable.max_by_key(|(atom, _)| (self.is_own(**atom), is_computed(**atom), **atom))
        else {
            return Ok(());
        };
        let value = self.of_linear(&self.linear(atom).plus(-factor, &zero));
        let least = if matches!(self.head(atom), Head::Count(_)) { Some(1) } else { self.floor(atom) };
        self.replace(atom, value)?;
        if let (Head::Product, Head::Int(1)) = (self.head(atom), self.head(value)) {
            self.learn_ones(self.arguments(atom)[0])?;
        }
        least.map_or(Ok(()), |least| self.assume_at_least(value, least as i64))
    }

    /// Sizes that multiply to 1 are all 1.
    fn learn_ones(&mut self, sizes: Id) -> Step {
        if !matches!(self.form(sizes), Head::Unknown { sort: Sort::Naturals, .. }) {
            return Ok(());
        }
        let (one, count) = (self.int(1), self.len(sizes));
        let ones = self.make(Head::Repeat, &[one, count]);
        self.equate(sizes, ones)
    }

    fn equate_lists(&mut self, a: Id, b: Id) -> Step {
        let lengths = [a, b].map(|list| self.len(list));
        self.equate(lengths[0], lengths[1])?;
        let (mut first, mut second) = (self.entries(a), self.entries(b));
        let mut pairs = vec![];
        for _ in 0..2 {
            while let (Some(&m), Some(&n)) = (first.last(), second.last())
                && (m == n || self.is_item(m) && self.is_item(n))
            {
                pairs.push((m, n));
                first.pop();
                second.pop();
            }
            first.reverse();
            second.reverse();
        }
        let [a, b] = [first, second].map(|middle| self.list(&middle));
        if pairs.is_empty() {
            return self.replace_one(a, b, |head| !matches!(head, Head::List | Head::Many(_)));
        }
        pairs.into_iter().try_for_each(|(m, n)| self.equate(m, n))?;
        self.equate(a, b)
    }

    /// Replaces one of two equal terms by the other: an unknown if it can, and else one whose head `may_go`.
    fn replace_one(&mut self, a: Id, b: Id, may_go: impl Fn(Head) -> bool) -> Step {
        let is_unknown = |id: Id| matches!(self.head(id), Head::Unknown { .. });
        let ways =
            [(a, b), (b, a)].into_iter().filter(|&(from, to)| may_go(self.head(from)) && !self.contains(to, from));
        // These have no laws, so what they equal says more.
        let is_bare = |id: Id| matches!(self.head(id), Head::Sorted | Head::Without);
        match ways.max_by_key(|&(from, _)| (is_unknown(from), is_bare(from), self.is_own(from), from)) {
            Some((from, to)) => self.replace(from, to),
            None => Ok(()),
        }
    }

    /// From now on `to` stands for `from`. All that was known of `from` is learnt again.
    pub fn replace(&mut self, from: Id, to: Id) -> Step {
        let is_stale = |this: &Self, id: Id| this.contains(id, from);
        let mut rewrites: Vec<(Id, Id)> = self.rewrites.iter().map(|(&key, &value)| (key, value)).collect();
        rewrites.retain(|&(key, value)| is_stale(self, key) || is_stale(self, value));
        rewrites.sort_unstable();
        rewrites.iter().for_each(|(key, _)| _ = self.rewrites.remove(key));
        let (stale, kept) = self.facts.iter().partition::<Vec<(Id, bool)>, _>(|(fact, _)| is_stale(self, *fact));
        self.facts = kept;
        self.rewrites.insert(from, to);
        self.simplest.clear();
        // Lengths come first, since the lists that have them are written in their terms.
        rewrites.sort_by_key(|&(key, _)| self.sort(key) != Sort::Int);
        for (key, value) in rewrites {
            let (key, value) = (self.simplify(key), self.simplify(value));
            match self.head(key) {
                Head::Splat | Head::Maybe => self.replace(key, value)?,
                _ => self.equate(key, value)?,
            }
        }
        stale.into_iter().try_for_each(|(fact, value)| self.assume(fact, value))
    }

    /// Two other sizes that are known to have broadcast to this one.
    pub fn stretched_from(&mut self, size: Id) -> Option<[Id; 2]> {
        let size = self.simplify(size);
        let equal = self.rewrites.iter().filter(|(key, value)| **value == size && !self.contains(**key, size));
        let found = equal.map(|(key, _)| *key).chain([size]).filter(|&id| self.head(id) == Head::Stretched).min()?;
        self.arguments(found).try_into().ok()
    }

    /// The sizes before the last `N` of a shape, and those. It learns that there are so many.
    pub fn split_last<const N: usize>(&mut self, shape: Id) -> Step<(Id, [Id; N])> {
        let (front, items) = self.split_back(shape, N)?;
        Ok((front, items.try_into().expect("it has that many")))
    }

    pub fn split_back(&mut self, list: Id, count: usize) -> Step<(Id, Vec<Id>)> {
        let (mut front, mut items) = self.trailing(list);
        if let Some(spare) = items.len().checked_sub(count) {
            front.extend(items.drain(..spare));
            return Ok((self.list(&front), items));
        }
        let list = self.simplify(list);
        let (in_member, is_natural) = (self.in_member, self.is_natural(list));
        self.in_member |= self.is_own(list);
        let front = self.fresh(if is_natural { Sort::Naturals } else { Sort::Ints });
        let items: Vec<Id> =
            (0..count).map(|_| self.fresh(if is_natural { Sort::Natural } else { Sort::Int })).collect();
        self.in_member = in_member;
        let whole = self.extended(front, &items);
        self.equate(list, whole)?;
        Ok((front, items))
    }
}
