//! Holds the two sides of a case to the rule's numerics class, on given inputs.

use std::collections::HashSet;

use fastrand::Rng;
use rulec_dsl::Evaluator;
use rulec_ir::{Bindings, DType, Datum, Graph, OpError, Tensor};

use crate::arithmetic::Rounding;
use crate::case::{Case, Difference};
use crate::generate::Problem;
use crate::trace::{Noise, Side, Trace, largest, numbers};
use crate::values::{Draw, Flavour, floats};

/// Float attributes have 32 bits, so even in `f64` two sides agree only this far.
const TOLERANCE: f64 = 1e-6;
/// How many times further apart the sides may be than noise moves them.
const MARGIN: f64 = 8.0;
const NOISY_RUNS: u64 = 24;
/// How many units of the last place the right side may be off by, where the left rounds only its result.
const LAST_PLACES: f64 = 4.0;
/// Sides that differ by more than this in `f64` are not the same formula: one has a constant that was rounded.
const SAME_FORMULA: f64 = 1e-12;

pub enum Finding {
    Agree,
    /// The left side is undefined here, or the class makes no promise.
    Unbound(String),
    Differ(Difference),
}

fn same_bits(a: &Datum, b: &Datum) -> bool {
    let same = |(a, b): (&f64, f64)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    a == b || a.ty() == b.ty() && floats(a).zip(floats(b)).is_some_and(|(a, b)| a.iter().zip(b).all(same))
}

