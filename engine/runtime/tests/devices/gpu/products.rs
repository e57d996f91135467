//! Products and convolutions on each engine, at the edges of their tiles.

use rulec_codegen::gpu::Architecture::{self, Sm75, Sm80, Sm86, Sm90};
use rulec_codegen::gpu::Precision::{self, Split, Tf32, Whole};
use rulec_ir::DType::{self, BF16, F16, F32, F64, I8, I16, U8};
use rulec_ir::{Binary, Core, Dot, Tensor, Window};

use super::{EXACT, OnGpu};
use crate::case::{Case, assert_close, bind, dims, evaluate};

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

/// A way to reach each engine.
const ENGINES: [(DType, Architecture, Precision); 6] = [
    (F32, Sm90, Split),
    (F32, Sm86, Split),
    (F32, Sm80, Tf32),
    (F16, Sm90, Whole),
    (F16, Sm75, Whole),
    (BF16, Sm80, Whole),
];

/// Tall ones reach each tile with little work, and the deep ones are split among blocks.
const SIZES: [[i64; 3]; 7] =
    [[1, 70, 41], [1, 3, 9000], [37, 70, 41], [17, 5, 3000], [2_900, 67, 19], [6_500, 67, 19], [17_000, 67, 19]];

#[test]
fn each_engine_and_tile() {
    let edges = [[0, 3, 3], [5, 0, 3], [5, 3, 0], [1, 3, 0], [1, 1, 1], [2, 33, 300], [32, 64, 16], [33, 65, 17]];
    for (variant, (dtype, architecture, precision)) in (0..).zip(ENGINES) {
        let transposed = variant % 2 == 1;
        let mut case = product(dtype, "M K", if transposed { "N K" } else { "K N" }, transposed);
        let program = OnGpu::with(&case.graph, architecture, precision, variant);
        program.check(&mut case, &edges, EXACT, &format!("engine {variant}"));
        let launches = SIZES.map(|sizes| program.check_launches(&mut case, sizes, EXACT));
        assert!(launches.iter().all(|launches| launches.len() == 1));
        let mut kernels = Vec::from_iter(launches.iter().map(|launches| &launches[0].label));
        kernels.dedup();
        assert!(kernels.len() >= 4 && kernels[0].contains("thin"), "{kernels:?}");
        assert!(launches[1][0].blocks > Some(8) && launches[3][0].blocks > Some(4), "{launches:?}");
    }
}

#[test]
fn tiles_that_would_leave_multiprocessors_idle_are_split() {
    let mut case = product(F32, "2600 512", "512 36", false);
    let launches = OnGpu::with(&case.graph, Sm90, Split, 2).check_launches(&mut case, [0; 3], EXACT);
    assert!(launches[0].label.contains("32x64") && launches[0].blocks >= Some(128), "{launches:?}");
}

#[test]
fn operands_are_read_in_vectors() {
    let kinds = ENGINES.into_iter().chain([(F64, Sm80, Split), (I16, Sm90, Split), (F32, Sm75, Split)]);
    for (variant, (dtype, architecture, precision)) in (0..).zip(kinds) {
        for (transposed, right) in [(false, "136 72"), (true, "72 136")] {
            let mut case = product(dtype, "M 136", right, transposed);
            let tall = if dtype == F16 && architecture == Sm90 { 17_000 } else { 2 };
            let program = OnGpu::with(&case.graph, architecture, precision, variant);
            program.check(&mut case, &[[1; 3], [35; 3], [tall; 3]], EXACT, &format!("{dtype} on {architecture:?}"));
        }
    }
}

/// `x` times 1, in a product that is deep enough for tensor cores.
fn times_one(x: &[f32], precision: Precision) -> Vec<f32> {
    let rows = x.iter().flat_map(|&x| [x].into_iter().chain([0.0; 31])).collect();
    let case = product(F32, "M 32", "32 2", false);
    let inputs =
        [Tensor::new(vec![x.len(), 32], rows), Tensor::new(vec![32, 2], vec![1f32; 64]), Tensor::vector(vec![0f32; 2])];
    let got = OnGpu::with(&case.graph, Sm90, precision, 0).run(&inputs, &bind(&[x.len() as i64])).unwrap();
    got[0].to_f64s().unwrap().into_iter().step_by(2).map(|value| value as f32).collect()
}

