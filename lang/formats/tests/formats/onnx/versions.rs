//! Ops whose parameters or meaning depend on the opset.

use rulec_formats::onnx::AttributeValue::{Float, Int, Ints};
use rulec_formats::onnx::{Initializer, Model, export, expressible};
use rulec_ir::Tensor;

use super::build::*;

fn ramp(shape: &[usize]) -> Tensor {
    Tensor::new(shape.to_vec(), (0..shape.iter().product()).map(|step: usize| step as f32 / 4. - 1.).collect())
}

fn reason(model: &Model, opset: u32) -> Result<(), String> {
    let library = library();
    let (graph, mut envelope) = read(&library, model);
    envelope.set_opset(opset).unwrap();
    expressible(&library, &graph, graph.ops().last().unwrap(), &envelope)
}

#[test]
fn an_attribute_becomes_an_operand_and_back() {
    let model = model(11, &["x 3"], vec![with("y = Unsqueeze x", &[("axes", Ints(vec![-1]))])], &["y 3 1"]);
    assert_eq!(output_types(&read(&library(), &model).0), ["f32[3, 1]"]);
    assert_eq!(rewritten(&model, None), model);
    let raised = rewritten(&model, Some(21));
    assert_eq!((raised.ir_version, &raised.graph.initializers[0].tensor), (10, &Tensor::vector(vec![-1i64])));
    assert_eq!(rewritten(&raised, Some(11)).graph, model.graph);
}

#[test]
fn a_single_size_becomes_a_vector() {
    let model = model(9, &["x 3"], vec![with("y i = TopK x", &[("k", Int(2))])], &["y 2"]);
    assert_eq!(rewritten(&model, None), model);
    assert_eq!(rewritten(&model, Some(11)).graph.initializers[0].tensor, Tensor::vector(vec![2i64]));
}

#[test]
fn old_forms_are_modernised_and_written_back() {
    let pad = with("y = Pad x", &[("pads", Ints(vec![0, 1, 0, 1])), ("value", Float(2.))]);
    let clip = with("y = Clip x", &[("max", Float(6.)), ("min", Float(0.))]);
    for node in [node("y = Softmax x"), pad, clip] {
        let name = format!("onnx.{}", node.op_type);
        let model = model(10, &["x N 3"], vec![node], &["y"]);
        assert_eq!(ops(&read(&library(), &model).0), [name]);
        let written = rewritten(&model, None);
        assert_eq!(op_types(&written.graph.nodes), op_types(&model.graph.nodes));
        assert_eq!(run(&written, vec![ramp(&[2, 3])]), run(&model, vec![ramp(&[2, 3])]));
    }
}

#[test]
fn an_old_softmax_keeps_its_meaning_in_a_new_opset() {
    let mut model = model(11, &["x 1 2 2"], vec![node("y = Softmax x")], &["y 1 2 2"]);
    model.graph.nodes[0].name = "scores".into();
    for written in [rewritten(&model, None), rewritten(&model, Some(18))] {
        assert_eq!(written.graph.nodes.last().unwrap().name, "scores");
        assert!((run(&written, vec![ramp(&[1, 2, 2])])[0].iter().sum::<f64>() - 1.).abs() < 1e-6);
    }
}

#[test]
fn an_old_form_is_converted_though_only_a_run_gives_its_sizes() {
    let model = model(9, &["x 1 N", "scales 2"], vec![node("y = Upsample x scales")], &["y"]);
    let written = rewritten(&model, Some(13));
    assert_eq!(op_types(&written.graph.nodes), ["Resize"]);
    assert_eq!(run(&written, vec![ramp(&[1, 2]), Tensor::vector(vec![1f32, 1.7])]), [[-1., -1., -0.75]]);
}

#[test]
fn a_blocked_old_form_stays_in_its_opset() {
    let model = model(11, &["x 2"], vec![node("t = vendor.Op x"), node("y = Softmax t")], &["y"]);
    let library = library();
    let (graph, mut envelope) = read(&library, &model);
    assert_eq!(ops(&graph), ["vendor.Op", "onnx.Softmax.before13"]);
    assert_eq!(export(&library, &graph, &envelope).unwrap().graph, model.graph);
    envelope.set_opset(13).unwrap();
    assert!(
        export(&library, &graph, &envelope)
            .unwrap_err()
            .to_string()
            .ends_with("`Softmax` means something else in opset 13")
    );
}

#[test]
fn a_new_softmax_has_an_old_form_only_on_the_last_axis() {
    let along = |axis| model(13, &["x 2 3 4"], vec![with("y = Softmax x", &[("axis", Int(axis))])], &["y"]);
    assert_eq!(reason(&along(-1), 11), Ok(()));
    assert!(reason(&along(1), 11).is_err());
}

#[test]
fn a_missing_op_is_written_as_its_body() {
    let model = model(20, &["x 4"], vec![node("y = Gelu x")], &["y 4"]);
    assert_eq!(reason(&model, 19).unwrap_err(), "`Gelu` needs opset 20");
    let lowered = rewritten(&model, Some(19));
    assert!(op_types(&lowered.graph.nodes).contains(&"Erf"));
    assert_eq!(run(&lowered, vec![ramp(&[4])]), run(&model, vec![ramp(&[4])]));
}

#[test]
fn a_missing_parameter_must_have_its_default() {
    let reshape = |allow| {
        let mut model = model(14, &["x 4"], vec![with("y = Reshape x s", &[("allowzero", Int(allow))])], &["y"]);
        model.graph.initializers.push(Initializer::new("s", Tensor::vector(vec![2i64, 2])));
        model
    };
    assert_eq!(rewritten(&reshape(0), Some(13)).graph.nodes, [node("y = Reshape x s")]);
    assert_eq!(reason(&reshape(1), 13).unwrap_err(), "`allowzero` of `Reshape` needs opset 14");
}

#[test]
fn split_states_its_parts_from_opset_18() {
    let split = |input| model(13, &[input], vec![node("a b _ = Split x")], &["a", "b"]);
    assert_eq!(rewritten(&split("x 6"), Some(17)).graph.nodes, [node("a b = Split x")]);
    assert_eq!(rewritten(&split("x 6"), Some(18)).graph.initializers[0].tensor, Tensor::vector(vec![3i64, 3]));
    assert_eq!(rewritten(&split("x N"), Some(18)).graph.nodes, [with("a b = Split x", &[("num_outputs", Int(2))])]);
}

#[test]
fn opsets_out_of_range_are_refused() {
    for version in [-1, 0, 1000] {
        assert!(refusal(&model(version, &[], vec![], &[])).starts_with(&format!("opset {version} is not supported")));
    }
}
