use rulec_ir::DType::{self, BF16, Bool, F4E2M1, F16, F32, F64, I4, I8, I32, I64, U8, U64};
use rulec_ir::{Binary, Compare, Core, Dot, Fold, Tensor, Unary, Window};

use crate::fixtures::{counting, dims, ints, run, strings, typed};

#[track_caller]
fn check(op: Core, operands: &[Tensor], shape: &[usize], values: &[i64]) {
    let result = run(op, operands).unwrap();
    assert_eq!((result.shape(), &result.to_i64s().unwrap()[..]), (shape, values));
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::vector(values.to_vec())
}

fn window(strides: &[usize], dilations: &[usize], low: &[i64], high: &[i64]) -> Window {
    Window { strides: strides.into(), dilations: dilations.into(), low: dims(low), high: dims(high) }
}

#[test]
fn sources() {
    check(Core::Constant(ints(&[1], &[7])), &[], &[1], &[7]);
    check(Core::Dims { values: dims(&[4, -1]), shape: vec![2, 1] }, &[], &[2, 1], &[4, -1]);
    check(Core::Iota { shape: dims(&[2, 3]), axis: 0 }, &[], &[2, 3], &[0, 0, 0, 1, 1, 1]);
    check(Core::Iota { shape: dims(&[2, 3]), axis: 1 }, &[], &[2, 3], &[0, 1, 2, 0, 1, 2]);
}

#[test]
fn float_functions() {
    use std::f64::consts::{FRAC_PI_3, FRAC_PI_4, FRAC_PI_6, LN_2};

    use Unary::*;
    let exact = [(Neg, 2.0, -2.0), (Abs, -2.0, 2.0), (Floor, -1.5, -2.0), (Ceil, -1.5, -1.0), (Round, 2.5, 2.0)];
    let powers = [(Sqrt, 9.0, 3.0), (Exp, LN_2, 2.0), (Log, 2.0, LN_2), (Log1p, 1.0, LN_2), (Erf, 1.0, 0.8427008)];
    let circular = [(Sin, Asin, FRAC_PI_6, 0.5), (Cos, Acos, FRAC_PI_3, 0.5), (Tan, Atan, FRAC_PI_4, 1.0)];
    let hyperbolic = [(Sinh, Asinh, LN_2, 0.75), (Cosh, Acosh, LN_2, 1.25), (Tanh, Atanh, LN_2, 0.6)];
    let inverses = circular.into_iter().chain(hyperbolic).flat_map(|(f, inverse, x, y)| [(f, x, y), (inverse, y, x)]);
    for (op, x, expected) in exact.into_iter().chain(powers).chain(inverses) {
        for dtype in [F16, F32, F64] {
            let y = run(Core::Unary(op), &[Tensor::scalar(x).cast(dtype).unwrap()]).unwrap().to_f64s().unwrap()[0];
            assert!((y - expected).abs() < 1e-6 + 2.0 * dtype.epsilon(), "{op:?} in {dtype} gave {y}");
        }
    }
}

#[test]
fn integer_arithmetic() {
    let operands = [typed(I8, &[5], &[-128, -7, 100, -1, 3]), typed(I8, &[5], &[-1, 2, 0, -3, 8])];
    for (op, expected) in [
        (Binary::Add, [127, -5, 100, -4, 11]),
        (Binary::Sub, [-127, -9, 100, 2, -5]),
        (Binary::Mul, [-128, -14, 0, 3, 24]),
        (Binary::Div, [-128, -3, 0, 0, 0]),
        (Binary::Rem, [0, -1, 0, -1, 3]),
        (Binary::Pow, [0, 49, 1, -1, -95]),
        (Binary::Min, [-128, -7, 0, -3, 3]),
        (Binary::Max, [-1, 2, 100, -1, 8]),
        (Binary::And, [-128, 0, 0, -3, 0]),
        (Binary::Or, [-1, -5, 100, -1, 11]),
        (Binary::Xor, [127, -5, 100, 2, 11]),
        (Binary::Shl, [0, -28, 100, 0, 0]),
        (Binary::Shr, [-1, -2, 100, -1, 0]),
    ] {
        check(Core::Binary(op), &operands, &[5], &expected);
    }
    check(Core::Unary(Unary::Abs), &operands[..1], &[5], &[-128, 7, 100, 1, 3]);
    check(Core::Unary(Unary::Not), &[typed(U8, &[], &[1])], &[], &[254]);
    check(Core::Unary(Unary::Not), &[typed(Bool, &[2], &[0, 1])], &[2], &[1, 0]);
    check(Core::Binary(Binary::Shr), &[typed(U64, &[], &[-1]), typed(U64, &[], &[63])], &[], &[1]);
}

