//! What the simulator notices in a kernel that has been spoilt, and what the host does with bad data and sizes.

use std::sync::{Arc, Mutex};

use rulec_codegen::gpu::{Architecture, Precision};
use rulec_ir::DType::{F32, I64};
use rulec_ir::{Core, Fold, Tensor};
use rulec_runtime::gpu::{Order, Simulator};

use super::attention::attention;
use super::long::{of_one_op, rescaling};
use super::products::product;
use super::{EXACT, OnGpu};
use crate::case::{Case, bind, dims};

/// What goes wrong once `spoil` has changed each line that it can, one at a time. It gets the lines from there on.
fn outcomes(mut case: Case, sizes: [i64; 3], spoil: fn(&[&str]) -> Option<String>) -> Vec<String> {
    let (bindings, text) = (bind(&sizes), Arc::new(Mutex::new(String::new())));
    let inputs = case.inputs(&bindings);
    let run = |order: Order, tamper: Box<dyn Fn(&str) -> String + Send + Sync>| {
        let mut simulator = Simulator::new(Architecture::Sm80, order);
        simulator.tamper = tamper;
        OnGpu::on(simulator, Architecture::Sm80, Precision::Split, &case.graph).run(&inputs, &bindings)
    };
    let copy = text.clone();
    let keep = move |ptx: &str| {
        *copy.lock().unwrap() = ptx.into();
        ptx.into()
    };
    let (sound, text) = (run(Order::Forward, Box::new(keep)).unwrap(), text.lock().unwrap());
    let lines: Vec<&str> = text.lines().collect();
    let outcome = |(at, line): (usize, String)| {
        let spoilt = [&lines[..at], &[&line], &lines[at + 1..]].concat().join("\n");
        match run(Order::Reverse, Box::new(move |_| spoilt.clone())) {
            Ok(results) if results == sound => format!("nothing noticed a change to line {at}: {}", lines[at]),
            Ok(_) => "wrong results".into(),
            Err(error) => error.to_string(),
        }
    };
    (0..lines.len()).filter_map(|at| Some((at, spoil(&lines[at..])?))).map(outcome).collect()
}

#[track_caller]
fn assert_all(outcomes: Vec<String>, count: usize, fault: &str) {
    assert!(outcomes.len() >= count && outcomes.iter().all(|outcome| outcome.contains(fault)), "{outcomes:#?}");
}

/// A product of fixed sizes has only the kernel that runs. This one is deep enough to go round its ring, and is split.
fn deep_product() -> Case {
    product(F32, "21 2100", "2100 36", false)
}

#[test]
fn removing_any_barrier_is_noticed() {
    let spoil = |lines: &[&str]| lines[0].contains("bar.sync").then(String::new);
    assert_all(outcomes(product(F32, "21 340", "340 36", false), [0; 3], spoil), 3, "race");
    assert_all(outcomes(product(F32, "1 41", "41 70", false), [0; 3], spoil), 1, "race");
    let sum = Core::Reduce { fold: Fold::Sum, axes: vec![1] };
    assert_all(outcomes(of_one_op(F32, "2 4100", sum), [0; 3], spoil), 1, "race");
    assert_all(outcomes(of_one_op(F32, "900", Core::Argsort { axis: 0, descending: false }), [0; 3], spoil), 2, "race");
    let noticed = |outcomes: Vec<String>| outcomes.iter().filter(|outcome| outcome.contains("race")).count();
    assert!(noticed(outcomes(attention(F32, 16, true), [3, 300, 0], spoil)) >= 3);
}

#[test]
fn reading_a_copy_before_it_has_landed_is_noticed() {
    let spoil = |lines: &[&str]| (lines[0].contains("wait_group") && !lines[0].contains(" 0;")).then(String::new);
    assert_all(outcomes(product(F32, "21 60", "60 36", false), [0; 3], spoil), 1, "race");
}

#[test]
fn the_last_block_to_arrive_finishes_a_split_job() {
    let spoil = |lines: &[&str]| lines[0].contains("atom.global.inc").then(String::new);
    assert_all(outcomes(deep_product(), [0; 3], spoil), 1, "wrong results");
    assert_all(outcomes(rescaling(), [900; 3], spoil), 3, "wrong results");
}

