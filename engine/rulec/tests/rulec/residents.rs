//! What stays on a device from one run to the next, when the model is not one program on one GPU.

use rulec::{Datum, Device, Model, Options, Session, SessionOptions, Tensor};
use rulec_optimize::largest_difference;

use crate::session::{Pair, waves};
use crate::workspace::Workspace;

fn on(device: Device) -> SessionOptions {
    SessionOptions { device, threads: Some(2), ..SessionOptions::default() }
}

/// The bytes that `work` copies to, from and within each accelerator. It must allocate nothing there.
#[track_caller]
fn traffic(session: &Session, work: impl FnOnce()) -> Vec<u64> {
    let accelerators = || Vec::from_iter(session.memory().into_iter().filter(|memory| memory.device != "cpu"));
    let before = accelerators();
    work();
    let pairs = Vec::from_iter(before.into_iter().zip(accelerators()));
    pairs.iter().for_each(|(before, after)| assert_eq!(before.allocations, after.allocations, "{}", after.device));
    pairs.iter().map(|(before, after)| after.copied_bytes - before.copied_bytes).collect()
}

fn variable(name: &str) -> String {
    let handle = format!(r#"tf.VarHandleOp(shared_name = "{name}", dtype = f32, shape = [16, 16])"#);
    format!("let {name} = tf.InitializeVariable({handle}, seeded(f32, [16, 16], 1) / 4)")
}

fn flag(value: bool) -> Tensor {
    Tensor::from_raw(rulec::DType::Bool, vec![], vec![u8::from(value)])
}

/// Runs a stream of each session on the same inputs, and gives the traffic of the compiled one's last step.
#[track_caller]
fn last_step(pair: &Pair, carry: &[(&str, &str)], start: &[(&str, Tensor)], inputs: &[(&str, Tensor)]) -> Vec<u64> {
    let mut streams =
        [&pair.compiled, &pair.reference].map(|session| session.stream(carry.to_vec(), start.to_vec()).unwrap());
    let mut step = || {
        let [found, wanted] = streams.each_mut().map(|stream| stream.run(inputs.to_vec()).unwrap());
        assert!(largest_difference(&Datum::Sequence(wanted.into()), &Datum::Sequence(found.into())) < 1e-4);
    };
    (0..5).for_each(|_| step());
    let last = traffic(&pair.compiled, step);
    for (name, _) in start {
        let [found, wanted] = streams.each_ref().map(|stream| stream.read(name).unwrap());
        assert!(largest_difference(&wanted, &found) < 1e-4, "{name}");
    }
    last
}

#[test]
fn a_decoder_with_a_branch_keeps_its_caches_on_the_gpu() {
    let text = "graph(x: f32[1, 16], past: f32[P, 16], memory: f32[32, 16], is_later: bool[]) -> (y, present, same) {
        let later = graph() { Concat(past, Tanh(MatMul(x, seeded(f32, [16, 16], 1))), axis = 0), memory }
        let first = graph() { Concat(x, x, axis = 0), Exp(memory) }
        let present, same = If(is_later, then_branch = later, else_branch = first)
        let all = Concat(present, same, axis = 0)
        MatMul(Softmax(MatMul(x, Transpose(all))), all), present, same
    }";
    let pair = Pair::with(text, on(Device::CudaSim));
    let start = [("past", waves(&[64, 16])), ("memory", waves(&[32, 16]))];
    let inputs = [("x", waves(&[1, 16])), ("is_later", flag(true))];
    // The input, for the branch and for what follows it, and the output.
    assert_eq!(last_step(&pair, &[("present", "past"), ("same", "memory")], &start, &inputs), [3 * 64]);
    assert!(pair.counts().0 > 1, "it is in sections");
}

#[test]
fn a_loop_keeps_its_state_on_the_gpu_and_so_do_variables_and_a_stream_together() {
    let text = format!(
        "graph(state: f32[16, 16], trips: i64[]) -> (total, next) {{
            {}
            let w = tf.ReadVariableOp(v)
            let body = graph(trip: i64[], go: bool[], h: f32[16, 16]) {{ go, Tanh(MatMul(h, w)) }}
            let next = Loop(trips, none, state, body = body)[0]
            let done = tf.AssignVariableOp(v, w + next * 0.01)
            ReduceSum(next * next), next
        }}",
        variable("v")
    );
    let pair = Pair::with(&text, on(Device::CudaSim));
    let inputs = [("trips", Tensor::scalar(3i64))];
    assert_eq!(last_step(&pair, &[("next", "state")], &[("state", waves(&[16, 16]))], &inputs), [4]);
}

