//! Half floats, which travel as their bits and are computed in f32. Integer arithmetic converts them on any target.

use rulec_ir::DType::{self, BF16, F16, F32, F64, U16, U32};

use super::{Expression, Function, Val};

/// The number that a register holds, as an f32 if `dtype` is a half float.
pub fn widen(value: Val<'_>, dtype: DType) -> Val<'_> {
    match dtype {
        BF16 => (value.convert(U32) << 16).bitcast(F32),
        F16 if value.k.instructions.converts_halves => {
            value.k.define(F32, value.ty.lanes, Expression::WidenHalf(value.register))
        }
        F16 => {
            let bits = value.convert(U32);
            let magnitude = bits & 0x7fff;
            let normal = (magnitude << 13) + (112 << 23);
            let subnormal = (magnitude.convert(DType::I32).convert(F32) * 2f64.powi(-24)).bitcast(U32);
            let wide = normal.unless(magnitude.lt(0x400), subnormal).unless(magnitude.gt(0x7bff), normal + (112 << 23));
            (wide | ((bits & 0x8000) << 16)).bitcast(F32)
        }
        _ => value,
    }
}

/// Casts a number to `dtype`, in the form that registers hold it.
pub fn narrow(value: Val<'_>, dtype: DType) -> Val<'_> {
    if !matches!(dtype, F16 | BF16) {
        return value.convert(dtype);
    }
    let single = if value.ty.dtype == F32 { value } else { round_to_odd(value.convert(F64)) };
    if dtype == F16 && value.k.instructions.converts_halves {
        return value.k.define(U16, value.ty.lanes, Expression::NarrowHalf(single.register));
    }
    let bits = single.bitcast(U32);
    if dtype == BF16 {
        let rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
        return rounded.unless(single.is_nan(), (bits >> 16) | 0x40).convert(U16);
    }
    let magnitude = bits & 0x7fff_ffff;
    let normal = (magnitude - (112 << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    // The last place of 0.5 is that of a subnormal f16, so this addition does the rounding.
    let subnormal = (magnitude.bitcast(F32) + 0.5).bitcast(U32) - 0x3f00_0000;
    let half = normal.min(0x7c00).unless(magnitude.lt(113 << 23), subnormal).unless(single.is_nan(), 0x7e00);
    (half | ((bits >> 16) & 0x8000)).convert(U16)
}

/// An f32 whose last bit is set if it is inexact, so that rounding it again equals rounding `double` once.
fn round_to_odd(double: Val<'_>) -> Val<'_> {
    let nearest = double.convert(F32);
    let [wanted, got] = [double, nearest.convert(F64)].map(|value| Val::call(Function::Abs, [value]));
    let (above, below) = (got.gt(wanted), got.lt(wanted));
    ((nearest.bitcast(U32) - above.convert(U32)) | (above | below).convert(U32)).bitcast(F32)
}
