//! Each elementwise op on the corner cases of each dtype, and the accuracy of the polynomials.

use rulec_codegen::Cpu;
use rulec_ir::DType::{self, BF16, F16, F32, F64};
use rulec_ir::{Binary, Compare, Core, Tensor, Unary};

use crate::case::{Case, DTYPES, POOL, Program, assert_close, bind, dims, evaluate, targets};

pub fn corners(dtype: DType) -> Tensor {
    let ints = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 32767, 32768, 1 << 31, (1 << 31) - 1, i64::MAX];
    let small = [0.0, 1e-320, 1e-40, 2.9802322387695312e-8, 3e-8, 1e-5, 0.5, 1.0, 1.0004882812500002, 1.5, 2.5, 3.0];
    let floats =
        [&small[..], &[127.5, 256.0, 65519.0, 65520.0, 3e9, 1e19, 3.4e38, 1e300, f64::INFINITY, f64::NAN]].concat();
    let tensor = match dtype.is_float() {
        true => Tensor::vector(floats.iter().flat_map(|&value| [value, -value]).collect()),
        false => Tensor::vector(ints.iter().flat_map(|&value| [value, !value]).collect()),
    };
    tensor.cast(dtype).unwrap()
}

/// Applies each op that `dtype` allows to each value of `x`, or each pair of them.
fn check(x: &Tensor, ops: impl IntoIterator<Item = Core>, target: &Cpu, tolerance: (f64, f64)) {
    let mut case = Case::new(0);
    let line = case.input(x.dtype(), &dims("M"));
    let mut square = None;
    for op in ops {
        let operands = match op {
            Core::Binary(_) | Core::Compare(_) => Vec::from(*square.get_or_insert_with(|| {
                let rows = case.op(Core::Broadcast { shape: dims("M M") }, &[line]);
                [rows, case.op(Core::Transpose { perm: vec![1, 0] }, &[rows])]
            })),
            _ => vec![line],
        };
        if let Ok(value) = case.graph.add_core(op, &operands) {
            case.output(value);
        }
    }
    let (inputs, bindings) = ([x.clone()], bind(&[x.len() as i64]));
    let got = Program::on(&case.graph, target).unwrap().run(&POOL, &inputs, &bindings, None).unwrap();
    for ((got, wanted), output) in got.iter().zip(evaluate(&case.graph, &inputs, &bindings)).zip(&case.graph.outputs) {
        let context = format!("{} from {} to {}", case.graph[output.value.node].op, x.dtype(), got.dtype());
        assert_close(got, &wanted, tolerance, &context);
    }
}

#[test]
fn exact_ops_on_corner_cases() {
    use Unary::*;
    for (dtype, target) in DTYPES.into_iter().zip(targets().iter().cycle()) {
        let unary = [Neg, Abs, Not, Floor, Ceil, Round, Sqrt].map(Core::Unary);
        let binary =
            Binary::ALL.iter().filter(|&&op| op != Binary::Pow || !dtype.is_float()).map(|&op| Core::Binary(op));
        let others = Compare::ALL.iter().map(|&op| Core::Compare(op)).chain(DTYPES.map(|to| Core::Cast { to }));
        check(&corners(dtype), binary.chain(unary).chain(others), target, (0.0, 0.0));
    }
}

#[test]
fn transcendental_ops_on_corner_cases() {
    for target in targets() {
        for (dtype, least) in [(F16, 6e-8), (F32, 3e-45), (F64, 1e-300)] {
            let ops = Unary::ALL.iter().map(|&op| Core::Unary(op)).chain([Core::Binary(Binary::Pow)]);
            check(&corners(dtype), ops, &target, (4.0 * dtype.epsilon(), least));
        }
    }
}

#[test]
fn every_half_float_converts_exactly() {
    for dtype in [F16, BF16] {
        let all = Tensor::from_raw(dtype, vec![1 << 16], (0..=u16::MAX).collect());
        let ops = [Core::Cast { to: F32 }, Core::Cast { to: F16 }, Core::Cast { to: BF16 }, Core::Unary(Unary::Sqrt)];
        check(&all, ops, &Cpu::host().unwrap(), (0.0, 0.0));
    }
}

#[test]
fn polynomials_are_accurate_over_all_floats() {
    let spread = (0..u32::MAX).step_by(40_009).map(f32::from_bits);
    let dense = (-110_000..110_000).map(|step| step as f32 / 1000.0);
    // Their sines or cosines nearly cancel.
    let turns = (1..400_000).step_by(7).map(|count| (f64::from(count) * std::f64::consts::FRAC_PI_2) as f32);
    let x = Tensor::vector(spread.chain(dense).chain(turns).collect());
    for target in targets() {
        let ops = [Unary::Exp, Unary::Log, Unary::Log1p, Unary::Erf, Unary::Tanh, Unary::Sin, Unary::Cos, Unary::Tan];
        check(&x, ops.map(Core::Unary), &target, (6e-7, 3e-45));
        let far = Tensor::vector(vec![f32::NEG_INFINITY, -1e30, -10.0, 10.0, 1e30, f32::INFINITY]);
        check(&far, [Unary::Erf, Unary::Tanh].map(Core::Unary), &target, (0.0, 0.0));
    }
}

/// Moderate numbers, and numbers of any size, side by side in each vector.
fn mixed_numbers(count: usize, dtype: DType) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(0);
    let number = |at: usize| match at % 4 {
        3 if dtype == F32 => f32::from_bits(rng.u32(..)).into(),
        3 => f64::from_bits(rng.u64(..)),
        kind => (rng.f64() - 0.5) * [2.0, 10.0, 60.0][kind],
    };
    Tensor::vector((0..count).map(number).collect()).cast(dtype).unwrap()
}

#[test]
fn every_function_is_accurate_in_vectors() {
    for target in targets() {
        for (dtype, least) in [(F32, 3e-45), (F64, 1e-320)] {
            let tolerance = (8.0 * dtype.epsilon(), least);
            check(&mixed_numbers(4001, dtype), Unary::ALL.iter().map(|&op| Core::Unary(op)), &target, tolerance);
            check(&mixed_numbers(301, dtype), [Core::Binary(Binary::Pow)], &target, tolerance);
        }
    }
}

#[test]
fn powers_that_a_float_can_hold_are_exact() {
    let x = Tensor::vector(vec![0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
    targets().iter().for_each(|target| check(&x, [Core::Binary(Binary::Pow)], target, (0.0, 0.0)));
}

#[test]
fn constant_exponents_keep_the_corner_cases_of_a_power() {
    for dtype in [F16, BF16, F32, F64] {
        let (mut case, inputs) = (Case::new(0), [corners(dtype)]);
        let x = case.input(dtype, &dims("M"));
        for exponent in [0.5, 2.0, 3.0] {
            let power = case.with_scalar(Binary::Pow, x, exponent);
            case.output(power);
        }
        let bindings = bind(&[inputs[0].len() as i64]);
        let got = Program::compile(&case.graph).unwrap().run(&POOL, &inputs, &bindings, None).unwrap();
        for (got, wanted) in got.iter().zip(evaluate(&case.graph, &inputs, &bindings)) {
            assert_close(got, &wanted, (2.0 * dtype.epsilon(), 0.0), "a power");
        }
    }
}
