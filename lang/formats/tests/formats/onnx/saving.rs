//! What a model that will be saved may not assume, and what a file may not hold.

use rulec_formats::onnx::AttributeValue::{self, Int, Ints};
use rulec_formats::onnx::{self, Envelope, Initializer, Model, SparseTensor, export, expressible, import};
use rulec_formats::{ReadOptions, Use, with_namesakes};
use rulec_ir::{DType, Graph, Tensor};

use super::build::*;

fn for_saving(model: &Model) -> (Graph, Envelope) {
    import(&library(), model, &ReadOptions { purpose: Use::Saving, ..ReadOptions::default() }).unwrap()
}

#[test]
fn a_size_is_taken_not_to_be_0_only_if_no_run_could_have_that() {
    let there_and_back = |last: &str| {
        let nodes = ["flat = Reshape x rows", "sizes = Shape x", "back = Reshape flat sizes", last];
        let mut model = model(18, &["x B S 4"], nodes.map(node).into(), &["y"]);
        model.graph.initializers.push(Initializer::new("rows", Tensor::vector(vec![-1i64, 4])));
        let graph = for_saving(&model).0;
        graph[graph.outputs[0].value].ty.as_tensor().map(ToString::to_string)
    };
    assert_eq!(there_and_back("y = Relu back"), None);
    assert_eq!(there_and_back("y = Add back x").unwrap(), "f32[B, S, 4]");
}

#[test]
fn names_do_not_tie_sizes() {
    let sizes = |inputs: &[&str]| output_types(&for_saving(&model(18, inputs, vec![], &["x", "z"])).0).join(" ");
    assert_eq!(sizes(&["x None", "z None"]), "f32[x_dim0] f32[z_dim0]");
    assert_eq!(sizes(&["x N N", "z N"]), "f32[N, N@2] f32[N@3]");
    assert_eq!(sizes(&["x N N", "z N@2"]), "f32[N, N@3] f32[N@2]");
}

#[test]
fn a_size_that_is_given_for_a_name_reaches_each_of_its_axes() {
    let (model, dims) = (model(18, &["x N", "z N"], vec![], &["x", "z"]), vec![("N".to_string(), 4)]);
    assert_eq!(with_namesakes(&for_saving(&model).0, &dims), [("N@2".to_string(), 4), dims[0].clone()]);
    let options = ReadOptions { purpose: Use::Saving, dims, ..ReadOptions::default() };
    assert_eq!(output_types(&import(&library(), &model, &options).unwrap().0), ["f32[4]", "f32[4]"]);
}

#[test]
fn sizes_are_equal_if_their_products_with_one_that_is_not_0_are() {
    let is_joined = |last: &str| {
        let nodes = ["sizes = Shape z", "moved = Reshape x sizes", last];
        let mut nodes: Vec<_> = nodes.map(node).into();
        nodes[1].attributes.push(onnx::Attribute::new("allowzero", Int(1)));
        nodes.insert(0, with("both = Concat x z", &[("axis", Int(0))]));
        let mut model = model(18, &["x B S", "z B S"], nodes, &["x", "z"]);
        model.graph.initializers.push(Initializer::new("rows", Tensor::vector(vec![-1i64, 0])));
        let types = output_types(&for_saving(&model).0);
        types[0] == types[1]
    };
    assert!(is_joined("y = Reshape x rows") && !is_joined("y = Relu x"));
}

#[test]
fn an_old_softmax_over_axes_that_may_be_empty_stays_one_node() {
    let model = model(11, &["x B S 2"], vec![node("y = Softmax x")], &["y"]);
    assert_eq!(rewritten(&model, None), model);
    assert_eq!(run(&rewritten(&model, Some(13)), vec![Tensor::new(vec![1, 2, 2], vec![0f32; 4])]), [[0.25; 4]]);
}

#[test]
fn scales_along_an_axis_need_opset_13() {
    let dequantizing = |opset| {
        let mut model = model(opset, &[], vec![node("y = DequantizeLinear codes scale")], &["y 1 2"]);
        model.graph.initializers = vec![
            Initializer::new("codes", Tensor::new(vec![1, 2], vec![3i8, -4])),
            Initializer::new("scale", Tensor::vector(vec![2f32, 0.5])),
        ];
        model
    };
    let early = rewritten(&dequantizing(13), Some(12));
    assert!(!op_types(&early.graph.nodes).contains(&"DequantizeLinear"));
    assert_eq!(run(&early, vec![]), [[6., -2.]]);
    // The source itself may have them.
    assert_eq!(op_types(&rewritten(&dequantizing(12), None).graph.nodes), ["DequantizeLinear"]);
}

#[test]
fn a_node_with_an_unknown_option_is_kept_but_cannot_run() {
    let mirror = [("mode", AttributeValue::String("mirror".into())), ("pads", Ints(vec![1, 1]))];
    let nodes = [
        (with("y = Relu x", &[("leak", Int(1))]), "`leak`"),
        (with("y = Pad x", &mirror), "mirror"),
        (node("y = com.microsoft.Gelu x x"), "at most 1"),
    ];
    for (node, cause) in nodes {
        let mut model = model(10, &["x 3"], vec![node], &["y"]);
        model.opsets.push(opset("com.microsoft", 1));
        let (graph, envelope) = for_saving(&model);
        assert_eq!(export(&library(), &graph, &envelope).unwrap(), model);
        assert!(envelope.passed_through()[0].contains(cause) && refusal(&model).contains(cause));
    }
    let wrong = model(18, &["x 3"], vec![with("y = Softmax x", &[("axis", Int(4))])], &["y"]);
    assert!(import(&library(), &wrong, &ReadOptions { purpose: Use::Saving, ..ReadOptions::default() }).is_err());
}

#[test]
fn a_new_node_needs_dtypes_and_padding_that_the_opset_takes() {
    let objection = |dtype, node, opset| {
        let mut model = model(18, &[], vec![node], &["y"]);
        model.graph.inputs = vec![typed(dtype, "x 1 1 4")];
        let (graph, mut envelope) = (read(&library(), &model).0, Envelope::fresh());
        envelope.set_opset(opset).unwrap();
        // The source itself may have it.
        assert_eq!(rewritten(&model, None).graph.nodes, model.graph.nodes);
        expressible(&library(), &graph, graph.ops().last().unwrap(), &envelope).err()
    };
    assert!(objection(DType::I64, node("y = Sum x x"), 18).unwrap().contains("cannot be i64"));
    assert!(objection(DType::I32, node("y = Relu x"), 13).is_some());
    assert_eq!(objection(DType::I32, node("y = Relu x"), 14), None);
    let pool = |pad| with("y = MaxPool x", &[("kernel_shape", Ints(vec![2])), ("pads", Ints(vec![0, pad]))]);
    assert!(objection(DType::F32, pool(2), 18).unwrap().contains("padding"));
    assert_eq!(objection(DType::F32, pool(1), 18), None);
}

#[test]
fn a_sparse_constant_stays_sparse() {
    let (values, indices) = (Tensor::vector(vec![2f32, -0.0]), Tensor::vector(vec![7i64, 9000]));
    let sparse = AttributeValue::SparseTensor(SparseTensor { shape: vec![10_000], values, indices }.into());
    let nodes = vec![with("w = Constant", &[("sparse_value", sparse)]), node("y = Mul x w")];
    let model = model(18, &["x 1"], nodes, &["y"]);
    let written = rewritten(&model, None);
    assert_eq!(written.graph.nodes, model.graph.nodes);
    assert!(onnx::to_bytes(&written).unwrap().len() < 300);
}
