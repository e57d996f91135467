//! One form for elements that are equal by the laws of sums and products.
//!
//! An element becomes a polynomial whose monomials each have their sums in front, by linearity:
//!
//! ```text
//! (Σk a[k] · b[k] + d) · c    becomes    Σk a[k] · b[k] · c  +  d · c
//! ```
//!
//! The sums of a monomial may come in any order, so it takes the order that gives the least term. Nothing ever cancels:
//! `x - x` and `x * 0` end the proof, as they would hide an `x` that is not finite.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use itertools::Itertools;
use num_rational::BigRational;
use num_traits::{One, Zero};
use rustc_hash::FxHashMap;

use super::path::Path;
use super::term::{Halt, Head, Id, Step};

const MAX_MONOMIALS: usize = 256;
const MAX_SUMS: usize = 4;

#[derive(Clone)]
struct Monomial {
    coefficient: BigRational,
    /// The variable and the domain of each sum.
    sums: Vec<(Id, Id)>,
    factors: Vec<Id>,
}

impl Monomial {
    fn constant(coefficient: BigRational) -> Monomial {
        Monomial { coefficient, sums: vec![], factors: vec![] }
    }

    fn is_zero(&self) -> bool {
        self.factors.is_empty() && self.sums.is_empty() && self.coefficient.is_zero()
    }

    fn times(&self, other: &Monomial) -> Monomial {
        Monomial {
            coefficient: &self.coefficient * &other.coefficient,
            sums: [&self.sums[..], &other.sums].concat(),
            factors: [&self.factors[..], &other.factors].concat(),
        }
    }
}

/// A literal is rounded to its dtype, so it is a coefficient only if `f16` and `bf16` both hold it.
fn coefficient(value: f64) -> Option<BigRational> {
    let is_short = value.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 8;
    BigRational::from_float(value).filter(|_| value == 0.0 || is_short && (1e-4..=32768.0).contains(&value.abs()))
}

pub struct Normaliser<'p, 'a> {
    path: &'p mut Path<'a>,
    ratios: IndexSet<BigRational>,
    /// The variables that are bound around the term at hand. Each is renamed to its position here.
    bound: Vec<Id>,
    /// The normal form of each factor, under those variables.
    known: FxHashMap<(Id, Vec<Id>), Id>,
}

impl<'p, 'a> Normaliser<'p, 'a> {
    pub fn new(path: &'p mut Path<'a>) -> Self {
        Normaliser { path, ratios: IndexSet::new(), bound: vec![], known: FxHashMap::default() }
    }

    pub fn normal(&mut self, id: Id) -> Step<Id> {
        let is_arithmetic = matches!(self.path.terms.head(id), Head::Plus | Head::Times | Head::Sum | Head::Number);
        if !is_arithmetic || !self.path.is_over_reals() {
            return self.factor(id);
        }
        let mut like: BTreeMap<Id, BigRational> = BTreeMap::new();
        for monomial in self.polynomial(id)? {
            if monomial.is_zero() {
                continue;
            }
            let sum = like.entry(self.monomial(&monomial)?).or_default();
            *sum += &monomial.coefficient;
            if sum.is_zero() || monomial.coefficient.is_zero() {
                return Err(Halt::Stuck);
            }
        }
        if let Ok((&only, coefficient)) = like.iter().exactly_one()
            && coefficient.is_one()
        {
            return Ok(only);
        }
        let ratio =
            |(monomial, ratio)| self.path.terms.store(Head::Ratio(self.ratios.insert_full(ratio).0), vec![monomial]);
        let summands = like.into_iter().map(ratio).collect();
        Ok(self.path.terms.store(Head::Plus, summands))
    }

