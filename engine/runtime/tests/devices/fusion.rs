//! The fused forms against their bodies, and how many launches a transformer layer takes.

use rulec_ir::DType::{F32, F64, I64};
use rulec_ir::{Attr, Binary, Core, DType, Dim, Fold, Node, Tensor, Unary, Value};
use rulec_runtime::Pool;

use crate::case::{Case, POOL, Program, assert_close, bind, dims, evaluate, targets};

const EPSILON: f64 = 1e-5;

/// Builds norms and softmaxes either as fused forms or from primitives.
struct Layer {
    case: Case,
    dtype: DType,
    fused: bool,
}

impl Layer {
    fn form(&mut self, op: &str, operands: &[Value]) -> Value {
        let attrs = [("epsilon", Attr::float(EPSILON))].into_iter().collect();
        let results = vec![self.case.graph[operands[0]].ty.clone().into()];
        self.case
            .graph
            .push(Node::new(op.into(), attrs, operands.iter().copied().map(Some).collect(), results))
            .result(0)
    }

    fn fold_rows(&mut self, fold: Fold, x: Value) -> Value {
        let mut shape = self.case.shape(x);
        let last = shape.len() - 1;
        shape[last] = Dim::ONE;
        let folded = self.case.op(Core::Reduce { fold, axes: vec![last] }, &[x]);
        self.case.op(Core::Reshape { shape }, &[folded])
    }

    fn softmax(&mut self, x: Value) -> Value {
        if self.fused {
            return self.form("core.softmax", &[x]);
        }
        let peak = self.fold_rows(Fold::Max, x);
        let shifted = self.case.binary(Binary::Sub, x, peak);
        let powers = self.case.op(Core::Unary(Unary::Exp), &[shifted]);
        let total = self.fold_rows(Fold::Sum, powers);
        self.case.binary(Binary::Div, powers, total)
    }

    fn mean(&mut self, x: Value, width: usize) -> Value {
        let total = self.fold_rows(Fold::Sum, x);
        self.case.with_scalar(Binary::Div, total, width as f64)
    }

    fn norm(&mut self, x: Value, width: usize) -> Value {
        let [scale, shift] = [(); 2].map(|()| self.case.weights(self.dtype, &[width]));
        if self.fused {
            return self.form("core.layer_norm", &[x, scale, shift]);
        }
        let mean = self.mean(x, width);
        let centred = self.case.binary(Binary::Sub, x, mean);
        let squares = self.case.binary(Binary::Mul, centred, centred);
        let variance = self.mean(squares, width);
        let variance = self.case.with_scalar(Binary::Add, variance, EPSILON);
        let deviation = self.case.op(Core::Unary(Unary::Sqrt), &[variance]);
        let unit = self.case.binary(Binary::Div, centred, deviation);
        let scaled = self.case.binary(Binary::Mul, unit, scale);
        self.case.binary(Binary::Add, scaled, shift)
    }

    fn linear(&mut self, x: Value, from: usize, to: usize) -> Value {
        let (weights, bias) = (self.case.weights(self.dtype, &[from, to]), self.case.weights(self.dtype, &[to]));
        let product = self.case.matmul(x, weights);
        let scaled = self.case.with_scalar(Binary::Mul, product, 0.1);
        self.case.binary(Binary::Add, scaled, bias)
    }

    fn attention(&mut self, x: Value, mask: Value) -> Value {
        let all = self.linear(x, 36, 96);
        let all = self.case.op(Core::Reshape { shape: dims("M N 6 16") }, &[all]);
        let all = self.case.op(Core::Transpose { perm: vec![0, 2, 1, 3] }, &[all]);
        let [q, k, v] = ["0 0 0 0", "0 2 0 0", "0 4 0 0"].map(|starts| {
            self.case.op(Core::Slice { starts: dims(starts), sizes: dims("M 2 N 16"), steps: vec![1; 4] }, &[all])
        });
        let mixed = if self.fused && self.dtype != F64 {
            self.case.attention([q, k, v], 1.0 / 16.0, mask)
        } else {
            let k = self.case.op(Core::Transpose { perm: vec![0, 1, 3, 2] }, &[k]);
            let scores = self.case.matmul(q, k);
            let scores = self.case.with_scalar(Binary::Div, scores, 16.0);
            let scores = self.case.binary(Binary::Add, scores, mask);
            let shares = self.softmax(scores);
            self.case.matmul(shares, v)
        };
        let mixed = self.case.op(Core::Transpose { perm: vec![0, 2, 1, 3] }, &[mixed]);
        let mixed = self.case.op(Core::Reshape { shape: dims("M N 32") }, &[mixed]);
        self.linear(mixed, 32, 36)
    }
}