#[test]
fn each_precision_keeps_its_bits_and_the_values_that_are_not_finite() {
    let bits = |count: u32| f32::from_bits(0x3f80_0000 | (0x7f_ffff >> (24 - count) << (24 - count)));
    assert_eq!(times_one(&[bits(24), f32::MAX], Whole), [bits(24), f32::MAX]);
    assert_eq!(times_one(&[1.0007, bits(11)], Tf32), [1.0 + 1.0 / 1024.0, bits(11)]);
    let got = times_one(&[bits(24), bits(22), f32::INFINITY, f32::NEG_INFINITY, f32::MIN, f32::NAN], Split);
    assert_eq!(got[..4], [bits(22), bits(22), f32::INFINITY, f32::NEG_INFINITY]);
    assert!(got[4].is_finite() && got[4] < 0.999_999 * f32::MIN && got[5].is_nan(), "{got:?}");
}

/// Positive terms are the worst case, as the errors of tensor cores all go towards 0.
#[test]
fn a_split_product_stays_accurate_however_deep() {
    let (case, mut rng) = (product(F32, "M K", "K N", false), fastrand::Rng::with_seed(0));
    let (program, bindings) = (OnGpu::with(&case.graph, Sm90, Split, 0), bind(&[16, 32, 4096]));
    let inputs = [vec![16, 4096], vec![4096, 32], vec![32]]
        .map(|shape| Tensor::new(shape.clone(), (0..shape.iter().product()).map(|_| rng.f32()).collect()));
    let wide = inputs.each_ref().map(|input| input.cast(F64).unwrap());
    let wanted = evaluate(&product(F64, "M K", "K N", false).graph, &wide, &bindings);
    let got = program.run(&inputs, &bindings).unwrap()[0].cast(F64).unwrap();
    assert_close(&got, &wanted[0], (1e-6, 0.0), "a deep product");
}

#[test]
fn quantised_and_rearranged_weights() {
    let mut case = Case::new(3);
    for (left, right) in [(U8, I8), (I16, I16)] {
        let (a, b) = (case.input(left, &dims("M 24")), case.weights(right, &[24, 21]));
        let product = case.narrow_matmul(a, b, false);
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
    for program in OnGpu::each(&case.with_forms()) {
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
        if filters[1] == 1 {
            case.compile_as(y, "core.depthwise", [x, w]);
        }
        case.output(y);
    }
    for program in OnGpu::each(&case.with_forms()) {
        program.check(&mut case, &[[1, 1, 0], [7, 7, 0], [3, 40, 0], [0, 5, 0]], EXACT, "convolutions");
    }
}

/// `[M, 8, 32]` times `[64, 8, 32]` codes from `least` to `least + 15`, with a scale for each block of 32.
fn four_bit_product(dtype: DType, least: i64) -> Case {
    let mut case = Case::new(6);
    let codes = (0..64 * 256).map(|_| least + case.rng.i64(0..16)).collect();
    let codes = case.graph.add_constant(Tensor::new(vec![64, 8, 32], codes).cast(dtype).unwrap());
    let (a, scales) = (case.input(F32, &dims("M 8 32")), case.weights(F32, &[64, 8, 1]));
    let levels = case.op(Core::Cast { to: F32 }, &[codes]);
    let weights = case.binary(Binary::Mul, levels, scales);
    let dot = Dot { batch_a: vec![], batch_b: vec![], sum_a: vec![1, 2], sum_b: vec![1, 2] };
    let y = case.op(Core::Dot(dot), &[a, weights]);
    case.output(y);
    case
}

#[test]
fn weights_of_four_bits_are_read_once_and_packed() {
    let traffic = [(U8, 0), (I8, -8), (U8, 1)].map(|(dtype, least)| {
        let mut case = four_bit_product(dtype, least);
        let program = OnGpu::new(&case.graph, 3);
        [1, 4].map(|rows| program.check_launches(&mut case, [rows; 3], EXACT)[0].traffic.map(|traffic| traffic.bytes))
    });
    assert_eq!(traffic[0], traffic[1]);
    for (packed, whole) in traffic[0].into_iter().flatten().zip(traffic[2].into_iter().flatten()) {
        assert_eq!(whole - packed, 64 * 256 / 2);
    }
}
