//! The laws of integers and conditions, by which terms are simplified as they are made.
//!
//! This, `term.rs`, `lists.rs` and `facts.rs` are one recursion.

use std::collections::BTreeMap;

use super::term::{Head, Id, Sort, Terms};

/// A constant, plus a multiple of each of some other integers.
#[derive(Clone, Default)]
pub struct Linear {
    pub constant: i128,
    pub factors: BTreeMap<Id, i128>,
}

impl Linear {
    pub fn plus(mut self, factor: i128, other: &Linear) -> Linear {
        self.constant = self.constant.saturating_add(factor.saturating_mul(other.constant));
        for (&atom, own) in &other.factors {
            let sum = self.factors.entry(atom).or_default();
            *sum = sum.saturating_add(factor.saturating_mul(*own));
        }
        self.factors.retain(|_, factor| *factor != 0);
        self
    }
}

impl Terms {
    /// A simpler term that equals this one. The arguments are in their simplest forms.
    pub(super) fn by_law(&mut self, head: Head, arguments: &[Id]) -> Option<Id> {
        match (head, arguments) {
            (Head::Linear, [constant, rest @ ..]) => {
                let mut sum = self.linear(*constant);
                for pair in rest.chunks(2) {
                    sum = sum.plus(self.linear(pair[1]).constant, &self.linear(pair[0]));
                }
                Some(self.of_linear(&sum))
            }
            (Head::Product, &[list]) => self.product(list),
            (Head::Stretched, &[a, b]) => match (self.head(a), self.head(b)) {
                (Head::Int(1), _) => Some(b),
                (_, other) if other == Head::Int(1) || a == b => Some(a),
                _ => Some(self.store(head, vec![a.min(b), a.max(b)])),
            },
            (Head::Wrapped, &[axis, rank]) => match self.head(axis) {
                Head::Int(..0) => Some(self.add(axis, rank)),
                _ => self.is_natural(axis).then_some(axis),
            },
            (Head::Fewer, &[count]) => match self.bounds(count) {
                (1.., _) => Some(self.offset(count, -1)),
                (_, ..=0) => Some(count),
                _ => None,
            },
            (Head::Modulo, &[a, b]) => {
                let room = self.subtract(b, a);
                (self.is_natural(a) && self.bounds(room).0 > 0).then_some(a)
            }
            (Head::Bits, &[dtype]) if let Head::DType(dtype) = self.head(dtype) => Some(self.int(dtype.bits() as i64)),
            (Head::Is(test), &[dtype]) if let Head::DType(dtype) = self.head(dtype) => match test {
                "is_float" => Some(self.truth(dtype.is_float())),
                "is_int" => Some(self.truth(dtype.is_int())),
                "is_signed" => Some(self.truth(dtype.is_signed_int())),
                _ => None,
            },
            (Head::Not, &[inner]) => match self.head(inner) {
                Head::Bool(value) => Some(self.truth(!value)),
                Head::Not => Some(self.arguments(inner)[0]),
                _ => None,
            },
            (Head::Equal, &[a, b]) => Some(self.equal(a, b)),
            _ => self.by_law_of_lists(head, arguments),
        }
    }

    pub fn truth(&mut self, value: bool) -> Id {
        self.store(Head::Bool(value), vec![])
    }

    pub(super) fn linear(&self, id: Id) -> Linear {
        let whole = |id: Id| if let Head::Int(value) = self.head(id) { i128::from(value) } else { 0 };
        match (self.head(id), self.arguments(id)) {
            (Head::Int(_), _) => Linear { constant: whole(id), ..Linear::default() },
            (Head::Linear, [constant, rest @ ..]) => Linear {
                constant: whole(*constant),
                factors: rest.chunks(2).map(|pair| (pair[0], whole(pair[1]))).collect(),
            },
            _ => Linear { constant: 0, factors: [(id, 1)].into() },
        }
    }

    pub(super) fn of_linear(&mut self, sum: &Linear) -> Id {
        let whole = |this: &mut Self, value: i128| {
            this.spoilt |= i64::try_from(value).is_err();
            this.int(value as i64)
        };
        let mut arguments = vec![whole(self, sum.constant)];
        for (&atom, &factor) in &sum.factors {
            arguments.extend([atom, whole(self, factor)]);
        }
        match arguments[..] {
            [constant] => constant,
            [_, atom, _] if sum.constant == 0 && sum.factors[&atom] == 1 => atom,
            _ => self.store(Head::Linear, arguments),
        }
    }

    /// `a + factor * b`.
    pub fn combine(&mut self, a: Id, factor: i64, b: Id) -> Id {
        let [zero, one, factor] = [0, 1, factor].map(|value| self.int(value));
        self.make(Head::Linear, &[zero, a, one, b, factor])
    }

    pub fn add(&mut self, a: Id, b: Id) -> Id {
        self.combine(a, 1, b)
    }

    pub fn subtract(&mut self, a: Id, b: Id) -> Id {
        self.combine(a, -1, b)
    }

    pub fn offset(&mut self, a: Id, by: i64) -> Id {
        let by = self.int(by);
        self.add(a, by)
    }

    /// `a - b`, if that is one number.
    pub fn distance(&mut self, a: Id, b: Id) -> Option<i64> {
        let difference = self.subtract(a, b);
        self.as_int(difference)
    }

    /// The condition `a >= least`.
    pub fn at_least(&mut self, a: Id, least: i64) -> Id {
        let difference = self.offset(a, -least);
        self.make(Head::NotNegative, &[difference])
    }

    fn product(&mut self, list: Id) -> Option<Id> {
        let (mut constant, mut others) = (1i64, vec![]);
        for entry in self.entries(list) {
            match self.head(entry) {
                _ if self.is_ones(entry) => {}
                Head::Int(value) => constant = constant.checked_mul(value)?,
                _ => others.push(entry),
            }
        }
        others.sort_unstable();
        let rest = match others[..] {
            [] => self.int(1),
            [one] if self.head(one) != Head::Spread => one,
            _ => {
                let list = self.make(Head::List, &others);
                let product = self.store(Head::Product, vec![list]);
                self.rewrites.get(&product).copied().unwrap_or(product)
            }
        };
        let scaled = Linear::default().plus(constant.into(), &self.linear(rest));
        Some(self.of_linear(&scaled))
    }

    fn equal(&mut self, a: Id, b: Id) -> Id {
        let is_word = |head| matches!(head, Head::Bool(_) | Head::Str(_) | Head::DType(_) | Head::Op(_));
        let sorts = (self.sort(a), self.sort(b));
        let is_empty = |id: Id| self.head(id) == Head::List && self.arguments(id).is_empty();
        if sorts == (Sort::Ints, Sort::Ints) && (is_empty(a) || is_empty(b)) {
            let [a, b] = [a, b].map(|list| self.len(list));
            return self.make(Head::Equal, &[a, b]);
        }
        let known = match sorts {
            (Sort::Int, Sort::Int) => self.distance(a, b).map(|distance| distance == 0),
            (Sort::Ints | Sort::Word, _) if a == b => Some(true),
            _ if is_word(self.head(a)) && is_word(self.head(b)) => Some(false),
            _ => self.as_number(a).zip(self.as_number(b)).map(|(a, b)| a == b),
        };
        match known {
            Some(value) => self.truth(value),
            None => self.store(Head::Equal, vec![a.min(b), a.max(b)]),
        }
    }
}
