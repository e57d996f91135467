//! Integer, float and logical instructions.

use std::cmp::Ordering;

use crate::convert::{float_bits, float_value};
use crate::form::{Compute, Form, vectorised};
use crate::registers::{Class, Row, Slot, Type};

const WORD: Type = Type::unsigned(32);

pub fn decode(form: &Form) -> Option<Compute> {
    let ty = *form.types.first()?;
    match (form.name, ty.class, ty.bits) {
        ("selp", ..) => form.lanewise([ty, ty, Type::PREDICATE], |[a, b, first]| if first == 1 { a } else { b }),
        ("setp", ..) => compare(form, ty),
        ("fma", Class::Float, 32) if form.modifiers == ["rn"] => Some(multiply_add(form.plain()?)),
        (_, Class::Float, 32) => single(form, ty),
        (_, Class::Float, 64) => double(form, ty),
        (_, Class::Float, _) => half(form, ty),
        _ => integer(form, ty).or_else(|| bitwise(form, ty)),
    }
}

fn compare(form: &Form, ty: Type) -> Option<Compute> {
    let [name] = form.modifiers[..] else { return None };
    // The outcomes that make it true: less, equal, greater and unordered, from the lowest bit.
    let outcomes: u64 = match name.strip_suffix('u').unwrap_or(name) {
        "lt" | "lo" => 0b001,
        "eq" => 0b010,
        "le" | "ls" => 0b011,
        "gt" | "hi" => 0b100,
        "ne" => 0b101,
        "ge" | "hs" => 0b110,
        "num" => 0b111,
        "nan" => 0b1000,
        _ => return None,
    } | u64::from(name.ends_with('u')) << 3;
    let verdict = move |order: Option<Ordering>| outcomes >> order.map_or(3, |order| order as i32 + 1) & 1;
    match ty.class {
        Class::Unsigned => form.lanewise([ty; 2], move |[a, b]| verdict(Some(a.cmp(&b)))),
        Class::Signed => form.lanewise([ty; 2], move |[a, b]| verdict(Some((a as i64).cmp(&(b as i64))))),
        Class::Float => {
            form.lanewise([ty; 2], move |[a, b]| verdict(float_value(a, ty).partial_cmp(&float_value(b, ty))))
        }
    }
}

/// Products spend most of their time here, and without the instruction each lane would be a call.
fn multiply_add([result, a, b, c]: [Slot; 4]) -> Compute {
    vectorised(
        #[inline(always)]
        move |registers, mask| {
            let ([a, b, c], mut sums) = ([a, b, c].map(|slot| &registers.0[slot.row]), Row::default());
            for (lane, sum) in sums.iter_mut().enumerate() {
                *sum = f32::from_bits(a[lane]).mul_add(f32::from_bits(b[lane]), f32::from_bits(c[lane])).to_bits();
            }
            registers.write_row(result.row, mask, &sums);
        },
    )
}

