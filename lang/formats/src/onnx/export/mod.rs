//! From a typed graph to a model.

mod dims;
pub(crate) mod dtypes;
mod function;
mod graph;
mod names;
mod old_form;
mod sparse;
mod spelling;
mod writer;

use rulec_dsl::{Form, Library, Trait};
use rulec_ir::{Attr, DType, Graph, Node, refuse};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::onnx::envelope::{IR_WITH_DEFAULTS, IR_WITH_FUNCTIONS};
use crate::onnx::{self, Envelope, Model, ValueInfo, domain, dtype_code, types};
use graph::defaults;
pub(crate) use spelling::has_early_scales;
use spelling::spell;
use writer::{Block, Writer};

/// Writes `graph` in the envelope's opsets. An op that they lack is written as its body.
pub fn export(library: &Library, graph: &Graph, envelope: &Envelope) -> Result<Model> {
    let mut writer = Writer::new(library, envelope.clone());
    let main = main_graph(&mut writer, graph)?;
    let Writer { mut envelope, functions, .. } = writer;
    let mut functions = functions.written;
    if !functions.is_empty() {
        let had_defaults = envelope.ir_version >= IR_WITH_DEFAULTS;
        envelope.ir_version = envelope.ir_version.max(IR_WITH_FUNCTIONS);
        if !had_defaults {
            // Left among the inputs, the constants would now be defaults that a caller may override.
            envelope.listed_constants.clear();
            return export(library, graph, &envelope);
        }
        functions.iter_mut().for_each(|function| function.opsets.clone_from(&envelope.opsets));
    }
    let Envelope { ir_version, opsets, metadata, .. } = envelope;
    Ok(Model { ir_version, opsets, graph: main, functions, metadata })
}

fn main_graph(writer: &mut Writer, graph: &Graph) -> Result<onnx::Graph> {
    let (inputs, outputs) = (declared_inputs(graph, &writer.envelope), declared_outputs(graph, &writer.envelope));
    let values = &mut writer.space.values;
    for input in &inputs {
        if input.name.is_empty() || !values.reserve(&input.name) {
            refuse!("each input needs a name of its own, and `{}` is not one", input.name);
        }
    }
    values.expect_those_of(graph);
    let mut wanted: Vec<String> = vec![];
    for (index, output) in graph.outputs.iter().enumerate() {
        values.reserve(&output.name);
        wanted.push(if output.name.is_empty() {
            values.claim(&format!("output_{index}"))
        } else {
            output.name.to_string()
        });
    }
    let outputs = outputs.into_iter().zip(&wanted).map(|(output, name)| ValueInfo { name: name.clone(), ..output });
    let given: Vec<String> = graph.inputs.iter().map(|input| input.name.to_string()).collect();
    writer.space.input_sizes.note_inputs(graph, &given);

    let mut block = Block::default();
    writer.write_graph(&mut block, graph, &given, &wanted)?;
    let mut main = writer.finish(block);
    let listed = writer.envelope.listed_constants.values().cloned();
    main.initializers.splice(..0, defaults(graph, &given).chain(listed));
    Ok(onnx::Graph {
        name: writer.envelope.graph_name.clone(),
        metadata: writer.envelope.graph_metadata.clone(),
        inputs,
        outputs: outputs.collect(),
        ..main
    })
}

fn declared_inputs(graph: &Graph, envelope: &Envelope) -> Vec<ValueInfo> {
    let ours: FxHashSet<&str> = graph.inputs.iter().map(|input| &*input.name).collect();
    let theirs: FxHashSet<&str> = envelope.inputs.iter().map(|input| &*input.name).collect();
    let stays = |input: &&ValueInfo| ours.contains(&*input.name) || envelope.listed_constants.contains_key(&input.name);
    let new = graph.inputs.iter().filter(|input| !theirs.contains(&*input.name));
    let new = new.map(|input| ValueInfo::new(&*input.name, types::write_named(&input.declared)));
    envelope.inputs.iter().filter(stays).cloned().chain(new).collect()
}

