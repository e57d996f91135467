//! The elementwise primitives as `core` defines them, corner cases included. No operand is a half float.

use rulec_ir::{Binary, DType, Dim, Fold, Unary};

use super::{Function, Val, elementary, polynomial};

/// The most f32 terms that one thread sums in f32. Equal terms round one way, so the error grows with their number.
pub const SHORT_SUM: usize = 2048;

/// The dtype in which some threads are to add up `count` terms between them.
pub fn sum_dtype(dtype: DType, count: &Dim, threads: usize) -> DType {
    if dtype == DType::F32 && !count.surely_le(&(SHORT_SUM * threads).into()) { DType::F64 } else { dtype }
}

pub fn unary(op: Unary, x: Val<'_>) -> Val<'_> {
    let call = |function| Val::call(function, [x]);
    match (op, x.ty.dtype) {
        (Unary::Neg, _) => -x,
        (Unary::Not, _) => !x,
        (Unary::Abs, dtype) if dtype.is_float() => call(Function::Abs),
        (Unary::Abs, _) => x.unless(x.lt(0), -x),
        (Unary::Floor, _) => call(Function::Floor),
        (Unary::Ceil, _) => call(Function::Ceil),
        (Unary::Round, _) => call(Function::Round),
        (Unary::Sqrt, _) => call(Function::Sqrt),
        (Unary::Exp, DType::F32) => polynomial::exp(x),
        (Unary::Log1p, DType::F32) if !x.k.is_gpu => polynomial::log1p(x),
        (Unary::Log, DType::F32) if !x.k.is_gpu => polynomial::log(x),
        (Unary::Sin | Unary::Cos | Unary::Tan, DType::F32) if !x.k.is_gpu => polynomial::circular(op.name(), x),
        (Unary::Erf, DType::F32) => polynomial::erf(x),
        (Unary::Tanh, DType::F32) => polynomial::tanh(x),
        // The rest have the names of their C functions.
        _ => elementary::call(op.name(), [x]),
    }
}

pub fn binary<'k>(op: Binary, a: Val<'k>, b: Val<'k>) -> Val<'k> {
    let float = a.ty.dtype.is_float();
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div if float => a / b,
        Binary::Rem if float => elementary::call("fmod", [a, b]),
        Binary::Pow if a.ty.dtype == DType::F32 && !a.k.is_gpu => polynomial::pow(a, b),
        Binary::Pow if float => elementary::call("pow", [a, b]),
        Binary::Div => (a / safe_divisor(b)).unless(is_minus_one(b), -a).unless(b.eq(0), 0),
        Binary::Rem => a % safe_divisor(b),
        Binary::Pow => integer_power(a, b),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl | Binary::Shr => {
            let last = a.ty.dtype.bits() - 1;
            let beyond = b.lt(0) | b.gt(last);
            let count = b.unless(beyond, last);
            match op {
                Binary::Shl => (a << count).unless(beyond, 0),
                _ if a.ty.dtype.is_signed_int() => a >> count,
                _ => (a >> count).unless(beyond, 0),
            }
        }
    }
}

fn is_minus_one(x: Val<'_>) -> Val<'_> {
    x.eq(-1) & x.lt(0)
}

/// 1 in place of the divisors that can trap.
fn safe_divisor(x: Val<'_>) -> Val<'_> {
    x.unless(x.eq(0) | is_minus_one(x), 1)
}

fn integer_power<'k>(base: Val<'k>, exponent: Val<'k>) -> Val<'k> {
    let (k, lanes) = (base.k, base.ty.lanes.max(exponent.ty.lanes));
    let initial = [base.like(1), base, exponent].map(|value| value.splat(lanes));
    let state = k.fold(k.int(0)..k.int(base.ty.dtype.bits()), k.int(1), &initial, |_, state| {
        let (power, square, bits) = (state[0], state[1], state[2]);
        vec![(power * square).unless((bits & 1).eq(0), power), square * square, bits >> 1]
    });
    state[0].unless(exponent.lt(0) & !(base.eq(1) | base.eq(-1)), 0)
}

/// One step of a reduction.
pub fn combine<'k>(fold: Fold, a: Val<'k>, b: Val<'k>) -> Val<'k> {
    let op = match (fold, a.ty.dtype) {
        (Fold::Sum | Fold::Max, DType::Bool) => Binary::Or,
        (Fold::Prod | Fold::Min, DType::Bool) => Binary::And,
        (Fold::Min | Fold::Max, DType::F32 | DType::F64) if !a.k.instructions.has_extremes => {
            return extreme(fold, a, b);
        }
        (Fold::Sum, _) => Binary::Add,
        (Fold::Prod, _) => Binary::Mul,
        (Fold::Min, _) => Binary::Min,
        (Fold::Max, _) => Binary::Max,
    };
    binary(op, a, b)
}

/// Comparing both ways round gives the same number twice, unless one is NaN or they are zeros of both signs. Joining
/// the bits then keeps the NaN, and the right sign. It takes half the time of LLVM's own way.
fn extreme<'k>(fold: Fold, a: Val<'k>, b: Val<'k>) -> Val<'k> {
    let (float, bits) = (a.ty.dtype, if a.ty.dtype == DType::F32 { DType::I32 } else { DType::I64 });
    let pick = |a: Val<'k>, b: Val<'k>| if fold == Fold::Min { a.lt(b) } else { a.gt(b) }.select(a, b).bitcast(bits);
    let (first, second) = (pick(a, b), pick(b, a));
    let unsigned = a.k.bits(bits, u64::MAX >> (65 - bits.bits()));
    if fold == Fold::Min { first | second } else { (first & second) | ((first | second) & unsigned) }.bitcast(float)
}

/// A softmax's maximum. It passes over a NaN, which reaches every result through the sum anyway.
pub fn greater<'k>(a: Val<'k>, b: Val<'k>) -> Val<'k> {
    a.unless(b.gt(a), b)
}

/// Reduces the lanes of a vector to a scalar, by halves.
pub fn fold_lanes<'k>(mut vector: Val<'k>, step: impl Fn(Val<'k>, Val<'k>) -> Val<'k>) -> Val<'k> {
    while vector.ty.lanes > 1 {
        let half = vector.ty.lanes / 2;
        vector = step(vector.shuffle(vector, 0..half), vector.shuffle(vector, half..2 * half));
    }
    vector
}
