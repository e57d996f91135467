//! Products and convolutions at the edges of their tiles, strips and blocks.

use rulec_ir::DType::{BF16, F16, F32, F64, I8, I16, U8};
use rulec_ir::{Binary, Core, Window};

use crate::case::{Case, dims, targets};

#[test]
fn every_tail_of_a_tile() {
    let tails = (0..70).map(|n| [n % 19, n, n % 23]);
    let sizes: Vec<[i64; 3]> = tails.chain([[257, 5, 3], [530, 33, 2], [9, 35, 513], [259, 3, 1030]]).collect();
    for target in targets() {
        let mut case = Case::new(1);
        let [a, b, transposed] = ["M K", "K N", "N K"].map(|shape| case.input(F32, &dims(shape)));
        let transposed = case.op(Core::Transpose { perm: vec![1, 0] }, &[transposed]);
        for right in [b, transposed] {
            let product = case.matmul(a, right);
            case.output(product);
        }
        case.check(&target, &sizes, "symbolic products");
    }
}

#[test]
fn packed_weights_with_epilogues() {
    for target in targets() {
        let mut case = Case::new(2);
        for (rows, depth, columns) in [("M", 7, 1), ("M", 600, 48), ("13", 33, 64), ("300", 530, 50), ("M", 0, 5)] {
            let a = case.input(F32, &dims(&format!("{rows} {depth}")));
            let (weights, bias) = (case.weights(F32, &[depth, columns]), case.weights(F32, &[columns]));
            let product = case.matmul(a, weights);
            let biased = case.binary(Binary::Add, product, bias);
            let rectified = case.with_scalar(Binary::Max, biased, 0.0);
            case.output(rectified);
        }
        let program = case.check(&target, &[[0; 3], [1; 3], [11; 3], [260; 3]], "packed weights");
        assert_eq!(program.0.launches(), 5);
    }
}

#[test]
fn other_dtypes() {
    for target in targets() {
        let mut case = Case::new(3);
        for dtype in [I8, F16, F64] {
            let (a, b) = (case.input(dtype, &dims("M 9")), case.weights(dtype, &[9, 21]));
            let product = case.matmul(a, b);
            case.output(product);
        }
        let words =
            [(U8, I8, 24, false), (U8, I8, 24, true), (U8, I8, 10, true), (I16, I16, 10, false), (U8, I8, 9, false)];
        for (left, right, depth, small) in words {
            let (a, b) = (case.input(left, &dims(&format!("M {depth}"))), case.weights(right, &[depth, 21]));
            let product = case.narrow_matmul(a, b, small);
            case.output(product);
        }
        case.check(&target, &[[1; 3], [15; 3]], "dtypes");
    }
}

#[test]
fn products_of_bf16() {
    for target in targets() {
        let mut case = Case::new(5);
        for depth in [1040, 9] {
            let (a, b) = (case.input(BF16, &dims(&format!("M {depth}"))), case.weights(BF16, &[depth, 21]));
            let [left, right] = [a, b].map(|narrow| case.op(Core::Cast { to: F32 }, &[narrow]));
            let product = case.matmul(left, right);
            case.compile_as(product, "core.bf16_dot", [a, b]);
            case.output(product);
        }
        case.check(&target, &[[1; 3], [15; 3]], "bf16");
    }
}

#[test]
fn convolutions() {
    // The image, the filters, the groups, and the stride, dilation and padding of every axis.
    let layers: [(&str, &[usize], usize, [usize; 3]); 8] = [
        ("2 70 M N", &[9, 70, 3, 3], 1, [1, 1, 1]),
        ("M 3 9 11", &[5, 3, 3, 3], 1, [1, 1, 1]),
        ("1 3 M N", &[4, 3, 7, 7], 1, [2, 1, 3]),
        ("M 530 5 5", &[10, 530, 1, 1], 1, [1, 1, 0]),
        ("M 4 21 37", &[10, 4, 1, 1], 1, [2, 1, 0]),
        ("M 6 N", &[4, 3, 3], 2, [1, 2, 2]),
        ("1 4 M N", &[4, 1, 3, 3], 4, [2, 1, 1]),
        ("1 2 3 M N", &[3, 2, 2, 1, 3], 1, [1, 1, 1]),
    ];
    for target in targets() {
        let mut case = Case::new(4);
        for (image, filters, groups, [stride, dilation, padding]) in layers {
            let (x, w, rank) = (case.input(F32, &dims(image)), case.weights(F32, filters), filters.len() - 2);
            let (low, high) = (vec![padding.into(); rank], vec![padding.into(); rank]);
            let window = Window { strides: vec![stride; rank], dilations: vec![dilation; rank], low, high };
            let y = case.op(Core::Conv { groups, window }, &[x, w]);
            if filters[1] == 1 {
                case.compile_as(y, "core.depthwise", [x, w]);
            }
            let bias = case.weights(F32, &[vec![filters[0]], vec![1; rank]].concat());
            let y = case.binary(Binary::Add, y, bias);
            case.output(y);
        }
        case.check(&target, &[[1, 1, 0], [7, 7, 0], [3, 40, 0], [0, 5, 0]], "convolutions");
    }
}
