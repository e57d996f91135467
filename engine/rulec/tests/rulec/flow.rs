//! Sizes from data, branches, loops and random ops in one plan, beside the evaluator.

use rulec::{DType, Tensor};

use crate::session::{Pair, ints, waves};
use crate::workspace::{Workspace, assert_mentions};

fn truth(value: bool) -> Tensor {
    Tensor::from_raw(DType::Bool, vec![], vec![u8::from(value)])
}

/// Each run agrees with the evaluator, and all are served by one plan.
#[track_caller]
fn is_one_plan<const N: usize>(text: &str, names: [&str; N], runs: impl IntoIterator<Item = [Tensor; N]>) -> Pair {
    let pair = Pair::of(text);
    runs.into_iter().for_each(|inputs| pair.agrees(&Vec::from_iter(names.into_iter().zip(inputs))));
    assert_eq!(pair.counts(), (1, 0), "{text}: {:?}", pair.compiled.take_compile_log());
    pair
}

#[test]
fn an_op_takes_its_sizes_from_data() {
    let any_sign = [
        "Range(i64(1), ReduceMax(n, keepdims = 0), i64(2)) < Unsqueeze(n, [1])",
        "Range(f32(0.5), f32(Squeeze(n)), f32(0.75)), Range(i64(-4), i64(9), Squeeze(n) * 2 + 1)",
        "Slice(x, n, n + 2, [1]), Slice(x, [1], n, [1]), Pad(x, Concat([0], n, [0], [1], axis = 0))",
    ];
    let counts = [
        "ConstantOfShape(Concat([2], n * 2, axis = 0)), Expand(Slice(x, [0], [1]), Concat(n, [1], axis = 0))",
        "Tile(x, Concat(n, [2], axis = 0)), TopK(x, n)[0], TopK(x, n)[1], OneHot(i64([0, 1]), n + 2, f32([0, 1]))",
        "Resize(x, none, Concat([1.0], f32(n) / 3.0 + 0.7, axis = 0), mode = \"linear\")",
        "Resize(x, none, none, Concat([2], n + 1, axis = 0))",
        "Reshape(Tile(x, Concat(n + 1, [1], axis = 0)), Concat([-1], n + 1, axis = 0))",
    ];
    for (bodies, sizes) in [(&any_sign[..], [3, 0, -2, 7]), (&counts[..], [3, 0, 1, 6])] {
        for body in bodies {
            let runs = sizes.map(|size| [waves(&[2, 6]), ints(&[size])]);
            is_one_plan(&format!("graph(x: f32[2, N], n: i64[1]) {{ {body} }}"), ["x", "n"], runs);
        }
    }
    let runs = [[0, -4, 1, 1], [-1, 2, 0, 0]].map(|pads| [waves(&[1, 6]), ints(&pads)]);
    is_one_plan("graph(x: f32[1, 6], pads: i64[4]) { Pad(x, pads) }", ["x", "pads"], runs);
    let third = "graph(x: f32[N]) { Resize(Tile(x, [3]), none, f32([0.33333334])), Resize(x, none, f32([0.7])) }";
    is_one_plan(third, ["x"], [1, 7, 10, 1000].map(|length| [waves(&[length])]));
    let runs = [[3, 4], [-1, 4], [0, -1], [0, 0]].map(|shape| [waves(&[2, 6]), ints(&shape)]);
    is_one_plan("graph(x: f32[A, B], shape: i64[2]) { Exp(Reshape(x, shape)) }", ["x", "shape"], runs);
}

#[test]
fn what_is_selected_has_a_symbolic_size() {
    let text = "graph(x: f32[A, B]) {
        let found = NonZero(x > 0.0)
        core.places(ReduceSum(x, [1], keepdims = 0) > 0.0, count = 3),
        found, Exp(GatherND(x, Transpose(found))), Compress(x, ReduceSum(x, [1], keepdims = 0) > 0.0, axis = 0)
    }";
    is_one_plan(text, ["x"], [[3, 5], [0, 2], [1, 1], [9, 40]].map(|shape| [waves(&shape)]));
}

