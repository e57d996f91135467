//! `fmt`, lints, `doc`, `test --bless` and `watch`, and files as editors save them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::workspace::{Workspace, assert_mentions};

const RULES: &str = "use onnx
rule twice { Neg(Neg(x)) => x }
/// No sign.
rule absolute { Abs(Neg(x)) => Abs(x) }
";

#[test]
fn fmt_rewrites_only_when_asked_and_leaves_broken_files_alone() {
    let (untidy, broken) = ("rule a{Neg( x )=>x}", "rule a{Neg( x }=>x}");
    let workspace = Workspace::with(&[("a.rules", untidy), ("broken.rules", broken)]);
    assert_eq!(workspace.exits(1, "fmt --check a.rules").0, "a.rules is not formatted\n");
    assert_eq!(workspace.text("a.rules"), untidy);
    workspace.refuses("fmt broken.rules missing.rules a.rules", &["broken.rules:1:15", "missing.rules: no such file"]);
    assert_eq!([workspace.text("a.rules"), workspace.text("broken.rules")], ["rule a { Neg(x) => x }\n", broken]);
    assert_eq!(workspace.succeeds("fmt --check a.rules"), "");
}

#[test]
fn warnings_stop_nothing() {
    let workspace = Workspace::with(&[
        ("a.rules", "use onnx\nrule r { Neg(inner @ Neg(x: f32)) => x }"),
        ("m.graph", "use onnx\ngraph(x: f32[2]) { Relu(Neg(Neg(x))) }"),
    ]);
    let found: Value = serde_json::from_str(&workspace.succeeds("check --json a.rules")).unwrap();
    let fields = ["line", "column", "severity", "code"].map(|key| found[0][key].clone());
    assert_eq!(fields, [json!(2), json!(14), json!("warning"), json!("W0501")]);
    assert_mentions(&workspace.exits(0, "check a.rules").1, &["warning[W0501]: `inner` is never used"]);
    workspace.succeeds("opt m.graph --rules a.rules --pipeline none -o out.graph");
    assert!(!workspace.text("out.graph").contains("Neg"));
}

/// The same text as editors save it. Each has the same lines, and the same columns in characters.
fn variants(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let texts = [
        text.into(),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        format!("\u{feff}{text}"),
        text.replace("\n ", "\n\t").replace(" => ", "\t=>\t"),
    ];
    let utf16 = [u16::to_le_bytes, u16::to_be_bytes].map(|bytes| windows.encode_utf16().flat_map(bytes).collect());
    texts.into_iter().map(String::into_bytes).chain(utf16).collect()
}

#[test]
fn a_file_behaves_alike_however_it_is_saved() {
    let good = "use onnx  // größer 𝛑\nrule twice { Neg(Neg(x)) => x }\n\
                test \"é𝛑\" {\n    graph(x: f32[2]) {\n        \
                let y = Neg(x)\n        -y\n    }\n    => x\n}\n";
    let bad = "use onn // größer\u{2028}𝛑\ntest \"é𝛑\" { graph(x: f32[2]) { x } => y }\n\
               rule r {\n    -x => z }\n";
    let workspace = Workspace::with(&[]);
    for (good_bytes, bad_bytes) in variants(good).into_iter().zip(variants(bad)) {
        workspace.write("good.rules", good_bytes);
        assert_eq!(workspace.succeeds("test good.rules"), "ok     good.rules: é𝛑\n1 passed, 0 failed\n");
        workspace.succeeds("fmt good.rules");
        assert_eq!(workspace.text("good.rules"), good);

        workspace.write("bad.rules", bad_bytes);
        let found: Vec<Value> = serde_json::from_str(&workspace.exits(1, "check --json bad.rules").0).unwrap();
        let places: Vec<String> =
            found.iter().map(|one| format!("bad.rules:{}:{}", one["line"], one["column"])).collect();
        assert_eq!(places, ["bad.rules:1:5", "bad.rules:2:39", "bad.rules:4:11"]);
        workspace.refuses("check bad.rules", &places.iter().map(String::as_str).collect::<Vec<_>>());
    }
}

#[test]
fn doc_shows_declarations_and_doc_comments() {
    let workspace = Workspace::with(&[("a.rules", RULES)]);
    assert_eq!(
        workspace.succeeds("doc absolute --rules a.rules"),
        "# `absolute`\n\n```rules\nrule absolute { Abs(Neg(x)) => Abs(x) }\n```\n\nNo sign.\n\n\
         Defined at `a.rules:4`.\n"
    );
    let op = workspace.succeeds("doc Resize");
    assert_mentions(&op, &["# `onnx.Resize`\n", "cubic_coeff_a: float = -0.75", "`onnx.Resize` before opset 13"]);
    assert!(!op.contains("require"), "{op}");
    assert_mentions(&workspace.succeeds("doc"), &["### `onnx.Conv`", "### `merge_transposes`", "### `portable`"]);
    workspace.refuses("doc Transpos", &["did you mean `Transpose`?"]);
}

#[test]
fn bless_updates_the_form_but_never_accepts_other_values() {
    let tests = |one: &str, two: &str, three: &str| {
        format!(
            "{RULES}rule wrong {{ Tanh(x) => Relu(x) }}
test \"one\" {{ graph(x: f32[N]) {{ Exp(Abs(-x)) }} => {one} }} // stays
test \"two\" {{ graph(x: f32[2]) {{ Exp(x) }} => {two} }}
test \"three\" {{
    graph(x: f32[2]) {{ let y = Abs(-x)  y * y }}
    => {three}
}}
test \"values\" {{ graph(x: f32[4]) {{ Tanh(x) }} => unchanged }}\n"
        )
    };
    let workspace = Workspace::with(&[("a.rules", &tests("unchanged", "x", "(x)"))]);
    assert_mentions(&workspace.exits(1, "test --bless a.rules").0, &["blessed a.rules: one", "3 passed, 1 failed"]);
    let block = "{\n        let v1 = Abs(x)\n        Mul(v1, v1)\n    }";
    assert_eq!(workspace.text("a.rules"), tests("Exp(Abs(x))", "unchanged", block));
}

/// Ends the process even if the test fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn watch_runs_only_the_tests_that_an_edit_touches() {
    let tests = "use onnx\nuse \"lib.rules\"
test \"a\" with twice { graph(x: f32[2]) { Exp(Neg(Neg(x))) } => Exp(x) }
test \"b\" with absolute { graph(x: f32[2]) { Abs(Neg(x)) } => Abs(x) }";
    let workspace = Workspace::with(&[("a.rules", tests), ("lib.rules", RULES)]);
    let mut command = workspace.command("watch a.rules");
    let mut watcher = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut lines = BufReader::new(watcher.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "a.rules: 2 passed, 0 failed, 0 unaffected");
    for (new, expected) in [
        ("=> Abs(y)", "1 mistake"),
        ("=> Relu(x)", "0 passed, 1 failed, 1 unaffected"),
        ("if x.rank == 1 => Abs(x)", "1 passed, 0 failed, 1 unaffected"),
    ] {
        workspace.write("draft", RULES.replace("=> Abs(x)", new));
        fs::rename(workspace.path("draft"), workspace.path("lib.rules")).unwrap();
        assert_eq!(lines.next().unwrap(), format!("a.rules: {expected}"));
    }
}