#[test]
fn removing_any_bounds_check_is_noticed() {
    // A branch that skips straight-line code with an access to global memory.
    let spoil = |lines: &[&str]| {
        let mut skipped = lines[1..].iter().take_while(|line| !line.contains("bra") && !line.starts_with('$'));
        (lines[0].contains("@%p") && skipped.any(|line| line.contains(".global"))).then(String::new)
    };
    assert_all(
        outcomes(of_one_op(F32, "5 7", Core::Transpose { perm: vec![1, 0] }), [0; 3], spoil),
        1,
        "out of bounds",
    );
    // What keeps a tile's lines within its operand.
    let spoil = |lines: &[&str]| lines[0].contains("min.").then(|| lines[0].replace("min.", "max."));
    assert_all(outcomes(product(F32, "5 36", "68 36", true), [0; 3], spoil), 2, "out of bounds");
}

#[test]
fn a_misaligned_vector_is_noticed() {
    let spoil = |lines: &[&str]| lines[0].contains("ld.global.v4").then(|| lines[0].replace("];", "+4];"));
    assert_all(outcomes(of_one_op(F32, "M 8", Core::Unary(rulec_ir::Unary::Neg)), [5; 3], spoil), 1, "misaligned");
}

#[test]
fn an_index_out_of_range_names_its_node_and_is_never_followed() {
    let mut case = Case::new(0);
    let [x, table, i] = [(F32, "M 4"), (I64, "K"), (I64, "N")].map(|(dtype, shape)| case.input(dtype, &dims(shape)));
    let rows = case.op(Core::Gather { axis: 0 }, &[table, i]);
    let picked = case.op(Core::Gather { axis: 0 }, &[x, rows]);
    let y = case.op(Core::Scatter { combine: Some(Fold::Sum) }, &[x, rows, picked]);
    for (value, name) in [(rows, "first"), (picked, "second")] {
        case.graph.nodes[value.node.index()].origin.name = Some(name.into());
    }
    case.output(y);
    let (program, bindings) = (OnGpu::new(&case.graph, 1), bind(&[5, 300, 3]));
    let mut with = |entry: i64, position: i64| {
        let (mut inputs, mut positions) = (case.inputs(&bindings), vec![0; 300]);
        positions[299] = position;
        (inputs[1], inputs[2]) = (Tensor::vector(vec![4, 0, entry]), Tensor::vector(positions));
        inputs
    };
    for (entry, position, node) in
        [(1, 3, "`first`"), (1, i64::MIN, "`first`"), (5, 2, "`second`"), (-1, 2, "`second`")]
    {
        let message = program.run(&with(entry, position), &bindings).unwrap_err().to_string();
        assert!(message.contains(node) && message.contains("is out of range"), "{message}");
    }
    let inputs = with(1, 2);
    program.compare(&case.graph, &inputs, &bindings, EXACT, "after the failures");
}

#[test]
fn sizes_are_checked_and_may_come_again() {
    let mut case = of_one_op(F32, "", Core::Broadcast { shape: dims("M N K") });
    let program = OnGpu::new(&case.graph, 1);
    for (sizes, fault) in [([1 << 30; 3], "too large"), ([1 << 18; 3], "cannot allocate"), ([1, -1, 1], "is -1")] {
        assert!(program.run(&[Tensor::scalar(1f32)], &bind(&sizes)).unwrap_err().to_string().contains(fault));
    }
    assert!(program.run(&[Tensor::scalar(1i32)], &bind(&[1; 3])).unwrap_err().to_string().contains("must be f32[]"));
    program.check(&mut case, &[[1 << 30, 1 << 30, 0], [2, 3, 5]], EXACT, "after the failures");

    // Runs are recorded, forgotten, and outgrown.
    let mut case = product(F32, "M 8", "8 8", false);
    let y = case.op(Core::Reduce { fold: Fold::Max, axes: vec![1] }, &[case.graph.outputs[0].value]);
    case.output(y);
    let sizes = Vec::from_iter([20, 20, 20, 1, 2, 1, 3, 4, 5, 6, 7, 8, 9, 20, 20, 90, 20, 20].map(|size| [size; 3]));
    OnGpu::new(&case.graph, 1).check(&mut case, &sizes, EXACT, "replays");
}