#[test]
fn overlapping_boxes_are_suppressed() {
    let text = "graph(boxes: f32[B, N, 4], scores: f32[B, C, N], least: f32[]) {
        let sides = Split(Transpose(boxes, perm = [0, 2, 1]), [1, 1, 1, 1], axis = 1)
        core.suppress(i32(scores * 9.0), sides.., f32(0.2), most = 4),
        NonMaxSuppression(boxes, Floor(scores * 4.0), i64(5), f32(0.3), least),
        NonMaxSuppression(boxes * boxes, scores, i64(100), f32(0.1), center_point_box = 1)
    }";
    let runs = [(1, 1, 700, -1.0f32), (2, 3, 17, 0.0), (1, 2, 9, 9.0), (1, 2, 0, 0.0)];
    let inputs = |(batch, classes, boxes, least)| {
        [waves(&[batch, boxes, 4]), waves(&[batch, classes, boxes]), Tensor::scalar(least)]
    };
    is_one_plan(text, ["boxes", "scores", "least"], runs.map(inputs));
}

#[test]
fn data_that_the_plan_is_not_for_gives_the_right_result_or_names_the_node() {
    let pair = Pair::of("graph(x: f32[2, 6], n: i64[1]) { Exp(Reshape(x, Concat(n, [6], axis = 0))) }");
    pair.agrees(&[("x", waves(&[2, 6])), ("n", ints(&[2]))]);
    assert_eq!(pair.counts(), (1, 0));
    [-1, 0, 2].into_iter().for_each(|size| pair.agrees(&[("x", waves(&[2, 6])), ("n", ints(&[size]))]));
    assert_mentions(&pair.compiled.take_compile_log().concat(), &["the model afresh", "a size is -1"]);
    let error = pair.compiled.run([("x", waves(&[2, 6])), ("n", ints(&[5]))]).unwrap_err();
    assert_mentions(&error.to_string(), &["Reshape", "cannot reshape"]);
}

#[test]
fn an_arm_keeps_its_sizes_and_facts_to_itself() {
    let text = "graph(x: f32[N], c: bool[]) {
        let wide = Exp(x)
        let then = graph() { wide + f32([1, 2, 3]), wide, MatMul(wide, seeded(f32, [3, 40], 1)) }
        let otherwise = graph() { let both = Concat(x, x, axis = 0)  both, both, f32([7, 8]) }
        let a, b, c = If(c, then_branch = then, else_branch = otherwise)
        a * 2.0, b, b, c, wide, x
    }";
    let runs = [(3, true), (5, false), (3, false), (0, false), (3, true)];
    let pair = is_one_plan(text, ["x", "c"], runs.map(|(length, taken)| [waves(&[length]), truth(taken)]));
    assert!(pair.compiled.run([("x", waves(&[5])), ("c", truth(true))]).is_err());
}

#[test]
fn a_loop_carries_grows_swaps_and_stacks() {
    let bodies = [
        "Loop(trips, none, x, body = graph(i: i64[], go: bool[], s: f32) { go, Concat(Tanh(s), x, axis = 0) })",
        "Loop(trips, none, x, -x, x, body = graph(i: i64[], go: bool[], a: f32[N], b: f32[N], w: f32[N]) {
            go, b, a * w + Exp(x), w, a, Exp(x), i
        })",
        "Loop(trips, true, x, body = graph(i: i64[], go: bool[], s: f32[N]) { i < 3, s + x, s })",
        "Loop(trips, none, x, body = graph(i: i64[], go: bool[], s: f32[N]) {
            let inner = graph(j: i64[], more: bool[], t: f32[N]) {
                more, Sin(t) + ReduceSum(Slice(x, [0], Unsqueeze(j, [0])))
            }
            go, If(i % 2 == 0, then_branch = graph() { Loop(i, none, s, body = inner) }, else_branch = graph() { s })[0]
        })",
    ];
    for body in bodies {
        let runs = [(2, 5i64), (3, 0), (4, 1), (1, 8), (2, -1)]
            .map(|(length, trips)| [waves(&[length]), Tensor::scalar(trips)]);
        is_one_plan(&format!("graph(x: f32[N], trips: i64[]) {{ {body} }}"), ["x", "trips"], runs);
    }
}

