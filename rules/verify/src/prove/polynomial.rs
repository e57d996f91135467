//! Terms as polynomials with exact coefficients. Whatever is not arithmetic is an atom.
//!
//! Floats are taken over the reals. Integers wrap, which keeps every identity of sums and products.

use std::collections::{BTreeMap, BTreeSet};

use num_rational::BigRational;
use num_traits::{One, Signed, Zero};
use rulec_ir::{Binary, DType, Unary};

use super::query::Query;
use super::term::{Id, Op, Term, holds, ieee};

const MAX_MONOMIALS: usize = 4096;
const MAX_DEGREE: i32 = 64;

/// The power of each atom, which may be negative.
type Monomial = BTreeMap<usize, i32>;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Polynomial(BTreeMap<Monomial, BigRational>);

enum Atom {
    /// A variable, or a term that can jump. Only the very same term equals it.
    Term(Id),
    /// A function that is continuous in its float arguments. With no op it is its one argument, as a divisor.
    Function(Option<Op>, Vec<Polynomial>),
}

impl Polynomial {
    fn constant(value: BigRational) -> Polynomial {
        Polynomial((!value.is_zero()).then(|| (Monomial::new(), value)).into_iter().collect())
    }

    fn atom(atom: usize) -> Polynomial {
        Polynomial([([(atom, 1)].into(), BigRational::one())].into())
    }

    fn add_monomial(&mut self, monomial: Monomial, coefficient: BigRational) {
        let sum = match self.0.remove(&monomial) {
            Some(old) => old + coefficient,
            None => coefficient,
        };
        if !sum.is_zero() {
            self.0.insert(monomial, sum);
        }
    }

    fn plus(mut self, other: Polynomial) -> Polynomial {
        other.0.into_iter().for_each(|(monomial, coefficient)| self.add_monomial(monomial, coefficient));
        self
    }

    /// `factor` is not 0.
    fn scaled(&self, factor: &BigRational) -> Polynomial {
        Polynomial(self.0.iter().map(|(monomial, coefficient)| (monomial.clone(), coefficient * factor)).collect())
    }

    fn negated(&self) -> Polynomial {
        self.scaled(&-BigRational::one())
    }

    fn times(&self, other: &Polynomial) -> Option<Polynomial> {
        if self.0.len() * other.0.len() > MAX_MONOMIALS {
            return None;
        }
        let mut product = Polynomial::default();
        for ((a, x), (b, y)) in self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b))) {
            let mut monomial = a.clone();
            b.iter().for_each(|(&atom, power)| *monomial.entry(atom).or_default() += power);
            monomial.retain(|_, power| *power != 0);
            if monomial.values().any(|power| power.abs() > MAX_DEGREE) {
                return None;
            }
            product.add_monomial(monomial, x * y);
        }
        Some(product)
    }

    /// Its last coefficient, and itself divided by that. `None` for 0.
    fn monic(&self) -> Option<(BigRational, Polynomial)> {
        let leading = self.0.values().next_back()?;
        Some((leading.clone(), self.scaled(&leading.recip())))
    }

    fn is_near(&self, other: &Polynomial, tolerance: &BigRational) -> bool {
        let near = |(a, b): (&BigRational, &BigRational)| a == b || (a - b).abs() <= a.abs() * tolerance;
        self.0.keys().eq(other.0.keys()) && self.0.values().zip(other.0.values()).all(near)
    }
}

/// What normalising two terms showed.
pub struct Comparison {
    pub same_value: bool,
    /// Whether they read the same variables, and give the same arguments to the functions that are not total.
    /// If not, one may be finite where the other is not, as with `x * 0` and `0`.
    pub same_domain: bool,
}

