//! What `rulec opt` checks before it writes: `--expect` and `--validate`.

use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::{Evaluator, bind_inputs};
use rulec_ir::{Datum, Graph, Tensor, refuse};
use rulec_optimize::{Step, largest_difference};
use rulec_verify::InPlace;

use super::data::read_folder;
use super::explain::{rehearse, rule_named};
use crate::{Device, Error, ErrorKind, Format, Model, Numerics, Report, SessionOptions};

/// As a share of an output's largest value. Deep models in f32 stay some way below it.
const TOLERANCE: f64 = 1e-4;

/// Fails unless each of these rules fired that often.
pub fn expect(model: &Model, report: &Report, counts: &[(String, usize)]) -> Result<(), Error> {
    let mut unmet = vec![];
    for (rule, wanted) in counts {
        rule_named(&model.library, rule)?;
        let found = report.fired.iter().find(|(name, _)| name == rule).map_or(0, |(_, count)| *count);
        if found != *wanted {
            unmet.push(format!("expected `{rule}={wanted}`, found {found} (see `rulec explain MODEL --rule {rule}`)"));
        }
    }
    if unmet.is_empty() { Ok(()) } else { refuse!(Error::of(ErrorKind::Rules), "{}", unmet.join("; ")) }
}

/// Says how near the optimised model comes to this one, on these folders of inputs or else on random ones. If it is not
/// within `tolerance`, the error names the firing that made the difference.
pub fn validate(model: &Model, format: Format, data: &[PathBuf], tolerance: Option<f64>) -> Result<String, Error> {
    let trial = trial(model, data, tolerance)?;
    let (after, report) = rehearse(model, Some(format), |_| {})?;
    let mut fault = match trial.judge(&after) {
        Ok(largest) => {
            // Later ops may hide what a firing did, so each is checked by itself too, unless it has been already.
            let options = &model.passes.options;
            if options.no_verify && !options.rules.is_empty() && tolerance.is_none() {
                rehearse(model, Some(format), |options| options.referee = Some(Arc::new(InPlace::default())))?;
            }
            return Ok(format!("validated: the largest difference is {largest:.1e} of an output\n"));
        }
        Err(fault) => fault,
    };
    // The model is right after `good` steps, and wrong after `bad`.
    let (mut good, mut bad) = (0, report.steps.len());
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        match trial.judge(&rehearse(model, Some(format), |options| options.budget = Some(middle))?.0) {
            Ok(_) => good = middle,
            Err(found) => (bad, fault) = (middle, found),
        }
    }
    refuse!(Error::of(ErrorKind::Rules), "validation failed: {fault}{}", blame(&report.steps[..bad]))
}

fn trial<'m>(model: &'m Model, data: &[PathBuf], tolerance: Option<f64>) -> Result<Trial<'m>, Error> {
    let cannot = |error: Error, advice| error.reworded(|cause| format!("cannot validate: {cause}{advice}"));
    let session = model.session(&SessionOptions { device: Device::Reference, ..SessionOptions::default() });
    let session = session.map_err(|error| cannot(error, ""))?;
    let exact = (model.passes.options.numerics == Numerics::Exact).then_some(0.0);
    let mut trial = Trial { model, tolerance: tolerance.or(exact), runs: vec![] };
    let mut sets: Vec<_> = data.iter().map(|folder| read_folder(folder, &model.graph)).try_collect()?;
    if sets.is_empty() {
        let drawn = session.random_inputs(0)?;
        let opposite: Vec<_> = drawn.iter().map(|(name, datum)| (name.clone(), negated(datum))).collect();
        sets = [drawn, opposite].into_iter().dedup().collect();
    }
    for given in sets {
        let inputs = session.arrange(given)?;
        let advice = if data.is_empty() { "; the inputs were random, so give `--data` or `--dim`" } else { "" };
        let outputs = trial.run(&model.graph, &inputs).map_err(|error| cannot(error, advice))?;
        trial.runs.push((inputs, outputs));
    }
    Ok(trial)
}

/// What a `Relu` makes 0 in one run, it lets through in a run on the opposite floats.
fn negated(datum: &Datum) -> Datum {
    let opposite = |tensor: &Tensor| {
        let elements = tensor.to_f64s().ok()?.into_iter().map(|element| -element).collect();
        Tensor::new(tensor.shape().to_vec(), elements).cast(tensor.dtype()).ok()
    };
    datum.as_tensor().filter(|tensor| tensor.dtype().is_float()).and_then(opposite).map_or(datum.clone(), Datum::from)
}

/// Inputs, and what the model makes of them.
struct Trial<'m> {
    model: &'m Model,
    tolerance: Option<f64>,
    runs: Vec<(Vec<Datum>, Vec<Datum>)>,
}

impl Trial<'_> {
    fn run(&self, graph: &Graph, inputs: &[Datum]) -> Result<Vec<Datum>, Error> {
        if rulec_optimize::has_variables(&self.model.library, graph) {
            let options = SessionOptions { device: Device::Reference, seed: Some(0), ..SessionOptions::default() };
            let session = self.model.with_graph(graph.clone()).session(&options);
            return session?.run_arranged(inputs.to_vec(), None);
        }
        Ok(Evaluator::new(&self.model.library, 0).run(graph, inputs.to_vec(), bind_inputs(graph, inputs)?)?)
    }

    /// The largest difference, or what is wrong.
    fn judge(&self, graph: &Graph) -> Result<f64, String> {
        let mut largest = 0f64;
        for (inputs, wanted) in &self.runs {
            let found = self.run(graph, inputs).map_err(|error| format!("the model no longer runs: {error}"))?;
            for ((wanted, found), output) in wanted.iter().zip(&found).zip(&graph.outputs) {
                let epsilon = wanted.ty().dtype().map_or(0.0, |dtype| dtype.epsilon());
                let allowed = self.tolerance.unwrap_or(TOLERANCE.max(8.0 * epsilon));
                let (name, error) = (&output.name, largest_difference(wanted, found));
                if error.is_infinite() {
                    return Err(format!("the output `{name}` differs in its shape, integers, NaNs or infinities"));
                } else if error > allowed {
                    return Err(format!(
                        "the output `{name}` is off by {error:.1e} of its largest value ({allowed:.1e} is allowed)"
                    ));
                }
                largest = largest.max(error);
            }
        }
        Ok(largest)
    }
}

/// Names the last of the steps.
fn blame(steps: &[Step]) -> String {
    let Some((step, before)) = steps.split_last() else { return String::new() };
    let Some(rule) = step.rule else { return format!("\nit first goes wrong in the pass `{}`", step.pass) };
    let place = step.place.as_ref().map(|place| format!(" at {place}")).unwrap_or_default();
    let mut text = format!("\nit first goes wrong when `{rule}` fires{place}, in the pass `{}`", step.pass);
    let others =
        before[before.len() - step.earlier..].iter().filter_map(|step| step.rule).filter(|other| *other != rule);
    let others = others.unique().map(|other| format!("`{other}`")).join(", ");
    if !others.is_empty() {
        text += &format!("\nthat may only have made extraction use an earlier equality, from {others}");
    }
    text
}
