//! Tests that need the library, or a pipe, beside the command.

use rulec_formats::onnx;

use crate::workspace::{DEVICE, Workspace, assert_mentions};

#[test]
fn the_opset_can_be_chosen() {
    let workspace = Workspace::with(&[("m.graph", "use onnx\ngraph(x: f32[N]) { Exp(x) }")]);
    workspace.succeeds("opt m.graph -o m.onnx --opset 13");
    assert_eq!(onnx::read(workspace.path("m.onnx")).unwrap().opsets[0].version, 13);
}

#[test]
fn a_closed_standard_output_is_no_failure() {
    let workspace = Workspace::with(&[("m.graph", "use onnx\ngraph(x: f32[N]) { Exp(x) }")]);
    let (_, writer) = std::io::pipe().unwrap();
    let output = workspace.command("opt m.graph -o out.graph").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    assert_mentions(&workspace.text("out.graph"), &["Exp(x)"]);
}

#[test]
fn unsupported_ops_are_all_named() {
    let workspace = Workspace::with(&[("m.graph", "use onnx\ngraph(x: f32[2]) { Sin(Exp(x)) }")]);
    workspace.succeeds("opt m.graph -o m.onnx");
    let mut model = onnx::read(workspace.path("m.onnx")).unwrap();
    model.opsets.push(onnx::Opset { domain: "acme".into(), version: 1 });
    for (node, name) in model.graph.nodes.iter_mut().zip(["first", "second"]) {
        (node.domain, node.name) = ("acme".into(), name.into());
    }
    onnx::write(&model, workspace.path("m.onnx")).unwrap();
    let causes = ["2 unsupported ops", "acme.Exp (node `first`)", "acme.Sin (node `second`)"];
    workspace.refuses(&format!("run m.onnx --device {DEVICE}"), &causes);
}

#[test]
fn loading_a_model_tests_the_rules_that_it_is_given() {
    let workspace = Workspace::with(&[
        ("m.graph", "use onnx\ngraph(x: f32[N]) { Relu(x) }"),
        ("wrong.rules", "use onnx\nrule drop_relu { Relu(x) => x }"),
    ]);
    let options = rulec::Options { rules: vec![workspace.path("wrong.rules")], ..Default::default() };
    let load = |options| rulec::Model::load(workspace.path("m.graph"), options);
    let error = load(&options).err().expect("the rule is wrong").to_string();
    assert!(error.contains("the rule `drop_relu` changes results"), "{error}");
    assert!(load(&rulec::Options { no_verify: true, ..options.clone() }).is_ok());
}
