//! When a session compiles, what it keeps, and what it does in the meantime.

use rulec::{Datum, Device, Jit, Model, Options, Session, SessionOptions, Tensor};
use rulec_optimize::largest_difference;

use crate::session::{Pair, ints, waves};
use crate::workspace::{Workspace, assert_mentions};

fn with_jit(jit: Jit) -> SessionOptions {
    SessionOptions { jit, threads: Some(2), ..SessionOptions::default() }
}

fn open(text: &str, options: &Options, session: &SessionOptions) -> Result<Session, rulec::Error> {
    let workspace = Workspace::with(&[("m.graph", &format!("use onnx\n{text}"))]);
    Model::load(workspace.path("m.graph"), options)?.session(session)
}

const BY_AXIS: &str = "graph(x: f32[N, 6], axes: i64[1]) { Exp(ReduceSum(x, axes)) }";

#[test]
fn a_lazy_session_answers_first_and_compiles_each_value_in_the_background() {
    let pair = Pair::with(BY_AXIS, with_jit(Jit::Lazy));
    // Which axis, and how many runs the evaluator has answered by then.
    for (axis, early_runs) in [(0, 1), (0, 1), (1, 2), (1, 2), (0, 2)] {
        pair.agrees(&[("x", waves(&[3, 6])), ("axes", ints(&[axis]))]);
        pair.compiled.wait_until_compiled().unwrap();
        assert_eq!(pair.compiled.statistics().early_runs, early_runs);
    }
    assert_eq!(pair.counts(), (2, 0));
}

#[test]
fn a_failure_in_the_background_is_reported() {
    let options = Options { pipeline: Some("nowhere".into()), ..Options::default() };
    let session = open("graph(x: f32[2]) { Exp(x) }", &options, &with_jit(Jit::Lazy)).unwrap();
    assert_mentions(&session.wait_until_compiled().unwrap_err().to_string(), &["no pipeline or pass `nowhere`"]);
    assert!(session.run([("x", waves(&[2]))]).is_err());
}

#[test]
fn with_the_jit_off_rules_apply_and_nothing_is_compiled() {
    let pair = Pair::with("graph(x: f32[N]) { 0.5 * x * (1 + Erf(x / 1.4142135)) }", with_jit(Jit::Off));
    pair.agrees(&[("x", waves(&[5]))]);
    assert_eq!(pair.counts(), (0, 1));
}

#[test]
fn the_log_says_what_caused_each_compilation() {
    let pair = Pair::of(BY_AXIS);
    [0, 0, 1].into_iter().for_each(|axis| pair.agrees(&[("x", waves(&[3, 6])), ("axes", ints(&[axis]))]));
    let log = pair.compiled.take_compile_log();
    assert_eq!(log.len(), 3);
    assert_mentions(&log[0], &["the model is not one program", "`onnx.ReduceSum` node needs the evaluator"]);
    assert_mentions(&log[1], &["compiled from a `onnx.ReduceSum` node", "no run had reached it"]);
    assert_mentions(&log[2], &["the input `axes` is [1], and was [0]"]);
    assert!(pair.compiled.take_compile_log().is_empty());
}

/// A step cannot be a symbol.
const STRIDED: &str = "graph(x: f32[64], step: i64[1]) { Exp(Slice(x, [0], [64], [0], step)) }";

#[test]
fn ten_values_are_compiled_and_more_only_if_they_pay() {
    let pair = Pair::of(STRIDED);
    let run = |step| pair.agrees(&[("x", waves(&[64])), ("step", ints(&[step]))]);
    (1..=10).chain(1..=10).for_each(run);
    assert_eq!(pair.counts(), (10, 0));
    (11..=12).for_each(run);
    assert_eq!(pair.counts(), (12, 1));
    // It stays megamorphic, and what was compiled keeps working.
    std::iter::repeat_n(1, 600).chain(13..20).for_each(run);
    assert!(pair.compiled.take_compile_log().iter().all(|line| !line.contains("`step` is [13]")));
    assert!(pair.counts().0 <= 13, "{:?}", pair.counts());
}

#[test]
fn in_sections_a_range_whose_end_has_changed_once_is_evaluated() {
    let pair = Pair::of(
        "graph(lengths: i64[2]) { Exp(f32(Range(i64(0), ReduceMax(Unique(lengths), keepdims = 0), i64(1)))) }",
    );
    let run = |length| pair.agrees(&[("lengths", ints(&[length, 0]))]);
    (3..=4).for_each(run);
    let settled = pair.counts();
    (0..10).for_each(run);
    assert_eq!((pair.counts(), settled.1), (settled, 2));
}

#[test]
fn the_variant_used_longest_ago_makes_room() {
    let session = Pair::of(STRIDED).compiled;
    let run = |step| _ = session.run([("x", waves(&[64])), ("step", ints(&[step]))]).unwrap();
    for step in 2..=25 {
        std::iter::repeat_n(1, 120).chain([step]).for_each(run);
    }
    let compilations = |step| {
        run(step);
        session.statistics().compilations
    };
    assert_eq!([1, 3, 25, 2].map(compilations), [25, 25, 25, 26]);
}

