//! Ops that the library does not declare.

use rulec_formats::onnx::AttributeValue::{Floats, Graphs, String};
use rulec_ir::DType;

use super::build::*;

#[test]
fn an_unknown_op_passes_through() {
    let attributes = [("blob", String(vec![0xff, 0].into())), ("empty", Floats(vec![]))];
    let nodes = vec![with("_ t = vendor.Relu x _ x", &attributes), node("y = Neg t")];
    let mut model = model(18, &["x N 2"], nodes, &["y N 2"]);
    model.opsets.push(opset("vendor", 2));
    model.graph.value_info.push(typed(DType::F32, "t N 2"));

    let (graph, _) = read(&library(), &model);
    assert!(graph.ops().next().unwrap().effect);
    let dims = graph[graph.outputs[0].value].ty.dims();
    assert!(dims[0].has_fresh_symbol() && dims[1].as_int() == Some(2));
    model.graph.value_info = vec![typed(DType::F32, "t _ 2")];
    assert_eq!(rewritten(&model, None), model);
}

#[test]
fn no_domain_reaches_the_dialects() {
    let mut nodes =
        vec![node("a = core.neg x"), node("b = onnx.Neg a"), node("c = onnx.Softmax.before13 b"), node("y = Op c")];
    nodes[3].op_type = "Softmax.before13".into();
    let (library, model) = (library(), model(18, &["x 2"], nodes, &["y 2"]));
    assert!(read(&library, &model).0.ops().all(|node| library.op(node.op).is_none()));
    assert_eq!(rewritten(&model, None).graph, model.graph);
}

#[test]
fn a_list_of_graphs_keeps_its_order_and_captures() {
    let case = |index| graph(&[], vec![node(&format!("r{index} = Neg t"))], &[&format!("r{index} 2")]);
    let nodes = vec![with("y = vendor.Case", &[("cases", Graphs((0..12).map(case).collect()))]), node("t = Relu x")];
    let written = rewritten(&model(18, &["x 2"], nodes, &["y 2"]), None).graph;
    assert_eq!(op_types(&written.nodes), ["Relu", "Case"]);
    let Some(Graphs(cases)) = written.nodes[1].attribute("cases") else { panic!("the cases are lost") };
    assert!(cases.iter().map(|case| case.nodes.clone()).eq((0..12).map(|index| case(index).nodes)));
}
