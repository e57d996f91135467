//! The C library's functions, with no call. They are computed in f64, to a few units in the last place, which takes a
//! multiply-add that rounds once.

use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, SQRT_2};

use rulec_ir::DType::{F64, I32, I64, U64};

use super::{Function, Val};

/// What the nearest f64 leaves of each constant.
const LN_2_REST: f64 = 2.3190468138462996e-17;
const FRAC_PI_2_RESTS: [f64; 2] = [6.123233995736766e-17, -1.4973849048591698e-33];

/// The bits of 2/π, whose point follows the first word.
const FRAC_2_PI_WORDS: [u64; 20] = [
    0,
    0xa2f9836e4e441529,
    0xfc2757d1f534ddc0,
    0xdb6295993c439041,
    0xfe5163abdebbc561,
    0xb7246e3a424dd2e0,
    0x06492eea09d1921c,
    0xfe1deb1cb129a73e,
    0xe88235f52ebb4484,
    0xe99c7026b45f7e41,
    0x3991d639835339f4,
    0x9c845f8bbdf9283b,
    0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f,
    0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea,
    0x6bfb5fb11f8d5d08,
    0x56033046fc7b6bab,
];

/// The C library's function `name`, of operands with one dtype. A GPU has no library, and a CPU's takes one lane at a
/// time.
pub fn call<'k, const N: usize>(name: &'static str, operands: [Val<'k>; N]) -> Val<'k> {
    let (k, dtype, lanes) = (operands[0].k, operands[0].ty.dtype, operands[0].ty.lanes.max(operands[N - 1].ty.lanes));
    let of = |[x, y]: [Val<'k>; 2]| compute(name, x.convert(F64), y.convert(F64)).convert(dtype);
    let pair = [operands[0], operands[N - 1]].map(|operand| operand.splat(lanes));
    if k.is_gpu {
        return Val::join(&Vec::from_iter((0..lanes).map(|lane| of(pair.map(|operand| operand.lane(lane))))));
    }
    // These two are long loops here.
    let is_quicker = k.instructions.fuses && !matches!(name, "fmod" | "erf");
    if is_quicker { of(pair) } else { Val::call(Function::Library(name), operands) }
}

fn compute<'k>(name: &str, x: Val<'k>, y: Val<'k>) -> Val<'k> {
    let (size, one) = (abs(x), x.like(1.0));
    let odd = |value: Val<'k>| Val::call(Function::CopySign, [value, x]);
    let half_exp = || exp(size, x.like(0.0), -1);
    match name {
        "exp" => exp(x, x.like(0.0), 0),
        "log" => log(x).0,
        "log1p" => log1p(x),
        "pow" => pow(x, y),
        "fmod" => odd(fmod(size, abs(y))),
        "erf" => odd(erf(size)),
        "sin" | "cos" | "tan" => {
            let (sine, cosine) = sine_and_cosine(size);
            if name == "cos" { cosine } else { odd(one) * if name == "sin" { sine } else { sine / cosine } }
        }
        "atan" => odd(atan(size)),
        "asin" => odd(atan(size / sqrt((one - x) * (one + x)))),
        "acos" => atan(sqrt((one - x) / (one + x))) * 2.0,
        "sinh" => {
            let grown = expm1(size);
            odd(((grown + grown / (grown + 1.0)) * 0.5).unless(size.gt(20.0), half_exp()))
        }
        "cosh" => {
            let half = half_exp();
            half + x.like(0.25) / half
        }
        "tanh" => {
            let grown = expm1(size.unless(size.gt(20.0), 20.0) * 2.0);
            odd(grown / (grown + 2.0))
        }
        "asinh" => odd(log1p_or_twice(size + x * x / (sqrt(x.mul_add(x, 1.0)) + 1.0), size)),
        "acosh" => log1p_or_twice(x - 1.0 + sqrt((x - 1.0) * (x + 1.0)), x).unless(x.lt(1.0), f64::NAN),
        "atanh" => odd(log1p(size * 2.0 / (one - size)) * 0.5),
        _ => unreachable!("no primitive calls `{name}`"),
    }
}

fn abs(x: Val<'_>) -> Val<'_> {
    Val::call(Function::Abs, [x])
}

fn sqrt(x: Val<'_>) -> Val<'_> {
    Val::call(Function::Sqrt, [x])
}

fn round(x: Val<'_>) -> Val<'_> {
    Val::call(Function::Round, [x])
}

/// A whole number below 2^51 as an integer. Few CPUs convert such vectors.
fn as_integer(whole: Val<'_>) -> Val<'_> {
    let rounder = whole.like(1.5 * 2f64.powi(52));
    (whole + rounder).bitcast(I64) - rounder.bitcast(I64)
}

fn is_finite(x: Val<'_>) -> Val<'_> {
    abs(x).lt(f64::INFINITY)
}

/// The first `terms` terms of a power series.
fn series(x: Val<'_>, terms: i32, coefficient: impl Fn(i32) -> f64) -> Val<'_> {
    (0..terms - 1).rev().fold(x.like(coefficient(terms - 1)), |sum, n| sum.mul_add(x, coefficient(n)))
}

fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// `x * 2^power`, for powers of up to twice an f64's range.
fn scale<'k>(x: Val<'k>, power: Val<'k>) -> Val<'k> {
    let of = |power: Val<'k>| ((power + 1023) << 52).bitcast(F64);
    x * of(power >> 1) * of(power - (power >> 1))
}

/// An integer and a power of two whose product is `x`, which is not negative.
fn decompose(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    let bits = x.bitcast(I64);
    let exponent = (bits >> 52).max(1);
    ((bits - ((exponent - 1) << 52)).convert(U64), exponent - 1075)
}

/// `n`, `r` and `t` such that `exp(x)` is nearly `2^n * (1 + r + t)`.
fn exp_parts(x: Val<'_>) -> [Val<'_>; 3] {
    let x = x.unless(x.gt(800.0), 800.0).unless(x.lt(-800.0), -800.0);
    let whole = round(x * LOG2_E);
    let rest = whole.mul_add(-LN_2, x);
    [whole, rest, rest * rest * series(rest, 13, |n| 1.0 / factorial(n + 2))]
}

/// `exp(x + small) * 2^power`. It adds with care, so that exact powers come out exact.
fn exp<'k>(x: Val<'k>, small: Val<'k>, power: i32) -> Val<'k> {
    let [whole, rest, tail] = exp_parts(x);
    let (head, small) = (rest + 1.0, whole.mul_add(-LN_2_REST, small));
    scale(head + small.mul_add(head + tail, rest - (head - 1.0) + tail), as_integer(whole) + power)
}

fn expm1(x: Val<'_>) -> Val<'_> {
    let [whole, rest, tail] = exp_parts(x);
    let power = scale(x.like(1.0), as_integer(whole));
    power.mul_add(rest + (whole * -LN_2_REST).mul_add(rest + 1.0, tail), power - 1.0)
}

/// A sum, and its rounding error. `large` is 0 or the greater.
fn split_sum<'k>(large: Val<'k>, small: Val<'k>) -> (Val<'k>, Val<'k>) {
    let sum = large + small;
    (sum, small - (sum - large))
}

/// The logarithm, and what rounding took from it.
fn log(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    let tiny = x.lt(f64::MIN_POSITIVE);
    let bits = x.unless(tiny, x * 2f64.powi(54)).bitcast(I64);
    let power = (bits - x.like(SQRT_2 / 2.0).bitcast(I64)) >> 52;
    let (near_one, power) = ((bits - (power << 52)).bitcast(F64), power.unless(tiny, power - 54));
    let power = power.convert(I32).convert(F64);

    // log(m) = 2 atanh((m - 1) / (m + 1))
    let (above, below) = (near_one - 1.0, near_one + 1.0);
    let ratio = above / below;
    let lost = ((-ratio).mul_add(below, above) - ratio * (near_one - (below - 1.0))) / below;
    let square = ratio * ratio;
    let tail =
        (ratio * square).mul_add(series(square, 12, |n| 2.0 / f64::from(2 * n + 3)), lost * (square + 1.0) * 2.0);
    let whole = power * LN_2;
    let (head, error) = split_sum(whole, ratio * 2.0);
    let (head, rest) = split_sum(head, power.mul_add(LN_2_REST, power.mul_add(LN_2, -whole)) + error + tail);
    (head.unless(!is_finite(x), x).unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY), rest)
}

fn log1p(x: Val<'_>) -> Val<'_> {
    let sum = x + 1.0;
    let lost = (x - (sum - 1.0)) / sum;
    (log(sum).0 + lost.unless(!is_finite(lost), 0.0)).unless(x.eq(0.0), x)
}

/// `log1p(y)`, where `1 + y` tends to `2 * x` but overflows earlier.
fn log1p_or_twice<'k>(y: Val<'k>, x: Val<'k>) -> Val<'k> {
    let large = x.gt(1e9);
    log1p(y.unless(large, x - 1.0)) + x.like(0.0).unless(large, LN_2)
}

fn pow<'k>(x: Val<'k>, y: Val<'k>) -> Val<'k> {
    let (head, rest) = log(abs(x));
    let product = (y * head).unless(y.eq(0.0) | x.eq(1.0) | (x.eq(-1.0) & !y.is_nan()), 0.0);
    let small = y.mul_add(rest, y.mul_add(head, -product));
    let size = exp(product, small.unless(!abs(small).lt(1e-9), 0.0), 0);
    let is_whole = |value: Val<'k>| round(value).eq(value);
    let signed = size.unless(is_whole(y) & !is_whole(y * 0.5), Val::call(Function::CopySign, [size, x]));
    signed.unless(x.lt(0.0) & is_finite(x) & !is_whole(y), f64::NAN)
}

/// By long division, 11 bits at a time. Neither operand is negative.
fn fmod<'k>(a: Val<'k>, b: Val<'k>) -> Val<'k> {
    let (k, (top, high), (divisor, low)) = (a.k, decompose(a), decompose(b));
    let (divisor, gap) = (divisor.max(1), high - low);
    let left = k.fold(k.int(0)..gap, k.int(11), &[top % divisor], |done, left| {
        vec![(left[0] << (gap - done).min(11).convert(U64)) % divisor]
    });
    scale(left[0].convert(F64), low).unless(a.lt(b), a).unless(!(is_finite(a) & b.gt(0.0)), f64::NAN)
}

/// A series of positive terms up to 2, and the continued fraction of `erfc` from there on.
fn erf(x: Val<'_>) -> Val<'_> {
    const TERMS: usize = 64;
    let (k, x) = (x.k, x.unless(x.gt(7.0), 7.0));
    let square = x * x;
    let state = k.fold(k.int(0)..k.int(TERMS), k.int(1), &[x.like(1.0), x], |done, state| {
        let n = (k.int(TERMS) - done).convert(F64);
        vec![(square / (n + 0.5)).mul_add(state[0], 1.0), x + n * 0.5 / state[1]]
    });
    let bell = exp(-square, x.like(0.0), 0) * FRAC_2_SQRT_PI;
    (x * (bell * state[0])).unless(x.gt(2.0), x.like(1.0) - bell * 0.5 / state[1])
}

/// `x` is not negative.
fn atan(x: Val<'_>) -> Val<'_> {
    let (middling, large) = (x.gt(SQRT_2 - 1.0), x.gt(SQRT_2 + 1.0));
    let small = x.unless(middling, (x - 1.0) / (x + 1.0)).unless(large, x.like(-1.0) / x);
    let base = x.like(0.0).unless(middling, FRAC_PI_4).unless(large, FRAC_PI_2);
    small.mul_add(series(small * small, 22, |n| (-1f64).powi(n) / f64::from(2 * n + 1)), base)
}

/// `x` is not negative.
fn sine_and_cosine(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    let turns = round(x * FRAC_2_PI);
    let parts = [FRAC_PI_2].into_iter().chain(FRAC_PI_2_RESTS);
    let near = vec![as_integer(turns), parts.fold(x, |rest, part| turns.mul_add(-part, rest))];
    let is_far = x.gt(1e9) & is_finite(x);
    let mixed = || quarter_turns(x).into_iter().zip(&near).map(|(far, &near)| is_far.select(far, near)).collect();
    let reduced = x.k.choose(is_far.any(), mixed, || near.clone());
    let (turns, rest) = (reduced[0], reduced[1]);
    let [cosine, sine] = [0, 1].map(|odd| series(rest * rest, 10, |n| (-1f64).powi(n) / factorial(2 * n + odd)));
    let (sine, swapped) = (sine * rest, (turns & 1).eq(1));
    let (sine, cosine) = (sine.unless(swapped, cosine), cosine.unless(swapped, -sine));
    (sine.unless((turns & 2).eq(2), -sine), cosine.unless((turns & 2).eq(2), -cosine))
}

/// The quarter turns in a large angle, modulo 4, and the angle that is left. This is Payne and Hanek's method: only
/// 192 bits of 2/π matter to any one exponent.
fn quarter_turns<'k>(x: Val<'k>) -> Vec<Val<'k>> {
    let (k, (digits, power)) = (x.k, decompose(x));
    let (first, shift) = ((power + 62) >> 6, ((power + 62) & 63).convert(U64));
    let word = |n: usize| {
        let pick = |word: Val<'k>, (at, &bits): (usize, &u64)| word.unless(first.eq(at), k.bits(U64, bits));
        FRAC_2_PI_WORDS[n..].iter().enumerate().fold(k.bits(U64, 0), pick)
    };
    let words = [0, 1, 2, 3].map(word);
    let [a, b, c] = [0, 1, 2].map(|n| words[n] << shift | words[n + 1] >> 1 >> (shift ^ 63));
    let upper_product = |factor: Val<'k>| {
        let [(a, b), (c, d)] = [digits, factor].map(|value| (value >> 32, value & 0xffff_ffff_usize));
        let middle = b * c + ((b * d) >> 32);
        a * c + (middle >> 32) + ((a * d + (middle & 0xffff_ffff_usize)) >> 32)
    };
    let low = digits * b + upper_product(c);
    let high = digits * a + upper_product(b) + low.lt(digits * b).convert(U64) + (low >> 63);
    let turns = (high + (1usize << 61)) >> 62;
    let [high, low] = [high - (turns << 62), low].map(|part| part.convert(I64).convert(F64));
    vec![turns.convert(I64), low.mul_add(2f64.powi(-64), high) * (FRAC_PI_2 * 2f64.powi(-62))]
}
