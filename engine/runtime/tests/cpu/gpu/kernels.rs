//! Each schedule at the edges of its tiles and teams, and the elementwise ops on their corner cases.

use rulec_ir::DType::{self, F16, F32, F64, I8, I16, I32, U8};
use rulec_ir::{Attr, Binary, Compare, Core, Fold, Node, Tensor, Unary, Value, Window};

use super::{EXACT, Simulated};
use crate::case::{Case, DTYPES, assert_close, bind, dims, evaluate};
use crate::elementwise::corners;
use crate::fusion::encoder;

/// A product of two inputs, with a bias. The right one may lie transposed.
pub fn product(dtype: DType, left: &str, right: &str, transposed: bool) -> Case {
    let mut case = Case::new(1);
    let [a, mut b] = [left, right].map(|shape| case.input(dtype, &dims(shape)));
    if transposed {
        b = case.op(Core::Transpose { perm: vec![1, 0] }, &[b]);
    }
    let (product, columns) = (case.matmul(a, b), case.shape(b).split_off(1));
    let bias = case.input(dtype, &columns);
    let biased = case.binary(Binary::Add, product, bias);
    case.output(biased);
    case
}

/// `M` queries and `N` keys of two heads, with a mask.
pub fn attention(head: usize, fused: bool) -> Case {
    let mut case = Case::new(2);
    let [q, k, v, mask] = [format!("2 M {head}"), format!("2 N {head}"), format!("2 N {head}"), "M N".into()]
        .map(|shape| case.input(F32, &dims(&shape)));
    let k = case.op(Core::Transpose { perm: vec![0, 2, 1] }, &[k]);
    let scores = case.matmul(q, k);
    let scores = case.with_scalar(Binary::Mul, scores, 0.125);
    let scores = case.binary(Binary::Add, scores, mask);
    let weights = if fused {
        let (attrs, results) =
            (Vec::<(&str, Attr)>::new().into_iter().collect(), vec![case.graph[scores].ty.clone().into()]);
        case.graph.push(Node::new("core.softmax".into(), attrs, vec![Some(scores)], results)).result(0)
    } else {
        let powers = case.op(Core::Unary(Unary::Exp), &[scores]);
        let total = case.op(Core::Reduce { fold: Fold::Sum, axes: vec![2] }, &[powers]);
        let total = case.op(Core::Reshape { shape: dims("2 M 1") }, &[total]);
        case.binary(Binary::Div, powers, total)
    };
    let mixed = case.matmul(weights, v);
    case.output(mixed);
    case
}

/// Sizes at which a product takes each of its kernels. Tall ones reach the large tiles with little work.
const PRODUCT_SIZES: [([i64; 3], &str); 3] =
    [([3, 70, 41], "thin"), ([37, 70, 41], "32x64"), ([12_900, 67, 19], "128x128")];

#[test]
fn products_on_each_engine_and_tile() {
    let edges = [[0, 3, 3], [5, 0, 3], [5, 3, 0], [1, 3, 0], [1, 1, 1], [4, 33, 300], [32, 64, 16], [33, 65, 17]];
    for (variant, (dtype, tf32, transposed)) in (0..).zip([
        (F32, false, false),
        (F32, false, true),
        (F32, true, false),
        (F32, true, true),
        (F16, false, false),
        (F16, false, true),
    ]) {
        let mut case = product(dtype, "M K", if transposed { "N K" } else { "K N" }, transposed);
        let program = Simulated::new(&case.graph, variant, tf32);
        program.check(
            &mut case,
            &[&edges[..], &PRODUCT_SIZES.map(|(sizes, _)| sizes)].concat(),
            EXACT,
            &format!("variant {variant}"),
        );
        for (sizes, kernel) in PRODUCT_SIZES {
            assert!(matches!(&program.labels(&mut case, sizes)[..], [label] if label.contains(kernel)), "{kernel}");
        }
    }
}

#[test]
fn products_read_in_vectors() {
    let kinds = [
        (F32, false, false),
        (F32, true, true),
        (F16, false, false),
        (F16, false, true),
        (F64, false, true),
        (I16, false, false),
    ];
    for (variant, (dtype, tf32, transposed)) in (1..).zip(kinds) {
        let mut case = product(dtype, "M 36", if transposed { "68 36" } else { "36 68" }, transposed);
        let sizes = [[1; 3], [35; 3], [if variant < 4 { 12_900 } else { 5 }; 3]];
        Simulated::new(&case.graph, variant, tf32).check(&mut case, &sizes, EXACT, &format!("variant {variant}"));
    }
}