#[test]
fn sizes_that_keep_breaking_a_fact_end_in_the_evaluator() {
    let pair = Pair::of("graph(x: f32[A, B], y: f32[C, D]) { Reshape(x, Shape(y)) + 1.0 }");
    (1..20).for_each(|rows| pair.agrees(&[("x", waves(&[rows, 6])), ("y", waves(&[0, 6]))]));
    assert_eq!(pair.counts().0, 1 + 11);
    assert_mentions(&pair.compiled.take_compile_log().concat(), &["compiled the model afresh", "C = 0"]);
}

#[test]
fn a_slice_whose_start_changes_is_compiled_once() {
    let pair = Pair::of("graph(x: f32[4], begin: i64[1]) { Exp(tf.Slice(x, begin, [2])) }");
    (0..3).for_each(|begin| pair.agrees(&[("x", waves(&[4])), ("begin", ints(&[begin]))]));
    assert_eq!(pair.counts(), (1, 0));
}

#[test]
fn code_is_kept_by_the_value_that_it_needs_and_not_by_what_that_is_made_from() {
    let pair = Pair::of("graph(x: f32[4, 4], a: i64[2], b: i64[2]) { Exp(Reshape(x, a + b)) }");
    pair.agrees(&[("x", waves(&[4, 4])), ("a", ints(&[1, 7])), ("b", ints(&[1, 1]))]);
    let counts = pair.counts();
    pair.agrees(&[("x", waves(&[4, 4])), ("a", ints(&[0, 4])), ("b", ints(&[2, 4]))]);
    assert_eq!(pair.counts(), counts);
}

#[test]
fn two_hundred_lengths_compile_once_and_need_no_more_memory_than_the_longest() {
    let text = include_str!("../../examples/block.graph").replace("use onnx", "");
    for placed in [vec![], vec![("Softmax".into(), "cpu:1".into())]] {
        let session = open(&text, &Options::default(), &SessionOptions { placed, ..with_jit(Jit::On) }).unwrap();
        let allocations = |length| {
            let before = session.memory()[0].allocations;
            session.run([("x", waves(&[1, length, 64]))]).unwrap();
            session.memory()[0].allocations - before
        };
        allocations(200);
        let results = allocations(200);
        assert!((1..200).all(|length| allocations(length) == results));
        assert_eq!(session.statistics().compilations, 1);
    }
}

#[test]
fn only_costly_ops_get_a_thread() {
    let text = "graph(x: f32[N, N]) { MatMul(x, x), MatMul(x, Transpose(x)), Erf(x) }";
    for (threads, size, is_shared) in [(2, 2, false), (2, 300, true), (1, 300, false)] {
        let pair = Pair::with(text, SessionOptions { threads: Some(threads), ..with_jit(Jit::Off) });
        pair.agrees(&[("x", waves(&[size, size]))]);
        assert_eq!(pair.compiled.statistics().handovers > 0, is_shared, "{threads} threads, size {size}");
    }
}

/// A step of gradient descent on two layers, in which the second layer's weights are read after its gradient is known.
const TRAINING: &str = r#"graph(x: f32[8, 32], at: i64[]) {
    let v, w = [
        tf.InitializeVariable(tf.VarHandleOp(shared_name = name, dtype = f32, shape = [32, 32]), seeded(f32, [32, 32], seed) / 8)
        for seed, name in enumerate(["v", "w"])
    ]
    let first, second = [tf.ReadVariableOp(v), tf.ReadVariableOp(w)]
    let hidden = Tanh(MatMul(x + Gather(x, at), first))
    let error = MatMul(hidden, second) - x
    let later = tf.AssignVariableOp(w, second - MatMul(Transpose(hidden), error) * 0.01)
    let back = MatMul(error, Transpose(second)) * (1 - hidden * hidden)
    let earlier = tf.AssignVariableOp(v, first - MatMul(Transpose(x), back) * 0.01)
    ReduceMean(error * error)
}"#;

#[test]
fn variables_are_updated_in_place_and_a_failed_run_changes_none() {
    let pair = Pair::of(TRAINING);
    let inputs = |at: i64| [("x", waves(&[8, 32])), ("at", Tensor::scalar(at))];
    pair.agrees(&inputs(0));
    for step in 0..5 {
        let before = pair.compiled.memory().remove(0);
        pair.agrees(&inputs(step));
        let after = pair.compiled.memory().remove(0);
        // Just the loss.
        assert_eq!((after.allocated_bytes - before.allocated_bytes, after.copied_bytes), (4, 0));
        assert!(pair.compiled.run(inputs(8)).is_err());
    }
}