macro_rules! floats {
    ($name:ident, $float:ty) => {
        fn $name(form: &Form, ty: Type) -> Option<Compute> {
            fn apply<const N: usize>(
                form: &Form,
                ty: Type,
                function: impl Fn([$float; N]) -> $float + Send + Sync + 'static,
            ) -> Option<Compute> {
                form.lanewise([ty; N], move |bits| {
                    function(bits.map(|bits| <$float>::from_bits(bits as _))).to_bits() as _
                })
            }
            fn flushed(value: $float) -> $float {
                if value.is_subnormal() { value * 0.0 } else { value }
            }
            match (form.name, &form.modifiers[..]) {
                ("add", ["rn"]) => apply(form, ty, |[a, b]| a + b),
                ("sub", ["rn"]) => apply(form, ty, |[a, b]| a - b),
                ("mul", ["rn"]) => apply(form, ty, |[a, b]| a * b),
                ("div", ["rn"]) => apply(form, ty, |[a, b]| a / b),
                ("fma", ["rn"]) => apply(form, ty, |[a, b, c]| a.mul_add(b, c)),
                ("rcp", ["rn"]) => apply(form, ty, |[a]| 1.0 / a),
                ("rcp", ["approx", "ftz"]) => apply(form, ty, |[a]| flushed(1.0 / flushed(a))),
                ("ex2", ["approx", "ftz"]) => apply(form, ty, |[a]| flushed(a.exp2())),
                ("sqrt", ["rn"]) => apply(form, ty, |[a]| a.sqrt()),
                ("neg", []) => apply(form, ty, |[a]| -a),
                ("abs", []) => apply(form, ty, |[a]| a.abs()),
                ("copysign", []) => apply(form, ty, |[sign, size]| size.copysign(sign)),
                ("min" | "max", [] | ["NaN"]) => {
                    let (least, keeps_nan) = (form.name == "min", !form.modifiers.is_empty());
                    apply(form, ty, move |[a, b]| match (a.is_nan(), b.is_nan()) {
                        (true, _) | (_, true) if keeps_nan => <$float>::NAN,
                        (true, _) => b,
                        (false, other) if other || a.total_cmp(&b).is_lt() == least => a,
                        _ => b,
                    })
                }
                _ => None,
            }
        }
    };
}

floats!(single, f32);
floats!(double, f64);

/// LLVM leaves out the widening around an op wherever that gives the same result.
fn half(form: &Form, ty: Type) -> Option<Compute> {
    const SIGN: u64 = 1 << 15;
    // An f64 holds the exact result.
    let exactly = |op: fn(f64, f64) -> f64| {
        form.lanewise([ty; 2], move |[a, b]| float_bits(op(float_value(a, ty), float_value(b, ty)), ty))
    };
    match (form.name, &form.modifiers[..]) {
        ("add", ["rn"]) => exactly(|a, b| a + b),
        ("sub", ["rn"]) => exactly(|a, b| a - b),
        ("mul", ["rn"]) => exactly(|a, b| a * b),
        ("abs", []) => form.lanewise([ty], |[a]| a & !SIGN),
        ("neg", []) => form.lanewise([ty], |[a]| a ^ SIGN),
        ("min" | "max", ["NaN"]) => {
            let least = form.name == "min";
            form.lanewise([ty; 2], move |[a, b]| match [a, b].map(|bits| float_value(bits, ty)) {
                [x, y] if x.is_nan() || y.is_nan() => !SIGN,
                [x, y] if x.total_cmp(&y).is_lt() == least => a,
                _ => b,
            })
        }
        _ => None,
    }
}

fn integer(form: &Form, ty: Type) -> Option<Compute> {
    let signed = ty.class == Class::Signed;
    let exact = move |value: u64| if signed { i128::from(value as i64) } else { i128::from(value) };
    match (form.name, &form.modifiers[..]) {
        ("add", []) => form.lanewise([ty; 2], |[a, b]| a.wrapping_add(b)),
        ("sub", []) => form.lanewise([ty; 2], |[a, b]| a.wrapping_sub(b)),
        ("mul", ["lo" | "wide"]) => form.lanewise([ty; 2], |[a, b]| a.wrapping_mul(b)),
        ("mul", ["hi"]) => form.lanewise([ty; 2], move |[a, b]| (exact(a).wrapping_mul(exact(b)) >> ty.bits) as u64),
        ("mad", [part @ ("lo" | "wide")]) => {
            let addend = if *part == "lo" { ty } else { Type { bits: 2 * ty.bits, ..ty } };
            form.lanewise([ty, ty, addend], |[a, b, c]| a.wrapping_mul(b).wrapping_add(c))
        }
        // Dividing by 0 gives an unspecified value.
        ("div", []) => form.lanewise([ty; 2], move |[a, b]| exact(a).checked_div(exact(b)).unwrap_or(-1) as u64),
        ("rem", []) => form.lanewise([ty; 2], move |[a, b]| exact(a).checked_rem(exact(b)).unwrap_or(-1) as u64),
        ("neg", []) => form.lanewise([ty], |[a]| a.wrapping_neg()),
        ("abs", []) => form.lanewise([ty], |[a]| (a as i64).unsigned_abs()),
        ("min", []) => form.lanewise([ty; 2], move |[a, b]| exact(a).min(exact(b)) as u64),
        ("max", []) => form.lanewise([ty; 2], move |[a, b]| exact(a).max(exact(b)) as u64),
        ("min" | "max", ["relu"]) => {
            let pick = if form.name == "min" { i64::min } else { i64::max };
            form.lanewise([ty; 2], move |[a, b]| pick(a as i64, b as i64).max(0) as u64)
        }
        ("dp4a", []) => {
            let [left, right] = [ty, *form.types.get(1)?].map(|ty| Type { bits: 8, ..ty });
            form.lanewise([WORD; 3], move |[a, b, sum]| {
                let products = [0, 8, 16, 24].map(|at| left.extend(a >> at).wrapping_mul(right.extend(b >> at)));
                products.into_iter().fold(sum, u64::wrapping_add)
            })
        }
        _ => None,
    }
}