#[test]
fn only_tf32_rounds_its_operands() {
    let case = product(F32, "8 1", "1 1", false);
    let inputs =
        [Tensor::new(vec![8, 1], vec![1.0007f32; 8]), Tensor::new(vec![1, 1], vec![1f32]), Tensor::vector(vec![0f32])];
    for (tf32, wanted) in [(false, 1.0007f32), (true, 1.0 + 1.0 / 1024.0)] {
        let got = Simulated::new(&case.graph, 0, tf32).run(&inputs, &bind(&[])).unwrap();
        assert_eq!(got[0].to_f64s().unwrap(), [f64::from(wanted); 8]);
    }
}

#[test]
fn quantised_and_rearranged_weights() {
    let mut case = Case::new(3);
    for zero_point in [0.0, 3.0] {
        let [a, b] = [case.input(U8, &dims("M 24")), case.weights(I8, &[24, 21])].map(|codes| {
            let wide = case.op(Core::Cast { to: I32 }, &[codes]);
            if zero_point == 0.0 { wide } else { case.with_scalar(Binary::Sub, wide, zero_point) }
        });
        let product = case.matmul(a, b);
        case.output(product);
    }
    for stored in [F32, I8] {
        let (a, weights) = (case.input(F32, &dims("M 9")), case.weights(stored, &[20, 9]));
        let weights = case.op(Core::Cast { to: F32 }, &[weights]);
        let weights = case.with_scalar(Binary::Mul, weights, 0.5);
        let weights = case.op(Core::Transpose { perm: vec![1, 0] }, &[weights]);
        let product = case.matmul(a, weights);
        case.output(product);
    }
    for program in Simulated::both(&case.graph) {
        program.check(&mut case, &[[1; 3], [40; 3]], EXACT, "weights");
    }
}

#[test]
fn convolutions() {
    // The dtype, the image, the filters, the groups, and the stride, dilation and padding of every axis.
    type Layer = (DType, &'static str, &'static [usize], usize, [usize; 3]);
    let layers: [Layer; 6] = [
        (F32, "2 7 M N", &[9, 7, 3, 3], 1, [1, 1, 1]),
        (F32, "1 3 M N", &[4, 3, 7, 7], 1, [2, 1, 3]),
        (F16, "M 4 21 7", &[40, 4, 1, 1], 1, [2, 1, 0]),
        (F32, "M 6 N", &[4, 3, 3], 2, [1, 2, 2]),
        (F16, "1 4 M N", &[4, 1, 3, 3], 4, [2, 1, 1]),
        (F32, "1 2 3 M N", &[3, 2, 2, 1, 3], 1, [1, 1, 1]),
    ];
    let mut case = Case::new(4);
    for (dtype, image, filters, groups, [stride, dilation, padding]) in layers {
        let (x, w, rank) = (case.input(dtype, &dims(image)), case.weights(dtype, filters), filters.len() - 2);
        let (low, high) = (vec![padding.into(); rank], vec![padding.into(); rank]);
        let window = Window { strides: vec![stride; rank], dilations: vec![dilation; rank], low, high };
        let y = case.op(Core::Conv { groups, window }, &[x, w]);
        case.output(y);
    }
    for program in Simulated::both(&case.graph) {
        program.check(&mut case, &[[1, 1, 0], [7, 7, 0], [3, 40, 0], [0, 5, 0]], EXACT, "convolutions");
    }
}

#[test]
fn attention_is_one_launch_for_any_head() {
    for (variant, head) in (0..).zip([5, 32, 64, 96, 160, 256]) {
        let (mut body, program) =
            (attention(head, false), Simulated::new(&attention(head, true).graph, variant, false));
        for bindings in [[1, 1], [35, 130], [3, 0]].map(|sizes| bind(&sizes)) {
            let inputs = body.inputs(&bindings);
            program.compare(&body.graph, &inputs, &bindings, (0.0, 1e-5), &format!("a head of {head}"));
        }
        assert_eq!(program.0.launches(), 1);
    }
}

#[test]
fn fused_forms_match_their_bodies() {
    for (variant, dtype) in (0..).zip([F32, F64]) {
        let (mut body, program) = (encoder(dtype, false), Simulated::new(&encoder(dtype, true).graph, variant, false));
        for bindings in [[2, 37, 37], [1, 1, 1], [1, 32, 1], [0, 3, 3], [2, 0, 0]].map(|sizes| bind(&sizes)) {
            let inputs = body.inputs(&bindings);
            program.compare(&body.graph, &inputs, &bindings, (0.0, 500.0 * dtype.epsilon()), "an encoder");
        }
    }
}