#[test]
fn the_host_reads_what_stays_on_a_gpu_for_conditions_axes_rows_and_ops_of_its_own() {
    let text = r#"graph(x: f32[4, 4], trips: i64[]) {
        let body = graph(trip: i64[], go: bool[], h: f32[4, 4]) { ReduceSum(h, keepdims = 0) < 40, Abs(h) * 2, Neg(h) }
        let last, rows = Loop(trips, true, x, body = body)
        let axes = ArgMax(ReduceMax(Slice(last, [0], [2], [0]), [1], keepdims = 0))
        ReduceSum(last, axes), rows, Unique(last), SequenceConstruct(last, Exp(x))
    }"#;
    let pair = Pair::with(text, on(Device::CudaSim));
    [0i64, 2, 9].into_iter().for_each(|trips| pair.agrees(&[("x", waves(&[4, 4])), ("trips", Tensor::scalar(trips))]));
}

#[test]
fn a_variable_that_replicas_share_has_a_copy_on_each_device() {
    let text = format!(
        r#"graph(a: f32[2, 16], b: f32[2, 16], learns: bool[]) {{
            {}
            let w = tf.ReadVariableOp(v)
            let body = graph(x: f32[2, 16]) {{ on("replica", MatMul(x, w)) }}
            let p, q = core.replicate(a, b, body = body, devices = ["cuda-sim:0", "cuda-sim:1"])
            let changed = graph() {{ on("cuda-sim", Tanh(w)) }}
            let unchanged = graph() {{ w }}
            let done = tf.AssignVariableOp(v, If(learns, then_branch = changed, else_branch = unchanged))
            p, q
        }}"#,
        variable("v")
    );
    let pair = Pair::of(&text);
    let run = |learns| pair.agrees(&[("a", waves(&[2, 16])), ("b", waves(&[2, 16])), ("learns", flag(learns))]);
    [false, true, true, true, true, false].into_iter().for_each(run);
    let (own_rows, whole) = (2 * 128, 1024);
    assert_eq!(traffic(&pair.compiled, || run(false)), [own_rows; 2]);
    assert_eq!(traffic(&pair.compiled, || run(true)), [own_rows; 2]);
    // The new value was made on the first, and reaches the second once.
    assert_eq!(traffic(&pair.compiled, || run(false)), [own_rows + whole; 2]);
    assert_eq!(traffic(&pair.compiled, || run(false)), [own_rows; 2]);
}

/// Its variable and its state are computed by the example plug-in.
pub fn on_a_plugin() -> String {
    format!(
        r#"use onnx
        graph(x: f32[2, 16], state: f32[16, 16]) -> (y, next) {{
            {}
            let w, bias = [tf.ReadVariableOp(v), seeded(f32, [16], 2)]
            let done = tf.AssignVariableOp(v, on("acme", acme.DenseGelu(state, w, bias)))
            on("acme", acme.DenseGelu(x, w, bias)), on("acme", acme.DenseGelu(w, seeded(f32, [16, 16], 3) / 8, bias))
        }}"#,
        variable("v")
    )
}

#[test]
fn variables_and_streams_stay_on_a_plugins_device() {
    let workspace = Workspace::with(&[("kept.graph", &on_a_plugin())]);
    workspace.output_of("sh -e $ROOT/spec-tests/commands/devices/plugin.sh");
    let options = Options { rules: vec![workspace.path("acme.rules")], no_verify: true, ..Options::default() };
    let model = Model::load(workspace.path("kept.graph"), &options).unwrap();
    let [compiled, reference] = [Device::Cpu, Device::Reference].map(|device| {
        model.session(&SessionOptions { plugins: vec![workspace.path("faulty.so")], ..on(device) }).unwrap()
    });
    let (start, inputs) = ([("state", waves(&[16, 16]))], [("x", waves(&[2, 16]))]);
    assert_eq!(last_step(&Pair { compiled, reference }, &[("next", "state")], &start, &inputs), [2 * 128]);
}
