//! Model files that are too large.

use rulec_formats::onnx::{self, Graph, Model, Node, Opset};

use crate::workspace::Workspace;

#[test]
fn a_model_with_too_many_nodes_is_refused() {
    let graph = Graph { nodes: vec![Node::default(); 2_000_001], ..Graph::default() };
    let opsets = vec![Opset { domain: String::new(), version: 17 }];
    let workspace = Workspace::with(&[]);
    onnx::write(&Model { ir_version: 8, opsets, graph, ..Model::default() }, workspace.path("m.onnx")).unwrap();
    workspace.refuses("inspect m.onnx", &["2000001 nodes, and the limit is 2000000"]);
}

#[test]
fn a_file_of_empty_messages_is_refused_before_it_is_decoded() {
    // Field `tag`, with a length of four bytes.
    let field = |tag: u8, contents: Vec<u8>| {
        let length = [0, 7, 14, 21].map(|shift| (contents.len() >> shift) as u8 & 127 | u8::from(shift < 21) << 7);
        [&[tag << 3 | 2], &length[..], &contents].concat()
    };
    let empty = |tag: u8, count: usize| [tag << 3 | 2, 0].repeat(count);
    let workspace = Workspace::with(&[]);
    for (name, contents) in [
        ("nodes.onnx", field(7, empty(1, 1_900_000))),
        ("attributes.onnx", field(7, field(1, empty(5, 20_000_000)))),
        ("weights.onnx", field(7, empty(5, 20_000_000))),
        ("nodes.pb", empty(1, 40_000_000)),
    ] {
        workspace.write(name, contents);
        let output =
            workspace.shell(&format!("ulimit -v 4194304; ulimit -t 60; rulec inspect {name}")).output().unwrap();
        let (status, message) = (output.status.code(), String::from_utf8_lossy(&output.stderr));
        assert!(status == Some(1) && message.contains("more memory than the limit"), "{name}: {status:?}, {message}");
    }
}
