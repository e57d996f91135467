//! The kind of error that each real failure has.

use rulec::{Device, Error, ErrorKind, Model, Options, SessionOptions, Tensor};

use crate::workspace::{DEVICE, Workspace};

const GATHER: &str = "use onnx\ngraph(at: i64[1]) { Gather(f32([1, 2]), at) }";
const HUGE: &str = "use onnx\ngraph(at: i64[1]) { Expand(str([\"a\"]), at * 400000000) }";
const ENDLESS: &str = "use onnx\ngraph(at: i64[1]) {
    Loop(none, true, f32(at), body = graph(i: i64[], go: bool[], y: f32[1]) { go, Sin(y) })
}";
const UNKNOWN_OP: &str = "node { name: 'at' op: 'Placeholder' attr { key: 'dtype' value { type: DT_INT64 } } }
    node { name: 'y' op: 'Whirl' input: 'at' }";

#[test]
fn each_failure_has_its_kind() {
    let workspace = Workspace::with(&[
        ("gather.graph", GATHER),
        ("huge.graph", HUGE),
        ("endless.graph", ENDLESS),
        ("unknown.pbtxt", UNKNOWN_OP),
        ("dangling.pbtxt", "node { name: 'y' op: 'Neg' input: 'missing' }"),
        ("broken.rules", "use onnx\nrule a { Neg(x) => y }"),
    ]);
    let run = |model: &str, rules: Option<&str>, device: &str, input: &str| -> Result<_, Error> {
        let options = Options { rules: rules.iter().map(|file| workspace.path(file)).collect(), ..Options::default() };
        let loaded = Model::load(workspace.path(model), &options)?;
        let session = loaded.session(&SessionOptions { device: Device::named(device), ..SessionOptions::default() })?;
        session.run_until([(input, Tensor::vector(vec![7i64]))], || model == "endless.graph")
    };
    for device in [DEVICE, "reference"] {
        for (kind, outcome) in [
            (ErrorKind::File, run("missing.onnx", None, device, "at")),
            (ErrorKind::Model, run("dangling.pbtxt", None, device, "at")),
            (ErrorKind::Rules, run("gather.graph", Some("broken.rules"), device, "at")),
            (ErrorKind::Unsupported, run("unknown.pbtxt", None, device, "at")),
            (ErrorKind::Argument, run("gather.graph", None, device, "other")),
            (ErrorKind::Run, run("gather.graph", None, device, "at")),
            (ErrorKind::Limit, run("huge.graph", None, device, "at")),
            (ErrorKind::Device, run("gather.graph", None, "acme", "at")),
            (ErrorKind::Interrupted, run("endless.graph", None, device, "at")),
        ] {
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), kind, "on {device}: {error}");
        }
    }
}
