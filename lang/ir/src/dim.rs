//! Symbolic dimensions: integer polynomials over symbols, floor divisions, minima and maxima.
//!
//! A [`Dim`] is a sorted sum of terms, each a coefficient times sorted [`Atom`]s, so equal polynomials are equal values.
//! An operation makes a new atom only of the part that it cannot work out:
//!
//! ```text
//! (N + 1) * (N - 1)      N * N - 1            two terms: ([], -1) and ([N, N], 1)
//! (6 * B * S) / (2 * B)  3 * S                the division is exact
//! (2 * N + 3) / 2        N + 1                what is left, 1, is below the divisor
//! (N + 3) / 2            ((N + 1) / 2) + 1    what is left, N + 1, becomes an atom
//! min(N, N + 1)          N                    `proof.rs` shows that N <= N + 1
//! ```

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Name;

/// The largest value that a symbol may take. It lets `min(N, 2147483647)` become `N`.
pub const MAX_DIM: i64 = i32::MAX as i64;

/// An unknown size, from 0 to [`MAX_DIM`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Symbol {
    /// A size that the inputs' shapes give.
    Named(Name),
    /// A size that depends on data, known only once the node that introduces it has run.
    Fresh(u32),
}

impl Symbol {
    /// What the model calls the axis that has this symbol. Its later axes of one name are `batch@2`, `batch@3` and so on.
    pub fn given(self) -> Symbol {
        match self {
            Symbol::Named(name)
                if let Some((given, number)) = name.as_str().rsplit_once('@')
                    && number.parse::<usize>().is_ok() =>
            {
                Symbol::Named(given.into())
            }
            other => other,
        }
    }
}

/// The value of each symbol in one run.
pub type Bindings = BTreeMap<Symbol, i64>;

/// A factor of a polynomial's term.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Atom {
    Symbol(Symbol),
    /// Floor division; 0 if the divisor is.
    Div(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    /// The second if the first is 1, else the first. The two are in order, as they commute in a valid run.
    Broadcast(Dim, Dim),
}

/// Sorted factors, and a coefficient that is not 0.
pub(crate) type Term = (Vec<Atom>, i64);

#[expect(clippy::derived_hash_with_manual_eq, reason = "`eq` only adds a shortcut")]
#[derive(Clone, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
enum Form {
    Constant(i64),
    Sum(Arc<[Term]>),
}

impl PartialEq for Form {
    /// Equal sizes are mostly copies of one, which `Arc` does not notice in a slice.
    fn eq(&self, other: &Form) -> bool {
        match (self, other) {
            (Form::Constant(a), Form::Constant(b)) => a == b,
            (Form::Sum(a), Form::Sum(b)) => Arc::ptr_eq(a, b) || a == b,
            _ => false,
        }
    }
}

/// An integer expression in normal form, so that equal polynomials compare equal. Arithmetic saturates.
///
/// `Ord` is structural; use [`Dim::surely_le`] to compare values.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dim(Form);

impl Dim {
    pub const ZERO: Dim = Dim(Form::Constant(0));
    pub const ONE: Dim = Dim(Form::Constant(1));

    pub fn named(name: &str) -> Dim {
        Symbol::Named(name.into()).into()
    }

    pub fn as_int(&self) -> Option<i64> {
        match self.0 {
            Form::Constant(value) => Some(value),
            Form::Sum(_) => None,
        }
    }

    pub fn as_usize(&self) -> Option<usize> {
        self.as_int()?.try_into().ok()
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match &self.0 {
            Form::Sum(terms) if terms.len() == 1 && terms[0].1 == 1 && terms[0].0.len() == 1 => terms[0].0.first(),
            _ => None,
        }
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        match self.as_atom()? {
            Atom::Symbol(symbol) => Some(*symbol),
            _ => None,
        }
    }

