//! Stages whose vectors do not lie along their target's memory, long sorts and sums, and kernels that are shared.

use rulec_codegen::{Cpu, Emit};
use rulec_ir::DType::{self, Bool, F16, F32, F64, I8, I32, U8, U32};
use rulec_ir::{Binary, Core, Dot, Fold, Tensor, Value, Window};

use crate::case::{Case, POOL, Program, assert_close, bind, dims, evaluate, targets};
use crate::edges::check_fenced;
use crate::elementwise::corners;

fn transposed(case: &mut Case, dtype: DType, shape: &str, perm: &[usize]) -> Value {
    let x = case.input(dtype, &dims(shape));
    case.op(Core::Transpose { perm: perm.to_vec() }, &[x])
}

#[test]
fn transposes_go_in_squares_or_interleaved() {
    for dtype in [U8, F16, F32, F64] {
        let mut case = Case::new(1);
        for shape in ["1 67 N", "2 N 70", "1 80 64", "9 2 N", "7 3 N", "1 4 333", "7 N 3", "1 333 4", "1 9 500"] {
            let turned = transposed(&mut case, dtype, shape, &[0, 2, 1]);
            case.output(turned);
        }
        check_fenced(&mut case, &format!("transposes of {dtype}"));
    }
}

#[test]
fn products_write_through_a_transpose() {
    for target in targets() {
        let mut case = Case::new(2);
        for (rows, depth, columns) in [("M N", 5, 70), ("M 49", 600, 33), ("2 300", 3, 16)] {
            let a = case.input(F32, &dims(&format!("{rows} {depth}")));
            let (weights, bias) = (case.weights(F32, &[depth, columns]), case.weights(F32, &[columns]));
            let product = case.matmul(a, weights);
            let biased = case.binary(Binary::Add, product, bias);
            let turned = case.op(Core::Transpose { perm: vec![0, 2, 1] }, &[biased]);
            case.output(turned);
        }
        let program = case.check(&target, &[[0, 4, 0], [1, 1, 0], [3, 19, 0], [7, 45, 0]], "turned products");
        assert_eq!(program.0.launches(), 3);
    }
}

#[test]
fn a_matrix_times_a_vector() {
    for target in targets() {
        let mut case = Case::new(3);
        for (left, right) in [("M 70", "1 70"), ("1 2100", "N 2100")] {
            let [a, b] = [left, right].map(|shape| case.input(F32, &dims(shape)));
            let dot = Dot { batch_a: vec![], batch_b: vec![], sum_a: vec![1], sum_b: vec![1] };
            let product = case.op(Core::Dot(dot), &[a, b]);
            case.output(product);
        }
        case.check(&target, &[[0; 3], [1; 3], [19; 3]], "one vector");
    }
}

#[test]
fn windows_are_summed_side_by_side() {
    let mut case = Case::new(4);
    for (shape, stride, fold) in [("1 5 N 19", 1, Fold::Sum), ("2 3 75 32", 2, Fold::Max), ("1 4 10 N", 1, Fold::Min)] {
        let image = transposed(&mut case, F32, shape, &[0, 3, 1, 2]);
        let window = Window { strides: vec![stride; 2], dilations: vec![1; 2], low: dims("1 1"), high: dims("1 1") };
        let pooled = case.op(Core::Pool { fold, sizes: vec![3, 3], window }, &[image]);
        let channels_last = case.op(Core::Transpose { perm: vec![0, 2, 3, 1] }, &[pooled]);
        case.output(channels_last);
    }
    check_fenced(&mut case, "pools");
}

#[test]
fn long_sums_and_wide_scans() {
    for target in targets() {
        let mut case = Case::new(5);
        let [x, y] = ["M N", "N M"].map(|shape| case.input(F32, &dims(shape)));
        for (operand, axis) in [(x, 1), (y, 0), (x, 0)] {
            for op in [Core::Reduce { fold: Fold::Sum, axes: vec![axis] }, Core::Scan { fold: Fold::Sum, axis }] {
                let result = case.op(op, &[operand]);
                case.output(result);
            }
        }
        case.check(&target, &[[3, 0, 0], [1, 2048, 0], [5, 4133, 0]], "sums");
    }
}

#[test]
fn extremes_heed_nan_and_the_sign_of_zero() {
    let rows = [[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0], [f32::NAN, 1.0], [-1.0, f32::NAN], [-1.0, 2.0]];
    let inputs = [Tensor::new(vec![rows.len(), 2], rows.concat())];
    let nan = f64::NAN;
    for (fold, wanted) in
        [(Fold::Max, [0.0, 0.0, -0.0, nan, nan, 2.0]), (Fold::Min, [-0.0, -0.0, -0.0, nan, nan, -1.0])]
    {
        let mut case = Case::new(6);
        let x = case.input(F32, &dims("6 2"));
        let extreme = case.op(Core::Reduce { fold, axes: vec![1] }, &[x]);
        case.output(extreme);
        for target in targets() {
            let got = Program::on(&case.graph, &target).unwrap().run(&POOL, &inputs, &bind(&[]), None).unwrap();
            assert_eq!(format!("{:?}", got[0].to_f64s().unwrap()), format!("{wanted:?}"));
        }
    }
}

#[test]
fn long_lines_are_sorted_by_digits() {
    for dtype in [Bool, I8, U8, I32, U32, F16, F32] {
        let mut case = Case::new(7);
        let x = case.input(dtype, &dims("M N"));
        for (axis, descending) in [(1, false), (1, true), (0, true)] {
            let order = case.op(Core::Argsort { axis, descending }, &[x]);
            case.output(order);
        }
        let program = case.check(&Cpu::host().unwrap(), &[[2, 64, 0], [2, 65, 0], [300, 2, 0]], "sorts");
        let line = corners(dtype);
        let thrice = Tensor::from_bytes(dtype, vec![1, 3 * line.len()], line.bytes().repeat(3).into()).unwrap();
        let (bindings, inputs) = (bind(&[1, thrice.len() as i64]), [thrice]);
        let got = program.run(&POOL, &inputs, &bindings, None).unwrap();
        for (got, wanted) in got.iter().zip(evaluate(&case.graph, &inputs, &bindings)) {
            assert_close(got, &wanted, (0.0, 0.0), &format!("corners of {dtype}"));
        }
    }
}

#[test]
fn layers_that_differ_only_in_sizes_share_their_code() {
    let target = Cpu::host().unwrap();
    let functions = |depths: &[usize]| {
        let mut case = Case::new(8);
        for &depth in depths {
            let (x, weights) = (case.input(F32, &dims(&format!("M {depth}"))), case.weights(F32, &[depth, 64]));
            let product = case.matmul(x, weights);
            let doubled = case.binary(Binary::Add, x, x);
            [product, doubled].into_iter().for_each(|value| case.output(value));
        }
        case.check(&target, &[[1; 3], [3; 3], [29; 3]], "relatives");
        let text = rulec_codegen::compile(&case.graph, &target)
            .unwrap()
            .with_families()
            .kernels
            .emit(&target, Emit::Llvm)
            .unwrap();
        String::from_utf8(text).unwrap().matches("\ndefine ").count()
    };
    assert_eq!(functions(&[80, 112, 144, 208]), functions(&[80]));
}
