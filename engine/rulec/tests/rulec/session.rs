//! What a session compiles, and that it agrees with the evaluator.

use std::cell::Cell;

use rulec::{Datum, Device, Jit, Model, Options, Session, SessionOptions, Tensor};
use rulec_optimize::largest_difference;

use crate::workspace::{Workspace, assert_mentions};

pub struct Pair {
    pub compiled: Session,
    pub reference: Session,
}

impl Pair {
    pub fn of(text: &str) -> Pair {
        Pair::with(text, SessionOptions { threads: Some(2), seed: Some(1), ..SessionOptions::default() })
    }

    pub fn with(text: &str, options: SessionOptions) -> Pair {
        let workspace = Workspace::with(&[("m.graph", &format!("use onnx\n{text}"))]);
        let model =
            Model::load(workspace.path("m.graph"), &Options::default()).unwrap_or_else(|error| panic!("{error}"));
        let compiled = model.session(&options).unwrap_or_else(|error| panic!("{error}"));
        Pair { compiled, reference: model.session(&SessionOptions { device: Device::Reference, ..options }).unwrap() }
    }

    #[track_caller]
    pub fn agrees(&self, inputs: &[(&str, Tensor)]) {
        let [found, wanted] = [&self.compiled, &self.reference].map(|session| session.run(inputs.to_vec()).unwrap());
        let difference = largest_difference(&Datum::Sequence(wanted.into()), &Datum::Sequence(found.into()));
        assert!(difference < 1e-4, "{difference} on {inputs:?}");
    }

    /// The compilations and the fallback ops.
    pub fn counts(&self) -> (usize, usize) {
        let statistics = self.compiled.statistics();
        (statistics.compilations, statistics.fallback_ops)
    }
}

pub fn waves(shape: &[usize]) -> Tensor {
    Tensor::new(shape.to_vec(), (0..shape.iter().product()).map(|index: usize| (index as f32 + 1.0).sin()).collect())
}

pub fn ints(values: &[i64]) -> Tensor {
    Tensor::vector(values.to_vec())
}

#[test]
fn one_compilation_serves_every_size_and_thread() {
    let pair = Pair::of(&include_str!("../../examples/block.graph").replace("use onnx", ""));
    std::thread::scope(|scope| {
        for shape in [[1, 5, 64], [3, 17, 64], [2, 1, 64]] {
            let pair = &pair;
            scope.spawn(move || pair.agrees(&[("x", waves(&shape))]));
        }
    });
    assert_eq!(pair.counts(), (1, 0));
}

#[test]
fn an_operand_that_a_body_needs_is_compiled_in_and_cached() {
    let pair = Pair::of("graph(x: f32[N, 6], axes: i64[1]) { Exp(ReduceSum(x, axes)) }");
    for (rows, axis) in [(2, 0), (3, 1), (4, 0), (5, 1)] {
        pair.agrees(&[("x", waves(&[rows, 6])), ("axes", ints(&[axis]))]);
    }
    assert_eq!(pair.counts(), (2, 0));
}

#[test]
fn a_node_whose_operand_keeps_changing_is_evaluated() {
    let pair = Pair::of("graph(x: f32[64], step: i64[1]) { Exp(Slice(x, [0], [64], [0], step)) }");
    let run = |step| pair.agrees(&[("x", waves(&[64])), ("step", ints(&[step]))]);
    (1..20).for_each(run);
    let settled = pair.counts();
    (20..64).for_each(run);
    assert_eq!((pair.counts(), settled.1), (settled, 1));
}

#[test]
fn in_sections_sizes_that_depend_on_data_cause_no_recompilation() {
    let pair = Pair::of(
        "graph(x: f32[N]) {
            let found = Unique(x)[1]
            Exp(Gather(x, found)) * f32(Shape(found)), Shape(found), Tanh(x)
        }",
    );
    for length in [7, 0, 1, 20] {
        pair.agrees(&[("x", waves(&[length]))]);
    }
    assert_eq!(pair.counts(), (2, 1));
}