    /// A term that is not itself a sum or a product, with its parts in their normal forms.
    fn factor(&mut self, id: Id) -> Step<Id> {
        self.path.spend()?;
        let (head, arguments) = (self.path.terms.head(id), self.path.terms.arguments(id).to_vec());
        let outer = self.bound.clone();
        if let Some(&known) = self.known.get(&(id, outer.clone())) {
            return Ok(known);
        }
        match head {
            Head::Bound(_) => {
                let level = self.bound.iter().rposition(|&variable| variable == id).ok_or(Halt::Stuck)?;
                return Ok(self.path.terms.store(Head::Level(level), vec![]));
            }
            Head::Lambda => self.bound.push(arguments[0]),
            // It has an index of its own, and no variable from outside.
            Head::Whole => self.bound.clear(),
            _ => {}
        }
        let mut arguments: Vec<Id> =
            arguments.into_iter().map(|argument| self.normal(argument)).collect::<Step<_>>()?;
        self.bound = outer;
        if head == Head::Unordered {
            arguments.sort_unstable();
        }
        let normal = self.path.terms.store(head, arguments);
        self.known.insert((id, self.bound.clone()), normal);
        Ok(normal)
    }

    fn polynomial(&mut self, id: Id) -> Step<Vec<Monomial>> {
        self.path.spend()?;
        let arguments = self.path.terms.arguments(id).to_vec();
        let one = || Monomial::constant(BigRational::one());
        let polynomial = match (self.path.terms.head(id), &arguments[..]) {
            (Head::Plus, _) => {
                let terms: Vec<Monomial> =
                    arguments.iter().map(|&term| self.polynomial(term)).flatten_ok().try_collect()?;
                // A 0 that is added goes before anything can multiply it, unless it is all that there is.
                let (zeros, others): (Vec<_>, Vec<_>) = terms.into_iter().partition(Monomial::is_zero);
                if others.is_empty() { zeros } else { others }
            }
            (Head::Times, _) => arguments.iter().try_fold(vec![one()], |so_far, &term| {
                let next = self.polynomial(term)?;
                Ok(so_far.iter().cartesian_product(&next).map(|(a, b)| a.times(b)).collect::<Vec<_>>())
            })?,
            (Head::Sum, &[domain, lambda]) => {
                let [variable, body] = *self.path.terms.arguments(lambda) else { return Err(Halt::Stuck) };
                let sum = Monomial { sums: vec![(variable, domain)], ..one() };
                self.polynomial(body)?.iter().map(|term| sum.times(term)).collect()
            }
            (Head::Number, &[value, _]) if let Some(value) = self.path.terms.as_number(value).and_then(coefficient) => {
                vec![Monomial::constant(value)]
            }
            (Head::Reciprocal, &[divisor])
                if let [Monomial { coefficient, sums, factors }] = &self.polynomial(divisor)?[..]
                    && sums.is_empty()
                    && factors.is_empty()
                    && !coefficient.is_zero() =>
            {
                vec![Monomial::constant(coefficient.recip())]
            }
            _ => vec![Monomial { factors: vec![id], ..one() }],
        };
        if polynomial.len() > MAX_MONOMIALS { Err(Halt::Stuck) } else { Ok(polynomial) }
    }

    /// The monomial without its coefficient.
    fn monomial(&mut self, monomial: &Monomial) -> Step<Id> {
        let (outer, mut least) = (self.bound.len(), Id::MAX);
        if monomial.sums.len() > MAX_SUMS {
            return Err(Halt::Stuck);
        }
        for sums in monomial.sums.iter().permutations(monomial.sums.len()) {
            self.bound.extend(sums.iter().map(|(variable, _)| *variable));
            let factors = monomial.factors.iter().map(|&factor| self.factor(factor));
            let factors: Vec<Id> = factors.collect::<Step<Vec<_>>>()?.into_iter().sorted().collect();
            self.bound.truncate(outer);
            let domains = self.path.terms.store(Head::List, sums.iter().map(|(_, domain)| *domain).collect());
            least = least.min(match factors[..] {
                [only] if sums.is_empty() => only,
                _ => self.path.terms.store(Head::Monomial, [domains].into_iter().chain(factors).collect()),
            });
        }
        Ok(least)
    }
}