#[test]
fn rows_whose_size_the_body_measures_must_agree() {
    let text = "graph(x: f32[N], trips: i64[]) {
        Loop(trips, none, body = graph(i: i64[], go: bool[]) { go, Slice(x, Unsqueeze(i, [0]), Unsqueeze(i + 2, [0])) })
    }";
    let inputs = |(length, trips): (usize, i64)| [waves(&[length]), Tensor::scalar(trips)];
    let pair = is_one_plan(text, ["x", "trips"], [(6, 5), (1, 1), (4, 2)].map(inputs));
    let error = pair.compiled.run(["x", "trips"].into_iter().zip(inputs((3, 3)))).unwrap_err();
    assert_mentions(&error.to_string(), &["cannot stack f32[1] on f32[2]"]);
}

const CELL: &str = "graph(x: f32[T, 2, 5], trips: i64[], at: i64[]) {
    let cell = graph(i: i64[], go: bool[], time: i32[], h: f32[2, 7], w: f32[5, 7]) {
        let h = Tanh(MatMul(Gather(x, time), w) + h + Exp(Gather(f32([1, 2]), at)))
        go, time + 1, h, w, h
    }
    Loop(trips, none, i32(0), seeded(f32, [2, 7], 1), seeded(f32, [5, 7], 2), body = cell)
}";

#[test]
fn what_no_trip_changes_is_done_once_and_only_if_there_is_a_trip() {
    let runs = [(6, 6i64, 0i64), (3, 2, 1), (3, 0, 9)];
    let inputs = |(length, trips, at)| [waves(&[length, 2, 5]), Tensor::scalar(trips), Tensor::scalar(at)];
    let pair = is_one_plan(CELL, ["x", "trips", "at"], runs.map(inputs));
    let error = pair.compiled.run(["x", "trips", "at"].into_iter().zip(inputs((3, 4, 0)))).unwrap_err();
    assert_mentions(&error.to_string(), &["the index 3 is out of range"]);

    let workspace = Workspace::with(&[("m.graph", &format!("use onnx\n{CELL}"))]);
    workspace.succeeds("build m.graph -o m.ll --emit llvm");
    let listing = workspace.text("m.ll");
    let (before, trip) = listing.split_once("; each trip:").unwrap();
    assert_mentions(before, &["pack [5, 7]", "dot [2 * T, 5, 7]", " exp"]);
    assert!(
        trip.lines()
            .take_while(|line| line.starts_with(";  "))
            .all(|line| !line.contains("dot") && !line.contains("exp"))
    );
}

#[test]
fn seeded_random_ops_draw_what_the_evaluator_does() {
    let text = "graph(x: f32[N, 3]) {
        let noise = graph(i: i64[], go: bool[]) { go, RandomUniformLike(x, seed = 3.0, dtype = f16) }
        RandomNormalLike(x, seed = 1.0), RandomUniformLike(f64(x), seed = 2.0), Loop(3, none, body = noise)[0]
    }";
    is_one_plan(text, ["x"], [[waves(&[50, 3])]]);
}

#[test]
fn a_built_library_follows_the_steps() {
    let model = "use onnx
    graph(n: i64[1]) {
        let grow = graph(i: i64[], go: bool[], s: i64) { go, Concat(s, Unsqueeze(i * i, [0]), axis = 0) }
        let squares = graph() { Loop(n, none, n, body = grow) }
        If(n > 0, then_branch = squares, else_branch = graph() { ConstantOfShape(n + 2, value = i64([7])) })[0],
        RandomUniform(shape = [1])
    }";
    let workspace = Workspace::with(&[("m.graph", model), ("main.c", include_str!("steps.c"))]);
    workspace.succeeds("build m.graph -o libm1.so");
    workspace.output_of("cc -std=c99 -Wall -Werror main.c -L. -lm1 -Wl,-rpath,. -o main");
    let wanted = [
        "shapes: -1 0\n",
        "4: 4 0 1 4 9\n0: 7 7\n-2:\n",
        "-3:the sizes do not satisfy",
        "short: 1 the output `output_0` needs 40 bytes, but has 8, shape 5\n",
        "noise: differs, repeats\n",
    ];
    assert_mentions(&workspace.output_of("./main"), &wanted);
}
