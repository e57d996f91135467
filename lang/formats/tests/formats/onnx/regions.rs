//! Subgraphs and what they capture.

use rulec_formats::onnx::{AttributeValue, Graph, Initializer, Model, Node};
use rulec_ir::{DType, Tensor};

use super::build::*;

fn branch(text: &str, then_branch: Graph, else_branch: Graph) -> Node {
    let [a, b] = [then_branch, else_branch].map(|graph| AttributeValue::Graph(graph.into()));
    with(text, &[("then_branch", a), ("else_branch", b)])
}

fn flagged(nodes: Vec<Node>) -> Model {
    let mut model = model(18, &["x 2"], nodes, &["y 2"]);
    model.graph.inputs.push(typed(DType::Bool, "flag"));
    model
}

fn subgraph<'n>(node: &'n Node, name: &str) -> &'n Graph {
    let Some(AttributeValue::Graph(graph)) = node.attribute(name) else { panic!("`{name}` is not a graph") };
    graph
}

#[test]
fn nested_captures_are_explicit_and_names_stay_unique() {
    let inner = branch("r = If flag", graph(&[], vec![node("t = Add x w")], &["t"]), graph(&[], vec![], &["x"]));
    let mut model = flagged(vec![branch(
        "y = If flag",
        graph(&[], vec![inner], &["r"]),
        graph(&[], vec![node("t = Neg x")], &["t"]),
    )]);
    model.graph.initializers.push(Initializer::new("w", Tensor::vector(vec![10f32, 20.])));

    let (graph, _) = read(&library(), &model);
    let outer = graph.ops().next().unwrap();
    let (_, region) = outer.attrs.regions().last().unwrap();
    assert_eq!((outer.captures.len(), region.captures), (4, 3));
    assert!(region.graph.inputs.iter().any(|input| region.graph[input.value].tensor().is_some()));

    let written = rewritten(&model, None).graph;
    let inner = &subgraph(&written.nodes[0], "then_branch").nodes[0];
    assert_eq!(written.initializers, model.graph.initializers);
    assert_eq!(subgraph(&written.nodes[0], "else_branch").nodes, [node("t = Neg x")]);
    assert_eq!(subgraph(inner, "then_branch").nodes, [node("t_1 = Add x w")]);
    assert_eq!(subgraph(inner, "else_branch").nodes, [node("x_1 = Identity x")]);
}

#[test]
fn a_branch_that_cannot_be_taken_need_not_type() {
    let squeeze = with("s = Squeeze x", &[("axes", AttributeValue::Ints(vec![0]))]);
    let mut model =
        flagged(vec![branch("y = If flag", graph(&[], vec![squeeze.clone()], &["s"]), graph(&[], vec![], &["x"]))]);
    model.opsets = vec![opset("", 11)];
    assert_eq!(subgraph(&rewritten(&model, None).graph.nodes[0], "then_branch").nodes, [squeeze]);
}

#[test]
fn a_loop_may_outgrow_its_declared_state() {
    let grow = with("next = Concat state x", &[("axis", AttributeValue::Int(0))]);
    let mut body = graph(&["state 2"], vec![grow], &["next 2"]);
    body.inputs.splice(..0, [typed(DType::I64, "step"), typed(DType::Bool, "go")]);
    body.outputs.insert(0, typed(DType::Bool, "go"));
    let mut model =
        flagged(vec![with("y = Loop trips flag x", &[("body", AttributeValue::Graph(body.clone().into()))])]);
    model.graph.initializers.push(Initializer::new("trips", Tensor::scalar(3i64)));

    let (graph, _) = read(&library(), &model);
    let (_, region) = graph.ops().next().unwrap().attrs.regions().next().unwrap();
    assert!(region.graph.inputs[2].declared.dims()[0].has_fresh_symbol());
    assert_eq!(subgraph(&rewritten(&model, None).graph.nodes[0], "body").inputs, body.inputs);
}
