//! What a rounding rule owes to `f16` and `bf16`, where ordinary values already lie at the edge of the dtype.
//!
//! Run in `f64`, `Abs(x) => Sqrt(x * x)` is right. In `f16` the square of 300 is infinite. And `f16` has no 2049, so a
//! position on a long axis that goes through it comes back as another.

use rulec_ir::{DType, Datum, Graph};

use crate::case::{Case, Difference};
use crate::generate::Problem;
use crate::trace::{Trace, largest, numbers};
use crate::values::floats;

/// Inputs are ordinary if one reaches no further than `LARGE`, and all others and the constants are `SMALL`.
const LARGE: f64 = 512.0;
const SMALL: f64 = 16.0;
/// A result beyond this is too near the end of `f16` to blame the rule for leaving it.
const ROOMY: f64 = 16_384.0;
/// The shares of the largest result within which a side is right, and beyond which it is plainly wrong.
const CLOSE: f64 = 0.05;
const FAR: f64 = 0.25;
/// How many roundings of its own dtype a result may be off by before a lost position is blamed.
const ROUNDINGS: f64 = 8.0;

/// Whether an element differs by more than `share` of the largest in its output. Integers must be equal.
fn strays(wanted: &[Datum], found: &[Datum], share: impl Fn(usize) -> f64) -> bool {
    wanted.iter().zip(found).enumerate().any(|(at, (wanted, found))| {
        let (old, new) = (numbers(wanted), numbers(found));
        let allowed = if floats(wanted).is_some() { share(at) * largest(&old) } else { 0.0 };
        old.iter().zip(new).any(|(old, new)| old.is_finite() && (!new.is_finite() || (old - new).abs() > allowed))
    })
}

fn has_f16(graph: &Graph) -> bool {
    graph.nodes.iter().flat_map(|node| &node.results).any(|info| info.ty.dtype() == Some(DType::F16))
}

fn are_ordinary(case: &Case, data: &[Datum]) -> bool {
    let reach = |datum: &Datum| floats(datum).into_iter().flatten().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0);
    let mut constants = case.left.nodes.iter().filter_map(|node| node.as_constant());
    let reaches: Vec<f64> = data.iter().map(reach).collect();
    reaches.iter().all(|&own| own <= LARGE)
        && reaches.iter().filter(|&&own| own > SMALL).count() <= 1
        && constants.all(|tensor| reach(&tensor.clone().into()) <= SMALL)
}

fn difference(data: &[Datum], left: Vec<Datum>, right: Vec<Datum>) -> Difference {
    Difference { inputs: data.iter().filter_map(Datum::as_tensor).cloned().collect(), left, right: Ok(right) }
}

impl Problem<'_> {
    /// Both sides in their own dtypes, if ordinary inputs overflow only the right one, and that shows in its result.
    /// `wide` is the left side in `f64`.
    pub fn new_overflow(&self, case: &Case, data: &[Datum], wide: &[Datum]) -> Option<Difference> {
        (has_f16(&case.right) && are_ordinary(case, data)).then_some(())?;
        let run = |side, overflows: bool| {
            let mut trace = Trace::new(self.library, false);
            trace.run(side, data).ok().filter(|_| trace.has_overflowed == overflows && !trace.undefined)
        };
        let (right, left) = (run(case.sides()[1], true)?, run(case.sides()[0], false)?);
        let has_room = wide.iter().all(|output| largest(&numbers(output)) <= ROOMY);
        (has_room && !strays(wide, &left, |_| CLOSE) && strays(wide, &right, |_| FAR))
            .then(|| difference(data, left, right))
    }

    /// Both sides in `f64` but for their casts of integers, if one of them loses a whole number in such a cast and that
    /// shows in its result. The right side may be more precise than the left, unless that changes an integer.
    pub fn lost_position(&self, case: &Case, data: &[Datum], loses: [bool; 2]) -> Option<Difference> {
        (loses[0] != loses[1]).then_some(())?;
        let run = |side| {
            let mut trace = Trace::new(self.library, true);
            trace.casts_positions = true;
            trace.run(side, data).ok().filter(|_| !trace.undefined)
        };
        let (left, right) = (run(case.sides()[0])?, run(case.sides()[1])?);
        let dtypes: Vec<_> = case.left.output_values().map(|value| case.left[value].ty.dtype()).collect();
        let share = |at: usize| match loses[1] {
            true => ROUNDINGS * dtypes[at].map_or(0.0, DType::epsilon).max(f32::EPSILON.into()),
            false => f64::MAX,
        };
        strays(&left, &right, share).then(|| difference(data, left, right))
    }
}
