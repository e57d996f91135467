//! Inputs, outputs, names, dimensions and the order of nodes.

use rulec_formats::ReadOptions;
use rulec_formats::onnx::{AttributeValue, Envelope, Initializer, export, expressible, import};
use rulec_ir::{Attr, DType, Dim, Graph, Node, Tensor, TensorType};

use super::build::*;

#[test]
fn a_plain_model_comes_back_unchanged() {
    let mut model = model(18, &["x N 2", "unused _"], vec![node("t = Add x w"), node("y = Relu t")], &["y rows 2"]);
    model.graph.nodes[0].name = "first".into();
    model.graph.initializers.push(Initializer::new("w", Tensor::vector(vec![1f32, 2.])));
    model.opsets.push(opset("unused", 3));
    assert_eq!(rewritten(&model, None), model);
}

#[test]
fn unnamed_dimensions_are_distinct() {
    let model = model(18, &["a _ ? -1", "b ? a_dim0"], vec![], &["a", "b"]);
    let (graph, _) = read(&library(), &model);
    let dims: std::collections::HashSet<&Dim> = graph.inputs.iter().flat_map(|input| input.declared.dims()).collect();
    assert_eq!(dims.len(), 5);
}

#[test]
fn chosen_sizes_reach_the_interface() {
    let (library, model) = (library(), model(18, &["x N M"], vec![node("y = Transpose x")], &["y N M"]));
    let choose =
        |name: &str| import(&library, &model, &ReadOptions { dims: vec![(name.into(), 4)], ..ReadOptions::default() });
    let (graph, envelope) = choose("N").unwrap();
    let written = export(&library, &graph, &envelope).unwrap().graph;
    assert_eq!([&written.inputs[0], &written.outputs[0]], [&typed(DType::F32, "x 4 M"), &typed(DType::F32, "y N 4")]);
    assert_eq!(choose("K").unwrap_err().to_string(), "the model has no dimension `K`; it has `N`, `M`");
}

#[test]
fn equal_dimensions_get_one_spelling() {
    let nodes = vec![node("p = Neg a"), node("q = Neg b"), node("y = MatMul a b")];
    let (graph, _) = read(&library(), &model(18, &["a 1 K", "b L 1"], nodes, &["p", "q"]));
    let dims: Vec<&[Dim]> = graph.output_values().map(|value| graph[value].ty.dims()).collect();
    assert_eq!(dims[0][1], dims[1][0]);
}

#[test]
fn an_initializer_among_the_inputs_is_a_default_only_from_ir_4() {
    let nodes = vec![with("c = Constant", &[("value_float", AttributeValue::Float(2.))]), node("y = Max x w c")];
    let mut model = model(12, &["w 1", "x 1"], nodes, &["y 1"]);
    model.graph.initializers.push(Initializer::new("w", Tensor::vector(vec![1f32])));
    assert!(read(&library(), &model).0.inputs[0].default.is_some());
    assert_eq!(rewritten(&model, None).graph.initializers.len(), 2);

    model.ir_version = 3;
    assert_eq!(read(&library(), &model).0.inputs.len(), 1);
    let written = rewritten(&model, None).graph;
    assert_eq!(op_types(&written.nodes), ["Constant", "Max"]);
    assert_eq!((written.inputs, written.initializers), (model.graph.inputs, model.graph.initializers));
}

#[test]
fn identity_is_added_only_for_outputs_that_need_a_second_name() {
    let mut model = model(18, &["x 1"], vec![node("y = Neg x")], &["x 1", "y 1", "y 1", "w 1"]);
    model.graph.initializers.push(Initializer::new("w", Tensor::vector(vec![1f32])));
    let library = library();
    let (mut graph, envelope) = read(&library, &model);
    graph.add_output("again", graph.outputs[1].value);
    graph.add_output("copy", graph.inputs[0].value);
    let nodes = ["y = Neg x", "w = Identity w_1", "again = Identity y", "copy = Identity x"];
    assert_eq!(export(&library, &graph, &envelope).unwrap().graph.nodes, nodes.map(node));
}

#[test]
fn a_long_chain_in_reverse_is_sorted() {
    let nodes = (0..100_000).rev().map(|step| node(&format!("v{} = Neg v{step}", step + 1))).collect();
    let mut model = model(18, &["v0 1"], nodes, &["v100000 1"]);
    let written = rewritten(&model, None);
    model.graph.nodes.reverse();
    assert!(written == model);
}

#[test]
fn malformed_graphs_are_refused() {
    let refused =
        |nodes: &[&str]| refusal(&model(18, &["a 2", "b 3"], nodes.iter().map(|text| node(text)).collect(), &["y"]));
    assert_eq!(refused(&["y = Neg z", "z = Neg y"]), "the graph has a cycle through node `y` (Neg)");
    assert_eq!(refused(&["y = Neg z"]), "node `y` (Neg): `z` is not defined");
    assert_eq!(refused(&["y = Neg a", "y = Neg b"]), "`y` is defined twice");
    assert_eq!(refused(&[]), "the output `y` is not defined");
    assert!(refused(&["y = Add a b"]).starts_with("node `y` (Add) on f32[2], f32[3]: "));
}

#[test]
fn symbolic_sizes_are_computed_from_the_inputs() {
    let (library, [n, m]) = (library(), ["N", "M"].map(Dim::named));
    let mut builder = rulec_dsl::Builder::new(&library, Graph::default());
    builder.graph.add_input("x", TensorType::new(DType::F32, [n.clone(), m.clone()]).into());
    let values = [&(&n * &m) + &Dim::ONE, n.minimum(&m), (&n - &m).floor_div(&2i64.into()), 7i64.into()];
    let attrs = [("values", Attr::ints(values)), ("shape", Attr::ints([2i64, 2]))].into_iter().collect();
    let (id, _) = builder.add(Node::new("core.dims".into(), attrs, vec![], vec![])).unwrap();
    builder.graph.add_output("sizes", id.result(0));

    let (graph, envelope) = (builder.graph, Envelope::fresh());
    assert!(expressible(&library, &graph, &graph[id], &envelope).is_err());
    let written = export(&library, &graph, &envelope).unwrap();
    assert_eq!(run(&written, vec![Tensor::new(vec![2, 5], vec![0f32; 10])]), [[11., 2., -2., 7.]]);
}
