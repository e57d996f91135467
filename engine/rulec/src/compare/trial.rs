//! Runs two models that were not shown equal, to measure their outputs and the place where they part.

use rulec_dsl::{Evaluator, bind_inputs};
use rulec_ir::{DType, Datum, Graph, OpError, Value};
use rulec_optimize::largest_difference;

use super::comparison::{Comparison, Likeness, OutputError, Parting, PartingNode};
use super::interface::ORDINALS;
use super::lockstep::{Cause, Typed, compare_nodes, plain_name};
use super::proof::Alignment;
use super::sketch::{self, Sketch, Sketches};
use crate::ErrorKind;

/// As a share of an output's largest value. Deep models in f32 stay some way below it.
const TOLERANCE: f64 = 1e-4;

pub struct Trial<'a> {
    pub sides: [Typed<'a>; 2],
    /// One for each shared input, or why none could be made up.
    pub inputs: Result<Vec<Datum>, OpError>,
    pub is_random: bool,
    pub tolerance: Option<f64>,
}

/// What is kept of one run.
#[derive(Default)]
struct Run {
    outputs: Vec<Datum>,
    sketches: Sketches,
    watched: Option<Datum>,
}

impl Trial<'_> {
    pub fn judge(&self, alignment: Option<&Alignment>) -> Comparison {
        let gap = alignment.and_then(|found| found.gaps.iter().find(|gap| !gap.is_slight()).or(found.gaps.first()));
        let forms = alignment.and_then(|found| found.forms.as_ref());
        let watched = gap.filter(|_| forms.is_none()).map(|gap| gap.values);
        let runs = [0, 1].map(|side| self.run(self.sides[side], watched.map(|values| values[side]), gap.is_none()));
        let mut comparison = self.verdict(&runs);
        let forms = [0, 1]
            .map(|side| forms.map_or(self.sides[side], |forms| Typed { graph: &forms[side], ..self.sides[side] }));
        comparison.parting = match (gap, &runs) {
            (Some(gap), [Ok(Run { watched: Some(a), .. }), Ok(Run { watched: Some(b), .. })]) => {
                Some(parting(forms, gap.values, &gap.causes, Some(difference(a, b))))
            }
            (Some(gap), _) => Some(parting(forms, gap.values, &gap.causes, self.measure(forms, gap.values))),
            (None, [Ok(a), Ok(b)]) if comparison.verdict == Likeness::Different => {
                sketch::parting(forms.map(|form| form.graph), [&a.sketches, &b.sketches]).map(|values| {
                    let causes = compare_nodes(forms, values).map(|(causes, _)| causes).unwrap_or_default();
                    parting(forms, values, &causes, self.measure(forms, values))
                })
            }
            _ => None,
        };
        comparison
    }

    fn verdict(&self, runs: &[Result<Run, OpError>; 2]) -> Comparison {
        let sample = if self.is_random { "random inputs" } else { "these inputs" };
        let [a, b] = match runs {
            [Ok(a), Ok(b)] => [a, b],
            [Err(error), other] | [other, Err(error)] => {
                let which = ORDINALS[usize::from(runs[0].is_ok())];
                let is_own_fault = other.is_ok() && error.kind_in_run() == ErrorKind::Run;
                let advice =
                    if self.is_random { "; to choose the inputs, give `--data`, `--input` or `--dim`" } else { "" };
                return match error.kind() {
                    _ if is_own_fault => {
                        Comparison::new(Likeness::Different, format!("on {sample}, only the {which} fails: {error}"))
                    }
                    ErrorKind::Unsupported if self.inputs.is_ok() => Comparison::new(
                        Likeness::Unknown,
                        format!("not shown equal, and the {which} cannot run: {error}"),
                    ),
                    _ => {
                        Comparison::new(Likeness::Unknown, format!("not shown equal, and a run fails: {error}{advice}"))
                    }
                };
            }
        };
        let outputs = self.sides[0].graph.outputs.iter().zip(a.outputs.iter().zip(&b.outputs)).enumerate();
        let outputs = outputs.map(|(position, (output, (a, b)))| {
            let name = if output.name.is_empty() { format!("output_{position}") } else { output.name.to_string() };
            let epsilon = [a, b].iter().filter_map(|datum| datum.ty().dtype()).map(DType::epsilon).fold(0.0, f64::max);
            let is_whole = a.as_tensor().is_some() && epsilon == 0.0;
            let tolerance = self.tolerance.unwrap_or(if is_whole { 0.0 } else { TOLERANCE.max(8.0 * epsilon) });
            OutputError { name, error: difference(a, b), tolerance }
        });
        let outputs: Vec<OutputError> = outputs.collect();
        let comparison = match outputs.iter().find(|output| output.error > output.tolerance) {
            Some(OutputError { name, tolerance, .. }) => {
                Comparison::new(Likeness::Different, format!("on {sample}, `{name}` is not within {tolerance:.1e}"))
            }
            None => Comparison::new(Likeness::Close, format!("not shown equal, but within the tolerance on {sample}")),
        };
        Comparison { outputs, ..comparison }
    }

    /// How far apart two values are. Only what they depend on is run.
    fn measure(&self, forms: [Typed; 2], values: [Value; 2]) -> Option<f64> {
        let value = |side: usize| {
            let mut graph = Graph { outputs: vec![], ..forms[side].graph.clone() };
            graph.add_output("", values[side]);
            graph.prune();
            self.run(Typed { graph: &graph, ..forms[side] }, None, false).ok()?.outputs.pop()
        };
        let (a, b) = (value(0)?, value(1)?);
        // Values pair whatever their shapes.
        match (a.as_tensor(), b.as_tensor()) {
            (Some(x), Some(y)) if x.len() == y.len() => Some(difference(&a, &y.reshaped(x.shape().into()).into())),
            _ => Some(difference(&a, &b)),
        }
    }

    fn run(&self, Typed { library, graph }: Typed, watched: Option<Value>, sketching: bool) -> Result<Run, OpError> {
        let given = self.inputs.clone()?.into_iter().zip(&graph.inputs);
        let inputs = given.map(|(datum, input)| match (datum.as_tensor(), input.declared.dtype()) {
            (Some(tensor), Some(dtype)) => tensor.cast(dtype).map(Datum::from),
            _ => Ok(datum),
        });
        let inputs: Vec<Datum> = inputs.collect::<Result<_, _>>()?;
        let (bindings, mut evaluator, mut run) =
            (bind_inputs(graph, &inputs)?, Evaluator::new(library, 0), Run::default());
        let mut see = |value: Value, datum: &Datum| {
            if sketching && !graph[value].constant {
                run.sketches.extend(Sketch::of(datum).map(|sketch| (value, sketch)));
            }
            if watched == Some(value) {
                run.watched = Some(datum.clone());
            }
        };
        graph.inputs.iter().zip(&inputs).for_each(|(input, datum)| see(input.value, datum));
        let mut ids = graph.iter().filter(|(_, node)| !node.is_input()).map(|(id, _)| id);
        let outputs = graph.interpret_owned(inputs, |node, reads| {
            let id = ids.next().expect("the nodes come in their order");
            let results = evaluator.node(node, reads, &bindings).map_err(|error| error.at(node.describe_source()))?;
            results.iter().enumerate().for_each(|(index, datum)| see(id.result(index), datum));
            Ok::<_, OpError>(results)
        })?;
        Ok(Run { outputs, ..run })
    }
}

fn parting(forms: [Typed; 2], values: [Value; 2], causes: &[Cause], error: Option<f64>) -> Parting {
    let [first, second] = [0, 1].map(|side| {
        let node = forms[side].graph[values[side].node].describe_source();
        PartingNode { name: node.name.as_deref().unwrap_or_default().into(), op: plain_name(node.op).into() }
    });
    Parting { first, second, causes: causes.iter().map(Cause::to_string).collect(), error }
}

/// The largest difference as a share of the largest value of `a`, whatever the dtypes.
fn difference(a: &Datum, b: &Datum) -> f64 {
    let wide =
        |datum: &Datum| datum.as_tensor().filter(|tensor| tensor.dtype() != DType::String)?.cast(DType::F64).ok();
    let (Some(x), Some(y)) = (wide(a), wide(b)) else { return largest_difference(a, b) };
    // Large integers may differ in digits that a float lacks.
    let is_hidden = a != b && a.ty() == b.ty() && a.ty().dtype().is_some_and(DType::is_int);
    largest_difference(&x.into(), &y.into()).max(if is_hidden { f64::EPSILON } else { 0.0 })
}