#[test]
fn long_reductions_and_sorts() {
    let mut case = Case::new(5);
    for (dtype, shape) in [(F32, "M 4100"), (I8, "M N"), (F64, "N 36")] {
        let x = case.input(dtype, &dims(shape));
        let reductions = [vec![0], vec![1], vec![0, 1]].map(|axes| Core::Reduce { fold: Fold::Sum, axes });
        for op in reductions.into_iter().chain([Core::Argsort { axis: 1, descending: dtype == I8 }]) {
            let y = case.op(op, &[x]);
            case.output(y);
        }
    }
    for program in Simulated::both(&case.graph) {
        program.check(&mut case, &[[2, 300, 0], [0, 1, 0]], EXACT, "long lines");
    }
}

/// Applies each op that the dtype allows to each value of `x`, or each pair of them.
fn check_ops(x: &Tensor, ops: impl IntoIterator<Item = Core>, variant: u64, tolerance: (f64, f64)) {
    let mut case = Case::new(0);
    let line = case.input(x.dtype(), &dims("M"));
    let rows = case.op(Core::Broadcast { shape: dims("N M") }, &[line]);
    let other = case.input(x.dtype(), &dims("N 1"));
    let columns = case.op(Core::Broadcast { shape: dims("N M") }, &[other]);
    for op in ops {
        let operands: &[Value] =
            if matches!(op, Core::Binary(_) | Core::Compare(_)) { &[rows, columns] } else { &[line] };
        if let Ok(value) = case.graph.add_core(op, operands) {
            case.output(value);
        }
    }
    let count = x.len().min(50);
    let others = Tensor::from_bytes(x.dtype(), vec![count, 1], x.bytes().slice(..count * x.dtype().size())).unwrap();
    let (inputs, bindings) = ([x.clone(), others], bind(&[x.len() as i64, count as i64]));
    let got = Simulated::new(&case.graph, variant, false).run(&inputs, &bindings).unwrap();
    for ((got, wanted), output) in got.iter().zip(evaluate(&case.graph, &inputs, &bindings)).zip(&case.graph.outputs) {
        assert_close(
            got,
            &wanted,
            tolerance,
            &format!("{} from {} to {}", case.graph[output.value.node].op, x.dtype(), got.dtype()),
        );
    }
}

#[test]
fn exact_ops_on_corner_cases() {
    use Unary::*;
    for (variant, dtype) in (0..).zip(DTYPES) {
        let unary = [Neg, Abs, Not, Floor, Ceil, Round, Sqrt].map(Core::Unary);
        let binary =
            Binary::ALL.iter().filter(|&&op| op != Binary::Pow || !dtype.is_float()).map(|&op| Core::Binary(op));
        let others = Compare::ALL.iter().map(|&op| Core::Compare(op)).chain(DTYPES.map(|to| Core::Cast { to }));
        check_ops(&corners(dtype), binary.chain(unary).chain(others), variant, EXACT);
    }
}

#[test]
fn transcendental_ops_need_no_c_library() {
    let mut rng = fastrand::Rng::with_seed(0);
    let moderate = Vec::from_iter((0..3000).map(|n| (rng.f64() - 0.5) * [2.0, 10.0, 60.0][n % 3]));
    let any = (0..1000).map(|_| f64::from_bits(rng.u64(..))).filter(|number| !number.is_nan());
    // The f64 that is nearest to a multiple of π/2.
    let hardest = 6_381_956_970_095_103.0 * 2f64.powi(797);
    let numbers = corners(F64).to_f64s().unwrap().into_iter().chain(moderate).chain(any).chain([hardest]);
    let numbers = Tensor::vector(numbers.collect());
    for (variant, (dtype, least)) in (0..).zip([(F32, 3e-45), (F64, 1e-320)]) {
        let ops = Unary::ALL.iter().map(|&op| Core::Unary(op)).chain([Binary::Pow, Binary::Rem].map(Core::Binary));
        check_ops(&numbers.cast(dtype).unwrap(), ops, variant, (8.0 * dtype.epsilon(), least));
    }
    check_ops(&Tensor::vector((0..14).map(f64::from).collect()), [Core::Binary(Binary::Pow)], 0, EXACT);
}
