//! Random ops, most of them ill-typed, on which inference and evaluation must agree.

use std::collections::BTreeSet;

use fastrand::Rng;
use rulec_ir::{
    Binary, Bindings, Compare, Core, DType, Dim, Dot, Fold, Graph, Known, OpError, Symbol, Tensor, Unary, Window,
};

use crate::fixtures::{run, run_graph, typed, unknown};

struct Generator {
    rng: Rng,
    /// What sizes and offsets are drawn from.
    dims: Vec<Dim>,
    /// What strides and gaps are drawn from.
    counts: Vec<usize>,
}

impl Generator {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    fn dims(&mut self, length: usize) -> Vec<Dim> {
        (0..length).map(|_| self.dims[self.rng.usize(..self.dims.len())].clone()).collect()
    }

    fn counts(&mut self, length: usize) -> Vec<usize> {
        (0..length).map(|_| self.counts[self.rng.usize(..self.counts.len())]).collect()
    }

    fn axes(&mut self, rank: usize) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..rank).collect();
        self.rng.shuffle(&mut axes);
        axes
    }

    /// An op that may suit a first operand of this rank, and how many operands it takes.
    fn op(&mut self, rank: usize) -> (Core, usize) {
        let (axis, fold, space) = (self.rng.usize(..rank.max(1)), self.pick(Fold::ALL), rank.saturating_sub(2));
        let (strides, dilations) = (self.counts(space), self.counts(space));
        let window = Window { strides, dilations, low: self.dims(space), high: self.dims(space) };
        let other_rank = self.rng.usize(..4);
        match self.rng.usize(..21) {
            0 => (Core::Unary(self.pick(Unary::ALL)), 1),
            1 | 2 => (Core::Binary(self.pick(Binary::ALL)), 2),
            3 => (Core::Compare(self.pick(Compare::ALL)), 2),
            4 => (Core::Select, 3),
            5 => (Core::Cast { to: self.pick(DType::ALL) }, 1),
            6 => (Core::Bitcast { to: self.pick(DType::ALL) }, 1),
            7 => (Core::Index { size: self.dims(1).remove(0) }, 1),
            8 => (Core::Broadcast { shape: self.dims(other_rank) }, 1),
            9 => (Core::Reshape { shape: self.dims(other_rank) }, 1),
            10 => (Core::Transpose { perm: self.axes(rank) }, 1),
            11 => {
                let steps = self.counts(rank).into_iter().map(|step| step as i64 * self.pick(&[1, -1])).collect();
                (Core::Slice { starts: self.dims(rank), sizes: self.dims(rank), steps }, 1)
            }
            12 => (Core::Concat { axis }, 2),
            13 => (Core::Pad { low: self.dims(rank), high: self.dims(rank), interior: self.counts(rank) }, 2),
            14 => (Core::Gather { axis }, 2),
            15 => (Core::Scatter { combine: self.rng.bool().then_some(fold) }, 3),
            16 => (Core::Reduce { fold, axes: (0..rank).filter(|_| self.rng.bool()).collect() }, 1),
            17 if self.rng.bool() => (Core::Scan { fold, axis }, 1),
            17 => (Core::Argsort { axis, descending: self.rng.bool() }, 1),
            18 => (Core::Pool { fold, sizes: self.counts(space), window }, 1),
            19 => (Core::Conv { groups: self.counts(1)[0], window }, 2),
            _ => {
                let (mut batch_a, mut batch_b) = (self.axes(other_rank), self.axes(other_rank));
                let split = self.rng.usize(..=other_rank);
                let (sum_a, sum_b) = (batch_a.split_off(split), batch_b.split_off(split));
                (Core::Dot(Dot { batch_a, batch_b, sum_a, sum_b }), 2)
            }
        }
    }

    fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let values: Vec<i64> = (0..Tensor::count(shape).unwrap()).map(|_| self.pick(&[0, 0, 0, 1, 1, 2, -1])).collect();
        typed(dtype, shape, &values)
    }
}

