//! Jobs that are too long for one block, and stages that are too small for a launch of their own.

use rulec_ir::DType::{self, F16, F32, F64, I8, I32, I64};
use rulec_ir::{Binary, Core, Fold, Tensor};

use super::{EXACT, OnGpu};
use crate::case::{Case, bind, dims};
use crate::elementwise::corners;

pub fn of_one_op(dtype: DType, shape: &str, op: Core) -> Case {
    let mut case = Case::new(0);
    let x = case.input(dtype, &dims(shape));
    let y = case.op(op, &[x]);
    case.output(y);
    case
}

#[test]
fn reductions_scans_and_sorts_along_either_axis() {
    for (variant, (dtype, shape)) in (0..).zip([(F32, "M 4100"), (I8, "M N"), (F64, "N 36"), (I32, "N M")]) {
        let mut case = Case::new(5);
        let x = case.input(dtype, &dims(shape));
        let reductions = [vec![0], vec![1], vec![0, 1]].map(|axes| Core::Reduce { fold: Fold::Sum, axes });
        let scans = [(0, Fold::Sum), (1, Fold::Sum), (1, Fold::Max)].map(|(axis, fold)| Core::Scan { fold, axis });
        let sorts = [0, 1].map(|axis| Core::Argsort { axis, descending: dtype == I8 });
        for op in reductions.into_iter().chain(scans).chain(sorts) {
            let y = case.op(op, &[x]);
            case.output(y);
        }
        OnGpu::new(&case.graph, variant).check(&mut case, &[[2, 1100, 0], [0, 1, 0], [3, 0, 0]], EXACT, shape);
    }
}

#[test]
fn sorts_put_corner_cases_in_order() {
    for (variant, dtype) in (0..).zip([F32, F64, F16, I64, I8]) {
        let (x, case) = (corners(dtype), of_one_op(dtype, "M", Core::Argsort { axis: 0, descending: variant == 1 }));
        let bindings = bind(&[x.len() as i64]);
        OnGpu::new(&case.graph, variant).compare(&case.graph, &[x], &bindings, EXACT, "corners");
    }
}

#[test]
fn a_single_long_line_keeps_many_blocks_busy() {
    let lines = [
        (Core::Reduce { fold: Fold::Sum, axes: vec![0] }, 300_000),
        (Core::Scan { fold: Fold::Sum, axis: 0 }, 300_000),
        (Core::Argsort { axis: 0, descending: false }, 17_000),
    ];
    for (variant, (op, length)) in (2..).zip(lines) {
        let (wanted, mut case) = (length as u32 / 2_300, of_one_op(F32, "M", op));
        let launches = OnGpu::new(&case.graph, variant).check_launches(&mut case, [length; 3], EXACT);
        assert!(launches.iter().all(|launch| launch.blocks >= Some(wanted)), "{launches:?}");
    }
}

#[test]
fn scatters_keep_the_order_of_each_row() {
    for (variant, (dtype, combine)) in (0..).zip([(F32, None), (F32, Some(Fold::Sum)), (I32, Some(Fold::Max))]) {
        let mut case = Case::new(7);
        let [x, rows, updates] =
            [(dtype, "M K"), (I64, "N"), (dtype, "N K")].map(|(dtype, shape)| case.input(dtype, &dims(shape)));
        let y = case.op(Core::Scatter { combine }, &[x, rows, updates]);
        case.output(y);
        let program = OnGpu::new(&case.graph, variant);
        // Few updates, short runs, and runs of several chunks.
        for [count, updates, columns] in [[4, 9, 3], [900, 1500, 1], [3, 2500, 2], [1, 512, 1], [5, 0, 2]] {
            let bindings = bind(&[count, updates, columns]);
            let mut inputs = case.inputs(&bindings);
            inputs[1] = Tensor::vector((0..updates).map(|_| case.rng.i64(0..count)).collect());
            program.compare(&case.graph, &inputs, &bindings, EXACT, "a scatter");
            let sorts = program.profile(&inputs, &bindings).1.iter().any(|launch| launch.label.contains("sorted"));
            assert!(sorts || updates < 10);
        }
    }
}

#[test]
fn transpositions_read_and_write_whole_sectors() {
    for dtype in [F32, F16] {
        let mut case = of_one_op(dtype, "3 96 208", Core::Transpose { perm: vec![0, 2, 1] });
        let launches = OnGpu::new(&case.graph, 3).check_launches(&mut case, [0; 3], EXACT);
        assert!(launches[0].traffic.is_none_or(|traffic| traffic.coalesced_bytes == traffic.bytes), "{launches:?}");
    }
    let mut case = of_one_op(F32, "4096", Core::Slice { starts: dims("0"), sizes: dims("256"), steps: vec![16] });
    let traffic = OnGpu::new(&case.graph, 3).check_launches(&mut case, [0; 3], EXACT)[0].traffic;
    assert!(traffic.is_none_or(|traffic| (traffic.bytes, traffic.coalesced_bytes) == (2048, 1024)), "{traffic:?}");
}

/// The start of a dynamic quantisation: both extremes, a scale that several use, and a map with it.
pub fn rescaling() -> Case {
    let mut case = Case::new(8);
    let x = case.input(F32, &dims("M 96"));
    let [least, most] = [Fold::Min, Fold::Max].map(|fold| case.op(Core::Reduce { fold, axes: vec![0, 1] }, &[x]));
    let span = case.binary(Binary::Sub, most, least);
    let shift = case.binary(Binary::Mul, least, span);
    let scaled = case.binary(Binary::Mul, x, span);
    let y = case.binary(Binary::Add, scaled, shift);
    [span, shift, y].into_iter().for_each(|value| case.output(value));
    case
}

#[test]
fn small_stages_share_a_launch() {
    let mut case = rescaling();
    for program in OnGpu::each(&case.graph) {
        program.check(&mut case, &[[0; 3], [1; 3], [900; 3], [900; 3], [900; 3]], EXACT, "a rescaling");
        assert_eq!(program.0.launches(), 2);
    }
}
