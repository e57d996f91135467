//! Files that are too large or are no model, and a stop in mid-work.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;

use rulec_formats::onnx::{self, Graph, Model, Node, Opset};

use crate::workspace::{Workspace, assert_mentions};

#[test]
fn a_failed_download_is_named_in_every_format() {
    let workspace = Workspace::with(&[("m.graph", "graph(x: f32[2]) { x }")]);
    for (text, cause) in [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        ("\n<!DOCTYPE html>\n<html><body>Not found</body></html>", "web page"),
    ] {
        for name in ["x.onnx", "x.pb", "x.pbtxt", "x.mlir", "x.graph", "x", "saved/saved_model.pb"] {
            workspace.write(name, text);
            workspace.refuses(&format!("inspect {name}"), &[name, cause]);
        }
        workspace.refuses("inspect m.graph --rules x", &[cause]);
    }
}

#[test]
fn text_past_its_limit_is_refused_unread() {
    let workspace = Workspace::with(&[]);
    for (command, name, limit) in [("check", "a.rules", 256), ("inspect", "a.graph", 256), ("inspect", "a.mlir", 16384)]
    {
        File::create(workspace.path(name)).unwrap().set_len((limit << 20) + 1).unwrap();
        workspace.refuses(&format!("{command} {name}"), &[name, &format!("limit of {limit} MiB")]);
    }
    workspace.refuses("check /dev/zero", &["limit of 256 MiB"]);
}

#[test]
fn a_model_with_too_many_nodes_is_refused() {
    let graph = Graph { nodes: vec![Node::default(); 2_000_001], ..Graph::default() };
    let opsets = vec![Opset { domain: String::new(), version: 17 }];
    let workspace = Workspace::with(&[]);
    onnx::write(&Model { ir_version: 8, opsets, graph, ..Model::default() }, workspace.path("m.onnx")).unwrap();
    workspace.refuses("inspect m.onnx", &["2000001 nodes, and the limit is 2000000"]);
}

#[test]
fn an_interrupt_leaves_no_file() {
    let workspace = Workspace::with(&[("m.graph", "use onnx\ngraph(x: f32[N]) { Exp(x) }")]);
    // In the place of the C compiler it interrupts rulec, which has temporary files by then, and outlives it.
    workspace.write("cc", "kill -TERM $PPID\nwhile kill -0 $PPID 2>/dev/null; do sleep 0.05; done");
    let out = workspace.path("out/lib.so").parent().unwrap().to_path_buf();
    let mut command = workspace.command("build m.graph -o out/lib.so");
    let status = command.env("RULEC_CC", "sh ./cc").env("TMPDIR", &out).status().unwrap();
    assert_eq!((status.signal(), fs::read_dir(out).unwrap().count()), (Some(libc::SIGTERM), 0));
}

#[test]
fn shells_get_completions() {
    let workspace = Workspace::with(&[]);
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(&workspace.succeeds(&format!("completions {shell}")), &["explain", "no-verify"]);
    }
}