#[test]
fn every_well_typed_op_runs_to_its_type_or_fails_for_a_documented_reason() {
    let dims = [0, 1, 1, 1, 2, 2, 2, 0, 0, 3, -1, i64::MAX, i64::MIN].map(Dim::from).into();
    let mut g = Generator { rng: Rng::with_seed(1), dims, counts: vec![0, 1, 1, 1, 1, 2, 2, usize::MAX / 2] };
    let dtypes: Vec<DType> = DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex()).collect();
    let mut ran = BTreeSet::new();
    for _ in 0..60_000 {
        let (dtype, rank) = (g.pick(&dtypes), g.rng.usize(..5));
        let (op, arity) = g.op(rank);
        let operands: Vec<Tensor> = (0..arity)
            .map(|_| {
                let mut shape: Vec<usize> =
                    (0..g.pick(&[rank, rank, 0, 1])).map(|_| g.pick(&[0, 1, 2, 2, 2])).collect();
                if shape.len() > 1 && shape[0] == 0 && g.rng.bool() {
                    shape[1] = usize::MAX / 2;
                }
                let dtype = g.pick(&[dtype, dtype, dtype, DType::I64, DType::Bool]);
                g.tensor(dtype, &shape)
            })
            .collect();
        match run(op.clone(), &operands) {
            Ok(_) => _ = ran.insert(op.encode().0),
            // Typing puts the op and its operands before its message. A run puts the node.
            Err(OpError::Within(..)) => {}
            Err(error) => {
                assert!(matches!(error.root(), OpError::IndexOutOfRange { .. } | OpError::Limit(_)), "{error}")
            }
        }
    }
    assert_eq!(ran.len(), Unary::ALL.len() + Binary::ALL.len() + Compare::ALL.len() + 18, "{ran:?}");
}

/// Random ops on inputs with symbolic shapes, and on tensors of symbolic values. Every node is an output.
fn random_graph(g: &mut Generator) -> Graph {
    let mut graph = Graph::default();
    let mut values = vec![];
    for rank in [0, 1, 2] {
        let shape = vec![2; rank];
        values.push(graph.add_constant(g.tensor(DType::I64, &shape)));
        values.push(graph.add_core(Core::Dims { values: g.dims(1 << rank), shape }, &[]).unwrap());
    }
    let shape: Vec<Dim> =
        (0..g.rng.usize(1..4)).map(|_| g.pick(&[Dim::named("N"), Dim::named("M"), Dim::ONE])).collect();
    values.push(graph.add_input("x", unknown(DType::I64, &shape)));
    for _ in 0..12 {
        let first = g.pick(&values);
        let (op, arity) = g.op(graph[first].ty.dims().len());
        let operands: Vec<_> = [first].into_iter().chain((1..arity).map(|_| g.pick(&values))).collect();
        values.extend(graph.add_core(op, &operands).ok().filter(|&value| graph[value].ty.dims().len() < 5));
    }
    values.into_iter().for_each(|value| graph.add_output("y", value));
    graph
}

#[test]
fn symbolic_types_and_values_agree_with_evaluation() {
    let (n, m) = (Dim::named("N"), Dim::named("M"));
    let fixed = [0i64, 0, 1, 2].map(Dim::from);
    let dims = [&n - &m, &n + &Dim::ONE, -&m, n.clone(), n, m].into_iter().chain(fixed).collect();
    let mut g = Generator { rng: Rng::with_seed(2), dims, counts: vec![1, 1, 2] };
    let mut symbolic_values = 0;
    for _ in 0..3000 {
        let graph = random_graph(&mut g);
        for _ in 0..4 {
            let bindings: Bindings = ["N", "M"].map(|name| (Symbol::Named(name.into()), g.rng.i64(0..4))).into();
            if graph.facts.broken_by(&bindings).is_some() {
                continue;
            }
            let shape = graph.inputs[0].declared.as_tensor().unwrap().eval_shape(&bindings).unwrap();
            let results = match run_graph(&graph, &[g.tensor(DType::I64, &shape)], &bindings) {
                Ok(results) => results,
                Err(error) => {
                    let is_index = matches!(error.root(), OpError::IndexOutOfRange { .. });
                    assert!(is_index, "the facts hold for {bindings:?}, yet {error}");
                    continue;
                }
            };
            for (value, result) in graph.output_values().zip(results) {
                let (info, node) = (graph[value].map_dims(&|dim| dim.bind(&bindings)), &graph[value.node]);
                assert_eq!(info.ty, result.ty().into(), "{node:?} with {bindings:?}");
                match &info.known {
                    Known::Tensor(known) => assert_eq!(*known, result, "{node:?} with {bindings:?}"),
                    Known::Splat(known) => assert!(result.is_empty() || result.splat().as_ref() == Some(known)),
                    known => assert_eq!(*known, Known::Nothing),
                }
                symbolic_values +=
                    usize::from(matches!(graph[value].known, Known::Dims(_)) && !node.operands.is_empty());
            }
        }
    }
    assert!(symbolic_values > 2000, "only {symbolic_values} symbolic values were compared");
}