#[test]
fn a_chain_of_data_dependent_nodes_runs_stage_by_stage() {
    let links = "let x = Unique(x)\n".repeat(40) + "x";
    let pair = Pair::of(&format!("graph(x: i64[N]) {{\n{links} }}"));
    pair.agrees(&[("x", ints(&[1; 50]))]);
    assert_eq!(pair.counts().1, 40);
}

#[test]
fn sizes_that_break_a_fact_give_the_right_result_or_name_the_node() {
    let pair = Pair::of("graph(x: f32[A, B], y: f32[C, D]) { Reshape(x, Shape(y)) + 1.0 }");
    pair.agrees(&[("x", waves(&[2, 6])), ("y", waves(&[3, 4]))]);
    // A size of 0 copies the operand's.
    pair.agrees(&[("x", waves(&[2, 6])), ("y", waves(&[0, 6]))]);
    let error = pair.compiled.run([("x", waves(&[2, 6])), ("y", waves(&[5, 5]))]).unwrap_err();
    assert_mentions(&error.to_string(), &["Reshape"]);
}

#[test]
fn a_graphs_own_requirements_are_enforced() {
    let pair = Pair::of("graph(x: f32[N]) {\nrequire N <= 4\nExp(x) }");
    for session in [&pair.compiled, &pair.reference] {
        assert_mentions(&session.run([("x", waves(&[5]))]).unwrap_err().to_string(), &["N <= 4", "N = 5"]);
    }
}

#[test]
fn arms_of_different_ranks_are_compiled_when_first_taken() {
    let pair = Pair::of(
        "graph(x: f32[N], c: bool[]) {
            If(c, then_branch = graph() { Exp(x) }, else_branch = graph() { Unsqueeze(-x, [0]) })
        }",
    );
    for (length, condition, compilations) in [(3, 1u8, 1), (4, 1, 1), (3, 0, 2), (5, 0, 2)] {
        pair.agrees(&[("x", waves(&[length])), ("c", Tensor::from_raw(rulec::DType::Bool, vec![], vec![condition]))]);
        assert_eq!(pair.counts(), (compilations, 0));
    }
}

#[test]
fn in_sections_a_state_that_grows_is_not_compiled_on_every_trip() {
    let pair = Pair::of(
        "graph(x: f32[2], trips: i64[]) {
            let body = graph(i: i64[], go: bool[], s: f32) { go, Concat(Tanh(s), x, axis = 0) }
            Loop(trips, none, x, body = body)[0], Unique(x)
        }",
    );
    pair.agrees(&[("x", waves(&[2])), ("trips", Tensor::scalar(30i64))]);
    assert_eq!(pair.counts(), (2, 1));
}

#[test]
fn random_ops_are_neither_merged_nor_repeated_and_follow_the_seed() {
    let text = "graph(x: f32[8]) { RandomUniformLike(x) - RandomUniformLike(x) }";
    let draw = |pair: &Pair| pair.compiled.run([("x", waves(&[8]))]).unwrap();
    let (pair, twin) = (Pair::of(text), Pair::of(text));
    let first = draw(&pair);
    assert_eq!(first[0].as_tensor().unwrap().splat(), None);
    assert_ne!(first, draw(&pair));
    assert_eq!(first, draw(&twin));
}

#[test]
fn a_run_stops_when_it_is_told_to() {
    let endless = "graph(x: f32[N]) {
        Loop(none, true, x, body = graph(i: i64[], go: bool[], y: f32[N]) { go, Sin(y) })
    }";
    // One launch that is asked about only once unless it is cut into parts.
    let product = "graph(x: f32[N]) { let square = Expand(x, [4000, 4000])  MatMul(square, square) }";
    for threads in [1, 2] {
        for (text, jit) in [(endless, Jit::On), (endless, Jit::Lazy), (endless, Jit::Off), (product, Jit::On)] {
            let pair = Pair::with(text, SessionOptions { threads: Some(threads), jit, ..SessionOptions::default() });
            for session in [&pair.compiled, &pair.reference] {
                let asked = Cell::new(0);
                let stopped = session.run_until([("x", waves(&[4000]))], || asked.replace(asked.get() + 1) >= 12);
                assert_mentions(&stopped.unwrap_err().to_string(), &["the run was stopped"]);
            }
        }
    }
}
