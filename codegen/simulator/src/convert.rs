//! Moves and conversions.

use half::{bf16, f16};

use crate::form::{Compute, Form};
use crate::registers::{Class, Type, WARP};

pub fn float_value(bits: u64, ty: Type) -> f64 {
    match ty.bits {
        16 => f16::from_bits(bits as u16).to_f64(),
        32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

pub fn float_bits(value: f64, ty: Type) -> u64 {
    match ty.bits {
        16 => f16::from_f64(value).to_bits().into(),
        32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// Reads part of a parameter, which is kept like a register.
pub fn parameter(form: &Form) -> Option<Compute> {
    let (ty, skipped) = (*form.types.first()?, Some(form.displacement).filter(|bytes| *bytes < 8)? * 8);
    form.lanewise([Type::unsigned(64)], move |[whole]| ty.extend(whole >> skipped))
}

/// Copies a register, packs several into one, or unpacks one.
pub fn mov(form: &Form) -> Option<Compute> {
    let ([ty], [results, sources], []) = (&form.types[..], &form.operands[..], &form.modifiers[..]) else {
        return None;
    };
    let (ty, results, sources) = (*ty, results.clone(), sources.clone());
    let part = Type::unsigned(ty.bits / results.len().max(sources.len()) as u32);
    Some(match (&results[..], &sources[..]) {
        (&[result], &[source]) if ty.bits <= 32 && !result.wide => Box::new(move |registers, mask| {
            let values = registers.0[source.row];
            registers.write_row(result.row, mask, &values);
        }),
        (&[result], _) => Box::new(move |registers, mask| {
            let mut whole = [0; WARP];
            for (number, &source) in (0..).zip(&sources) {
                let parts = registers.read(source, part);
                whole.iter_mut().zip(parts).for_each(|(whole, value)| *whole |= value << (number * part.bits));
            }
            registers.write(result, mask, &whole);
        }),
        (_, &[source]) => Box::new(move |registers, mask| {
            let whole = registers.read(source, ty);
            for (number, &result) in (0..).zip(&results) {
                registers.write(result, mask, &whole.map(|whole| whole >> (number * part.bits)));
            }
        }),
        _ => return None,
    })
}

pub fn cvt(form: &Form) -> Option<Compute> {
    let (word, single) = (Type::unsigned(32), |bits: u64| f32::from_bits(bits as u32));
    let pack = |narrow: fn(f32) -> u16| {
        form.lanewise([word; 2], move |[high, low]| {
            u64::from(narrow(single(high))) << 16 | u64::from(narrow(single(low)))
        })
    };
    match form.opcode {
        "cvt.rn.f16x2.f32" => return pack(|value| f16::from_f32(value).to_bits()),
        "cvt.rn.bf16x2.f32" => return pack(|value| bf16::from_f32(value).to_bits()),
        "cvt.rna.tf32.f32" => {
            return form.lanewise([word], move |[a]| if single(a).is_finite() { (a + 0x1000) & !0x1fff } else { a });
        }
        _ => {}
    }
    let [to, from] = form.types[..] else { return None };
    let round: fn(f64) -> f64 = match form.modifiers[..] {
        [] | ["rn"] => |value| value,
        ["rzi"] => f64::trunc,
        ["rmi"] => f64::floor,
        ["rpi"] => f64::ceil,
        ["rni"] => f64::round_ties_even,
        _ => return None,
    };
    match (from.class, to.class) {
        (Class::Float, Class::Float) => form.lanewise([from], move |[a]| float_bits(round(float_value(a, from)), to)),
        (Class::Float, class) => {
            let least = if class == Class::Signed { -1i128 << (to.bits - 1) } else { 0 };
            let most = least + (1 << to.bits) - 1;
            form.lanewise([from], move |[a]| match float_value(a, from) {
                // What the PTX manual gives for NaN.
                value if value.is_nan() && (from.bits == 64 || to.bits == 64) => to.extend(1 << (to.bits - 1)),
                value => (round(value) as i128).clamp(least, most) as u64,
            })
        }
        (class, Class::Float) => form.lanewise([from], move |[a]| match (class, to.bits) {
            // Going through f64 would round twice.
            (Class::Signed, 32) => (a as i64 as f32).to_bits().into(),
            (_, 32) => (a as f32).to_bits().into(),
            (Class::Signed, _) => float_bits(a as i64 as f64, to),
            _ => float_bits(a as f64, to),
        }),
        _ => form.lanewise([from], move |[a]| to.extend(a)),
    }
}
