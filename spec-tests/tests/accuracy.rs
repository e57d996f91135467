//! Long sums of equal terms, whose rounding errors all point one way.

use rulec::{Model, Options, SessionOptions, Tensor};

fn relative_error(body: &str, length: usize, exact: f64) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.graph");
    std::fs::write(&path, format!("use onnx\ngraph(x: f32[N, 3]) {{ {body} }}")).unwrap();
    let session = Model::load(&path, &Options::default()).unwrap().session(&SessionOptions::default()).unwrap();
    let outputs = session.run([("x", Tensor::new(vec![length, 3], vec![0.1f32; 3 * length]))]).unwrap();
    (f64::from(outputs[0].as_tensor().unwrap().elements::<f32>()[0]) / exact - 1.0).abs()
}

#[test]
fn long_sums_keep_their_digits() {
    for (body, length, exact) in [
        ("MatMul(Transpose(x), x)", 50_000, 500.0),
        ("ReduceSum(x)", 1_000_000, 300_000.0),
        ("ReduceMean(x, [0])", 1_000_000, 0.1),
        ("Softmax(Reshape(Pad(x, [0, 0, 1, 0]), [-1]))", 300_000, 1.0 / (900_000.0 + 3.0 * (-0.1f64).exp())),
    ] {
        let error = relative_error(body, length, exact);
        assert!(error < 2e-5, "`{body}` is off by {error:e}");
    }
}
