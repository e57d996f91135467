//! Launches of a million elements have 128 blocks and coalesce, and schedules follow the typical sizes.

use rulec_ir::DType::{F32, I8, U8};
use rulec_ir::{Binary, Core, Fold};

use super::attention::attention;
use super::long::of_one_op;
use super::products::product;
use super::{EXACT, OnGpu};
use crate::case::{Case, bind, dims};

/// Runs `program`, and wants the results of `body`.
fn assert_busy(program: &Case, body: &mut Case, sizes: [i64; 3], tolerance: (f64, f64)) {
    let launches = OnGpu::new(&program.with_forms(), 3).check_launches(body, sizes, tolerance);
    let large = Vec::from_iter(launches.iter().filter(|launch| launch.elements > Some(1_000_000)));
    assert!(!large.is_empty() && large.iter().all(|launch| launch.blocks >= Some(128)), "{launches:?}");
    for traffic in large.iter().filter_map(|launch| launch.traffic) {
        assert!(10 * traffic.coalesced_bytes >= 9 * traffic.bytes, "{launches:?}");
    }
}

fn assert_exact_and_busy(case: impl Fn() -> Case, sizes: [i64; 3]) {
    assert_busy(&case(), &mut case(), sizes, EXACT);
}

/// As in a depthwise convolution whose image has its channels innermost, and whose filters have them outermost.
#[test]
fn weighted_sums_over_windows() {
    for (taps, pixels) in [(5, 320), (7, 170)] {
        let sums = || {
            let mut case = Case::new(4);
            let image = case.input(F32, &dims(&format!("M {taps} 8 128")));
            let (starts, sizes) = (dims("0 0 0 0"), dims(&format!("M {taps} {taps} 128")));
            let windows = case.op(Core::Slice { starts, sizes, steps: vec![1; 4] }, &[image]);
            let filters = case.weights(F32, &[128, taps, taps]);
            let filters = case.op(Core::Transpose { perm: vec![1, 2, 0] }, &[filters]);
            let terms = case.binary(Binary::Mul, windows, filters);
            let y = case.op(Core::Reduce { fold: Fold::Sum, axes: vec![1, 2] }, &[terms]);
            case.output(y);
            case
        };
        assert_exact_and_busy(sums, [pixels; 3]);
    }
}

#[test]
fn reductions_of_rows_and_of_columns() {
    for (shape, axis, rows) in [("M 96", 0, 10_800), ("M 2048", 1, 500), ("M 8", 1, 120_000)] {
        assert_exact_and_busy(|| of_one_op(F32, shape, Core::Reduce { fold: Fold::Sum, axes: vec![axis] }), [rows; 3]);
    }
}

#[test]
fn products_of_few_rows() {
    for rows in [1, 2] {
        assert_exact_and_busy(|| product(F32, "M 448", "448 2304", false), [rows; 3]);
    }
    let of_bytes = || {
        let mut case = Case::new(3);
        let (a, b) = (case.input(U8, &dims("M 1024")), case.weights(I8, &[1024, 1024]));
        let product = case.narrow_matmul(a, b, false);
        case.output(product);
        case
    };
    assert_exact_and_busy(of_bytes, [2; 3]);
}

#[test]
fn a_cache_of_a_million_elements() {
    for (head, keys) in [(64, 4_200), (128, 2_100)] {
        assert_busy(&attention(F32, head, true), &mut attention(F32, head, false), [1, keys, 0], (0.0, 1e-5));
    }
}

/// A short row has a warp, and a long one a block. Either is right at all sizes.
#[test]
fn teams_suit_the_typical_sizes() {
    let blocks = [None, Some(16), Some(4096)].map(|length| {
        let mut case = of_one_op(F32, "N M", Core::Reduce { fold: Fold::Sum, axes: vec![1] });
        case.graph.typical = bind(length.as_slice());
        let program = OnGpu::new(&case.graph, 3);
        program.check(&mut case, &[[5_000, 3, 0], [0, 2, 0]], EXACT, "a sum");
        program.check_launches(&mut case, [3, 64, 0], EXACT)[0].blocks
    });
    assert_eq!(blocks, [Some(8), Some(2), Some(64)]);
}
