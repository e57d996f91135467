//! Attention and the other fused forms, beside their bodies.

use rulec_codegen::gpu::Architecture::{Sm75, Sm80, Sm86, Sm90};
use rulec_codegen::gpu::Precision::{Split, Tf32};
use rulec_ir::DType::{self, BF16, F16, F32, F64};
use rulec_ir::{Binary, Core, Fold, Tensor, Unary};

use super::OnGpu;
use crate::case::{Case, assert_close, bind, dims, evaluate};
use crate::fusion::encoder;

/// `M` queries and `N` keys of two heads, with a mask.
pub fn attention(dtype: DType, head: usize, fused: bool) -> Case {
    let mut case = Case::new(2);
    let [q, k, v, mask] = [format!("2 M {head}"), format!("2 N {head}"), format!("2 N {head}"), "M N".into()]
        .map(|shape| case.input(dtype, &dims(&shape)));
    if fused {
        let mixed = case.attention([q, k, v], 0.125, mask);
        case.output(mixed);
        return case;
    }
    let k = case.op(Core::Transpose { perm: vec![0, 2, 1] }, &[k]);
    let scores = case.matmul(q, k);
    let scores = case.with_scalar(Binary::Mul, scores, 0.125);
    let scores = case.binary(Binary::Add, scores, mask);
    let scores = case.op(Core::Cast { to: F32 }, &[scores]);
    let peak = case.op(Core::Reduce { fold: Fold::Max, axes: vec![2] }, &[scores]);
    let peak = case.op(Core::Reshape { shape: dims("2 M 1") }, &[peak]);
    let scores = case.binary(Binary::Sub, scores, peak);
    let powers = case.op(Core::Unary(Unary::Exp), &[scores]);
    let total = case.op(Core::Reduce { fold: Fold::Sum, axes: vec![2] }, &[powers]);
    let total = case.op(Core::Reshape { shape: dims("2 M 1") }, &[total]);
    let shares = case.binary(Binary::Div, powers, total);
    let weights = case.op(Core::Cast { to: dtype }, &[shares]);
    let mixed = case.matmul(weights, v);
    case.output(mixed);
    case
}

fn tolerance(dtype: DType) -> (f64, f64) {
    (0.0, if dtype == F32 { 1e-5 } else { 4.0 * dtype.epsilon() })
}

#[test]
fn attention_is_one_launch_for_any_head_on_any_engine() {
    let kinds = [
        (F32, 5, Sm80, Split),
        (F32, 32, Sm90, Split),
        (F32, 40, Sm86, Split),
        (F32, 128, Sm75, Split),
        (F32, 256, Sm80, Split),
        (F32, 64, Sm90, Tf32),
        (F16, 64, Sm90, Split),
        (F16, 160, Sm80, Split),
        (F16, 21, Sm75, Split),
        (BF16, 24, Sm86, Split),
    ];
    for (variant, (dtype, head, architecture, precision)) in (0..).zip(kinds) {
        let (mut body, fused) = (attention(dtype, head, false), attention(dtype, head, true));
        let program = OnGpu::with(&fused.graph, architecture, precision, variant);
        // Enough queries for a warp to keep its own, and enough keys to split among blocks.
        let many = if head > 64 { [2, 2] } else { [2_850, 67] };
        for bindings in [[1, 1], [35, 130], [3, 0], many, [1, 700]].map(|sizes| bind(&sizes)) {
            let (inputs, kept) = (body.inputs(&bindings), if precision == Tf32 { F16 } else { dtype });
            program.compare(&body.graph, &inputs, &bindings, tolerance(kept), &format!("a head of {head} {dtype}"));
        }
        assert_eq!(program.0.launches(), 1);
    }
}

/// The same graph, but that it takes its input `number` with the last two axes swapped.
fn transposing(mut case: Case, number: usize) -> Case {
    let mut turned = Case::new(2);
    let mut values = vec![];
    for (id, node) in case.graph.iter() {
        let position = case.graph.inputs.iter().position(|input| input.value.node == id);
        values.push(match (position, case.shape(id.result(0))) {
            (Some(at), mut shape) if at == number => {
                shape.swap(1, 2);
                let input = turned.input(F32, &shape);
                turned.op(Core::Transpose { perm: vec![0, 2, 1] }, &[input])
            }
            (Some(_), shape) => turned.input(F32, &shape),
            (None, _) => {
                let mut copy = node.clone();
                copy.reads_mut().for_each(|value| *value = values[value.node.index()]);
                turned.graph.push(copy).result(0)
            }
        });
    }
    turned.output(values[case.graph.outputs.remove(0).value.node.index()]);
    turned
}

#[test]
fn the_widest_head_fits_however_its_operands_lie() {
    for (architecture, head) in [(Sm80, 256), (Sm75, 128)] {
        let [mut body, fused] = [false, true].map(|fused| (0..3).fold(attention(F32, head, fused), transposing));
        let launches =
            OnGpu::with(&fused.graph, architecture, Split, 0).check_launches(&mut body, [20, 40, 0], tolerance(F32));
        assert_eq!(launches.len(), 1);
    }
}

#[test]
fn a_long_cache_is_split_among_blocks() {
    let program = OnGpu::new(&attention(F16, 64, true).graph, 3);
    let launches = program.check_launches(&mut attention(F16, 64, false), [1, 16_400, 0], tolerance(F16));
    assert!(launches[0].blocks >= Some(128), "{launches:?}");
}

#[test]
fn masked_keys_are_skipped_unless_a_query_has_no_others() {
    for (dtype, lowest) in [(F32, f32::NEG_INFINITY), (F32, f32::MIN), (F16, -65504.0)] {
        let (mut body, program) = (attention(dtype, 32, false), OnGpu::new(&attention(dtype, 32, true).graph, 3));
        let bindings = bind(&[20, 240]);
        let mut inputs = body.inputs(&bindings);
        let mask = |is_seen: fn(usize, usize) -> bool| {
            let values = (0..20 * 240).map(|at| if is_seen(at / 240, at % 240) { 0.0 } else { lowest }).collect();
            Tensor::new(vec![20, 240], values).cast(dtype).unwrap()
        };
        // Padding on the left, and a query that sees nothing.
        inputs[3] = mask(|query, key| query != 17 && key > 150 + query);
        program.compare(&body.graph, &inputs, &bindings, tolerance(dtype), "late keys");

        // Only a key that is skipped can have a value that is NaN without spoiling the result.
        inputs[3] = mask(|_, key| key < 128);
        let (wanted, mut values) = (evaluate(&body.graph, &inputs, &bindings), inputs[2].to_f64s().unwrap());
        values[200 * 32] = f64::NAN;
        inputs[2] = Tensor::new(vec![2, 240, 32], values).cast(dtype).unwrap();
        assert_close(&program.run(&inputs, &bindings).unwrap()[0], &wanted[0], tolerance(dtype), "early keys");
    }
}

#[test]
fn fused_forms_match_their_bodies() {
    for (variant, dtype) in [(3, F32), (0, F64), (1, F32)] {
        let (mut body, program) = (encoder(dtype, false), OnGpu::new(&encoder(dtype, true).graph, variant));
        for bindings in [[2, 37, 37], [1, 1, 1], [1, 32, 1], [0, 3, 3], [2, 0, 0]].map(|sizes| bind(&sizes)) {
            let inputs = body.inputs(&bindings);
            program.compare(&body.graph, &inputs, &bindings, (0.0, 500.0 * dtype.epsilon()), "an encoder");
        }
    }
}
