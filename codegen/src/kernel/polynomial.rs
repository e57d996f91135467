//! The common transcendental functions on vectors of f32, and the rare ones' way to the C library. The tables are
//! minimax fits for relative error or else power series, lowest first.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

use rulec_ir::DType::{F32, F64, I32, I64};

use super::{Expression, Function, Val};

/// `exp(r)` for `|r| <= ln(2) / 2`.
const EXP: &[f64] = &[1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368736, 0.001381456];

/// `sin(r) / r` and `cos(r)` in `r^2`, for `|r|` up to a little over π/4.
const SINE: &[f64] = &[1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0];
const COSINE: &[f64] = &[1.0, -0.5, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0, -1.0 / 3_628_800.0];

/// `2 atanh(r / 2) / r` in `r^2`. An f32 needs the first five.
const ATANH: &[f64] = &[1.0, 1.0 / 12.0, 1.0 / 80.0, 1.0 / 448.0, 1.0 / 2304.0, 1.0 / 11_264.0, 1.0 / 53_248.0];

/// Adding this to an f32 leaves an integer in the low bits of the sum.
const ROUNDER: f64 = 1.5 * (1 << 23) as f64;

/// Up to this angle, an f32 counts the quarter turns well enough.
const LARGEST_ANGLE: f64 = (1 << 19) as f64;

/// An odd function that rises to 1, as `x * above(x^2) / below(x^2)`.
struct Sigmoid {
    above: &'static [f64],
    below: &'static [f64],
    /// From here on the function rounds to 1.
    limit: f64,
}

const ERF: Sigmoid = Sigmoid {
    above: &[std::f64::consts::FRAC_2_SQRT_PI, 0.19040768, 0.05274889, 0.0037656703, 0.0002848842, 2.0500815e-6],
    below: &[1.0, 0.50207716, 0.11410961, 0.014969323, 0.001162549, 3.8091734e-5],
    limit: 3.92,
};

const TANH: Sigmoid = Sigmoid {
    above: &[1.0, 0.13379715, 0.0034940313, 2.058343e-5, 1.3319008e-8],
    below: &[1.0, 0.4671303, 0.02587106, 0.00032830876, 7.7619916e-7],
    limit: 9.02,
};

fn horner<'k>(x: Val<'k>, coefficients: &[f64]) -> Val<'k> {
    let terms = coefficients.iter().rev().map(|&coefficient| x.like(coefficient));
    terms.reduce(|sum, term| sum.mul_add(x, term)).expect("a polynomial has a coefficient")
}

/// `exp(x)` as a factor near 1 and a power of two, for `|x|` up to a few hundred.
fn exp_parts(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    // Few enough bits that its product with the exponent is exact without a fused multiply-add.
    const LN_2_HIGH: f64 = 355.0 / 512.0;

    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let whole = shifted - ROUNDER;
    let rest = whole.mul_add(LN_2_HIGH - LN_2, whole.mul_add(-LN_2_HIGH, x));
    (horner(rest, EXP), shifted.bitcast(I32) - x.like(ROUNDER).bitcast(I32))
}