fn declared_outputs(graph: &Graph, envelope: &Envelope) -> Vec<ValueInfo> {
    let theirs: FxHashMap<&str, &ValueInfo> = envelope.outputs.iter().map(|output| (&*output.name, output)).collect();
    let declare = |output: &rulec_ir::Output| match theirs.get(&*output.name) {
        Some(&declared) => declared.clone(),
        None => ValueInfo::new(&*output.name, types::write_named(&graph[output.value].ty)),
    };
    graph.outputs.iter().map(declare).collect()
}

/// Whether `node` can be written as one node in the envelope's opsets, and if not, why.
///
/// The values that it reads are those of `graph`, but it need not be in `graph` itself.
pub fn expressible(library: &Library, graph: &Graph, node: &Node, envelope: &Envelope) -> Result<(), String> {
    for dtype in node.results.iter().filter_map(|info| info.ty.dtype()) {
        if envelope.opset() < first_opset(dtype) && !node.is_input() {
            return Err(format!("{dtype} needs opset {}", first_opset(dtype)));
        }
    }
    if library.op_is(node.op, Trait::Pooling) && pads_reach_window(node) {
        return Err(format!(
            "runtimes refuse a `{}` whose padding is as large as its window",
            domain::split(node.op).1
        ));
    }
    // Its stand-in keeps the codes, which is what a rule makes it for.
    if node.op == "onnx.DequantizeLinear" && has_early_scales(graph, node, envelope.opset()) {
        return check_node_or_body(library, graph, node, envelope);
    }
    if node.op == dims::WANTED_OP && envelope.opset() >= dims::OPSET_WITH_INTEGER_ORDER {
        return Ok(());
    }
    // A TensorFlow op is only a step on the way to standard ones.
    if node.is_leaf() || node.op.starts_with("tf.") { Ok(()) } else { check_node(library, graph, node, envelope) }
}

fn pads_reach_window(node: &Node) -> bool {
    let sizes = |name| node.attrs.get(name).and_then(Attr::as_list).unwrap_or_default().iter().filter_map(Attr::as_int);
    sizes("pads").zip(sizes("kernel_shape").cycle()).any(|(pad, size)| pad >= size)
}

/// ONNX numbers its dtypes in the order in which it gained them.
fn first_opset(dtype: DType) -> u32 {
    match dtype_code(dtype) {
        ..=15 => 1,
        16 => 13,
        17..=20 => 19,
        21..=22 => 21,
        23 => 23,
        24 => 24,
        _ => 25,
    }
}

fn check_node(library: &Library, graph: &Graph, node: &Node, envelope: &Envelope) -> Result<(), String> {
    match spell(library, graph, node, envelope)?.function.as_ref().map(|instance| &instance.form) {
        Some(Form::Body(body)) => check_expanded(library, body, envelope),
        _ => node.attrs.regions().try_for_each(|(_, region)| check_expanded(library, &region.graph, envelope)),
    }
}

/// Whether each node can be written as one node.
pub(crate) fn check_graph(library: &Library, graph: &Graph, envelope: &Envelope) -> Result<(), String> {
    graph.ops().try_for_each(|node| check_node(library, graph, node, envelope))
}

/// Whether each node can be written, as one node or as its body.
fn check_expanded(library: &Library, graph: &Graph, envelope: &Envelope) -> Result<(), String> {
    let mut nodes = graph.ops().filter(|node| node.op != dims::OP);
    nodes.try_for_each(|node| check_node_or_body(library, graph, node, envelope))
}

fn check_node_or_body(library: &Library, graph: &Graph, node: &Node, envelope: &Envelope) -> Result<(), String> {
    check_node(library, graph, node, envelope).or_else(|reason| {
        match spelling::expansion(library, graph, node).as_ref().map(|instance| &instance.form) {
            Some(Form::Body(body)) => check_expanded(library, body, envelope).map_err(|_| reason),
            _ => Err(reason),
        }
    })
}
