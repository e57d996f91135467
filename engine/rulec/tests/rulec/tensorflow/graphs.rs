//! GraphDefs: their interface, control flow, variables and mistakes.

use rulec::Tensor;

use super::build::{PAIR, function, node, placeholder, scalar};
use crate::workspace::{DEVICE, Workspace, assert_mentions};

fn with_graph(nodes: &[String]) -> Workspace {
    let workspace = Workspace::with(&[("m.pbtxt", &nodes.concat())]);
    for (folder, x) in [("one", 1f32), ("nine", 9.0)] {
        workspace.write_tensor(&format!("{folder}/input_0.pb"), "", Tensor::scalar(x));
    }
    workspace
}

/// Runs it on 1 and then on 9, on both devices, and again as `opt` writes it.
#[track_caller]
fn assert_prints(workspace: &Workspace, flags: &str, [one, nine]: [&str; 2]) {
    workspace.succeeds(&format!("opt m.pbtxt -o m.graph --validate --data one{flags}"));
    for model in [format!("m.pbtxt{flags}"), "m.graph".into()] {
        for device in [DEVICE, "reference"] {
            let printed = workspace.succeeds(&format!("run {model} --data one --data nine --device {device}"));
            assert_eq!(printed, format!("one\n  {one}\nnine\n  {nine}\n"), "{model} on {device}");
        }
    }
}

fn chain() -> Vec<String> {
    let ops = [("square", "Square", "x"), ("z", "Neg", "square"), ("a", "Sqrt", "x")];
    [placeholder("x", "DT_FLOAT")].into_iter().chain(ops.map(|(name, op, x)| node(name, op, &[x], &[]))).collect()
}

#[test]
fn the_outputs_are_what_nothing_reads_in_the_order_of_their_names() {
    let workspace = with_graph(&chain());
    assert_prints(&workspace, "", ["a: f32[] = [1.0]\n  z: f32[] = [-1.0]", "a: f32[] = [3.0]\n  z: f32[] = [-81.0]"]);
    workspace.succeeds("opt m.pbtxt -o m.onnx");
    assert_mentions(&workspace.succeeds("run m.onnx --data nine --device reference"), &["z: f32[] = [-81.0]"]);
}

#[test]
fn any_tensor_can_be_fed_or_fetched() {
    let workspace = with_graph(&chain());
    assert_prints(&workspace, " --feed square --fetch z:0", ["z: f32[] = [-1.0]", "z: f32[] = [-9.0]"]);
    workspace.refuses("run m.pbtxt --fetch squares", &["m.pbtxt: there is no node `squares`; did you mean `square`?"]);
    workspace.refuses("run m.pbtxt --fetch square:1", &["node `square` (Square): it has no result 1"]);
    workspace.refuses("run m.pbtxt --signature s", &["a GraphDef has no signatures"]);
    workspace.refuses("run m.graph --fetch z", &["are for TensorFlow models"]);
}

#[test]
fn all_unsupported_ops_are_named_in_one_message() {
    let mut nodes = chain();
    nodes.extend([node("first", "Whirl", &["z"], &[]), node("second", "Twirl", &["first:1"], &[])]);
    nodes.push(node("last", "Relu", &["second"], &[]));
    let workspace = with_graph(&nodes);
    let causes = ["2 unsupported ops", "tf.Twirl (node `second`)", "tf.Whirl (node `first`)"];
    workspace.refuses(&format!("run m.pbtxt --device {DEVICE}"), &causes);

    workspace
        .write("mine.rules", "use onnx\nop tf.Whirl(x: T) -> T, T { x, x + 100 }\nop tf.Twirl(x: T) -> T { x * 2 }");
    let printed = workspace.succeeds(&format!("run m.pbtxt --rules mine.rules --data nine --device {DEVICE}"));
    assert_mentions(&printed, &["last: f32[] = [38.0]"]);
}

#[test]
fn malformed_text_is_refused_with_its_place() {
    let cases = [
        ("node {\n  name: 'x' opp: 'Neg' }", "line 2, column 13: there is no field `opp` here"),
        ("node { name: 'x", "line 1, column 16: this string has no end"),
        ("node { name: 'x' attr { key: 'k' value { i: 1.5 } } }", "line 1, column 45: `1.5` is not a valid value"),
        ("node { name: 'x' ", "the text ends where a field or a closing bracket should follow"),
        (&"a {".repeat(500), "nested more than 100 deep"),
        ("<!DOCTYPE html>", "this is a web page"),
        ("versions { producer: 1 }", "it has no nodes"),
    ];
    for (text, cause) in cases {
        Workspace::with(&[("m.pbtxt", text)]).refuses("inspect m.pbtxt", &["m.pbtxt: ", cause]);
    }
    Workspace::with(&[("m.pb", "\x0a\x7fshort")]).refuses("inspect m.pb", &["m.pb: ", "is not a TensorFlow GraphDef"]);
}

#[test]
fn malformed_graphs_are_refused_with_the_node() {
    let call = |name: &str| node("y", "PartitionedCall", &["x", "x"], &[("f", &format!("func {{ name: '{name}' }}"))]);
    let cases = [
        (vec![node("y", "Neg", &["missing"], &[])], "node `y` (Neg): there is no node `missing`"),
        (vec![node("x", "Neg", &["x"], &[])], "two nodes are both called `x`"),
        (
            vec![node("a", "Neg", &["b"], &[]), node("b", "Neg", &["a"], &[]), node("y", "Neg", &["b"], &[])],
            "depends on itself",
        ),
        (vec![node("y", "MatMul", &["x", "x"], &[])], "node `y` (MatMul) on f32[], f32[]: "),
        (vec![node("y", "Merge", &["x", "x"], &[])], "not the two sides of one `Switch`"),
        (vec![node("y", "Exit", &["x"], &[])], "not part of a well-formed loop"),
        (vec![call("f")], "node `y` (PartitionedCall): the model has no function `f`"),
        (vec![call("f"), function("f", &[call("f")], "y:output:0", &[])], "a function calls itself"),
    ];
    for (nodes, cause) in cases {
        with_graph(&[&[placeholder("x", "DT_FLOAT")], &nodes[..]].concat()).refuses("inspect m.pbtxt", &[cause]);
    }
}