fn power_of_two(exponent: Val<'_>) -> Val<'_> {
    ((exponent + 127) << 23).bitcast(F32)
}

pub fn exp(x: Val<'_>) -> Val<'_> {
    // Computing an underflow is slow on some CPUs.
    let vanishes = x.lt(-104.0);
    let (factor, exponent) = exp_parts(x.unless(x.gt(89.0), 89.0).unless(vanishes, 0.0));
    if x.k.instructions.scales && x.ty.lanes > 1 {
        return x
            .k
            .define(F32, x.ty.lanes, Expression::Scale(factor.register, exponent.register))
            .unless(vanishes, 0.0);
    }
    // Two powers reach the subnormal and the largest results, whose exponents one f32 cannot hold.
    let half = exponent >> 1;
    (factor * power_of_two(half) * power_of_two(exponent - half)).unless(vanishes, 0.0)
}

/// A cheaper [`exp`] for values that are not positive, which gives 0 for results below 2^-126.5.
pub fn decay(x: Val<'_>) -> Val<'_> {
    // At this limit the exponent is -127, whose power has the bits of 0.
    let (factor, exponent) = exp_parts(x.unless(x.lt(-88.0), -88.0));
    factor * power_of_two(exponent)
}

/// `n` and `f` such that a positive normal `x` is `2^n (1 + f)`, with `1 + f` between √½ and √2.
fn log_parts(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    let bits = x.bitcast(I32);
    let power = (bits - x.like(FRAC_1_SQRT_2).bitcast(I32)) >> 23;
    (power, (bits - (power << 23)).bitcast(F32) - 1.0)
}

/// The same for a subnormal `x` too, which is its bits times 2^-149.
fn any_log_parts(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    let tiny = x.lt(f64::from(f32::MIN_POSITIVE));
    let (power, fraction) = log_parts(x.unless(tiny, x.bitcast(I32).convert(F32)));
    (power.unless(tiny, power - 149), fraction)
}

/// `n ln(2) + log(1 + f)`, in the dtype of `f`. That logarithm is `2 atanh(f / (2 + f))`, whose series is short.
fn log_of_parts<'k>(power: Val<'k>, fraction: Val<'k>) -> Val<'k> {
    let (dtype, ratio) = (fraction.ty.dtype, fraction / fraction.mul_add(0.5, 1.0));
    let series = horner(ratio * ratio, if dtype == F32 { &ATANH[..5] } else { ATANH });
    power.convert(dtype).mul_add(LN_2, ratio * series)
}

/// `finite` unless `x`, whose logarithm it is, is not positive and finite.
fn with_limits_of_log<'k>(finite: Val<'k>, x: Val<'k>) -> Val<'k> {
    finite.unless(!x.lt(f64::INFINITY), x).unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY)
}

pub fn log(x: Val<'_>) -> Val<'_> {
    let (power, fraction) = any_log_parts(x);
    with_limits_of_log(log_of_parts(power, fraction), x)
}

pub fn log1p(x: Val<'_>) -> Val<'_> {
    let sum = x + 1.0;
    let (power, fraction) = log_parts(sum);
    // Near 0, adding 1 has rounded digits of `x` away.
    with_limits_of_log(log_of_parts(power, fraction.unless(power.eq(0), x)).unless(x.eq(0.0), x), sum)
}

/// `exp(y log|x|)` in f64, to eleven digits, so that a power that an f32 can hold comes out exact.
pub fn pow<'k>(x: Val<'k>, y: Val<'k>) -> Val<'k> {
    let size = Val::call(Function::Abs, [x]);
    let (power, fraction) = any_log_parts(size);
    let exponent = with_limits_of_log(log_of_parts(power, fraction.convert(F64)), size.convert(F64)) * y.convert(F64);
    let exponent = exponent.unless(exponent.gt(200.0), 200.0).unless(exponent.lt(-200.0), -200.0);

    let rounder = exponent.like(1.5 * 2f64.powi(52));
    let shifted = exponent.mul_add(LOG2_E, rounder);
    let series = Vec::from_iter((0..10).map(|n| 1.0 / (1..=n).map(f64::from).product::<f64>()));
    let factor = horner((shifted - rounder).mul_add(-LN_2, exponent), &series);
    let grown = (factor * ((shifted.bitcast(I64) + 1023) << 52).bitcast(F64)).convert(F32);

    let is_whole = |value: Val<'k>| Val::call(Function::Floor, [value]).eq(value);
    let signed = grown.unless(is_whole(y) & !is_whole(y * 0.5), Val::call(Function::CopySign, [grown, x]));
    let is_one = y.eq(0.0) | x.eq(1.0) | (x.eq(-1.0) & Val::call(Function::Abs, [y]).eq(f64::INFINITY));
    signed.unless(x.lt(0.0) & x.gt(f64::NEG_INFINITY) & !is_whole(y), f64::NAN).unless(is_one, 1.0)
}

/// `size` less `turns` quarter turns, with no digit lost where those nearly cancel.
fn angle_left<'k>(size: Val<'k>, turns: Val<'k>) -> Val<'k> {
    // Each sums to π/2. The first of the second has few enough bits that its products are exact.
    const SINGLES: [f64; 3] = [1.570_796_370_506_286_6, -4.371_138_828_673_793e-8, -1.715_124_510_005_881_9e-15];
    const DOUBLES: [f64; 2] = [FRAC_PI_2 - 6.077_094_383_272_197e-11, 6.077_100_506_506_192e-11];

    let (dtype, parts) = if size.k.instructions.fuses { (F32, &SINGLES[..]) } else { (F64, &DOUBLES[..]) };
    let turns = turns.convert(dtype);
    parts.iter().fold(size.convert(dtype), |rest, &part| turns.mul_add(-part, rest)).convert(F32)
}

/// `sin`, `cos` or `tan`. Only a vector with a huge angle calls the C library.
pub fn circular<'k>(name: &'static str, x: Val<'k>) -> Val<'k> {
    let size = Val::call(Function::Abs, [x]);
    let shifted = size.mul_add(FRAC_2_PI, ROUNDER);
    let (rest, turns) = (angle_left(size, shifted - ROUNDER), shifted.bitcast(I32) + i32::from(name == "cos"));
    let square = rest * rest;
    let sine = (rest * square).mul_add(horner(square, &SINE[1..]), rest);
    let (cosine, is_odd) = (horner(square, COSINE), (turns & 1).eq(1));
    let (unsigned, flips) = match name {
        "tan" => (sine.unless(is_odd, cosine) / cosine.unless(is_odd, -sine), x.bitcast(I32)),
        "sin" => (sine.unless(is_odd, cosine), x.bitcast(I32) ^ (turns << 30)),
        _ => (sine.unless(is_odd, cosine), turns << 30),
    };
    let near = (unsigned.bitcast(I32) ^ (flips & i32::MIN)).bitcast(F32);
    let is_far = size.gt(LARGEST_ANGLE);
    x.k.choose(is_far.any(), || vec![near.unless(is_far, Val::call(Function::Library(name), [x]))], || vec![near])[0]
}

impl Sigmoid {
    fn at<'k>(&self, x: Val<'k>) -> Val<'k> {
        let (size, square) = (Val::call(Function::Abs, [x]), x * x);
        let (above, below) = (size * horner(square, self.above), horner(square, self.below));
        // Up to the limit the divisor lies from 1 to a few hundred, which needs none of a division's care.
        let ratio = if x.k.is_gpu { above * below.quick_reciprocal() } else { above / below };
        Val::call(Function::CopySign, [ratio.unless(ratio.gt(1.0), 1.0).unless(size.gt(self.limit), 1.0), x])
    }
}

pub fn erf(x: Val<'_>) -> Val<'_> {
    ERF.at(x)
}

pub fn tanh(x: Val<'_>) -> Val<'_> {
    TANH.at(x)
}
