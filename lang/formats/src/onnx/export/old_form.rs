//! Finds the node of an old form that means the same as a node of the newest.

use itertools::Itertools;
use rulec_dsl::ast::{Arity, OpItem, Param};
use rulec_dsl::{Form, Instance, Kind, Library};
use rulec_ir::{Attr, Attrs, Graph, Name, Node, Tensor, Value};

use crate::onnx::attribute;

/// A node of the op `form`, with the operands and settings of `node`, if its body is just `node`.
pub fn equivalent(library: &Library, graph: &Graph, node: &Node, op: &OpItem, form: Name) -> Option<Node> {
    let (_, old) = library.op(form)?;
    let ours = library.instance_of(graph, node).ok().filter(|instance| !instance.is_blocked())?;
    // An attribute may have got another name when it became an operand.
    let mut renamed = op.operands.iter().skip(old.operands.len()).filter(|param| !has_param(old, param));
    let attrs = old.attrs.iter().filter_map(|param| {
        let name = if has_param(op, param) { param.name.name } else { renamed.next()?.name.name };
        let value = match ours.setting(name) {
            Some(setting) => setting.value.clone(),
            None => operand_as_attr(graph, node, op, name, Kind::of(param)),
        };
        Some((param.name.name, value?))
    });
    let attrs = attrs.collect();
    let mut candidate = Node { op: form, attrs, operands: operands(node, op, old), ..node.clone() };
    let theirs = library.instance_of(graph, &candidate).ok()?;
    let Form::Body(body) = &theirs.form else { return None };

    let inner = body.iter().filter(|(_, inner)| !inner.is_leaf()).exactly_one();
    let (id, inner) = inner.ok().filter(|(_, inner)| inner.op == node.op)?;
    let reads: Vec<Value> = candidate.reads().collect();
    let is_same = |position: usize| match [inner, node].map(|node| node.operands.get(position).copied().flatten()) {
        _ if op.operand_at(position).is_some_and(|param| param.by_value) => true,
        [Some(inside), Some(outside)] => match body.inputs.iter().position(|input| input.value == inside) {
            Some(input) => reads.get(input) == Some(&outside),
            None => constant(body, inside).is_some_and(|tensor| Some(tensor) == constant(graph, outside)),
        },
        [inside, outside] => inside == outside,
    };
    let demands_no_more = theirs.facts.iter().all(|fact| ours.facts.contains(fact) || graph.facts.imply(fact));
    let is_equivalent = demands_no_more
        && (0..inner.operands.len().max(node.operands.len())).all(is_same)
        && body.output_values().eq((0..node.results.len()).map(|index| id.result(index)))
        && library.instance_of(body, inner).is_ok_and(|inner| inner.attrs() == ours.attrs());
    candidate.attrs = without_defaults(&candidate.attrs, &theirs, node);
    is_equivalent.then_some(candidate)
}

fn has_param(op: &OpItem, param: &Param) -> bool {
    op.operand(param.name.name).is_some() || op.attr(param.name.name).is_some()
}

/// Operands go by name, or by position where the two forms call them differently.
fn operands(node: &Node, op: &OpItem, old: &OpItem) -> Vec<Option<Value>> {
    let is_renamed = |param: &Param| !has_param(old, param);
    let mut operands = vec![];
    for (position, param) in old.operands.iter().enumerate() {
        let named = op.operand(param.name.name).map(|(position, _)| position);
        let ours = named.or(op.operands.get(position).is_some_and(is_renamed).then_some(position));
        let rest = ours.and_then(|position| node.operands.get(position..)).unwrap_or_default();
        match param.arity {
            Arity::Variadic => operands.extend(rest),
            _ => operands.push(rest.first().copied().flatten()),
        }
    }
    while operands.last() == Some(&None) {
        operands.pop();
    }
    operands
}

fn operand_as_attr(graph: &Graph, node: &Node, op: &OpItem, name: Name, kind: Kind) -> Option<Attr> {
    let (position, param) = op.operand(name)?;
    let value = attribute::from_tensor(constant(graph, (*node.operands.get(position)?)?)?, op, param)?;
    attribute::read(&value, kind).ok()?
}

/// Keeps the defaults that `node` itself states.
fn without_defaults(attrs: &Attrs, instance: &Instance, node: &Node) -> Attrs {
    let is_needed =
        |name: Name| node.attrs.get(&name).is_some() || instance.setting(name).is_none_or(|s| !s.is_default);
    attrs.iter().filter(|(name, _)| is_needed(*name)).map(|(name, attr)| (name, attr.clone())).collect()
}

pub fn constant(graph: &Graph, value: Value) -> Option<&Tensor> {
    graph[value].tensor().or(graph[value.node].as_constant())
}