/// Whether a finite float on the left has changed by more than the `share` of itself that its dtype allows.
fn differ(left: &[Datum], right: &[Datum], share: impl Fn(DType) -> f64) -> bool {
    left.iter().zip(right).any(|(a, b)| {
        let Some(((ours, theirs), dtype)) = floats(a).zip(floats(b)).zip(a.ty().dtype()) else { return false };
        ours.iter().zip(theirs).any(|(a, b)| a.is_finite() && b.is_finite() && (a - b).abs() > share(dtype) * a.abs())
    })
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
    /// An input whose elements the graph knows gets those.
    pub fn inputs(&self, graph: &Graph, draw: Draw, random: &mut Rng) -> Option<Vec<Tensor>> {
        let large = random.usize(..graph.inputs.len().max(1));
        let input = |(at, input): (usize, &rulec_ir::Input)| {
            let (ty, info) = (input.declared.as_tensor()?, &graph[input.value]);
            let shape = ty.fixed_shape()?;
            if let Some(tensor) = info.tensor() {
                return Some(tensor.clone());
            }
            if let Some(scalar) = info.splat().filter(|_| ty.dtype != DType::String) {
                return Tensor::from_bytes(
                    ty.dtype,
                    shape.clone(),
                    scalar.bytes().repeat(Tensor::count(&shape)?).into(),
                )
                .ok();
            }
            let flavour = match draw {
                Draw::All(flavour) => flavour,
                Draw::Mixed => random.choice(Flavour::ALL)?,
                Draw::OneLarge if at == large => Flavour::Hundreds,
                Draw::OneLarge => Flavour::Moderate,
            };
            self.values().tensor(ty.dtype, &shape, flavour, random)
        };
        graph.inputs.iter().enumerate().map(input).collect()
    }

    pub fn judge(&self, case: &Case, inputs: &[Tensor]) -> Finding {
        let data: Vec<Datum> = inputs.iter().cloned().map(Datum::from).collect();
        let ([before, after], mut is_arithmetic) = (case.sides(), true);
        let mut run = |side: Side| match self.is_exact() {
            true => (Evaluator::new(self.library, 1).run(side.0, data.clone(), Bindings::new()), false),
            false => {
                let mut trace = Trace::new(self.library, true);
                let outputs = trace.run(side, &data);
                is_arithmetic &= trace.rounding != Rounding::Unknown;
                (outputs, trace.loses_position)
            }
        };
        let (left, left_loses) = match run(before) {
            (Ok(left), loses) => (left, loses),
            (Err(error), _) => return Finding::Unbound(error.to_string()),
        };
        let (right, right_loses) = run(after);
        if let (Ok(right), false) = (&right, self.is_exact())
            && let Some(difference) = (is_arithmetic.then(|| self.lost_digits(case, &data, [&left, right])).flatten())
                .or_else(|| self.new_overflow(case, &data, &left))
                .or_else(|| self.lost_position(case, &data, [left_loses, right_loses]))
        {
            return Finding::Differ(difference);
        }
        match &right {
            Ok(right) if left.iter().zip(right).all(|(a, b)| same_bits(a, b)) => return Finding::Agree,
            Ok(right) if !self.is_exact() && self.is_rounding(case, &data, &left, right) => return Finding::Agree,
            Err(error) if matches!(error.root(), OpError::NoBody(_)) => return Finding::Unbound(error.to_string()),
            _ => {}
        }
        let mut trace = Trace::new(self.library, !self.is_exact());
        let has_run = trace.run(before, &data).is_ok();
        if has_run && (trace.undefined || trace.has_wild_product && self.rule.needs_finite_products()) {
            return Finding::Unbound("the left side is undefined".into());
        }
        Finding::Differ(Difference { inputs: inputs.to_vec(), left, right })
    }

    /// Both sides in their own dtypes, if the right has lost what the left kept. `wide` has them in `f64`.
    fn lost_digits(&self, case: &Case, data: &[Datum], wide: [&[Datum]; 2]) -> Option<Difference> {
        let run = |side| {
            let mut trace = Trace::new(self.library, false);
            let outputs = trace.run(side, data).ok()?;
            (trace.rounding != Rounding::Unknown && !trace.undefined).then_some((outputs, trace.rounding))
        };
        // A `~c` says that its last digits do not matter.
        let (left, rounding) = run(case.sides()[0]).filter(|_| case.approximate.is_empty())?;
        let (right, _) = run(case.sides()[1])?;
        let last_places = match rounding {
            Rounding::Nothing => 0.0,
            _ if differ(wide[0], wide[1], |_| SAME_FORMULA) && self.folding_error(case, data) > 0.0 => 0.0,
            Rounding::Result => LAST_PLACES,
            _ => return None,
        };
        let inputs = data.iter().filter_map(Datum::as_tensor).cloned().collect();
        let has_lost = differ(&left, &right, |dtype| last_places * dtype.epsilon());
        has_lost.then_some(Difference { inputs, left, right: Ok(right) })
    }

    /// The coarsest rounding among the constants that only the right side has.
    fn folding_error(&self, case: &Case, data: &[Datum]) -> f64 {
        let [old, new] = case.sides().map(|side| {
            let mut trace = Trace::new(self.library, true);
            trace.run(side, data).map(|_| trace.constants).unwrap_or_default()
        });
        // A folded constant may round to one that the left side has, which then no longer has the same ones.
        let [in_old, in_new] = [&old, &new].map(|all| all.iter().map(|(_, own)| own.to_bits()).collect::<HashSet<_>>());
        let lacks = |all: &HashSet<u64>, value: f64| !all.contains(&value.to_bits());
        let folds = old.iter().any(|(_, value)| lacks(&in_new, *value));
        let is_short = |value: f64| value.to_bits().trailing_zeros() >= 49;
        let changed = new.iter().filter(|(_, value)| folds || (lacks(&in_old, *value) && !is_short(*value)));
        changed.map(|(dtype, _)| dtype.epsilon()).fold(0.0, f64::max)
    }

    /// Whether rounding, overflow or underflow can account for every difference.
    fn is_rounding(&self, case: &Case, data: &[Datum], left: &[Datum], right: &[Datum]) -> bool {
        let mut open: Vec<_> = suspects(left, right).into_iter().map(|place| (place, 0.0f64)).collect();
        if open.is_empty() {
            return true;
        }
        let folding = self.folding_error(case, data);
        // A folded constant may have been through a narrower dtype than its own, where the left side rounds it too.
        let own = || case.sides().map(|side| Trace::new(self.library, false).run(side, data).ok());
        if folding > 0.0
            && let [Some(before), Some(after)] = own()
            && before.iter().zip(&after).all(|(a, b)| same_bits(a, b))
        {
            return true;
        }
        // With no input, the right side was computed in its own dtypes, where terms of this size may have cancelled.
        let constants = case.left.nodes.iter().filter(|_| data.is_empty()).filter_map(|node| node.as_constant());
        let cancelled =
            folding * largest(&constants.flat_map(|tensor| numbers(&tensor.clone().into())).collect::<Vec<_>>());
        let elements = |outputs: &[Datum]| -> Vec<Vec<f64>> { outputs.iter().map(numbers).collect() };
        let read = |all: &[Vec<f64>], (output, at): (usize, usize)| all[output].get(at).copied().unwrap_or(f64::NAN);
        let plain = [elements(left), elements(right)];
        for seed in 0..NOISY_RUNS {
            let whole_numbers = seed % 2 == 1;
            for (side, own) in case.sides().into_iter().zip(&plain) {
                let mut trace = Trace::new(self.library, true);
                let (random, approximate) = (Rng::with_seed(seed), &case.approximate[..]);
                trace.noise = Some(Noise { random, constants: folding > 0.0, whole_numbers, approximate });
                let Ok(noisy) = trace.run(side, data).map(|outputs| elements(&outputs)) else { continue };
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
                    let close = (a - b).abs() <= MARGIN * *spread + cancelled + (TOLERANCE + folding) * a.abs();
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