#[test]
fn narrow_operands_longer_than_a_block() {
    let x = counting(I32, &[200, 100]);
    let doubled: Vec<i64> = (0..20000).map(|value| 2 * value).collect();
    check(Core::Binary(Binary::Add), &[x.clone(), x], &[200, 100], &doubled);
}

#[test]
fn float_extremes_and_comparisons() {
    let operands = [floats(&[f32::NAN, 1.0, 0.0, -5.0]), floats(&[1.0, f32::NAN, -0.0, 3.0])];
    assert_eq!(run(Core::Binary(Binary::Min), &operands), Ok(floats(&[f32::NAN, f32::NAN, -0.0, -5.0])));
    assert_eq!(run(Core::Binary(Binary::Max), &operands), Ok(floats(&[f32::NAN, f32::NAN, 0.0, 3.0])));
    check(Core::Binary(Binary::Rem), &[floats(&[-5.0]), floats(&[3.0])], &[1], &[-2]);
    check(Core::Binary(Binary::Pow), &[floats(&[-2.0]), floats(&[3.0])], &[1], &[-8]);
    check(Core::Compare(Compare::Eq), &operands, &[4], &[0, 0, 1, 0]);
    check(Core::Compare(Compare::Lt), &operands, &[4], &[0, 0, 0, 1]);
    check(Core::Compare(Compare::Le), &operands, &[4], &[0, 0, 1, 1]);
    check(Core::Compare(Compare::Eq), &[strings(&["a", "b"]), strings(&["a", "c"])], &[2], &[1, 0]);
}

#[test]
fn bitcasts_and_indices() {
    check(Core::Bitcast { to: I32 }, &[floats(&[1.0])], &[1], &[0x3f80_0000]);
    check(Core::Bitcast { to: I4 }, &[typed(F4E2M1, &[], &[-6])], &[], &[-1]);
    check(Core::Index { size: 3i64.into() }, &[ints(&[3], &[-3, -1, 2])], &[3], &[0, 2, 2]);
    assert!(run(Core::Index { size: 3i64.into() }, &[ints(&[], &[3])]).is_err());
}

#[test]
fn movement_in_every_element_size() {
    for dtype in [U8, F16, F32, I64, DType::String] {
        let (x, nine) = (counting(dtype, &[2, 3]), typed(dtype, &[], &[9]));
        let on_x = |op, shape: &[usize], values: &[i64]| check(op, std::slice::from_ref(&x), shape, values);
        on_x(Core::Reshape { shape: dims(&[3, 2]) }, &[3, 2], &[0, 1, 2, 3, 4, 5]);
        on_x(Core::Transpose { perm: vec![1, 0] }, &[3, 2], &[0, 3, 1, 4, 2, 5]);
        on_x(Core::Slice { starts: dims(&[0, 2]), sizes: dims(&[2, 2]), steps: vec![1, -2] }, &[2, 2], &[2, 0, 5, 3]);
        on_x(Core::Slice { starts: dims(&[7, 0]), sizes: dims(&[0, 2]), steps: vec![1, 1] }, &[0, 2], &[]);
        let column = counting(dtype, &[2, 1]);
        check(Core::Concat { axis: 1 }, &[x.clone(), column.clone()], &[2, 4], &[0, 1, 2, 0, 3, 4, 5, 1]);
        let pad = Core::Pad { low: dims(&[0, 1]), high: dims(&[1, 0]), interior: vec![1, 0] };
        check(pad, &[column.clone(), nine], &[4, 2], &[9, 0, 9, 9, 9, 1, 9, 9]);
        check(Core::Broadcast { shape: dims(&[2, 2, 2]) }, &[column], &[2, 2, 2], &[0, 0, 1, 1, 0, 0, 1, 1]);
        check(Core::Gather { axis: 1 }, &[x.clone(), ints(&[1, 2], &[2, 0])], &[2, 1, 2], &[2, 0, 5, 3]);
        let scatter = [x.clone(), ints(&[2], &[0, 0]), x.clone()];
        check(Core::Scatter { combine: None }, &scatter, &[2, 3], &[3, 4, 5, 3, 4, 5]);
        let choice = [typed(Bool, &[2], &[0, 1]), typed(dtype, &[2], &[1, 2]), typed(dtype, &[2], &[3, 4])];
        check(Core::Select, &choice, &[2], &[3, 2]);
        assert!(run(Core::Gather { axis: 0 }, &[x, ints(&[], &[-1])]).is_err());
    }
}

