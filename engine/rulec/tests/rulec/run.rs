//! `run` and `bench`.

use rulec::Tensor;
use rulec_formats::onnx;
use serde_json::Value;

use crate::workspace::{DEVICE, Workspace, assert_mentions};

const DIFFERENCE: &str = "use onnx\ngraph(a: f32[N], b: f32[N], k: f32[] = f32(10.0)) -> (y) { (a - b) * k }";

fn with_data() -> Workspace {
    let workspace = Workspace::with(&[("m.graph", DIFFERENCE)]);
    workspace.write_tensor("named/input_0.pb", "b", Tensor::vector(vec![1f32, 1.0]));
    workspace.write_tensor("named/input_1.pb", "a", Tensor::vector(vec![5f32, 7.0]));
    workspace.write_tensor("unnamed/input_0.pb", "", Tensor::vector(vec![1f32]));
    workspace.write_tensor("unnamed/input_1.pb", "", Tensor::vector(vec![3f32]));
    workspace
}

#[test]
fn data_is_matched_by_name_or_else_position() {
    let workspace = with_data();
    for device in [DEVICE, "reference"] {
        let printed = workspace.succeeds(&format!("run m.graph --data named --data unnamed --out o --device {device}"));
        assert_mentions(&printed, &["y: f32[2] = [40.0, 60.0]"]);
        assert_eq!(workspace.floats("o/named/output_0.pb"), [40.0, 60.0]);
        assert_eq!(workspace.floats("o/unnamed/output_0.pb"), [-20.0]);
    }
}

#[test]
fn a_numpy_file_overrides_a_default() {
    let workspace = with_data();
    let header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (), }\n";
    let length = (header.len() as u16).to_le_bytes();
    workspace.write("k.npy", [b"\x93NUMPY\x01\x00", &length[..], header, &0.5f32.to_le_bytes()].concat());
    workspace.succeeds(&format!("run m.graph --data named --input k=k.npy --out o --device {DEVICE}"));
    assert_eq!(workspace.floats("o/output_0.pb"), [2.0, 3.0]);
}

#[test]
fn faulty_inputs_are_named() {
    let (workspace, line) = (with_data(), format!("run m.graph --data bad --device {DEVICE}"));
    workspace.refuses(&line, &["bad: no such file"]);
    workspace.write_tensor("bad/input_0.pb", "a", Tensor::vector(vec![1f32, 2.0]));
    workspace.refuses(&line, &["`b`", "missing"]);
    workspace.write_tensor("bad/input_1.pb", "other", Tensor::vector(vec![1f32, 2.0]));
    workspace.refuses(&line, &["input_1.pb", "no input `other`"]);
    workspace.write_tensor("bad/input_1.pb", "b", Tensor::vector(vec![1f32, 2.0, 3.0]));
    workspace.refuses(&line, &["`b` must be f32[N]", "f32[3]"]);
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
fn random_inputs_satisfy_the_facts_and_follow_the_seed() {
    let text = "use onnx\ngraph(a: f32[A], b: f32[B], c: f32[C]) {\nrequire C == A + B\nConcat(a, b, axis = 0) + c }";
    let workspace = Workspace::with(&[("m.graph", text)]);
    let run = |seed| workspace.succeeds(&format!("run m.graph --device {DEVICE} --seed {seed}"));
    assert_mentions(&run(1), &["f32[16]"]);
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn bench_reports_each_data_set() {
    let line = format!("bench m.graph --data named --data unnamed --runs 2 --threads 2 --device {DEVICE} --profile");
    let workspace = with_data();
    let report: Value = serde_json::from_str(&workspace.succeeds(&format!("{line} --json"))).unwrap();
    assert_eq!(report["median_ms"].as_array().unwrap().len(), 2);
    assert!(report["compile_ms"].is_f64() && report.get("peak_rss_mb").is_some());
    if cfg!(feature = "llvm") {
        assert_eq!(["compilations", "kernels", "fallback_ops"].map(|key| report[key].as_u64().unwrap()), [1, 1, 0]);
        assert!(["peak_gflop_per_s", "peak_gb_per_s"].iter().all(|key| report[key].as_f64().unwrap() > 0.0));
    }
    assert_mentions(&workspace.succeeds(&line), &["unnamed: median", "GFLOP/s"]);
}

#[cfg(feature = "llvm")]
#[test]
fn a_users_rule_changes_the_result_except_on_the_reference() {
    let workspace = with_data();
    workspace.write("r.rules", "use onnx\nlossy rule flip { a - b => a + b }");
    for (device, wanted) in [("cpu", [60.0, 80.0]), ("reference", [40.0, 60.0])] {
        workspace
            .succeeds(&format!("run m.graph --data named --out o --rules r.rules --numerics lossy --device {device}"));
        assert_eq!(workspace.floats("o/output_0.pb"), wanted);
    }
}

#[cfg(not(feature = "llvm"))]
#[test]
fn the_cpu_device_says_what_it_needs() {
    with_data().refuses("run m.graph", &["`llvm` feature", "reference"]);
}
