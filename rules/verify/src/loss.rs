//! Measures how far a lossy rule moves a result: the root of the mean squared error, as a share of the result's own.
//! An integer result, such as the codes of a quantised product, is taken about its mean, which is only an offset.

use fastrand::Rng;
use rulec_dsl::{Evaluator, Rule};
use rulec_ir::{Bindings, Datum, OpError};

use crate::case::{Case, Difference};
use crate::generate::Problem;
use crate::trace::numbers;
use crate::values::{Draw, Flavour};

/// For a rule that states none. Four-bit weights stay within it, and a misplaced operand does not.
const DEFAULT_TOLERANCE: f64 = 0.25;
/// Inputs are drawn until the results have this many elements between them, or the flavours run out.
const ENOUGH_ELEMENTS: usize = 256;
const FLAVOURS: [Flavour; 8] = {
    use Flavour::*;
    [Distinct, Moderate, Distinct, Moderate, Whole, Distinct, Moderate, Positive]
};

pub fn tolerance(rule: &Rule) -> f64 {
    rule.item.tolerance.unwrap_or(DEFAULT_TOLERANCE)
}

pub struct Loss {
    /// That of the worst output, beyond the rounding of its dtype.
    pub error: f64,
    /// How many the results of one run have.
    pub elements: usize,
    /// The run that added most to it.
    pub worst: Difference,
}

/// The sums of the squares of an output's errors, and of its elements.
#[derive(Clone, Copy, Default)]
struct Squares {
    error: f64,
    size: f64,
}

fn squares(before: &Datum, after: Option<&Datum>) -> Squares {
    let (old, new) = (numbers(before), after.map(numbers).unwrap_or_default());
    if after.is_none_or(|after| after.ty() != before.ty() || old.is_empty() && after != before) {
        return Squares { error: f64::INFINITY, size: 1.0 };
    }
    let is_float = before.ty().dtype().is_some_and(|dtype| dtype.is_float());
    let centre = if is_float { 0.0 } else { old.iter().sum::<f64>() / old.len() as f64 };
    let finite = old.iter().zip(new).filter(|(old, _)| old.is_finite());
    finite.fold(Squares::default(), |sums, (old, new)| Squares {
        error: sums.error + if new.is_finite() { (old - new).powi(2) } else { f64::INFINITY },
        // An integer cannot be off by less than 1.
        size: sums.size + (old - centre).powi(2).max(if is_float { 0.0 } else { 1.0 }),
    })
}

impl Problem<'_> {
    /// Fails, with the reason, if the case cannot be run.
    pub fn loss(&self, case: &Case, random: &mut Rng) -> Result<Loss, String> {
        let mut sums = vec![Squares::default(); case.left.outputs.len()];
        let (mut seen, mut worst, mut obstacle) =
            (0, None::<(f64, Difference)>, "its inputs cannot be drawn".to_string());
        for flavour in FLAVOURS {
            let Some(inputs) = self.inputs(&case.left, Draw::All(flavour), random) else { continue };
            let data: Vec<Datum> = inputs.iter().cloned().map(Datum::from).collect();
            let run = |graph| Evaluator::new(self.library, 1).run(graph, data.clone(), Bindings::new());
            let Ok(left) = run(&case.left).map_err(|error| obstacle = error.to_string()) else { continue };
            let right = match run(&case.right) {
                Err(error) if matches!(error.root(), OpError::NoBody(_)) => return Err(error.to_string()),
                right => right,
            };
            let mut error = 0.0;
            for (at, (before, sum)) in left.iter().zip(&mut sums).enumerate() {
                let own = squares(before, right.as_ref().ok().and_then(|all| all.get(at)));
                *sum = Squares { error: sum.error + own.error, size: sum.size + own.size };
                error += own.error;
            }
            seen += count(&left);
            if worst.as_ref().is_none_or(|(most, _)| error > *most) {
                worst = Some((error, Difference { inputs, left, right }));
            }
            if seen >= ENOUGH_ELEMENTS || case.left.inputs.is_empty() {
                break;
            }
        }
        let (_, worst) = worst.ok_or(obstacle)?;
        let share = |(sum, before): (&Squares, &Datum)| {
            let rounding = before.ty().dtype().map_or(0.0, |dtype| dtype.epsilon());
            if sum.error == 0.0 { 0.0 } else { (sum.error / sum.size).sqrt() - rounding }
        };
        let error = sums.iter().zip(&worst.left).map(share).fold(0.0, f64::max);
        Ok(Loss { error, elements: count(&worst.left), worst })
    }

    /// A sentence on the tolerance, and on how to state one.
    pub fn allowance(&self) -> String {
        match self.rule.item.tolerance {
            Some(stated) => format!("The rule allows {stated}."),
            None => format!(
                "{DEFAULT_TOLERANCE} is allowed, unless it says `lossy rule {} within SHARE`.",
                self.rule.name()
            ),
        }
    }
}

fn count(results: &[Datum]) -> usize {
    results.iter().filter_map(Datum::as_tensor).map(|tensor| tensor.len()).sum()
}