#[test]
fn transposes_larger_than_a_tile() {
    let shape = [3, 37, 70];
    for perm in [[0, 2, 1], [2, 1, 0], [1, 2, 0], [1, 0, 2]] {
        let (sizes, strides) = (perm.map(|axis| shape[axis]), perm.map(|axis| [37 * 70, 70, 1][axis]));
        let expected: Vec<i64> = itertools::iproduct!(0..sizes[0], 0..sizes[1], 0..sizes[2])
            .map(|(i, j, k)| (i * strides[0] + j * strides[1] + k * strides[2]) as i64)
            .collect();
        check(Core::Transpose { perm: perm.into() }, &[counting(F32, &shape)], &sizes, &expected);
    }
}

#[test]
fn reductions() {
    for dtype in [U8, F32, I64] {
        let x = [counting(dtype, &[2, 3])];
        check(Core::Reduce { fold: Fold::Sum, axes: vec![0] }, &x, &[3], &[3, 5, 7]);
        check(Core::Reduce { fold: Fold::Prod, axes: vec![1] }, &x, &[2], &[0, 60]);
        check(Core::Reduce { fold: Fold::Max, axes: vec![0, 1] }, &x, &[], &[5]);
        check(Core::Scan { fold: Fold::Sum, axis: 1 }, &x, &[2, 3], &[0, 1, 3, 3, 7, 12]);
        check(Core::Scan { fold: Fold::Min, axis: 0 }, &x, &[2, 3], &[0, 1, 2, 0, 1, 2]);
        let scatter = [x[0].clone(), ints(&[2], &[1, 1]), x[0].clone()];
        check(Core::Scatter { combine: Some(Fold::Sum) }, &scatter, &[2, 3], &[0, 1, 2, 6, 9, 12]);
    }
    let of_nothing = |fold, dtype| run(Core::Reduce { fold, axes: vec![0] }, &[counting(dtype, &[0])]).unwrap();
    assert_eq!(of_nothing(Fold::Max, F32), Tensor::scalar(f32::NEG_INFINITY));
    assert_eq!(of_nothing(Fold::Max, I8), Tensor::scalar(i8::MIN));
    assert_eq!(of_nothing(Fold::Min, U64), Tensor::scalar(u64::MAX));
    assert_eq!(of_nothing(Fold::Min, Bool), typed(Bool, &[], &[1]));
    check(Core::Reduce { fold: Fold::Sum, axes: vec![0] }, &[typed(BF16, &[3], &[1 << 30, 1, -1 << 30])], &[], &[1]);
}

#[test]
fn pooling_ignores_padding() {
    let x = [typed(F32, &[1, 2, 3], &[-1, -2, -3, 4, 5, 6])];
    let pool = |fold, window| Core::Pool { fold, sizes: vec![2], window };
    check(pool(Fold::Max, window(&[2], &[1], &[1], &[0])), &x, &[1, 2, 2], &[-1, -2, 4, 6]);
    check(pool(Fold::Sum, window(&[1], &[2], &[0], &[1])), &x, &[1, 2, 2], &[-4, -2, 10, 5]);
    check(pool(Fold::Prod, window(&[1], &[1], &[-1], &[0])), &x, &[1, 2, 1], &[6, 30]);
}

