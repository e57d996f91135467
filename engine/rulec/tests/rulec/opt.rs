//! `opt`, `inspect`, dumps and graph files.

use std::fs;

use crate::workspace::{Workspace, assert_mentions};

const BLOCK: &str = include_str!("../../examples/block.graph");

#[test]
fn opt_reports_counts_and_rules_and_can_leave_one_out() {
    let workspace = Workspace::with(&[
        ("m.graph", "use onnx\ngraph(x: f32[N]) { Exp(Neg(Neg(x))) }"),
        ("r.rules", "use onnx\nrule twice { Neg(Neg(x)) => x }\nrule idle { Abs(y @ Abs(_)) => y }"),
    ]);
    let line = "opt m.graph -o out.graph --rules r.rules --pipeline none --no-cache";
    let (report, warnings) = workspace.exits(0, line);
    let words: Vec<&str> = report.split_whitespace().collect();
    assert_eq!(words.join(" "), "ops before after Exp 1 1 Neg 2 0 total 3 1 rules fired twice 1");
    assert_mentions(&warnings, &["warning", "`idle`"]);
    assert!(!workspace.text("out.graph").contains("Neg"));
    assert_mentions(&workspace.succeeds(&format!("{line} --disable twice")), &["no rules fired"]);
}

#[test]
fn a_model_keeps_its_meaning_through_both_formats_and_every_dump() {
    let workspace = Workspace::with(&[("m.graph", BLOCK), ("dump/99-mine.graph", "mine")]);
    let run = |model: &str| {
        workspace.succeeds(&format!("run {model} --device reference --out out"));
        workspace.floats("out/output_0.pb")
    };
    workspace.succeeds("opt m.graph -o plain.onnx --pipeline none");
    workspace.succeeds("opt plain.onnx -o best.graph --dump dump");
    assert_eq!(workspace.text("dump/99-mine.graph"), "mine");
    fs::remove_file(workspace.path("dump/99-mine.graph")).unwrap();
    let dumps = || -> Vec<String> {
        let names = fs::read_dir(workspace.path("dump")).unwrap().map(|entry| entry.unwrap().file_name());
        names.map(|name| format!("dump/{}", name.display())).filter(|name| name.ends_with(".graph")).collect()
    };
    assert!(dumps().len() > 2 && workspace.text("dump/00-input.graph").starts_with("// input"));
    let wanted = run("m.graph");
    for model in dumps().iter().map(String::as_str).chain(["plain.onnx", "best.graph"]) {
        let found = run(model);
        assert_eq!(found.len(), wanted.len(), "{model}");
        assert!(found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-4), "{model}");
    }
    workspace.succeeds("opt plain.onnx -o best.graph --dump dump --pipeline none");
    assert_eq!(dumps(), ["dump/00-input.graph"]);
}

#[test]
fn a_dump_stores_each_tensor_once() {
    let workspace =
        Workspace::with(&[("m.graph", "use onnx\ngraph(x: f32[N, 32]) { MatMul(x, seeded(f32, [32, 32], 1)) }")]);
    workspace.succeeds("opt m.graph -o out.graph --dump dump");
    assert_eq!(fs::metadata(workspace.path("dump/dump.data")).unwrap().len(), 32 * 32 * 4);
}

#[test]
fn stored_tensors_stay_inside_the_folder_and_the_file() {
    let graph = |file: &str| format!("use onnx\ngraph(x: f32[4]) {{ x + stored({file:?}, 0, f32, [4]) }}");
    let workspace = Workspace::with(&[
        ("outer.data", "0123456789abcdef"),
        ("in/short.data", "0123"),
        ("in/up.graph", &graph("../outer.data")),
        ("in/link.graph", &graph("link.data")),
        ("in/short.graph", &graph("short.data")),
    ]);
    workspace.refuses("inspect in/up.graph", &["may not leave the model's folder"]);
    workspace.refuses("inspect in/short.graph", &["short.data", "too few"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(workspace.path("outer.data"), workspace.path("in/link.data")).unwrap();
        workspace.refuses("inspect in/link.graph", &["may not leave the model's folder"]);
    }
}

#[test]
fn the_opset_can_be_chosen() {
    let workspace = Workspace::with(&[("m.graph", "use onnx\ngraph(x: f32[N]) { Exp(x) }")]);
    workspace.succeeds("opt m.graph -o m.onnx --opset 13");
    assert_eq!(rulec_formats::onnx::read(workspace.path("m.onnx")).unwrap().opsets[0].version, 13);
}

#[test]
fn inspect_counts_work_in_symbols_unless_they_are_fixed() {
    let text = "use onnx\ngraph(x: f32[N, 3]) -> (y) { MatMul(x, seeded(f32, [3, 5], 1)) }";
    let workspace = Workspace::with(&[("m.graph", text)]);
    let report = workspace.succeeds("inspect m.graph");
    assert_mentions(&report, &["x: f32[N, 3]", "y: f32[N, 5]", "1  MatMul", "FLOPs: 30", "unsupported ops: 0"]);
    assert_mentions(&workspace.succeeds("inspect m.graph --dim N=4"), &["y: f32[4, 5]", "FLOPs: 120\n"]);
    workspace.refuses("inspect m.graph --dim M=4", &["no dimension `M`"]);
}

#[test]
fn a_truncated_model_and_a_broken_rule_file_leave_no_output() {
    let workspace = Workspace::with(&[("m.graph", BLOCK), ("r.rules", "use onnx\nrule a { Neg(x) => y }")]);
    workspace.succeeds("opt m.graph -o m.onnx --pipeline none");
    workspace.write("cut.onnx", &fs::read(workspace.path("m.onnx")).unwrap()[..9000]);
    workspace.refuses("opt cut.onnx -o out.onnx", &["cut.onnx", "truncated"]);
    workspace.refuses("opt m.onnx -o out.onnx --rules r.rules", &["r.rules:2", "`y`"]);
    assert!(!workspace.path("out.onnx").exists());
}

#[test]
fn a_closed_standard_output_is_no_failure() {
    let workspace = Workspace::with(&[("m.graph", "use onnx\ngraph(x: f32[N]) { Exp(x) }")]);
    let (_, writer) = std::io::pipe().unwrap();
    let output = workspace.command("opt m.graph -o out.graph").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    assert_mentions(&workspace.text("out.graph"), &["Exp(x)"]);
}
