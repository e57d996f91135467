//! `rulec build`, and the library that it writes. The judge checks that library's results on whole models.

use std::fs;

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

#[test]
fn a_library_refuses_bad_weights_and_arguments_and_serves_threads() {
    let workspace = with_libraries();
    let weights = fs::read(workspace.path("libtable.weights")).unwrap();
    let changed = |at: usize| [&weights[..at], &[weights[at] + 1], &weights[at + 1..]].concat();
    workspace.write("newer", changed(8));
    workspace.write("flipped", changed(70));
    workspace.write("cut", &weights[..weights.len() - 1]);
    workspace.write("main.c", include_str!("misuse.c"));
    workspace.output_of("cc -std=c99 -Wall -Werror -pthread main.c -L. -ltable -lother -Wl,-rpath,. -o main");
    let printed = workspace.output_of("./main missing main.c newer flipped cut libother.weights");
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
        "forked child: 0",
        &format!("names: rows, {HOSTILE}\n"),
    ];
    assert_mentions(&printed, &wanted);
    assert!(workspace.text("libother.h").lines().all(|line| line.is_ascii() && !line.ends_with('\\')));
}

#[test]
fn a_library_has_streams_with_and_without_a_flow() {
    let branch = "If(at > -9, then_branch = graph() { x }, else_branch = graph() { -x })";
    for new in ["x", branch] {
        let graph = format!(
            "use onnx
            graph(x: f32[2, L], past: f32[2, P], sum: f32[], at: i64[]) -> (y, present, total) {{
                let present = Concat(past, {new}, axis = 1)
                Gather(present, at, axis = 1), present, sum + ReduceMax(x, keepdims = 0)
            }}"
        );
        let workspace = Workspace::with(&[("joined.graph", &graph), ("main.c", include_str!("streaming.c"))]);
        workspace.succeeds("build joined.graph -o libjoined.so");
        workspace.output_of("cc -std=c99 -Wall -Werror main.c -L. -ljoined -Wl,-rpath,. -o main");
        let wanted = "wrong pair: 1\nno start: 1\nout of range: 3\nbeam: 7 -7 of 201\nstream: 70 -70 of 201\n\
            read: 200 -1 -7, sum 20107\nagain: 3 -3 of 1\n";
        assert_eq!(workspace.output_of("./main"), wanted);
    }
}
