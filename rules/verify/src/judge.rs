//! Holds the two sides of a case to the rule's numerics class, on given inputs.

use fastrand::Rng;
use rulec_dsl::Evaluator;
use rulec_ir::{Bindings, DType, Datum, Graph, OpError, Tensor};

use crate::case::Case;
use crate::generate::Problem;
use crate::trace::{Noise, Trace};
use crate::values::Flavour;

/// Float attributes have 32 bits, so even in `f64` two sides agree only this far.
const TOLERANCE: f64 = 1e-6;
/// How many times further apart the sides may be than noise moves them.
const MARGIN: f64 = 8.0;
const NOISY_RUNS: u64 = 24;

pub struct Difference {
    pub inputs: Vec<Tensor>,
    pub left: Vec<Datum>,
    pub right: Result<Vec<Datum>, OpError>,
}

pub enum Finding {
    Agree,
    /// The left side is undefined here, or the class makes no promise.
    Unbound(String),
    Differ(Difference),
}

fn floats(datum: &Datum) -> Option<Vec<f64>> {
    datum.as_tensor().filter(|tensor| tensor.dtype().is_float())?.to_f64s().ok()
}

fn same_bits(a: &Datum, b: &Datum) -> bool {
    let same = |(a, b): (&f64, f64)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    a == b || a.ty() == b.ty() && floats(a).zip(floats(b)).is_some_and(|(a, b)| a.iter().zip(b).all(same))
}

/// The outputs and elements at which the sides are not plainly close.
fn suspects(left: &[Datum], right: &[Datum]) -> Vec<(usize, usize)> {
    let mut found = vec![];
    for (output, (a, b)) in left.iter().zip(right).enumerate().filter(|(_, (a, b))| a != b) {
        let whole = |datum: &Datum| datum.as_tensor()?.to_i64s().ok();
        let apart =
            |a: f64, b: f64| a.is_finite() != b.is_finite() || a.is_finite() && (a - b).abs() > TOLERANCE * a.abs();
        let positions: Vec<usize> = match (floats(a).zip(floats(b)), whole(a).zip(whole(b))) {
            _ if a.ty() != b.ty() => vec![0],
            (Some((a, b)), _) => (0..a.len()).filter(|&at| apart(a[at], b[at])).collect(),
            (_, Some((a, b))) => (0..a.len()).filter(|&at| a[at] != b[at]).collect(),
            _ => vec![0],
        };
        found.extend(positions.into_iter().map(|at| (output, at)));
    }
    found
}

impl Problem<'_> {
    /// Draws inputs for the given round. Most rounds give all the inputs one flavour, and the others mix them.
    pub fn inputs(&self, graph: &Graph, round: usize, random: &mut Rng) -> Option<Vec<Tensor>> {
        let input = |input: &rulec_ir::Input| {
            let ty = input.declared.as_tensor()?;
            let flavour = Flavour::ALL.get(round % 9).copied().or_else(|| random.choice(Flavour::ALL))?;
            self.values().tensor(ty.dtype, &ty.fixed_shape()?, flavour, random)
        };
        graph.inputs.iter().map(input).collect()
    }

    pub fn judge(&self, case: &Case, inputs: &[Tensor]) -> Finding {
        let data: Vec<Datum> = inputs.iter().cloned().map(Datum::from).collect();
        let run = |graph| match self.is_exact() {
            true => Evaluator::new(self.library, 1).run(graph, data.clone(), Bindings::new()),
            false => Trace::new(self.library, true).run(graph, &data),
        };
        let left = match run(&case.left) {
            Ok(left) => left,
            Err(error) => return Finding::Unbound(error.0),
        };
        let right = run(&case.right);
        match &right {
            Ok(right) if left.iter().zip(right).all(|(a, b)| same_bits(a, b)) => return Finding::Agree,
            Ok(right) if !self.is_exact() && self.is_rounding(case, &data, &left, right) => return Finding::Agree,
            Err(error) if error.0.contains("has no body") => return Finding::Unbound(error.0.clone()),
            _ => {}
        }
        let mut trace = Trace::new(self.library, !self.is_exact());
        if trace.run(&case.left, &data).is_ok() && trace.undefined {
            return Finding::Unbound("the left side is undefined".into());
        }
        Finding::Differ(Difference { inputs: inputs.to_vec(), left, right })
    }

    /// The coarsest rounding among the constants that only the right side has.
    fn folding_error(&self, case: &Case, data: &[Datum]) -> f64 {
        let [old, new] = [&case.left, &case.right].map(|graph| {
            let mut trace = Trace::new(self.library, true);
            trace.run(graph, data).map(|_| trace.constants).unwrap_or_default()
        });
        // A folded constant may round to one that the left side has, which then no longer has the same ones.
        let lacks = |all: &[(DType, f64)], value: f64| all.iter().all(|(_, own)| own.to_bits() != value.to_bits());
        let folds = old.iter().any(|(_, value)| lacks(&new, *value));
        let is_short = |value: f64| value.to_bits().trailing_zeros() >= 49;
        let changed = new.iter().filter(|(_, value)| folds || (lacks(&old, *value) && !is_short(*value)));
        changed.map(|(dtype, _)| dtype.epsilon()).fold(0.0, f64::max)
    }

    /// Whether rounding, overflow or underflow can account for every difference.
    fn is_rounding(&self, case: &Case, data: &[Datum], left: &[Datum], right: &[Datum]) -> bool {
        let mut open: Vec<_> = suspects(left, right).into_iter().map(|place| (place, 0.0f64)).collect();
        if open.is_empty() {
            return true;
        }
        let folding = self.folding_error(case, data);
        let elements = |outputs: &[Datum]| -> Vec<Vec<f64>> {
            outputs
                .iter()
                .map(|datum| datum.as_tensor().and_then(|own| own.to_f64s().ok()).unwrap_or_default())
                .collect()
        };
        let read = |all: &[Vec<f64>], (output, at): (usize, usize)| all[output].get(at).copied().unwrap_or(f64::NAN);
        let plain = [elements(left), elements(right)];
        for seed in 0..NOISY_RUNS {
            let whole_numbers = seed % 2 == 1;
            for (graph, own) in [&case.left, &case.right].into_iter().zip(&plain) {
                let mut trace = Trace::new(self.library, true);
                let (random, approximate) = (Rng::with_seed(seed), &case.approximate[..]);
                trace.noise = Some(Noise { random, constants: folding > 0.0, whole_numbers, approximate });
                let Ok(noisy) = trace.run(graph, data).map(|outputs| elements(&outputs)) else { continue };
                if trace.out_of_range && !whole_numbers {
                    return true;
                }
                open.retain_mut(|(place, spread)| {
                    let (before, after) = (read(own, *place), read(&noisy, *place));
                    let is_float = left[place.0].ty().dtype().is_some_and(DType::is_float);
                    if !is_float || !before.is_finite() || !after.is_finite() {
                        let flips = before.is_finite() != after.is_finite() || before.is_finite() && before != after;
                        return whole_numbers || !flips;
                    }
                    *spread = spread.max((before - after).abs());
                    let [a, b] = [read(&plain[0], *place), read(&plain[1], *place)];
                    let close = (a - b).abs() <= MARGIN * *spread + (TOLERANCE + folding) * a.abs();
                    !(close && a.is_finite() && b.is_finite())
                });
            }
            if open.is_empty() {
                return true;
            }
        }
        false
    }
}
