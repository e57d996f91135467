//! Opsets 1 to 6.

use rulec_formats::onnx::AttributeValue::{self, Float, Int, Ints};
use rulec_ir::Tensor;

use super::build::*;

/// What one node of opset `version` makes of `x = [[1, -2], [-3, 4]]` and `b = [10, 20]`, as it is read, written back
/// and converted.
fn outcome(version: i64, call: &str, attributes: &[(&str, AttributeValue)]) -> Vec<f64> {
    let model = model(version, &["x 2 2", "b 2"], vec![with(&format!("y = {call}"), attributes)], &["y"]);
    let inputs = || vec![Tensor::new(vec![2, 2], vec![1f32, -2., -3., 4.]), Tensor::vector(vec![10f32, 20.])];
    let results = run(&model, inputs());
    for opset in [None, Some(18)] {
        assert_eq!(run(&rewritten(&model, opset), inputs()), results, "{call} in {opset:?}");
    }
    results.concat()
}

#[test]
fn only_the_second_operand_broadcasts_and_only_on_request() {
    assert_eq!(outcome(6, "Add x b", &[("broadcast", Int(1))]), [11., 18., 7., 24.]);
    assert_eq!(outcome(1, "Mul x b", &[("broadcast", Int(1)), ("axis", Int(0))]), [10., -20., -60., 80.]);
    assert_eq!(outcome(6, "Gemm x x b", &[("broadcast", Int(1))]), [17., 10., -5., 42.]);
    assert!(refusal(&model(6, &["x 2 2", "b 2"], vec![node("y = Add x b")], &["y"])).contains("`broadcast`"));
}

#[test]
fn a_broadcast_is_written_back_even_where_the_sizes_might_agree() {
    let model = model(6, &["x N", "b 1"], vec![with("y = Add x b", &[("broadcast", Int(1))])], &["y N"]);
    assert_eq!(rewritten(&model, None).graph.nodes, model.graph.nodes);
}

#[test]
fn attributes_had_other_names_and_defaults() {
    assert_eq!(outcome(1, "Relu x", &[("consumed_inputs", Ints(vec![0]))]), [1., 0., 0., 4.]);
    assert_eq!(outcome(1, "Concat x x", &[]), [1., -2., 1., -2., -3., 4., -3., 4.]);
    assert_eq!(outcome(4, "Reshape x", &[("shape", Ints(vec![-1]))]), [1., -2., -3., 4.]);
    assert_eq!(outcome(1, "Pad b", &[("paddings", Ints(vec![1, 0])), ("value", Float(5.))]), [5., 10., 20.]);
    assert_eq!(outcome(5, "Cast b", &[("to", AttributeValue::String("BOOL".into()))]), [1., 1.]);
    assert_eq!(outcome(6, "Dropout b", &[("is_test", Int(1))]), [10., 20.]);
}

#[test]
fn batch_norm_trains_unless_it_is_told_not_to() {
    let norm = |is_test| outcome(6, "BatchNormalization x b b b b", &[("is_test", Int(is_test))])[0];
    assert!((norm(1) - (10. - 9. * 10f64.sqrt())).abs() < 1e-3 && (norm(0) - 20.).abs() < 1e-3);
}
