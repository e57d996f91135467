//! TensorFlow's ops, in graph text.

use rulec_dsl::{Evaluator, bind_inputs};
use rulec_formats::{Files, Loaded, ReadOptions, read};
use rulec_ir::{Datum, Tensor};

#[test]
fn an_error_gives_a_negative_index_as_the_model_had_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.graph");
    for (expression, size) in [("tf.GatherV2(x, at, 0)", 3), ("tf.GatherNd(x, at)", 2)] {
        std::fs::write(&path, format!("use onnx\ngraph(x: f32[N, 2], at: i32[2]) {{ {expression} }}")).unwrap();
        let Loaded { library, graph, .. } =
            read((&path).into(), &ReadOptions::default(), rulec_formats::NO_REWRITES, &Files::default()).unwrap();
        let inputs = [Tensor::new(vec![3, 2], vec![0f32; 6]), Tensor::vector(vec![2i32, -1])].map(Datum::from);
        let bindings = bind_inputs(&graph, &inputs).unwrap();
        let error = Evaluator::new(&library, 0).run(&graph, inputs.into(), bindings).unwrap_err().to_string();
        assert!(error.ends_with(&format!("the index -1 is out of range for an axis of size {size}")), "{error}");
    }
}
