//! Scalar arithmetic, in the four types that all others widen to.

use libm::Libm;

use crate::{Binary, DType, Element, OpError, Tensor, Unary};

/// How many elements are widened at a time. Widening all of a byte-sized weight would take eight times its memory.
pub(super) const BLOCK: usize = 1 << 12;

/// The elements of `x`, as vectors of this length and a last one of the rest.
pub(super) fn blocks(x: &Tensor, length: usize) -> impl Iterator<Item = Result<Tensor, OpError>> {
    (0..x.len()).step_by(length).map(move |start| {
        let (end, size) = (x.len().min(start + length), x.dtype().size());
        Tensor::from_bytes(x.dtype(), vec![end - start], x.bytes().slice(start * size..end * size))
    })
}

/// Inference keeps each op to the types that it is defined on; on the others these give 0.
pub(super) trait Number: Element + PartialOrd + Default {
    fn unary(op: Unary, x: Self) -> Self;
    fn binary(op: Binary, a: Self, b: Self) -> Self;
}

/// The [`Number`] that `dtype` computes in. Casting back rounds a float once, and wraps an integer.
pub(super) fn carrier(dtype: DType) -> DType {
    match dtype {
        DType::F64 | DType::U64 => dtype,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I64,
    }
}

/// Calls a generic function with the [`Number`] for a dtype that [`carrier`] gave.
macro_rules! with_number {
    ($carrier:expr, $function:ident($($argument:expr),*)) => {
        match $carrier {
            $crate::DType::F32 => $function::<f32>($($argument),*),
            $crate::DType::F64 => $function::<f64>($($argument),*),
            $crate::DType::U64 => $function::<u64>($($argument),*),
            _ => $function::<i64>($($argument),*),
        }
    };
}
pub(super) use with_number;

macro_rules! floats {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            #[inline(always)]
            fn unary(op: Unary, x: Self) -> Self {
                match op {
                    Unary::Neg => -x,
                    Unary::Abs => x.abs(),
                    Unary::Floor => x.floor(),
                    Unary::Ceil => x.ceil(),
                    Unary::Round => x.round_ties_even(),
                    Unary::Sqrt => x.sqrt(),
                    Unary::Exp => x.exp(),
                    Unary::Log => x.ln(),
                    Unary::Log1p => x.ln_1p(),
                    Unary::Tanh => x.tanh(),
                    Unary::Erf => Libm::<Self>::erf(x),
                    Unary::Sin => x.sin(),
                    Unary::Cos => x.cos(),
                    Unary::Tan => x.tan(),
                    Unary::Asin => x.asin(),
                    Unary::Acos => x.acos(),
                    Unary::Atan => x.atan(),
                    Unary::Sinh => x.sinh(),
                    Unary::Cosh => x.cosh(),
                    // The standard library's formulas for these three overflow or cancel at the ends of their range.
                    Unary::Asinh => Libm::<Self>::asinh(x),
                    Unary::Acosh if x < 1.0 => Self::NAN,
                    Unary::Acosh => Libm::<Self>::acosh(x),
                    Unary::Atanh => Libm::<Self>::atanh(x),
                    Unary::Not => 0.0,
                }
            }

            #[inline(always)]
            fn binary(op: Binary, a: Self, b: Self) -> Self {
                match op {
                    Binary::Add => a + b,
                    Binary::Sub => a - b,
                    Binary::Mul => a * b,
                    Binary::Div => a / b,
                    Binary::Rem => a % b,
                    // The C library can be one unit off on a tie, and a square must equal the product.
                    Binary::Pow if b == 2.0 => a * a,
                    Binary::Pow => a.powf(b),
                    Binary::Min | Binary::Max if a.is_nan() || b.is_nan() => Self::NAN,
                    Binary::Min => std::cmp::min_by(a, b, Self::total_cmp),
                    Binary::Max => std::cmp::max_by(a, b, Self::total_cmp),
                    Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr => 0.0,
                }
            }
        }
    )*};
}

floats!(f32, f64);

/// The low 64 bits of the power.
fn integer_power(base: i128, exponent: i128) -> u64 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut power, mut square, mut rest) = (1u64, base as u64, exponent.unsigned_abs());
    while rest != 0 {
        if rest & 1 == 1 {
            power = power.wrapping_mul(square);
        }
        (square, rest) = (square.wrapping_mul(square), rest >> 1);
    }
    power
}

macro_rules! integers {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            #[inline(always)]
            fn unary(op: Unary, x: Self) -> Self {
                match op {
                    Unary::Neg => x.wrapping_neg(),
                    Unary::Abs => i128::from(x).unsigned_abs() as Self,
                    Unary::Not => !x,
                    _ => 0,
                }
            }

            #[inline(always)]
            fn binary(op: Binary, a: Self, b: Self) -> Self {
                let count = || u32::try_from(b).unwrap_or(u32::MAX);
                match op {
                    Binary::Add => a.wrapping_add(b),
                    Binary::Sub => a.wrapping_sub(b),
                    Binary::Mul => a.wrapping_mul(b),
                    Binary::Div | Binary::Rem if b == 0 => 0,
                    Binary::Div => a.wrapping_div(b),
                    Binary::Rem => a.wrapping_rem(b),
                    Binary::Pow => integer_power(a.into(), b.into()) as Self,
                    Binary::Min => a.min(b),
                    Binary::Max => a.max(b),
                    Binary::And => a & b,
                    Binary::Or => a | b,
                    Binary::Xor => a ^ b,
                    Binary::Shl => a.unbounded_shl(count()),
                    Binary::Shr => a.unbounded_shr(count()),
                }
            }
        }
    )*};
}

integers!(i64, u64);
