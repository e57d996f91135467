//! The `quantize` pipeline through the command.

use rulec::Tensor;

use crate::workspace::{DEVICE, Workspace, assert_mentions};

const FLAGS: &str = "--pipeline quantize --numerics lossy";

/// Rows of the identity, so that a product gives the weights themselves. Column 0 is a million times the others.
fn workspace() -> Workspace {
    let weights = "seeded(f32, [64, 64], 1) * f32([1e6] ++ [1.0 for _ in range(63)])";
    let workspace =
        Workspace::with(&[("model.graph", &format!("use onnx\ngraph(x: f32[64, 64]) {{ MatMul(x, {weights}) }}"))]);
    let identity = (0..64 * 64).map(|at| f32::from(at % 65 == 0)).collect();
    workspace.write_tensor("data/input_0.pb", "", Tensor::new(vec![64, 64], identity));
    workspace
}

fn outputs(workspace: &Workspace, model: &str) -> Vec<f64> {
    workspace.succeeds(&format!("run {model} --data data --out out --device {DEVICE}"));
    workspace.floats("out/output_0.pb")
}

#[test]
fn each_weight_is_within_half_a_step_of_its_own_channel_in_each_format() {
    let workspace = workspace();
    let exact = outputs(&workspace, "model.graph");
    for format in ["onnx", "mlir", "graph"] {
        workspace.succeeds(&format!("opt model.graph -o wide.{format}"));
        let report = workspace.succeeds(&format!("opt wide.{format} -o narrow.{format} {FLAGS} --data data"));
        assert_mentions(&report, &["weights: 16384 bytes, now 4352 (3.76 times smaller)", "rms error", "output_0"]);
        for model in [format!("narrow.{format}"), format!("wide.{format} {FLAGS}")] {
            let found = outputs(&workspace, &model);
            assert_ne!(found, exact, "{model}");
            for (at, (found, exact)) in found.iter().zip(&exact).enumerate() {
                let step = if at % 64 == 0 { 1e6 } else { 1.0 } / 127.0;
                assert!((found - exact).abs() <= 0.5001 * step, "{model}: {found} is not {exact}");
            }
        }
    }
}