/// An encoder layer on `M` sequences of `N` tokens, with a mask of length `K`, which is 1 or `N`.
pub fn encoder(dtype: DType, fused: bool) -> Case {
    let mut layer = Layer { case: Case::new(5), dtype, fused };
    let (tokens, table) = (layer.case.input(I64, &dims("M N")), layer.case.weights(dtype, &[10, 36]));
    let tokens = layer.case.op(Core::Index { size: 10usize.into() }, &[tokens]);
    let embedded = layer.case.op(Core::Gather { axis: 0 }, &[table, tokens]);
    let mask = layer.case.input(DType::Bool, &dims("M 1 1 K"));
    let mask = layer.case.op(Core::Cast { to: dtype }, &[mask]);
    let mask = layer.case.with_scalar(Binary::Mul, mask, -3.4e38);

    let x = layer.norm(embedded, 36);
    let attended = layer.attention(x, mask);
    let x = layer.case.binary(Binary::Add, attended, x);
    let x = layer.norm(x, 36);
    let wide = layer.linear(x, 36, 72);
    let gate = layer.case.op(Core::Unary(Unary::Erf), &[wide]);
    let gated = layer.case.binary(Binary::Mul, wide, gate);
    let y = layer.linear(gated, 72, 36);
    layer.case.output(y);
    layer.case
}

#[test]
fn fused_forms_match_their_bodies() {
    for (dtype, target) in targets().into_iter().map(|target| (F32, target)).chain([(F64, targets().remove(0))]) {
        let (mut body, program) = (encoder(dtype, false), Program::on(&encoder(dtype, true).graph, &target).unwrap());
        for bindings in [[2, 37, 37], [1, 1, 1], [1, 32, 1], [0, 3, 3], [2, 0, 0]].map(|sizes| bind(&sizes)) {
            let inputs = body.inputs(&bindings);
            let got = program.run(&POOL, &inputs, &bindings, None).unwrap();
            let tolerance = (0.0, 500.0 * dtype.epsilon());
            assert_close(&got[0], &evaluate(&body.graph, &inputs, &bindings)[0], tolerance, &format!("{bindings:?}"));
        }
    }
}

#[test]
fn an_encoder_layer_copies_nothing() {
    let mut case = encoder(F32, true);
    let (program, bindings) = (Program::compile(&case.graph).unwrap(), bind(&[2, 8, 8]));
    let mut kernels = vec![];
    program.run(&POOL, &case.inputs(&bindings), &bindings, Some(&mut kernels)).unwrap();
    let kinds: Vec<&str> = kernels.iter().filter_map(|kernel| kernel.label.split(' ').next()).collect();
    assert_eq!(kinds.join(" "), "check layer_norm dot map attention dot layer_norm dot dot");
    assert_eq!(kernels[4].flops, 2 * 2 * (2 * 2 * 8 * 8 * 16));
}

#[test]
fn results_do_not_depend_on_threads_or_other_callers() {
    let mut case = encoder(F32, true);
    let (program, bindings) = (Program::compile(&case.graph).unwrap(), bind(&[3, 130, 130]));
    let inputs = case.inputs(&bindings);
    let alone = program.run(&Pool::new(1), &inputs, &bindings, None).unwrap();
    for pool in [0, 2, 5].map(Pool::new) {
        let repeat = || (0..20).for_each(|_| assert!(program.run(&pool, &inputs, &bindings, None).unwrap() == alone));
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(repeat))));
    }
}

#[test]
fn outputs_may_repeat_or_be_inputs_constants_and_views() {
    let mut case = Case::new(6);
    let (x, constant, scalar) = (case.input(F32, &dims("M 4")), case.weights(F32, &[2, 3]), case.weights(I64, &[]));
    let negated = case.op(Core::Unary(Unary::Neg), &[x]);
    let flat = case.op(Core::Reshape { shape: dims("M 2 2") }, &[negated]);
    let turned = case.op(Core::Transpose { perm: vec![1, 0] }, &[constant]);
    let sizes = case.op(Core::Dims { values: dims(&"M 7 K ".repeat(10)), shape: vec![5, 6] }, &[]);
    [x, constant, scalar, negated, flat, negated, turned, sizes].into_iter().for_each(|value| case.output(value));
    case.check(&targets()[0], &[[0, 0, 0], [3, 0, 9]], "outputs");
}

#[test]
fn softmax_keeps_nan_and_gives_masked_scores_nothing() {
    let mut layer = Layer { case: Case::new(7), dtype: F32, fused: true };
    let x = layer.case.input(F32, &dims("M 3"));
    let y = layer.softmax(x);
    layer.case.output(y);
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let scores = [[1e30, -inf, 1e30], [-3.4e38, 0.0, -200.0], [nan, 1.0, 2.0], [-inf; 3], [inf, 0.0, 0.0]];
    let shares = [[0.5, 0.0, 0.5], [0.0, 1.0, 0.0], [nan; 3], [nan; 3], [nan; 3]];
    let [scores, shares] = [scores, shares].map(|rows| Tensor::new(vec![5, 3], rows.concat()));
    let got = Program::compile(&layer.case.graph).unwrap().run(&POOL, &[scores], &bind(&[5]), None).unwrap();
    assert_close(&got[0], &shares, (0.0, 0.0), "softmax");
}

#[test]
fn layers_that_differ_in_weights_and_scales_share_a_kernel() {
    let mut case = Case::new(8);
    let mut x = case.input(F32, &dims("M 8"));
    for scale in [0.1, 0.3, 0.7] {
        let weights = case.weights(F32, &[8, 8]);
        let product = case.matmul(x, weights);
        x = case.with_scalar(Binary::Mul, product, scale);
    }
    case.output(x);
    let plan = rulec_codegen::compile(&case.graph, &targets()[0]).unwrap().plan;
    assert_eq!((plan.setup.len(), plan.launches.len(), plan.kernels, plan.arena.len()), (3, 3, 2, 2));
}
