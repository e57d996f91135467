//! What will stop a run, as far as that can be known without one.

use itertools::Itertools;
use rulec_dsl::{Call, Evaluator, Form, Library};
use rulec_ir::{Atom, Bindings, Core, DType, Graph, Info, Known, Node, Value};

use crate::Model;

/// A line for each node that fails in every run, besides those of ops with no body.
pub fn certain_failures(model: &Model) -> Vec<String> {
    let mut graph = model.graph.clone();
    graph.prune();
    let failing = |node: &Node| Some(format!("{}: {}", node.describe_source(), failure(&model.library, &graph, node)?));
    model.envelope.passed_through().iter().cloned().chain(graph.ops().filter_map(failing)).collect()
}

/// What the inputs' sizes must satisfy, in a model that assumes nothing. Axes of one name are shown as one.
pub fn conditions(model: &Model) -> Vec<String> {
    let on_inputs = model.graph.facts.iter().filter(|fact| !fact.dims().iter().any(|dim| dim.has_fresh_symbol()));
    let given = |atom: &Atom| if let Atom::Symbol(symbol) = atom { Some(symbol.given().into()) } else { None };
    let named = on_inputs.map(|fact| fact.map_dims(&|dim| dim.substitute(&given)));
    named.filter(|fact| fact.truth() != Some(true)).map(|fact| fact.to_string()).unique().collect()
}

/// Looks through the node's body for constant positions that are out of range, and constant divisors that are 0.
fn failure(library: &Library, graph: &Graph, node: &Node) -> Option<String> {
    // Typing follows only small tensors, but a long list of positions is worth reading too.
    let info = |value: Value| match graph[value.node].as_constant() {
        Some(tensor) if matches!(tensor.dtype(), DType::I32 | DType::I64) => {
            Info { known: Known::Tensor(tensor.clone()), ..graph[value].clone() }
        }
        _ => graph[value].clone(),
    };
    let check = || {
        let operand = info(node.reads().next()?);
        let elements = operand.tensor().cloned().or_else(|| operand.splat())?;
        let results = Evaluator::new(library, 0).node(node, vec![elements.into()], &Bindings::new());
        results.err().map(|error| error.to_string())
    };
    let is_fixed = !node.attrs.any_dim(&|dim| dim.as_int().is_none());
    match &library.instantiate(Call::of(node, info)).ok()?.form {
        Form::Body(_) if node.op == "core.position" && is_fixed => check(),
        Form::Body(body) => body.ops().find_map(|inner| failure(library, body, inner)),
        Form::Primitive(Core::Index { .. } | Core::Divisor) if is_fixed => check(),
        _ => None,
    }
}
