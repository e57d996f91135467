//! `check` and `test`, and how rule files are read.

use serde_json::{Value, json};

use crate::workspace::{Workspace, assert_mentions};

const BROKEN: &str = "use onnx\nrule a { Transpose(x, perms = p) => x }\nrule b { Relux(x) => x }\n";
const RULE: &str = "use onnx\nrule twice { Neg(Neg(x)) => x }\n";

#[test]
fn all_mistakes_are_reported_together_and_without_colour() {
    let (_, message) = Workspace::with(&[("a.rules", BROKEN)]).exits(1, "check a.rules missing.rules");
    assert_mentions(&message, &["a.rules:2:23", "did you mean `perm`", "Relux", "missing.rules: no such file"]);
    assert!(!message.contains('\x1b'), "{message}");
}

#[test]
fn json_gives_each_place() {
    let workspace = Workspace::with(&[("a.rules", BROKEN), ("good.rules", RULE)]);
    let found: Value = serde_json::from_str(&workspace.exits(1, "check --json a.rules").0).unwrap();
    let place = ["file", "line", "column", "severity"].map(|key| found[0][key].clone());
    assert_eq!(place, [json!("a.rules"), json!(2), json!(23), json!("error")]);
    assert_eq!(workspace.succeeds("check --json good.rules").trim(), "[]");
}

#[test]
fn imports_are_relative_and_may_form_a_cycle() {
    let workspace = Workspace::with(&[
        ("a.rules", "use onnx\nuse \"lib/b.rules\"\nfn one() -> int = 1\nrule r { Neg(x) if x.rank == two() => x }"),
        ("lib/b.rules", "use \"../a.rules\"\nfn two() -> int = one() + 1"),
        ("lost.rules", "use \"nowhere.rules\""),
    ]);
    assert_eq!(workspace.succeeds("check a.rules"), "no mistakes in 2 files\n");
    workspace.refuses("check lost.rules", &["lost.rules:1", "nowhere.rules", "no such file"]);
}

#[test]
fn byte_order_marks_are_decoded_and_bad_bytes_are_placed() {
    let workspace = Workspace::with(&[("utf8.rules", &format!("\u{feff}{RULE}"))]);
    let units = || [0xfeff].into_iter().chain(RULE.encode_utf16());
    workspace.write("little.rules", units().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    workspace.write("big.rules", units().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    assert_eq!(workspace.succeeds("check ."), "no mistakes in 3 files\n");
    workspace.write("latin.rules", b"use onnx\n// caf\xe9\n");
    workspace.refuses("check latin.rules", &["latin.rules:2:7", "UTF-8"]);
}

#[test]
fn tests_are_counted_over_files_and_folders() {
    let workspace = Workspace::with(&[
        ("good/demo.rules", include_str!("../../examples/demo.rules")),
        ("bad.rules", &format!("{RULE}test \"wrong\" {{ graph(x: f32[2]) {{ Neg(Neg(x)) }} => unchanged }}")),
    ]);
    assert!(workspace.succeeds("test good").ends_with("\n3 passed, 0 failed\n"));
    let (results, message) = workspace.exits(1, "test good bad.rules");
    assert!(results.ends_with("FAILED bad.rules: wrong\n3 passed, 1 failed\n"), "{results}");
    assert_mentions(&message, &["bad.rules:3"]);
}

#[test]
fn the_standard_library_can_come_from_a_folder() {
    let workspace = Workspace::with(&[("mine/only.rules", "fn one() -> int = 1")]);
    let output = workspace.command("check --stdlib").env("RULEC_STDLIB", "mine").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "no mistakes in 1 file\n");
}

#[test]
fn wrong_usage_exits_with_2() {
    let workspace = Workspace::with(&[]);
    let lines = ["check", "opt m.onnx", "opt m.onnx -o m.txt", "run m.onnx --dim N", "bench m.onnx --runs 0", "walk"];
    for line in lines {
        assert_mentions(&workspace.exits(2, line).1, &["error"]);
    }
}
