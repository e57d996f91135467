//! A model's own functions, and users' ops that become functions.

use rulec_formats::onnx::AttributeValue::{self, Float, Ints};
use rulec_formats::onnx::{Attribute, AttributeKind, Function, Node, expressible};
use rulec_ir::Tensor;

use super::build::*;

fn function(name: &str, nodes: Vec<Node>) -> Function {
    let (inputs, outputs, opsets) = (names("a"), names("r"), vec![opset("", 18)]);
    Function { name: name.into(), domain: "local".into(), inputs, outputs, nodes, opsets, ..Function::default() }
}

fn reference(name: &str) -> AttributeValue {
    AttributeValue::Reference { name: name.into(), kind: AttributeKind::Float }
}

#[test]
fn attributes_are_forwarded_or_default() {
    let mut scale =
        function("Scale", vec![with("t = Constant", &[("value_float", reference("by"))]), node("r = Mul a t")]);
    scale.defaults.push(Attribute::new("by", Float(10.)));
    let outer = function("Outer", vec![with("r = local.Scale a", &[("by", reference("gain"))])]);
    let nodes = vec![with("t = local.Outer x", &[("gain", Float(2.))]), node("y = local.Outer t")];
    let mut model = model(18, &["x 1"], nodes, &["t 1", "y 1"]);
    model.functions = vec![scale, outer];
    let written = rewritten(&model, None);
    assert_eq!(op_types(&written.graph.nodes), ["Mul", "Mul"]);
    assert_eq!(run(&written, vec![Tensor::vector(vec![3f32])]), [[6.], [60.]]);
}

#[test]
fn a_function_has_its_own_opsets_and_overloads() {
    let mut old = function("F", vec![with("r = Unsqueeze a", &[("axes", Ints(vec![0]))])]);
    (old.overload, old.opsets) = ("old".into(), vec![opset("", 11)]);
    let nodes = vec![node("y = local.F x"), Node { overload: "old".into(), ..node("z = local.F x") }];
    let mut model = model(18, &["x 2"], nodes, &["y", "z"]);
    model.functions = vec![old, function("F", vec![node("r = Neg a")])];
    assert_eq!(output_types(&read(&library(), &rewritten(&model, None)).0), ["f32[2]", "f32[1, 2]"]);
}

#[test]
fn endless_and_deep_functions_are_refused() {
    let mut model = model(18, &["x 2"], vec![node("y = local.F0 x")], &["y"]);
    model.functions = vec![function("F0", vec![node("r = local.F0 a")])];
    assert!(refusal(&model).ends_with("the function `F0` calls itself"));
    let link = |depth: usize| function(&format!("F{depth}"), vec![node(&format!("r = local.F{} a", depth + 1))]);
    model.functions = (0..1000).map(link).collect();
    assert!(refusal(&model).ends_with("nested more than 100 deep"));
}

#[test]
fn a_users_op_gets_one_function_for_each_distinct_body() {
    let mut library = library();
    library.set_file("mine.rules", "use onnx\nop Scale(x: T; by: float) -> T { x * by }");
    let call = |text, by| with(text, &[("by", Float(by))]);
    let nodes = vec![call("p = local.Scale x", 2.), call("q = local.Scale z", 2.), call("r = local.Scale q", 5.)];
    let mut model = model(13, &["x 1", "z 2"], nodes, &["p 1", "r 2"]);
    model.ir_version = 7;
    let written = rewritten_by(&library, &model, None);
    assert_eq!(op_types(&written.graph.nodes), ["Scale", "Scale", "Scale_2"]);
    assert_eq!((written.ir_version, written.functions.len(), &written.opsets[1]), (8, 2, &opset("local", 1)));
    let inputs = vec![Tensor::vector(vec![1f32]), Tensor::vector(vec![1f32, 2.])];
    assert_eq!(run(&written, inputs), [vec![2.], vec![10., 20.]]);
}

#[test]
fn a_users_op_over_core_ops_is_not_expressible() {
    let mut library = library();
    library.set_file("mine.rules", "op Flip(x: T) -> T { core.neg(x) }");
    let (graph, envelope) = read(&library, &model(18, &["x 1"], vec![node("y = local.Flip x")], &["y 1"]));
    let reason = expressible(&library, &graph, graph.ops().next().unwrap(), &envelope);
    assert_eq!(reason.unwrap_err(), "`core.neg` has no counterpart in ONNX");
}

#[test]
fn a_vendors_op_is_expressible_only_where_the_source_used_it() {
    let files = [rulec_stdlib::FILES, &[("vendor.rules", "op vendor.Flip(x: T) -> T { onnx.Neg(x) }")]].concat();
    let library = rulec_dsl::Library::new(&files);
    let (graph, envelope) = read(&library, &model(18, &["x 1"], vec![node("y = vendor.Flip x")], &["y 1"]));
    let (flip, fresh) = (graph.ops().next().unwrap(), rulec_formats::onnx::Envelope::fresh());
    assert_eq!(expressible(&library, &graph, flip, &envelope), Ok(()));
    assert!(expressible(&library, &graph, flip, &fresh).is_err());
    assert_eq!(rulec_formats::onnx::export(&library, &graph, &fresh).unwrap().graph.nodes, [node("y = Neg x")]);
}
