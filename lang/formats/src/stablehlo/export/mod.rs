//! From a typed graph to a module. Each op is written as the core ops that its body comes to.

mod control;
mod primitive;
mod sizes;
mod text;
mod window;

use std::collections::BTreeSet;

use itertools::Itertools;
use rulec_dsl::{Form, Library};
use rulec_ir::{Attr, Graph, Node, NodeName, TensorType, Type, refuse};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, Place, Result};
use text::{Block, Writer, Written, quoted, spelled, types};

/// The text of a module whose `@main` computes what `graph` does.
pub fn export(library: &Library, graph: &Graph) -> Result<String> {
    let mut writer = Writer {
        library,
        blocks: vec![Block::default()],
        next: 0,
        constants: FxHashMap::default(),
        functions: BTreeSet::new(),
    };
    let (mut inputs, mut names) = (vec![], FxHashSet::default());
    for (position, input) in graph.inputs.iter().enumerate() {
        let ty = tensor_type(&input.declared).map_err(|error| error.about(format!("the input `{}`", input.name)))?;
        let is_name = input.name.starts_with(|first: char| first.is_ascii_alphabetic())
            && input.name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter));
        let name =
            if is_name && names.insert(&input.name) { format!("%{}", input.name) } else { format!("%_{position}") };
        inputs.push(Written { name, ty });
    }
    writer.read_sizes(graph, &inputs)?;
    let outputs = writer.graph(graph, &inputs)?;
    let body = writer.close("return", &outputs);
    let named = outputs.iter().zip(&graph.outputs);
    let results =
        named.map(|(value, output)| format!("{} {{jax.result_info = {}}}", spelled(&value.ty), quoted(&output.name)));
    let arguments = inputs.iter().zip(&graph.inputs).map(|(value, input)| {
        let declared = text::arguments(std::slice::from_ref(value));
        let keeps_name = value.name[1..] == *input.name || input.name.is_empty();
        if keeps_name { declared } else { format!("{declared} {{rulec.name = {}}}", quoted(&input.name)) }
    });
    let is_symbolic = inputs.iter().any(|input| input.ty.fixed_shape().is_none());
    let attributes = if is_symbolic { " attributes {jax.uses_shape_polymorphism = true}" } else { "" };
    let (arguments, results, functions) =
        (arguments.format(", "), results.format(", "), writer.functions.iter().join(""));
    Ok(format!(
        "module @rulec{attributes} {{\n  func.func public @main({arguments}) -> ({results}) {{\n{body}  }}\n{functions}}}\n"
    ))
}

fn tensor_type(ty: &Type) -> Result<TensorType> {
    match ty.as_tensor() {
        Some(tensor) if crate::stablehlo::syntax::element_name(tensor.dtype).is_some() => Ok(tensor.clone()),
        _ => refuse!(Error::Unsupported, "StableHLO has no type for {ty}"),
    }
}

impl Writer<'_> {
    fn graph(&mut self, graph: &Graph, inputs: &[Written]) -> Result<Vec<Written>> {
        graph.interpret(inputs, |node, reads| {
            self.node(graph, node, &reads).map_err(|error| match error {
                // Of the nodes around and inside a body, only those with a name tell the user where to look.
                Error::At(Place::Unwritten(_), _) if node.origin.name.is_none() => error,
                Error::At(Place::Unwritten(NodeName { name: None, .. }), cause) => {
                    cause.located(Place::Unwritten(node.describe()))
                }
                _ => error.located(Place::Unwritten(node.describe())),
            })
        })
    }

    fn node(&mut self, graph: &Graph, node: &Node, reads: &[Written]) -> Result<Vec<Written>> {
        let results: Vec<TensorType> = node.results.iter().map(|info| tensor_type(&info.ty)).try_collect()?;
        let known = node.results.iter().map(|info| info.tensor().or(node.as_constant())).collect::<Option<Vec<_>>>();
        if let Some(tensors) = known.filter(|_| !node.effect) {
            return Ok(tensors.into_iter().map(|tensor| self.constant(tensor)).collect());
        }
        if self.library.op(node.op).is_none() {
            return self.unknown(node, reads, results);
        }
        if node.op.starts_with("chlo.") && node.attrs.is_empty() && reads.iter().map(|read| &read.ty).all_equal() {
            return Ok(self.generic(&node.op, reads, "", &[], results));
        }
        match &self.library.instance_of(graph, node)?.form {
            Form::Body(body) => self.graph(body, reads),
            Form::Primitive(core) => self.primitive(core, node, reads, results),
            Form::Blocked(_) => refuse!(Error::Unsupported, "its shapes depend on what is known only at run time"),
            Form::Opaque if node.op.starts_with("custom_call.") && node.attrs.is_empty() => {
                self.unknown(node, reads, results)
            }
            Form::Native(_) | Form::Opaque => {
                refuse!(Error::Unsupported, "`{}` has no counterpart in StableHLO", node.op)
            }
        }
    }

    /// An op that was read from StableHLO, and that nothing declares.
    fn unknown(&mut self, node: &Node, reads: &[Written], results: Vec<TensorType>) -> Result<Vec<Written>> {
        let target = node.op.strip_prefix("custom_call.");
        if node.op.starts_with("onnx.") || node.op.starts_with("custom.") || node.op.starts_with("tf.") {
            refuse!(Error::Unsupported, "`{}` is not defined", node.op);
        }
        let mut attributes = Vec::from_iter(target.map(|target| format!("call_target_name = {}", quoted(target))));
        let (operands, mut captures) = reads.split_at(reads.len() - node.captures.len());
        let mut regions = vec![];
        for (name, attr) in node.attrs.iter() {
            match attr {
                Attr::Opaque(text)
                    if let Some(text) = str::from_utf8(text).ok().filter(|text| !text.contains('\0')) =>
                {
                    attributes.push(format!("{} = {text}", quoted(&name)));
                }
                Attr::Region(region) => {
                    let own = captures.split_off(..region.captures).unwrap_or_default();
                    let parameters = region.graph.inputs[..region.parameters()].iter();
                    let types: Vec<TensorType> = parameters.map(|input| tensor_type(&input.declared)).try_collect()?;
                    regions.push(self.region(&types, |this, given| this.graph(&region.graph, &[given, own].concat()))?);
                }
                _ => {
                    refuse!(Error::Unsupported, "`{}` is not defined, and its `{name}` cannot be written back", node.op)
                }
            }
        }
        let op = if target.is_some() { "stablehlo.custom_call" } else { &node.op };
        let regions = if regions.is_empty() { String::new() } else { format!(" ({})", regions.join(", ")) };
        let (names, attributes) = (operands.iter().map(|operand| &operand.name).join(", "), attributes.join(", "));
        let signature = format!("({}) -> ({})", types(operands), results.iter().map(spelled).join(", "));
        Ok(self.effect(format!("{}({names}){regions} {{{attributes}}} : {signature}", quoted(op)), results))
    }
}