    /// Each term's factors and coefficient. The constant term has no factors.
    pub fn terms(&self) -> impl Iterator<Item = (&[Atom], i64)> {
        let (constant, terms) = match &self.0 {
            Form::Constant(value) => ((*value != 0).then_some((&[][..], *value)), &[][..]),
            Form::Sum(terms) => (None, &terms[..]),
        };
        constant.into_iter().chain(terms.iter().map(|(atoms, factor)| (&atoms[..], *factor)))
    }

    pub(crate) fn from_terms(terms: impl IntoIterator<Item = Term>) -> Dim {
        let mut terms = Vec::from_iter(terms);
        terms.iter_mut().for_each(|(atoms, _)| atoms.sort());
        terms.sort_by(|(a, _), (b, _)| a.cmp(b));
        terms.dedup_by(|(atoms, factor), (earlier, sum)| {
            let is_alike = atoms == earlier;
            if is_alike {
                *sum = sum.saturating_add(*factor);
            }
            is_alike
        });
        terms.retain(|(_, factor)| *factor != 0);
        match &terms[..] {
            [] => Dim::ZERO,
            [(atoms, value)] if atoms.is_empty() => Dim::from(*value),
            _ => Dim(Form::Sum(terms.into())),
        }
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Dim::ONE, |product, dim| &product * dim)
    }

    /// Its factors that are not numbers: each atom that divides it, and then the sum that is left, if one is.
    /// `6 * B * P + 6 * B * S` has `B` and `P + S`.
    pub fn factors(&self) -> Vec<Dim> {
        let (mut factors, mut rest) = (vec![], self.clone());
        for atom in self.terms().next().map_or(&[][..], |(atoms, _)| atoms) {
            let factor = Dim::from(atom.clone());
            if let Some(quotient) = rest.exact_div(&factor) {
                factors.push(factor);
                rest = quotient;
            }
        }
        let common = rest.common_factor(0);
        let reduced = i64::try_from(common).ok().and_then(|common| rest.exact_div(&common.into())).unwrap_or(rest);
        factors.extend(Some(reduced).filter(|sum| sum.as_int().is_none()));
        factors
    }

    /// The polynomial that gives `self` when multiplied by `divisor`, if there is one.
    pub fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        fn leading(dim: &Dim) -> Option<(&[Atom], i64)> {
            dim.terms().max_by_key(|(atoms, _)| (atoms.len(), *atoms))
        }
        let (divisor_atoms, divisor_factor) = leading(divisor)?;
        let (mut rest, mut quotient) = (self.clone(), Dim::ZERO);
        // Each step cancels the leading term; the bound matters only if a coefficient saturates.
        for _ in 0..64 {
            let Some((atoms, factor)) = leading(&rest) else { return Some(quotient) };
            let mut atoms = atoms.to_vec();
            for atom in divisor_atoms {
                atoms.remove(atoms.iter().position(|other| other == atom)?);
            }
            if factor.checked_rem(divisor_factor)? != 0 {
                return None;
            }
            let step = Dim::from_terms([(atoms, factor / divisor_factor)]);
            rest = &rest - &(&step * divisor);
            quotient = &quotient + &step;
        }
        None
    }

    /// Rounds towards minus infinity. A common symbolic factor cancels, as if it were not 0.
    pub fn floor_div(&self, divisor: &Dim) -> Dim {
        match (self.as_int(), divisor.as_int()) {
            (Some(a), Some(b)) => floor_div(a, b).into(),
            (_, Some(0)) => Dim::ZERO,
            (_, Some(by)) if by < 0 => (-self).floor_div(&by.saturating_neg().into()),
            (_, Some(by)) => self.div_by_positive(by),
            _ => self.exact_div(divisor).unwrap_or_else(|| Atom::Div(self.clone(), divisor.clone()).into()),
        }
    }

    /// The greatest number that divides `start` and every coefficient.
    fn common_factor(&self, start: u64) -> u64 {
        self.terms().map(|(_, factor)| factor.unsigned_abs()).fold(start, gcd)
    }

    /// `whole` and `rest` such that this is `by * whole + rest`. A term with symbols goes to one or the other.
    fn split_multiples(&self, by: i64) -> (Dim, Dim) {
        let (mut whole, mut rest) = (vec![], vec![]);
        for (atoms, factor) in self.terms() {
            if atoms.is_empty() || factor % by == 0 {
                whole.push((atoms.to_vec(), factor.div_euclid(by)));
                rest.push((atoms.to_vec(), factor.rem_euclid(by)));
            } else {
                rest.push((atoms.to_vec(), factor));
            }
        }
        (Dim::from_terms(whole), Dim::from_terms(rest))
    }

    fn div_by_positive(&self, by: i64) -> Dim {
        let (whole, rest) = self.split_multiples(by);
        let (low, high) = rest.bounds();
        if low >= 0 && high < i128::from(by) {
            return whole;
        }
        let common = rest.common_factor(by as u64) as i64;
        let rest = Dim::from_terms(rest.terms().map(|(atoms, factor)| (atoms.to_vec(), factor / common)));
        &whole + &Atom::Div(rest, (by / common).into()).into()
    }

    /// The remainder of [`Dim::floor_div`], with the divisor's sign.
    pub fn modulo(&self, divisor: &Dim) -> Dim {
        self - &(divisor * &self.floor_div(divisor))
    }

    pub fn minimum(&self, other: &Dim) -> Dim {
        match () {
            _ if self.surely_le(other) => self.clone(),
            _ if other.surely_le(self) => other.clone(),
            _ => Atom::Min(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }

    pub fn maximum(&self, other: &Dim) -> Dim {
        match () {
            _ if self.surely_le(other) => other.clone(),
            _ if other.surely_le(self) => self.clone(),
            _ => Atom::Max(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }

    /// The size that NumPy's broadcasting gives in any run in which the two are compatible.
    pub fn broadcast(&self, other: &Dim) -> Dim {
        match () {
            _ if self.surely_broadcasts_to(other) => other.clone(),
            _ if other.surely_broadcasts_to(self) => self.clone(),
            _ if self.surely_ne(&Dim::ONE) => self.clone(),
            _ if other.surely_ne(&Dim::ONE) => other.clone(),
            _ if self.is_clamp_of(other) => other.clone(),
            _ if other.is_clamp_of(self) => self.clone(),
            _ => {
                // One spelling for any order and grouping.
                let mut parts = [self.broadcast_parts(), other.broadcast_parts()].concat();
                parts.sort_by(|a, b| b.cmp(a));
                parts.dedup();
                let joined = parts.into_iter().cloned().reduce(|later, part| Atom::Broadcast(part, later).into());
                joined.expect("a size has a part")
            }
        }
    }

    /// The sizes that went into the broadcast that this is, or else this.
    pub(crate) fn broadcast_parts(&self) -> Vec<&Dim> {
        match self.as_atom() {
            Some(Atom::Broadcast(a, b)) => [a.broadcast_parts(), b.broadcast_parts()].concat(),
            _ => vec![self],
        }
    }

    /// Whether this is 1, is `other`, or went into the broadcast that `other` is.
    pub(crate) fn surely_broadcasts_to(&self, other: &Dim) -> bool {
        let is_within = || self.broadcast_parts().iter().all(|part| other.broadcast_parts().contains(part));
        self == other || *self == Dim::ONE || (matches!(other.as_atom(), Some(Atom::Broadcast(..))) && is_within())
    }

    /// Whether this is `min(other, limit)` with a limit above 1, and so is 1 exactly when `other` is.
    pub(crate) fn is_clamp_of(&self, other: &Dim) -> bool {
        let clamps = |value: &Dim, limit: &Dim| value == other && Dim::from(2i64).surely_le(limit);
        matches!(self.as_atom(), Some(Atom::Min(a, b)) if clamps(a, b) || clamps(b, a))
    }

    /// Replaces each atom for which `replace` has an answer, innermost first, and normalises again.
    pub fn substitute(&self, replace: &impl Fn(&Atom) -> Option<Dim>) -> Dim {
        if self.as_int().is_some() {
            return self.clone();
        }
        if let Some(atom) = self.as_atom() {
            return atom.substitute(replace).unwrap_or_else(|| self.clone());
        }
        let mut is_touched = false;
        self.visit_atoms(&mut |atom| is_touched = is_touched || replace(atom).is_some());
        if !is_touched {
            return self.clone();
        }
        self.terms().fold(Dim::ZERO, |sum, (atoms, factor)| {
            let factors = atoms.iter().map(|atom| atom.substitute(replace).unwrap_or_else(|| atom.clone().into()));
            &sum + &factors.fold(Dim::from(factor), |product, dim| &product * &dim)
        })
    }

    /// Replaces the symbols that are bound.
    pub fn bind(&self, bindings: &Bindings) -> Dim {
        self.substitute(&|atom| match atom {
            Atom::Symbol(symbol) => bindings.get(symbol).map(|&value| value.into()),
            _ => None,
        })
    }

    /// The value, if every symbol is bound. Allocates nothing.
    pub fn eval(&self, bindings: &Bindings) -> Option<i64> {
        self.eval_with(&|symbol| bindings.get(&symbol).copied())
    }

    pub fn eval_with(&self, value_of: &impl Fn(Symbol) -> Option<i64>) -> Option<i64> {
        self.terms().try_fold(0i64, |sum, (atoms, factor)| {
            let term = atoms.iter().try_fold(factor, |term, atom| Some(term.saturating_mul(atom.eval(value_of)?)))?;
            Some(sum.saturating_add(term))
        })
    }

    /// Calls `visit` on every atom, nested ones too.
    pub fn visit_atoms(&self, visit: &mut impl FnMut(&Atom)) {
        for atom in self.terms().flat_map(|(atoms, _)| atoms) {
            visit(atom);
            if let Some((a, b)) = atom.operands() {
                a.visit_atoms(visit);
                b.visit_atoms(visit);
            }
        }
    }

    pub fn visit_symbols(&self, visit: &mut impl FnMut(Symbol)) {
        self.visit_atoms(&mut |atom| {
            if let Atom::Symbol(symbol) = atom {
                visit(*symbol);
            }
        });
    }

    pub fn any_symbol(&self, test: impl Fn(Symbol) -> bool) -> bool {
        let mut found = false;
        self.visit_symbols(&mut |symbol| found |= test(symbol));
        found
    }

    /// Whether it involves a size that depends on data.
    pub fn has_fresh_symbol(&self) -> bool {
        self.any_symbol(|symbol| matches!(symbol, Symbol::Fresh(_)))
    }
}

fn floor_div(a: i64, b: i64) -> i64 {
    match a.checked_div(b) {
        Some(quotient) => quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)),
        None if b == 0 => 0,
        None => i64::MAX,
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Atom {
    pub(crate) fn operands(&self) -> Option<(&Dim, &Dim)> {
        match self {
            Atom::Symbol(_) => None,
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) => Some((a, b)),
        }
    }

    /// `None` if nothing changes.
    fn substitute(&self, replace: &impl Fn(&Atom) -> Option<Dim>) -> Option<Dim> {
        let Some((old_a, old_b)) = self.operands() else { return replace(self) };
        let (a, b) = (old_a.substitute(replace), old_b.substitute(replace));
        if (&a, &b) == (old_a, old_b) {
            return replace(self);
        }
        let rebuilt = match self {
            Atom::Div(..) => a.floor_div(&b),
            Atom::Min(..) => a.minimum(&b),
            Atom::Max(..) => a.maximum(&b),
            _ => a.broadcast(&b),
        };
        // An operand that the atom collapsed to has been through `replace` already.
        let again = rebuilt.as_atom().filter(|_| rebuilt != a && rebuilt != b).and_then(replace);
        Some(again.unwrap_or(rebuilt))
    }

    fn eval(&self, value_of: &impl Fn(Symbol) -> Option<i64>) -> Option<i64> {
        let both = |a: &Dim, b: &Dim| a.eval_with(value_of).zip(b.eval_with(value_of));
        match self {
            Atom::Symbol(symbol) => value_of(*symbol),
            Atom::Div(a, b) => both(a, b).map(|(a, b)| floor_div(a, b)),
            Atom::Min(a, b) => both(a, b).map(|(a, b)| a.min(b)),
            Atom::Max(a, b) => both(a, b).map(|(a, b)| a.max(b)),
            Atom::Broadcast(a, b) => both(a, b).map(|(a, b)| if a == 1 { b } else { a }),
        }
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Dim {
        Dim(Form::Constant(value))
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Dim {
        i64::try_from(value).unwrap_or(i64::MAX).into()
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Dim {
        Dim(Form::Sum([(vec![atom], 1)].into()))
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Dim {
        Atom::Symbol(symbol).into()
    }
}

impl Add for &Dim {
    type Output = Dim;

    fn add(self, other: &Dim) -> Dim {
        match (self.as_int(), other.as_int()) {
            (Some(a), Some(b)) => a.saturating_add(b).into(),
            (Some(0), _) => other.clone(),
            (_, Some(0)) => self.clone(),
            _ => Dim::from_terms(self.terms().chain(other.terms()).map(|(atoms, factor)| (atoms.to_vec(), factor))),
        }
    }
}

impl Mul for &Dim {
    type Output = Dim;

    fn mul(self, other: &Dim) -> Dim {
        match (self.as_int(), other.as_int()) {
            (Some(a), Some(b)) => a.saturating_mul(b).into(),
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ => Dim::from_terms(
                self.terms().flat_map(|(a, f)| other.terms().map(move |(b, g)| ([a, b].concat(), f.saturating_mul(g)))),
            ),
        }
    }
}

impl Neg for &Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * &Dim::from(-1i64)
    }
}

impl Sub for &Dim {
    type Output = Dim;

    fn sub(self, other: &Dim) -> Dim {
        match (self.as_int(), other.as_int()) {
            (Some(a), Some(b)) => a.saturating_sub(b).into(),
            (_, Some(0)) => self.clone(),
            _ => {
                let negated = other.terms().map(|(atoms, factor)| (atoms, factor.saturating_neg()));
                Dim::from_terms(self.terms().chain(negated).map(|(atoms, factor)| (atoms.to_vec(), factor)))
            }
        }
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Symbol::Named(name) => f.write_str(name),
            Symbol::Fresh(number) => write!(f, "?{number}"),
        }
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grouped = |dim: &Dim| match dim.as_int().is_some() || dim.as_atom().is_some() {
            true => dim.to_string(),
            false => format!("({dim})"),
        };
        match self {
            Atom::Symbol(symbol) => write!(f, "{symbol}"),
            Atom::Div(a, b) => write!(f, "({} / {})", grouped(a), grouped(b)),
            Atom::Min(a, b) => write!(f, "min({a}, {b})"),
            Atom::Max(a, b) => write!(f, "max({a}, {b})"),
            Atom::Broadcast(a, b) => write!(f, "broadcast_dim({a}, {b})"),
        }
    }
}

/// The text is an expression of the rule language, if the symbols' names are identifiers.
impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(value) = self.as_int() {
            return write!(f, "{value}");
        }
        let mut terms: Vec<_> = self.terms().collect();
        terms.sort_by_key(|(atoms, factor)| (*factor < 0, atoms.is_empty()));
        for (position, (atoms, factor)) in terms.into_iter().enumerate() {
            f.write_str(match (position, factor < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let mut factors = vec![];
            if factor.unsigned_abs() != 1 || atoms.is_empty() {
                factors.push(factor.unsigned_abs().to_string());
            }
            factors.extend(atoms.iter().map(Atom::to_string));
            f.write_str(&factors.join(" * "))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