#[test]
fn contractions() {
    for dtype in [I32, F16, F32, F64] {
        let dot = |batch: &[usize], a, b| {
            Core::Dot(Dot { batch_a: batch.into(), batch_b: batch.into(), sum_a: vec![a], sum_b: vec![b] })
        };
        let x = counting(dtype, &[2, 3]);
        check(dot(&[], 1, 0), &[x.clone(), counting(dtype, &[3, 2])], &[2, 2], &[10, 13, 28, 40]);
        check(dot(&[1], 0, 0), &[x.clone(), x], &[3], &[9, 17, 29]);
        check(dot(&[], 1, 0), &[counting(dtype, &[2, 0]), counting(dtype, &[0])], &[2], &[0, 0]);

        let conv = Core::Conv { groups: 1, window: window(&[2, 1], &[1, 2], &[1, 0], &[0, 0]) };
        let filter = typed(dtype, &[1, 1, 2, 2], &[1, 2, 3, 4]);
        check(conv, &[counting(dtype, &[1, 1, 3, 3]), filter], &[1, 1, 2, 1], &[8, 63]);
        let grouped = Core::Conv { groups: 2, window: window(&[1], &[1], &[0], &[0]) };
        let filters = typed(dtype, &[2, 2, 1], &[1, 2, 3, 4]);
        check(grouped, &[counting(dtype, &[2, 4, 1]), filters], &[2, 2, 1], &[2, 18, 14, 46]);
    }
}

#[test]
fn convolution_over_several_blocks() {
    let conv = Core::Conv { groups: 1, window: window(&[1], &[1], &[0], &[0]) };
    let filters = typed(F32, &[2, 1, 512], &[[1; 512], [-1; 512]].concat());
    let sums = (0..1489).map(|start| 512 * start + 511 * 256);
    let expected: Vec<i64> = sums.clone().chain(sums.map(|sum| -sum)).collect();
    check(conv, &[counting(F32, &[1, 1, 2000]), filters], &[1, 2, 1489], &expected);
}

#[test]
fn sorting_is_stable_with_nan_greatest() {
    let x = [floats(&[1.0, f32::NAN, 0.0, -0.0, 1.0])];
    check(Core::Argsort { axis: 0, descending: false }, &x, &[5], &[2, 3, 0, 4, 1]);
    check(Core::Argsort { axis: 0, descending: true }, &x, &[5], &[1, 0, 4, 2, 3]);
    check(Core::Argsort { axis: 0, descending: false }, &[ints(&[2, 2], &[1, 5, 2, 4])], &[2, 2], &[0, 1, 1, 0]);
}

#[test]
fn random_values_have_their_distribution() {
    let draw = |dtype, normal, seed| {
        run(Core::Random { shape: dims(&[20000]), dtype, normal, seed }, &[]).unwrap().to_f64s().unwrap()
    };
    let moment = |values: &[f64], power| values.iter().map(|x| x.powi(power)).sum::<f64>() / 20000.0;
    let (uniform, normal) = (draw(BF16, false, Some(1)), draw(F32, true, Some(2)));
    assert!(uniform.iter().all(|x| (0.0..1.0).contains(x)) && (moment(&uniform, 1) - 0.5).abs() < 0.02);
    assert!(moment(&normal, 1).abs() < 0.05 && (moment(&normal, 2) - 1.0).abs() < 0.05);
    assert_eq!(normal, draw(F32, true, Some(2)));
    assert_ne!(draw(F32, true, None), draw(F32, true, None));
}

#[test]
fn refuses_huge_results() {
    let error = run(Core::Broadcast { shape: dims(&[1 << 20, 1 << 20]) }, &[floats(&[1.0])]).unwrap_err();
    assert!(error.to_string().contains("more than 16 GiB"), "{error}");
}