fn bitwise(form: &Form, ty: Type) -> Option<Compute> {
    let signed = ty.class == Class::Signed;
    let ones = |count: u64| if count < 64 { (1 << count) - 1 } else { u64::MAX };
    let down = move |a: u64, by: u64| match signed {
        true => (a as i64 >> by.min(63)) as u64,
        false => a.unbounded_shr(by as u32),
    };
    match (form.name, &form.modifiers[..]) {
        ("and", []) => form.lanewise([ty; 2], |[a, b]| a & b),
        ("or", []) => form.lanewise([ty; 2], |[a, b]| a | b),
        ("xor", []) => form.lanewise([ty; 2], |[a, b]| a ^ b),
        ("not", []) => form.lanewise([ty], |[a]| !a),
        ("shl", []) => form.lanewise([ty, WORD], |[a, by]| a.unbounded_shl(by as u32)),
        ("shr", []) => form.lanewise([ty, WORD], move |[a, by]| down(a, by)),
        ("clz", []) => form.lanewise([ty], move |[a]| (a.leading_zeros() - (64 - ty.bits)).into()),
        ("popc", []) => form.lanewise([ty], |[a]| a.count_ones().into()),
        ("bfe", []) => form.lanewise([ty, WORD, WORD], move |[a, at, count]| match count & 255 {
            0 => 0,
            count => Type { bits: count.min(64) as u32, ..ty }.extend(down(a, at & 255)),
        }),
        ("bfi", []) => form.lanewise([ty, ty, WORD, WORD], move |[field, a, at, count]| {
            let place = ones(count & 255).unbounded_shl(at as u32 & 255);
            a & !place | field.unbounded_shl(at as u32 & 255) & place
        }),
        ("shf", [way @ ("l" | "r"), mode @ ("wrap" | "clamp")]) => {
            let (left, wraps) = (*way == "l", *mode == "wrap");
            form.lanewise([WORD; 3], move |[low, high, by]| {
                let (both, by) = (high << 32 | low, if wraps { by & 31 } else { by.min(32) });
                if left { both << by >> 32 } else { both >> by }
            })
        }
        ("prmt", []) => form.lanewise([WORD; 3], |[low, high, picks]| {
            let bytes = (high << 32 | low).to_le_bytes();
            let pick = |n: u64| match (bytes[(picks >> (4 * n) & 7) as usize], picks >> (4 * n) & 8) {
                (byte, 0) => byte,
                (byte, _) => (byte as i8 >> 7) as u8,
            };
            u32::from_le_bytes([0, 1, 2, 3].map(pick)).into()
        }),
        _ => None,
    }
}
