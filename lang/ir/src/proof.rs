//! Inequalities between dimensions that hold for every value of their symbols.

use crate::{Atom, Dim, MAX_DIM};

/// How many minima, maxima and divisions one proof may open. Each can double its cost.
const CASE_DEPTH: u32 = 5;

/// Values to try for every symbol at once. Most claims that have no proof fail at one, which is far quicker to see.
const SAMPLES: [i64; 2] = [0, 1021];

/// Whether `a - b <= c - d` fails at one of the samples.
pub(crate) fn is_refuted(sides: [&Dim; 4]) -> bool {
    SAMPLES.into_iter().any(|sample| {
        let [a, b, c, d] = sides.map(|side| side.eval_with(&|_| Some(sample)).map_or(0, i128::from));
        a - b > c - d
    })
}

type Range = (i128, i128);

fn times((a, b): Range, (c, d): Range) -> Range {
    let corners = [a.saturating_mul(c), a.saturating_mul(d), b.saturating_mul(c), b.saturating_mul(d)];
    corners.into_iter().fold((i128::MAX, i128::MIN), |(low, high), corner| (low.min(corner), high.max(corner)))
}

fn atom_bounds(atom: &Atom) -> Range {
    let Some((a, b)) = atom.operands() else { return (0, MAX_DIM.into()) };
    let ((a_low, a_high), (b_low, b_high)) = (a.bounds(), b.bounds());
    match atom {
        Atom::Min(..) => (a_low.min(b_low), a_high.min(b_high)),
        Atom::Max(..) => (a_low.max(b_low), a_high.max(b_high)),
        Atom::Div(..) if b_low > 0 => {
            let low = a_low.div_euclid(b_low).min(a_low.div_euclid(b_high));
            (low, a_high.div_euclid(b_low).max(a_high.div_euclid(b_high)))
        }
        Atom::Div(..) if b_low == 0 => (a_low.min(0), a_high.max(0)),
        Atom::Div(..) => {
            let most = a_low.saturating_abs().max(a_high.saturating_abs());
            (-most, most)
        }
        _ => (a_low.min(b_low), a_high.max(b_high)),
    }
}

fn nonnegative(dim: &Dim, depth: u32) -> bool {
    let (low, high) = dim.bounds();
    if low >= 0 || high < 0 || depth == 0 {
        return low >= 0;
    }
    let compound = |atom: &Atom| atom.operands().is_some();
    let Some((atoms, factor)) = dim.terms().find(|(atoms, _)| atoms.iter().any(compound)) else { return false };
    let at = atoms.iter().position(compound).expect("the term was chosen for it");
    let mut others = atoms.to_vec();
    let atom = others.remove(at);
    // `dim` is `rest + weight * atom`, so it moves with the atom wherever the weight's sign is known.
    let weight = Dim::from_terms([(others, factor)]);
    let rest = dim - &(&weight * &atom.clone().into());
    let (rising, falling) = (weight.bounds().0 >= 0, weight.bounds().1 <= 0);
    let holds_at = |value: &Dim| nonnegative(&(&rest + &(&weight * value)), depth - 1);
    match &atom {
        Atom::Min(a, b) if falling => holds_at(a) || holds_at(b),
        Atom::Max(a, b) if rising => holds_at(a) || holds_at(b),
        Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) => holds_at(a) && holds_at(b),
        Atom::Div(a, b) if b.bounds().0 > 0 && (rising || falling) => {
            // `b * (a / b)` lies from `a - b + 1` to `a`; and an integer is at least 0 if it is above -1.
            let multiple = if rising { &(a - b) + &Dim::ONE } else { a.clone() };
            nonnegative(&(&(&(&rest * b) + &(&weight * &multiple)) + &(b - &Dim::ONE)), depth - 1)
        }
        _ => false,
    }
}

impl Dim {
    /// A range that holds every value that it can take.
    pub fn bounds(&self) -> Range {
        self.terms().fold((0, 0), |(low, high), (atoms, factor)| {
            let term = atoms.iter().map(atom_bounds).fold((factor.into(), factor.into()), times);
            (low.saturating_add(term.0), high.saturating_add(term.1))
        })
    }

    /// Whether `self <= other` is proved. False does not prove the opposite.
    pub fn surely_le(&self, other: &Dim) -> bool {
        self.surely_below(other, 0)
    }

    pub fn surely_lt(&self, other: &Dim) -> bool {
        self.surely_below(other, 1)
    }

    /// Whether `self + gap <= other` is proved.
    fn surely_below(&self, other: &Dim, gap: i64) -> bool {
        // The first test needs no subtraction, which would saturate at the sentinels that slices use.
        let (ours, theirs) = (self.bounds(), other.bounds());
        if ours.1.saturating_add(gap.into()) <= theirs.0 {
            return true;
        }
        ours.0 <= theirs.1
            && !is_refuted([self, &Dim::ZERO, other, &gap.into()])
            && other.exact_sub(self).is_some_and(|room| nonnegative(&(&room - &gap.into()), CASE_DEPTH))
    }

    pub fn surely_ne(&self, other: &Dim) -> bool {
        self.surely_lt(other) || other.surely_lt(self) || self.exact_sub(other).is_some_and(|gap| gap.misses_zero())
    }

    /// The difference, unless a coefficient may have saturated.
    fn exact_sub(&self, other: &Dim) -> Option<Dim> {
        let difference = self - other;
        let negates = other.terms().all(|(_, factor)| factor != i64::MIN);
        (negates && difference.terms().all(|(_, factor)| factor.unsigned_abs() < i64::MAX as u64)).then_some(difference)
    }

    /// Whether the other terms share a factor that the constant term lacks, as in `2 * N - 1`.
    fn misses_zero(&self) -> bool {
        let constant = self.terms().find(|(atoms, _)| atoms.is_empty()).map_or(0, |(_, value)| value);
        let factors = || self.terms().filter(|(atoms, _)| !atoms.is_empty()).map(|(_, factor)| factor.unsigned_abs());
        factors().min().is_some_and(|least| {
            factors().all(|factor| factor.is_multiple_of(least)) && !constant.unsigned_abs().is_multiple_of(least)
        })
    }
}
