//! The elementwise ops on their corner cases.

use rulec_ir::DType::{F32, F64};
use rulec_ir::{Binary, Compare, Core, Tensor, Unary, Value};

use super::{EXACT, OnGpu};
use crate::case::{Case, DTYPES, assert_close, bind, dims, evaluate};
use crate::elementwise::corners;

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
    let got = OnGpu::new(&case.graph, variant).run(&inputs, &bindings).unwrap();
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
