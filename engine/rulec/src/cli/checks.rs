//! What `rulec opt` checks before it writes: `--expect` and `--validate`.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use rulec_dsl::{Evaluator, bind_inputs};
use rulec_ir::{Datum, Graph, OpError, refuse};
use rulec_optimize::{Step, largest_difference};

use super::data::read_folder;
use super::explain::rule_named;
use crate::{Device, Error, Format, Model, Numerics, Report, SessionOptions};

/// As a share of an output's largest value. Deep models in f32 stay some way below it.
const TOLERANCE: f64 = 1e-4;

#[derive(Args)]
pub struct Checks {
    /// Fail unless the rule fires exactly N times; may repeat
    #[arg(long, value_name = "RULE=N", value_parser = expectation)]
    expect: Vec<(String, usize)>,
    /// Run the model before and after, and on a difference name the firing that made it
    #[arg(long)]
    pub validate: bool,
    /// A folder of `input_N.pb` files to report the error on, or to validate on; may repeat
    #[arg(long, value_name = "DIR")]
    pub data: Vec<PathBuf>,
    /// The difference to allow, as a share of an output's largest value
    #[arg(long, value_name = "SHARE", requires = "validate", value_parser = share)]
    tolerance: Option<f64>,
}

fn expectation(text: &str) -> Result<(String, usize), &'static str> {
    let parts = text.split_once('=').filter(|(rule, _)| !rule.is_empty());
    parts.and_then(|(rule, count)| Some((rule.into(), count.parse().ok()?))).ok_or("write it as RULE=N")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..f64::INFINITY).contains(share)).ok_or("it must be a number, 0 or more")
}

impl Checks {
    pub fn expect(&self, model: &Model, report: &Report) -> Result<(), OpError> {
        let mut unmet = vec![];
        for (rule, wanted) in &self.expect {
            rule_named(&model.library, rule)?;
            let found = report.fired.iter().find(|(name, _)| name == rule).map_or(0, |(_, count)| *count);
            if found != *wanted {
                unmet.push(format!(
                    "expected `{rule}={wanted}`, found {found} (see `rulec explain MODEL --rule {rule}`)"
                ));
            }
        }
        if unmet.is_empty() { Ok(()) } else { refuse!("{}", unmet.join("; ")) }
    }

    /// Says how near the optimised model comes to this one.
    pub fn validate(&self, model: &Model, format: Format) -> Result<String, Error> {
        let trial = self.trial(model)?;
        let (after, report) = model.rehearse(Some(format), |_| {})?;
        let mut fault = match trial.judge(&after) {
            Ok(largest) => return Ok(format!("validated: the largest difference is {largest:.1e} of an output\n")),
            Err(fault) => fault,
        };
        // The model is right after `good` steps, and wrong after `bad`.
        let (mut good, mut bad) = (0, report.steps.len());
        while bad - good > 1 {
            let middle = good.midpoint(bad);
            match trial.judge(&model.rehearse(Some(format), |options| options.budget = Some(middle))?.0) {
                Ok(_) => good = middle,
                Err(found) => (bad, fault) = (middle, found),
            }
        }
        refuse!("validation failed: {fault}{}", blame(&report.steps[..bad]))
    }

    fn trial<'m>(&self, model: &'m Model) -> Result<Trial<'m>, Error> {
        let cannot = |error: &dyn std::fmt::Display| OpError(format!("cannot validate: {error}"));
        let session = model.session(&SessionOptions { device: Device::Reference, ..SessionOptions::default() });
        let session = session.map_err(|error| cannot(&error))?;
        let exact = (model.passes.options.numerics == Numerics::Exact).then_some(0.0);
        let mut trial = Trial { model, tolerance: self.tolerance.or(exact), runs: vec![] };
        let mut sets: Vec<_> = self.data.iter().map(|folder| read_folder(folder, &model.graph)).try_collect()?;
        if sets.is_empty() {
            sets.push(session.random_inputs(0)?);
        }
        for given in sets {
            let inputs = session.arrange(given)?;
            let advice =
                if self.data.is_empty() { "; the inputs were random, so give `--data` or `--dim`" } else { "" };
            let outputs = trial.run(&model.graph, &inputs).map_err(|error| cannot(&format!("{error}{advice}")))?;
            trial.runs.push((inputs, outputs));
        }
        Ok(trial)
    }
}

/// Inputs, and what the model makes of them.
struct Trial<'m> {
    model: &'m Model,
    tolerance: Option<f64>,
    runs: Vec<(Vec<Datum>, Vec<Datum>)>,
}

impl Trial<'_> {
    fn run(&self, graph: &Graph, inputs: &[Datum]) -> Result<Vec<Datum>, OpError> {
        if rulec_runtime::has_variables(&self.model.library, graph) {
            let options = SessionOptions { device: Device::Reference, seed: Some(0), ..SessionOptions::default() };
            let session = self.model.with_graph(graph.clone()).session(&options);
            return session.map_err(|error| OpError(error.to_string()))?.inner.run(inputs.to_vec(), None);
        }
        Evaluator::new(&self.model.library, 0).run(graph, inputs.to_vec(), bind_inputs(graph, inputs)?)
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