#[test]
fn what_a_stream_carries_stays_on_a_gpu_and_a_failed_step_changes_nothing() {
    let model = "graph(past: f32[P, 8], x: f32[L, 8], state: f32[8], at: i64[]) -> (next, total, present) {
        let present = Concat(past, x * state, axis = 0)
        Tanh(state + Gather(present, at)), ReduceSum(present), present
    }";
    let [gpu, cpu] = [Device::CudaSim, Device::Cpu]
        .map(|device| open(model, &Options::default(), &SessionOptions { device, ..with_jit(Jit::On) }).unwrap());
    let (carry, start) =
        ([("present", "past"), ("next", "state")], [("past", waves(&[64, 8])), ("state", waves(&[8]))]);
    let mut streams = [&gpu, &cpu].map(|session| session.stream(carry, start.clone()).unwrap());
    let inputs = |at: i64| [("x", waves(&[1, 8])), ("at", Tensor::scalar(at))];
    let memory = || gpu.memory().into_iter().find(|memory| memory.device == "cuda-sim").unwrap();
    let is_near = |[a, b]: [Vec<Datum>; 2]| largest_difference(&a[0], &b[0]) < 1e-4;
    for step in 0..12 {
        let before = memory();
        assert!(is_near(streams.each_mut().map(|stream| stream.run(inputs(step)).unwrap())));
        let after = memory();
        if step > 3 {
            // The inputs and the total.
            assert_eq!(after.copied_bytes - before.copied_bytes, 32 + 8 + 4);
            assert!(after.allocations - before.allocations <= 1);
        }
        assert!(streams[0].run(inputs(99)).is_err());
    }
    let mut beam = streams[0].try_clone().unwrap();
    (0..3).for_each(|step| drop(beam.run(inputs(step)).unwrap()));
    for name in ["past", "state"] {
        assert!(is_near(streams.each_ref().map(|stream| vec![stream.read(name).unwrap()])));
    }
    let error = streams[0].run([("x", waves(&[1, 7])), ("at", Tensor::scalar(0i64))]).unwrap_err();
    assert_mentions(&error.to_string(), &["the input `x` must be"]);
}

#[test]
fn variables_stay_on_a_gpu_and_a_failed_run_changes_none() {
    let pair = Pair::with(TRAINING, SessionOptions { device: Device::CudaSim, ..with_jit(Jit::On) });
    let inputs = |at: i64| [("x", waves(&[8, 32])), ("at", Tensor::scalar(at))];
    let memory = || pair.compiled.memory().into_iter().find(|memory| memory.device == "cuda-sim").unwrap();
    (0..2).for_each(|step| pair.agrees(&inputs(step)));
    for step in 0..5 {
        let before = memory();
        pair.agrees(&inputs(step));
        let after = memory();
        // The inputs and the loss.
        assert_eq!((after.allocations, after.copied_bytes), (before.allocations, before.copied_bytes + 1024 + 8 + 4));
        assert!(pair.compiled.run(inputs(8)).is_err());
    }
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("saved.safetensors");
    pair.compiled.save_variables(&saved).unwrap();
    pair.compiled.run(inputs(1)).unwrap();
    pair.compiled.restore_variables(&saved).unwrap();
    (0..2).for_each(|step| pair.agrees(&inputs(step)));
}

#[test]
fn a_variable_is_not_written_over_while_anything_can_see_it() {
    let declared = r#"let handle = tf.VarHandleOp(shared_name = "v", dtype = f32, shape = [16, 16])
        let v = tf.InitializeVariable(handle, seeded(f32, [16, 16], 1))
        let old = tf.ReadVariableOp(v)"#;
    for (new, result) in [
        ("old + x", "new"),
        ("old + x", "old"),
        ("x", "old"),
        ("Transpose(old) + x", "Exp(x)"),
        ("Tanh(MatMul(old, x))", "Exp(x)"),
    ] {
        let text = format!(
            "graph(x: f32[16, 16]) {{ {declared}\nlet new = {new}\nlet done = tf.AssignVariableOp(v, new)\n{result}, ReduceSum(new * x) }}"
        );
        let history = |session: &Session| {
            Datum::Sequence((0..4).flat_map(|_| session.run([("x", waves(&[16, 16]))]).unwrap()).collect())
        };
        for device in [Device::Cpu, Device::CudaSim] {
            let Pair { compiled, reference } = Pair::with(&text, SessionOptions { device, ..with_jit(Jit::On) });
            assert!(largest_difference(&history(&reference), &history(&compiled)) < 1e-3, "{text}");
        }
    }
}

#[test]
fn a_split_batch_gives_the_rows_of_a_whole_one() {
    let text = include_str!("../../examples/block.graph").replace("use onnx", "");
    for (device, replicas) in [(Device::Cpu, 2), (Device::Cpu, 3), (Device::CudaSim, 2)] {
        let pair = Pair::with(&text, SessionOptions { device, replicas: Some(replicas), ..with_jit(Jit::On) });
        [1, 2, 5, 6].into_iter().for_each(|batch| pair.agrees(&[("x", waves(&[batch, 3, 64]))]));
        assert_eq!(pair.counts(), (1, 0));
    }
}
