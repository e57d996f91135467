//! What a rule may ask of the values inside a region, which it can look at but not compute with.
//!
//! ```text
//! f = graph(n: i32[]) { n + 1, n * limit }
//!
//! operands_of(f.results[0], Add)              f.parameters[0], and the constant
//! operands_of(f.results[1], Mul)[1].outer     limit
//! with_results(f, f.results[:1])              graph(n: i32[]) { n + 1 }, which captures nothing
//! ```

use std::rc::Rc;

use itertools::Itertools;
use rulec_ir::{Graph, Node, Region, Tensor, Value, refuse};

use super::val::Closure;
use super::{Interpreter, Val};
use crate::failure::Stop;

pub(super) fn inner_values(closure: &Rc<Closure>, values: impl IntoIterator<Item = Value>) -> Val {
    Val::list(values.into_iter().map(|value| Val::Inner(closure.clone(), value)))
}

/// The same tensor outside the region, if it is captured or a known constant.
pub(super) fn outer((region, captures): &Closure, value: Value) -> Val {
    let captured = region.graph.inputs[region.parameters()..].iter().position(|input| input.value == value);
    let constant = || region.graph[value].tensor().cloned().map(Val::Literal);
    captured.and_then(|at| captures.get(at).cloned()).or_else(constant).unwrap_or(Val::None)
}

/// How often it is an operand, a capture or a result.
pub(super) fn users(graph: &Graph, value: Value) -> usize {
    graph.nodes.iter().flat_map(Node::reads).chain(graph.output_values()).filter(|&read| read == value).count()
}

/// `graph` with the same parameters and other results. It captures only what those need.
pub(super) fn with_results(graph: &Val, results: &Val) -> Result<Val, Stop> {
    let Val::Closure(closure) = graph else { return graph.expected("a graph") };
    let (region, captures) = &**closure;
    let mut part = Graph { outputs: vec![], ..(*region.graph).clone() };
    for result in results.items()? {
        match result {
            Val::Inner(own, value) if own.0 == *region => part.add_output("", *value),
            _ => return result.expected("a value inside that graph"),
        }
    }
    let needed = part.needed_by(part.output_values());
    let mut kept = vec![];
    for (input, captured) in part.inputs.split_off(region.parameters()).into_iter().zip(captures) {
        if needed[input.value.node.index()] {
            part.inputs.push(input);
            kept.push(captured.clone());
        }
    }
    let is_kept = |value: Value| needed[value.node.index()] || part.inputs.iter().any(|input| input.value == value);
    let order = part.iter().map(|(id, _)| id).filter(|id| is_kept(id.result(0))).collect_vec();
    part.reorder(order);
    Ok(Val::closure(Region { graph: part.into(), captures: kept.len() }, kept))
}

impl Interpreter<'_> {
    /// As a pattern `op(..)` with no attributes would match them, or `none` where it would not.
    pub(super) fn operands_of(&self, inner: &Val, op: &Val) -> Result<Val, Stop> {
        let Val::Inner(closure, value) = inner else { return inner.expected("a value inside a graph") };
        let Val::Op(op) = op else { return op.expected("an op") };
        let graph = &closure.0.graph;
        let node = &graph[value.node];
        let Some((_, declared)) = self.library.op(*op).filter(|_| node.op == *op && value.index == 0) else {
            return Ok(Val::None);
        };
        let instance = self.library.instance_of(graph, node)?;
        let is_optional = |name| declared.attr(name).is_some_and(|param| !param.is_required());
        if instance.is_blocked() || instance.settings.iter().any(|own| !own.is_default && is_optional(own.name)) {
            return Ok(Val::None);
        }
        let operand = |operand: &Option<Value>| operand.map_or(Val::None, |value| Val::Inner(closure.clone(), value));
        Ok(Val::list(node.operands.iter().map(operand)))
    }

    /// Adds the nodes of a graph. A parameter that it never reads may be given as `none`.
    pub(super) fn call_graph(&mut self, (region, captures): &Closure, positional: &[Val]) -> Result<Val, Stop> {
        let mut arguments = vec![];
        for (at, argument) in positional.iter().chain(captures).enumerate() {
            let argument = match (argument, region.graph.inputs.get(at)) {
                (Val::None, Some(input)) if users(&region.graph, input.value) == 0 => {
                    Val::Literal(Tensor::scalar(0i64))
                }
                (Val::None, Some(_)) => refuse!("the graph reads its parameter {at}, so that cannot be `none`"),
                _ => argument.clone(),
            };
            arguments.push(self.operand(argument, None)?);
        }
        let results = self.level().builder.inline(&region.graph, &arguments)?;
        Ok(Val::list(results.into_iter().map(|value| self.tensor(value))))
    }
}
