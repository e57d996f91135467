//! Branch-free `exp`, `log1p`, `erf` and `tanh` on f32. The tables are minimax fits for relative error, lowest first.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use rulec_ir::DType::{F32, I32};

use super::{Function, Val};

/// `exp(r)` for `|r| <= ln(2) / 2`.
const EXP: &[f64] = &[1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368736, 0.001381456];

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
    // Adding this leaves an integer in the low bits of the sum.
    const ROUNDER: f64 = 1.5 * (1 << 23) as f64;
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

/// With `1 + x = 2^n (1 + f)`, it is `n ln(2) + 2 atanh(f / (2 + f))`, whose series is short.
pub fn log1p(x: Val<'_>) -> Val<'_> {
    let bits = (x + 1.0).bitcast(I32);
    let power = (bits - x.like(FRAC_1_SQRT_2).bitcast(I32)) >> 23;
    // Near 0, adding 1 has rounded digits of `x` away.
    let fraction = ((bits - (power << 23)).bitcast(F32) - 1.0).unless(power.eq(0), x);
    let ratio = fraction / fraction.mul_add(0.5, 1.0);
    let series = horner(ratio * ratio, &[1.0, 1.0 / 12.0, 1.0 / 80.0, 1.0 / 448.0, 1.0 / 2304.0]);
    let finite = power.convert(F32).mul_add(LN_2, ratio * series).unless(x.eq(0.0), x);
    finite.unless(!x.lt(f64::INFINITY), x).unless(x.lt(-1.0), f64::NAN).unless(x.eq(-1.0), f64::NEG_INFINITY)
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
