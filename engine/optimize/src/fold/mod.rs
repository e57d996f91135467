//! The constant folder. [`evaluate`] computes constant values, and two policies say which are worth computing: [`pass`]
//! weighs the size of a file, and [`lowered`] what kernels do in passing. Until then, derived weights stay as nodes.

pub mod lowered;
pub mod pass;

use itertools::Itertools;
use rulec_dsl::{Evaluator, Library, Trait};
use rulec_ir::{Bindings, DType, Datum, Graph, Info, Input, Node, NodeId, Tensor, Value};
use rustc_hash::FxHashMap;

/// How many elements a value has, if its shape is fixed.
fn elements(info: &Info) -> Option<usize> {
    Tensor::count(&info.ty.as_tensor()?.fixed_shape()?)
}

/// The tensors of constant values. `None` if one depends on an input, as a region's captured weight does, or fails.
/// The graph's nodes may be in any order.
pub fn evaluate(library: &Library, graph: &Graph, values: &[Value]) -> Option<Vec<Tensor>> {
    let mut part = Graph::default();
    let mut copies: FxHashMap<NodeId, NodeId> = FxHashMap::default();
    let mut pending: Vec<NodeId> = values.iter().rev().map(|value| value.node).collect();
    while let Some(&id) = pending.last() {
        let node = &graph[id];
        let known = node.results.iter().exactly_one().ok().and_then(|info| info.tensor());
        let waiting = pending.len();
        if known.is_none() {
            pending.extend(node.reads().map(|value| value.node).filter(|operand| !copies.contains_key(operand)));
        }
        if pending.len() == waiting {
            pending.pop();
            let copy = match known {
                _ if copies.contains_key(&id) => continue,
                Some(tensor) => Node::constant(tensor.clone()),
                None if node.is_input() => return None,
                None => node.with_reads(|value| Value { node: copies[&value.node], ..value }),
            };
            copies.insert(id, part.push(copy));
        }
    }
    values.iter().for_each(|value| part.add_output("", Value { node: copies[&value.node], ..*value }));
    let results = Evaluator::new(library, 0).run(&part, vec![], Bindings::new()).ok()?;
    results.iter().map(|result| result.as_tensor().cloned()).collect()
}

/// Whether arithmetic on weights in `patch` makes infinities or NaNs out of finite values, or cannot be checked.
/// `inputs` are the values of `outer` that the patch's inputs stand for.
pub fn overflows(library: &Library, patch: &Graph, outer: &Graph, inputs: &[Value]) -> bool {
    let is_weight =
        |value: Value| patch[value].constant && patch[value].ty.dtype().is_some_and(|dtype| dtype.is_float());
    let arithmetic = patch.iter().filter(|(_, node)| !node.is_leaf() && !library.op_is(node.op, Trait::Movement));
    let computed = arithmetic.flat_map(|(id, _)| patch.results(id)).filter(|&value| is_weight(value)).collect_vec();
    if computed.is_empty() {
        return false;
    }
    let mut part = Graph { outputs: vec![], ..patch.clone() };
    computed.iter().for_each(|&value| part.add_output("", value));
    part.nodes.iter_mut().for_each(|node| node.effect = false);
    part.prune();
    let uses = part.use_counts();
    let argument = |(input, value): (&Input, &Value)| match uses[input.value.node.index()] {
        0 => Some(Datum::from(Tensor::scalar(0f32))),
        _ => evaluate(library, outer, &[*value])?.pop().map(Datum::from),
    };
    let Some(arguments) = part.inputs.iter().zip(inputs).map(argument).collect::<Option<Vec<_>>>() else { return true };
    let finite = |data: &[Datum]| data.iter().filter_map(Datum::as_tensor).all(Tensor::all_finite);
    let Ok(results) = Evaluator::new(library, 0).run(&part, arguments.clone(), Bindings::new()) else { return true };
    // No integer stands for an infinity or a NaN, wherever that came from.
    let is_integer = |value: Value| patch[value].constant && patch[value].ty.dtype().is_some_and(DType::is_int);
    let narrows = patch.iter().any(|(id, node)| {
        node.op == "onnx.Cast" && is_integer(id.result(0)) && node.reads().any(|value| computed.contains(&value))
    });
    !finite(&results) && (narrows || finite(&arguments))
}