/// `None` if a term has no such form, or too large a one.
pub fn compare(query: &Query) -> Option<Comparison> {
    let Query { ref terms, left, right, ref finite, .. } = *query;
    let dtype = terms[left].dtype;
    let tolerance = match ieee(dtype) {
        Some(_) if query.over_reals => BigRational::from_float(2.0 * dtype.epsilon() + f64::from_bits(query.slack))?,
        _ => dtype.is_int().then(BigRational::zero)?,
    };
    let mut normaliser = Normaliser { terms, finite, dtype, tolerance, atoms: vec![], risks: BTreeSet::new() };
    let (left, left_risks) = normaliser.side(left)?;
    let (right, right_risks) = normaliser.side(right)?;
    Some(Comparison { same_value: left.is_near(&right, &normaliser.tolerance), same_domain: left_risks == right_risks })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Risk {
    /// The atom may not be finite.
    Value(usize),
    Divisor(usize),
}

struct Normaliser<'t> {
    terms: &'t [Term],
    finite: &'t [bool],
    /// That of the result. A cast to a coarser one is more than rounding.
    dtype: DType,
    tolerance: BigRational,
    atoms: Vec<Atom>,
    risks: BTreeSet<Risk>,
}

impl Normaliser<'_> {
    fn side(&mut self, root: Id) -> Option<(Polynomial, BTreeSet<Risk>)> {
        let mut needed = vec![false; root + 1];
        needed[root] = true;
        for id in (0..=root).rev() {
            if needed[id] && !self.is_opaque(id) {
                self.terms[id].arguments.iter().for_each(|&argument| needed[argument] = true);
            }
        }
        let mut forms = vec![Polynomial::default(); root + 1];
        for id in (0..=root).filter(|&id| needed[id]) {
            let arguments = self.terms[id].arguments.iter().map(|&argument| forms[argument].clone()).collect();
            forms[id] = if self.is_opaque(id) { self.opaque(id) } else { self.form(id, arguments)? };
        }
        Some((forms.pop()?, std::mem::take(&mut self.risks)))
    }

    fn is_opaque(&self, id: Id) -> bool {
        let Term { dtype, op, ref arguments } = self.terms[id];
        match op {
            // Beyond this an integer's `number` is rounded.
            Op::Constant(_) if dtype.is_int() && dtype == self.dtype => {
                self.terms[id].number().is_none_or(|value| value.abs() > 1e15)
            }
            Op::Unary(Unary::Neg) | Op::Binary(Binary::Add | Binary::Mul) if self.dtype.is_int() => dtype != self.dtype,
            _ if !dtype.is_float() || self.dtype.is_int() => true,
            Op::Constant(_) => false,
            Op::Variable(_) | Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round) | Op::Binary(Binary::Rem) => true,
            Op::Cast if holds(dtype, self.terms[arguments[0]].dtype) => false,
            _ => !holds(dtype, self.dtype),
        }
    }

    fn opaque(&mut self, id: Id) -> Polynomial {
        let found = self.atoms.iter().position(|atom| matches!(atom, Atom::Term(other) if *other == id));
        let atom = found.unwrap_or_else(|| self.push(Atom::Term(id)));
        let is_finite = matches!(self.terms[id].op, Op::Variable(number) if self.finite[number]);
        if self.terms[id].dtype.is_float() && !is_finite {
            self.risks.insert(Risk::Value(atom));
        }
        Polynomial::atom(atom)
    }

    fn push(&mut self, atom: Atom) -> usize {
        self.atoms.push(atom);
        self.atoms.len() - 1
    }

    fn function(&mut self, op: Option<Op>, arguments: Vec<Polynomial>) -> usize {
        let same = |atom: &Atom| match atom {
            Atom::Function(other, others) if *other == op && others.len() == arguments.len() => {
                // A power of a negative number exists only for a whole exponent.
                let same_exponent = op != Some(Op::Binary(Binary::Pow)) || others[1] == arguments[1];
                same_exponent && others.iter().zip(&arguments).all(|(a, b)| a.is_near(b, &self.tolerance))
            }
            _ => false,
        };
        self.atoms.iter().position(same).unwrap_or_else(|| self.push(Atom::Function(op, arguments)))
    }

    fn partial(&mut self, op: Op, arguments: Vec<Polynomial>) -> Polynomial {
        let atom = self.function(Some(op), arguments);
        self.risks.insert(Risk::Value(atom));
        Polynomial::atom(atom)
    }

    fn inverse(&mut self, x: &Polynomial) -> Option<Polynomial> {
        let (leading, monic) = x.monic()?;
        let monomial = match monic.0.len() {
            1 => monic.0.into_keys().next()?,
            _ => [(self.function(None, vec![monic]), 1)].into(),
        };
        self.risks.extend(monomial.keys().map(|&atom| Risk::Divisor(atom)));
        let inverse = monomial.into_iter().map(|(atom, power)| (atom, -power)).collect();
        Some(Polynomial([(inverse, leading.recip())].into()))
    }

    fn abs(&mut self, x: &Polynomial) -> Polynomial {
        match x.monic() {
            None => Polynomial::default(),
            Some((leading, monic)) if monic.0.keys().all(Monomial::is_empty) => Polynomial::constant(leading.abs()),
            Some((leading, monic)) => {
                Polynomial::atom(self.function(Some(Op::Unary(Unary::Abs)), vec![monic])).scaled(&leading.abs())
            }
        }
    }

    /// `max(a, b)` is `(a + b + |a - b|) / 2`, through which a positive factor passes.
    fn extreme(&mut self, op: Binary, a: Polynomial, b: Polynomial) -> Polynomial {
        let distance = self.abs(&a.clone().plus(b.negated()));
        let sum = a.plus(b).plus(if op == Binary::Max { distance } else { distance.negated() });
        sum.scaled(&BigRational::new(1.into(), 2.into()))
    }

    fn power(&mut self, arguments: Vec<Polynomial>, exponent: Option<f64>) -> Option<Polynomial> {
        let positive = match exponent.map(f64::abs) {
            Some(0.5) => self.partial(Op::Unary(Unary::Sqrt), arguments[..1].to_vec()),
            Some(whole) if whole.fract() == 0.0 && (1.0..=8.0).contains(&whole) => {
                (1..whole as u8).try_fold(arguments[0].clone(), |power, _| power.times(&arguments[0]))?
            }
            _ => return Some(self.partial(Op::Binary(Binary::Pow), arguments)),
        };
        if exponent? < 0.0 { self.inverse(&positive) } else { Some(positive) }
    }

    fn form(&mut self, id: Id, mut arguments: Vec<Polynomial>) -> Option<Polynomial> {
        let term = &self.terms[id];
        Some(match (term.op, &arguments[..]) {
            (Op::Constant(_), _) => Polynomial::constant(BigRational::from_float(term.number()?)?),
            (Op::Cast, _) => arguments.pop()?,
            (Op::Unary(Unary::Neg), [x]) => x.negated(),
            (Op::Unary(Unary::Abs), [x]) => self.abs(x),
            (Op::Binary(Binary::Add), _) => arguments.into_iter().reduce(Polynomial::plus)?,
            (Op::Binary(Binary::Mul), [a, b]) => a.times(b)?,
            (Op::Binary(Binary::Div), [a, b]) => a.times(&self.inverse(b)?)?,
            (Op::Binary(Binary::Pow), _) => self.power(arguments, self.terms[term.arguments[1]].number())?,
            (Op::Binary(op @ (Binary::Min | Binary::Max)), _) => {
                arguments.sort();
                arguments.into_iter().reduce(|a, b| self.extreme(op, a, b))?
            }
            (Op::Products, _) => {
                arguments.chunks(2).try_fold(Polynomial::default(), |sum, ab| Some(sum.plus(ab[0].times(&ab[1])?)))?
            }
            // An odd function lets a sign through, so its argument gets one of two opposite forms.
            (Op::Unary(Unary::Tanh | Unary::Erf | Unary::Sin), [x])
                if x.monic().is_some_and(|(leading, _)| leading.is_negative()) =>
            {
                Polynomial::atom(self.function(Some(term.op), vec![x.negated()])).negated()
            }
            (Op::Select | Op::Unary(Unary::Exp | Unary::Tanh | Unary::Erf | Unary::Sin | Unary::Cos), _) => {
                Polynomial::atom(self.function(Some(term.op), arguments))
            }
            (op, _) => self.partial(op, arguments),
        })
    }
}
