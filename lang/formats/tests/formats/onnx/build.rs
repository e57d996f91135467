//! A short notation for models.

use rulec_dsl::{Evaluator, Library, bind_inputs};
use rulec_formats::ReadOptions;
use rulec_formats::onnx::{
    self, Attribute, AttributeValue, Dimension, Envelope, Graph, Model, Node, Opset, ValueInfo, ValueType, export,
    import,
};
use rulec_ir::{DType, Datum, Tensor};

pub fn library() -> Library {
    Library::new(rulec_stdlib::FILES)
}

pub fn names(text: &str) -> Vec<String> {
    text.split_whitespace().map(|name| if name == "_" { String::new() } else { name.into() }).collect()
}

/// From `y z = domain.Op a _ b`, where `_` is a name that is left out.
pub fn node(text: &str) -> Node {
    let (outputs, call) = text.split_once('=').unwrap();
    let mut inputs = names(call);
    let op = inputs.remove(0);
    let (domain, op_type) = op.rsplit_once('.').unwrap_or(("", &op));
    Node { domain: domain.into(), op_type: op_type.into(), inputs, outputs: names(outputs), ..Node::default() }
}

pub fn with(text: &str, attributes: &[(&str, AttributeValue)]) -> Node {
    Node {
        attributes: attributes.iter().map(|(name, value)| Attribute::new(*name, value.clone())).collect(),
        ..node(text)
    }
}

/// From a name and sizes, such as `x N 3 _`.
pub fn typed(dtype: DType, text: &str) -> ValueInfo {
    let mut words = names(text);
    let name = words.remove(0);
    let size = |word: String| match word.parse() {
        Ok(size) => Dimension::Fixed(size),
        Err(_) if word.is_empty() => Dimension::Unnamed,
        Err(_) => Dimension::Named(word),
    };
    ValueInfo::new(name, ValueType::Tensor { dtype, shape: Some(words.into_iter().map(size).collect()) })
}

pub fn graph(inputs: &[&str], nodes: Vec<Node>, outputs: &[&str]) -> Graph {
    let floats = |texts: &[&str]| texts.iter().map(|text| typed(DType::F32, text)).collect();
    Graph { name: "main".into(), inputs: floats(inputs), nodes, outputs: floats(outputs), ..Graph::default() }
}

pub fn opset(domain: &str, version: i64) -> Opset {
    Opset { domain: domain.into(), version }
}

pub fn model(version: i64, inputs: &[&str], nodes: Vec<Node>, outputs: &[&str]) -> Model {
    Model { ir_version: 8, opsets: vec![opset("", version)], graph: graph(inputs, nodes, outputs), ..Model::default() }
}

pub fn read(library: &Library, model: &Model) -> (rulec_ir::Graph, Envelope) {
    import(library, model, &ReadOptions::default()).unwrap()
}

pub fn refusal(model: &Model) -> String {
    import(&library(), model, &ReadOptions::default()).unwrap_err().to_string()
}

/// Exports a model, perhaps to another opset, and checks that the result is a file that imports.
pub fn rewritten_by(library: &Library, model: &Model, opset: Option<u32>) -> Model {
    let (graph, mut envelope) = read(library, model);
    opset.into_iter().for_each(|opset| envelope.set_opset(opset).unwrap());
    let written = export(library, &graph, &envelope).unwrap();
    read(library, &onnx::from_bytes(onnx::to_bytes(&written).unwrap()).unwrap());
    written
}

pub fn rewritten(model: &Model, opset: Option<u32>) -> Model {
    rewritten_by(&library(), model, opset)
}

pub fn op_types(nodes: &[Node]) -> Vec<&str> {
    nodes.iter().map(|node| &*node.op_type).collect()
}

pub fn ops(graph: &rulec_ir::Graph) -> Vec<&str> {
    graph.ops().map(|node| node.op.as_str()).collect()
}

pub fn output_types(graph: &rulec_ir::Graph) -> Vec<String> {
    graph.output_values().map(|value| graph[value].ty.to_string()).collect()
}

/// The elements of each output.
pub fn run(model: &Model, inputs: Vec<Tensor>) -> Vec<Vec<f64>> {
    let library = library();
    let (graph, _) = read(&library, model);
    let inputs: Vec<Datum> = inputs.into_iter().map(Datum::from).collect();
    let bindings = bind_inputs(&graph, &inputs).unwrap();
    let outputs = Evaluator::new(&library, 0).run(&graph, inputs, bindings).unwrap();
    outputs.iter().map(|output| output.as_tensor().unwrap().to_f64s().unwrap()).collect()
}