/// Doubles `x` until it is 20 or more, but adds 1 instead while it is below 3.
fn dataflow() -> Vec<String> {
    let frame = [("frame_name", "s: 'loop'")];
    vec![
        placeholder("x", "DT_FLOAT"),
        scalar("twenty", &[], 20.0),
        node("enter", "Enter", &["x"], &frame),
        node("limit", "Enter", &["twenty"], &frame),
        node("state", "Merge", &["enter", "next"], &[]),
        node("below", "Less", &["state", "limit"], &[]),
        node("go", "LoopCond", &["below"], &[]),
        node("gate", "Switch", &["state", "go"], &[]),
        node("inside", "Identity", &["gate:1"], &[]),
        scalar("three", &["^inside"], 3.0),
        node("small", "Less", &["inside", "three"], &[]),
        node("side", "Switch", &["inside", "small"], &[]),
        node("pivot", "Identity", &["side:1"], &[]),
        scalar("unit", &["^pivot"], 1.0),
        node("more", "AddV2", &["pivot", "unit"], &[]),
        node("twice", "AddV2", &["side", "side"], &[]),
        node("either", "Merge", &["twice", "more"], &[]),
        node("next", "NextIteration", &["either"], &[]),
        node("y", "Exit", &["gate"], &[]),
    ]
}

#[test]
fn switches_and_merges_become_regions() {
    let workspace = with_graph(&dataflow());
    assert_prints(&workspace, "", ["y: f32[] = [24.0]", "y: f32[] = [36.0]"]);
    assert_mentions(&workspace.text("m.graph"), &["= Loop(", "= If("]);
    workspace.refuses("run m.pbtxt --fetch twice", &["`twice` lies inside a loop or on one side of a `Switch`"]);
}

const SCALAR: [(&str, &str); 2] = [PAIR[0], ("shape", "shape {}")];

#[test]
fn a_branch_updates_a_variable_only_if_it_is_taken() {
    let sides = [("then_branch", "func { name: 'add' }"), ("else_branch", "func { name: 'keep' }")];
    let workspace = with_graph(&[
        placeholder("x", "DT_FLOAT"),
        scalar("five", &[], 5.0),
        node("v", "VarHandleOp", &[], &SCALAR),
        node("init", "AssignVariableOp", &["v", "five"], &[]),
        node("large", "Greater", &["x", "five"], &[]),
        // The file's order is not the order of the effects.
        node("y", "ReadVariableOp", &["v", "^choice"], &[]),
        node("choice", "If", &["large", "x", "v"], &sides),
        function("add", &[node("update", "AssignAddVariableOp", &["v", "x"], &[])], "x", &["update"]),
        function("keep", &[], "x", &[]),
    ]);
    assert_prints(&workspace, "", ["y: f32[] = [5.0]", "y: f32[] = [14.0]"]);
    workspace.refuses("opt m.pbtxt -o m.onnx", &["m.onnx: the model has variables that are not frozen"]);
}

fn counter() -> Vec<String> {
    vec![
        placeholder("x", "DT_FLOAT"),
        scalar("five", &[], 5.0),
        node("v", "VariableV2", &[], &SCALAR),
        node("start", "Assign", &["v", "five"], &[]),
        node("read", "Identity", &["v"], &[]),
        node("count", "AssignAdd", &["v", "x"], &[]),
        node("y", "Identity", &["read", "^count"], &[]),
    ]
}

#[test]
fn a_reference_is_updated_from_run_to_run() {
    let workspace = with_graph(&counter());
    assert_prints(&workspace, " --initializer start", ["y: f32[] = [6.0]", "y: f32[] = [15.0]"]);
    workspace.refuses(&format!("run m.pbtxt --device {DEVICE}"), &["cannot read the variable `v`: it has no value"]);
}

#[test]
fn a_failed_assertion_says_why_and_changes_no_variable() {
    let mut nodes = counter();
    nodes.push(super::build::constant("why", &[], "dtype: DT_STRING string_val: 'x is too large'"));
    nodes.extend([node("small", "Less", &["x", "five"], &[]), node("check", "Assert", &["small", "why", "^y"], &[])]);
    let workspace = with_graph(&nodes);
    let fetches = vec!["y".into(), "check".into()];
    let options = rulec::Options { initializer: Some("start".into()), fetches, ..Default::default() };
    let device = if cfg!(feature = "llvm") { rulec::Device::Cpu } else { rulec::Device::Reference };
    let model = rulec::Model::load(workspace.path("m.pbtxt"), &options).unwrap();
    let session = model.session(&rulec::SessionOptions { device, ..Default::default() }).unwrap();
    let failure = session.run([("x", Tensor::scalar(9f32))]).unwrap_err().to_string();
    assert_mentions(&failure, &["node `check`", "the assertion failed: x is too large"]);
    assert_eq!(session.run([("x", Tensor::scalar(1f32))]).unwrap(), [Tensor::scalar(6f32).into()]);
}
