//! `rulec build`, and the library that it writes. The judge checks that library's results on whole models.

use std::fs;
use std::process::Command;

use rulec_formats::onnx;

use crate::workspace::{Workspace, assert_mentions};

const TABLE: &str = "use onnx
graph(rows: i64[N], gain: f32[] = f32(10.0)) -> (y) {
    require N <= 4096
    Gather(Reshape(f32([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), [3, 2]), rows) * gain
}";

/// It would end a string or a comment, splice a line, and be taken for a marker or a format.
const HOSTILE: &str = "\"*/\n#error \\\n??/ /* TABLES */ model_ %n é\\";

fn with_libraries() -> Workspace {
    let workspace = Workspace::with(&[("table.graph", TABLE), ("o.graph", "use onnx\ngraph(x: f32[N]) { x + 7.0 }")]);
    workspace.succeeds("opt o.graph -o other.onnx");
    let mut other = onnx::read(workspace.path("other.onnx")).unwrap();
    other.graph.inputs[0].name = HOSTILE.into();
    for node in &mut other.graph.nodes {
        node.name = HOSTILE.into();
        node.inputs.iter_mut().filter(|name| *name == "x").for_each(|name| *name = HOSTILE.into());
    }
    onnx::write(&other, workspace.path("other.onnx")).unwrap();
    workspace.succeeds("build table.graph -o libtable.so");
    workspace.succeeds("build other.onnx -o libother.so");
    workspace
}

fn output_of(workspace: &Workspace, line: &str) -> String {
    let output = Command::new("sh").args(["-c", line]).current_dir(workspace.path(".")).output().unwrap();
    assert!(output.status.success(), "{line}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_library_refuses_bad_weights_and_arguments_and_serves_threads() {
    let workspace = with_libraries();
    let weights = fs::read(workspace.path("libtable.weights")).unwrap();
    let changed = |at: usize| [&weights[..at], &[weights[at] + 1], &weights[at + 1..]].concat();
    workspace.write("newer", changed(8));
    workspace.write("flipped", changed(70));
    workspace.write("cut", &weights[..weights.len() - 1]);
    workspace.write("main.c", include_str!("misuse.c"));
    output_of(&workspace, "cc -std=c99 -Wall -Werror -pthread main.c -L. -ltable -lother -Wl,-rpath,. -o main");
    let printed = output_of(&workspace, "./main missing main.c newer flipped cut libother.weights");
    let wanted = [
        "missing: 4 missing: No such file",
        "main.c: 4 main.c: this is not a weights file",
        "newer: 4 newer: it has format version 2, but this library reads version 1",
        "flipped: 4 flipped: it is damaged",
        "cut: 4 cut: it has",
        "libother.weights: 4 libother.weights: these weights were built for another library",
        "threads: 1",
        "load: 0",
        "dtype: 1 the input `rows` must be i64[N]",
        "left out: 1",
        "rank: 2",
        "negative: 2 the size `N` is -1",
        "fact: 2 the sizes do not satisfy `N <= 4096`",
        "short: 1 the input `rows` needs 16 bytes, but has 8",
        "null: 1",
        "overlap: 1 the output `y` overlaps `rows`",
        "index: 3",
        "default: 0 \n50 60 10 20\ngiven: 0 \n2.5 3 0.5 1\nempty: 0",
        "output: 1 the output `y` needs 16 bytes, but has 15",
        "count: 1",
        "no model: 1",
        "wrong threads: 0",
        &format!("names: rows, {HOSTILE}\n"),
    ];
    assert_mentions(&printed, &wanted);
    assert!(workspace.text("libother.h").lines().all(|line| line.is_ascii() && !line.ends_with('\\')));
}

#[test]
fn what_needs_the_evaluator_is_refused_by_name() {
    let models = [
        ("graph(x: f32[N]) { NonZero(x) + 1 }", "onnx.NonZero"),
        ("graph(x: f32[N]) { Exp(x) + RandomUniformLike(x) }", "onnx.RandomUniformLike"),
        ("graph(x: f32[N, 6], axes: i64[1]) { ReduceSum(Exp(x), axes) }", "onnx.ReduceSum"),
        ("graph(x: f32[2], c: bool[]) { If(c, then_branch = graph() { x }, else_branch = graph() { -x }) }", "onnx.If"),
        ("graph(x: str[2]) { x }", "the input `x` is str[2]"),
    ];
    for (text, cause) in models {
        let workspace = Workspace::with(&[("m.graph", &format!("use onnx\n{text}"))]);
        workspace.refuses("build m.graph -o libm.so", &["m.graph: cannot be built", cause]);
        assert_eq!(fs::read_dir(workspace.path(".")).unwrap().count(), 1);
    }
}

#[test]
fn files_are_reproducible_and_a_failure_keeps_the_old_ones() {
    let workspace = Workspace::with(&[("m.graph", TABLE), ("mine.h", "int mine;")]);
    let contents = || ["so", "h", "weights"].map(|kind| fs::read(workspace.path(&format!("m.{kind}"))).unwrap());
    workspace.succeeds("build m.graph -o m.so");
    let first = contents();
    workspace.succeeds("build m.graph -o m.so");
    assert!(contents() == first);

    let failed = workspace.command("build m.graph -o m.so --dim N=2").env("RULEC_CC", "no-such-cc").output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&failed.stderr), &["no C compiler `no-such-cc`", "RULEC_CC"]);
    assert!(contents() == first);
    workspace.refuses("build m.graph -o mine.so", &["mine.h", "did not write this file"]);
    workspace.refuses("build m.graph -o m.graph", &["this is the model"]);
    workspace.refuses("build m.graph -o nowhere/m.so", &["nowhere/m.weights"]);
}

#[test]
fn kernels_are_written_for_any_cpu() {
    let workspace = Workspace::with(&[("m.graph", include_str!("../../examples/block.graph"))]);
    for (flags, present, absent) in [
        ("asm --cpu avx2", "%ymm", "%zmm"),
        ("asm --cpu avx512", "%zmm", "\0"),
        ("asm --cpu neon", "fmla", "%rax"),
        ("llvm --cpu neon", "aarch64-unknown-linux", "\0"),
    ] {
        workspace.succeeds(&format!("build m.graph -o out --emit {flags}"));
        assert!(workspace.text("out").contains(present) && !workspace.text("out").contains(absent), "{flags}");
    }
    workspace.refuses("build m.graph -o out --cpu pentium", &["unknown CPU `pentium`", "x86-64-v3 or avx2"]);
    let foreign = if cfg!(target_arch = "x86_64") { "neon" } else { "avx2" };
    workspace.refuses(&format!("run m.graph --cpu {foreign}"), &["this machine cannot run"]);
}
