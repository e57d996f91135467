//! `.mlir` files through the command.

use rulec::Tensor;

use crate::workspace::{DEVICE, Workspace, assert_mentions};

const MODULE: &str = r#"func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.multiply %x, %y : tensor<?xf32>
  %1 = stablehlo.custom_call @Sharding(%0) {mhlo.sharding = "{replicated}"} : (tensor<?xf32>) -> tensor<?xf32>
  %2 = stablehlo.negate %1 : tensor<?xf32>
  return %2 : tensor<?xf32>
}
"#;

fn with_data(module: &str) -> Workspace {
    let workspace = Workspace::with(&[("model.mlir", module)]);
    workspace.write_tensor("data/input_0.pb", "", Tensor::vector(vec![1f32, 2.0]));
    workspace.write_tensor("data/input_1.pb", "", Tensor::vector(vec![3f32, -4.0]));
    workspace
}

#[test]
fn a_module_runs_and_is_written_in_each_format() {
    let workspace = with_data(MODULE);
    for name in ["small.mlir", "small.onnx", "small.graph"] {
        assert_mentions(&workspace.succeeds(&format!("opt model.mlir -o {name}")), &["drop_annotation"]);
    }
    workspace.succeeds("opt small.onnx -o from_onnx.mlir");
    for name in ["model.mlir", "small.mlir", "small.onnx", "small.graph", "from_onnx.mlir"] {
        workspace.succeeds(&format!("run {name} --data data --out out --device {DEVICE}"));
        assert_eq!(workspace.floats("out/output_0.pb"), [-3.0, 8.0], "{name}");
    }
    workspace.write_tensor("data/input_1.pb", "", Tensor::vector(vec![3f32]));
    workspace.refuses(&format!("run model.mlir --data data --device {DEVICE}"), &["the input `y` must be"]);
}

#[test]
fn a_malformed_module_is_refused_with_its_place() {
    let workspace = with_data(&MODULE.replace("negate %1", "negate %7"));
    workspace.refuses("opt model.mlir -o small.mlir", &["model.mlir:4:25: `%7` is not defined"]);
    assert!(!workspace.path("small.mlir").exists());
    workspace.write("model.mlir", b"ML\xefR\x0d");
    workspace.refuses("inspect model.mlir", &["model.mlir", "bytecode"]);
}

#[test]
fn unsupported_ops_are_named_together_and_a_rule_file_can_define_them() {
    let workspace = with_data(&MODULE.replace("@Sharding", "@halve").replace("stablehlo.negate", "mine.flip"));
    let run = format!("run model.mlir --data data --out out --device {DEVICE}");
    workspace
        .refuses(&run, &["2 unsupported ops", "custom_call.halve (node `line3:%1`)", "mine.flip (node `line4:%2`)"]);
    workspace.write("mine.rules", "op custom_call.halve(x: T) -> T { x / 2 }\nop mine.flip(x: T) -> T { -x }\n");
    workspace.succeeds(&format!("{run} --rules mine.rules"));
    assert_eq!(workspace.floats("out/output_0.pb"), [-1.5, 4.0]);
}
