//! Conversions between dtypes.

use bytes::Bytes;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::minifloat::Minifloat;
use crate::{DType, OpError, Tensor, refuse};

/// A Rust number, whose `as` conversions are those of [`crate::Core::Cast`].
trait Source: Copy {
    fn convert(values: &[Self], shape: Vec<usize>, to: DType) -> Option<Tensor>;
    /// An `f64` that rounds to any narrower float as the value itself does.
    fn for_rounding(self) -> f64;
    /// The value in an integer type narrower than a byte.
    fn squeeze(self, to: DType) -> i8;
}

fn map<T: Copy, U>(values: &[T], convert: impl Fn(T) -> U) -> Vec<U> {
    values.iter().map(|&value| convert(value)).collect()
}

/// Sets the last bit kept if any bit is dropped, so that an inexact value never looks like a tie.
fn round_to_odd(value: i128) -> f64 {
    let magnitude = value.unsigned_abs();
    let dropped = (128 - magnitude.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
    let kept = magnitude >> dropped;
    let rounded = ((kept | u128::from(kept << dropped != magnitude)) << dropped) as f64;
    if value < 0 { -rounded } else { rounded }
}

/// The low bits of `byte`, stored as a type of at most 8 bits is.
pub(crate) fn extend(byte: u8, dtype: DType) -> u8 {
    let spare = 8 - dtype.bits();
    if dtype.is_signed_int() { ((byte << spare) as i8 >> spare) as u8 } else { byte << spare >> spare }
}

fn saturate(value: f64, to: DType) -> i8 {
    to.int_range().map_or(0, |(least, greatest)| (value as i8).clamp(least as i8, greatest as i8))
}

macro_rules! sources {
    ($($rust:ty),*: $for_rounding:expr, $squeeze:expr) => {$(
        impl Source for $rust {
            fn convert(values: &[Self], shape: Vec<usize>, to: DType) -> Option<Tensor> {
                Some(match to {
                    DType::Bool => Tensor::from_raw(to, shape, map(values, |x| u8::from(x != Self::default()))),
                    DType::I8 => Tensor::new(shape, map(values, |x| x as i8)),
                    DType::I16 => Tensor::new(shape, map(values, |x| x as i16)),
                    DType::I32 => Tensor::new(shape, map(values, |x| x as i32)),
                    DType::I64 => Tensor::new(shape, map(values, |x| x as i64)),
                    DType::U8 => Tensor::new(shape, map(values, |x| x as u8)),
                    DType::U16 => Tensor::new(shape, map(values, |x| x as u16)),
                    DType::U32 => Tensor::new(shape, map(values, |x| x as u32)),
                    DType::U64 => Tensor::new(shape, map(values, |x| x as u64)),
                    DType::F32 => Tensor::new(shape, map(values, |x| x as f32)),
                    DType::F64 => Tensor::new(shape, map(values, |x| x as f64)),
                    _ if to.is_int() => Tensor::from_raw(to, shape, map(values, |x| x.squeeze(to))),
                    _ => {
                        let format = Minifloat::of(to)?;
                        match to.size() {
                            1 => Tensor::from_raw(to, shape, map(values, |x| format.encode(x.for_rounding()) as u8)),
                            _ => Tensor::from_raw(to, shape, map(values, |x| format.encode(x.for_rounding()))),
                        }
                    }
                })
            }

            fn for_rounding(self) -> f64 {
                $for_rounding(self.into())
            }

            fn squeeze(self, to: DType) -> i8 {
                $squeeze(self.into(), to)
            }
        }
    )*};
}

fn wrap(value: i128, to: DType) -> i8 {
    extend(value as u8, to) as i8
}

sources!(i8, i16, i32, i64, i128, u8, u16, u32, u64: round_to_odd, wrap);
sources!(f32, f64: std::convert::identity, saturate);

fn from_f32s(values: &[f32], shape: Vec<usize>, to: DType) -> Option<Tensor> {
    match to {
        DType::F16 => {
            let mut halves = vec![f16::ZERO; values.len()];
            halves.convert_from_f32_slice(values);
            Some(Tensor::new(shape, halves))
        }
        DType::BF16 => Some(Tensor::new(shape, map(values, bf16::from_f32))),
        _ => f32::convert(values, shape, to),
    }
}

/// The values of a float type narrower than `f32`, all of which `f32` holds exactly.
fn widen(x: &Tensor) -> Option<Vec<f32>> {
    Some(match x.dtype() {
        DType::F16 => x.elements::<f16>().to_f32_vec(),
        DType::BF16 => x.elements::<bf16>().to_f32_vec(),
        dtype => {
            let format = Minifloat::of(dtype)?;
            let table: [f32; 256] = std::array::from_fn(|code| format.decode(code as u16) as f32);
            map(x.bytes(), |code| table[usize::from(code)])
        }
    })
}

fn convert(x: &Tensor, to: DType) -> Option<Tensor> {
    let shape = x.shape().to_vec();
    match x.dtype() {
        DType::I2 | DType::I4 | DType::I8 => i8::convert(&x.elements(), shape, to),
        DType::Bool | DType::U2 | DType::U4 | DType::U8 => u8::convert(&x.elements(), shape, to),
        DType::I16 => i16::convert(&x.elements(), shape, to),
        DType::I32 => i32::convert(&x.elements(), shape, to),
        DType::I64 => i64::convert(&x.elements(), shape, to),
        DType::U16 => u16::convert(&x.elements(), shape, to),
        DType::U32 => u32::convert(&x.elements(), shape, to),
        DType::U64 => u64::convert(&x.elements(), shape, to),
        DType::F32 => from_f32s(&x.elements(), shape, to),
        DType::F64 => f64::convert(&x.elements(), shape, to),
        _ if to == DType::F32 => Some(Tensor::new(shape, widen(x)?)),
        _ => from_f32s(&widen(x)?, shape, to),
    }
}

fn parse_scalar(text: &str, to: DType) -> Option<Tensor> {
    let truth = ["false", "true"].iter().position(|word| to == DType::Bool && text.eq_ignore_ascii_case(word));
    match (truth, text.parse::<i128>()) {
        (Some(truth), _) => u8::convert(&[truth as u8], vec![], to),
        (_, Ok(integer)) if !to.is_float() => i128::convert(&[integer], vec![], to),
        _ if to == DType::F32 => text.parse::<f32>().ok().map(Tensor::scalar),
        _ => f64::convert(&[text.parse().ok()?], vec![], to),
    }
}

fn parse(x: &Tensor, to: DType) -> Result<Tensor, OpError> {
    let mut bytes = Vec::with_capacity(x.len() * to.size());
    for text in x.strings() {
        let text = String::from_utf8_lossy(text);
        let Some(scalar) = parse_scalar(text.trim(), to) else { refuse!("cannot read {text:?} as {to}") };
        bytes.extend_from_slice(scalar.bytes());
    }
    Tensor::from_bytes(to, x.shape().to_vec(), bytes.into())
}

/// Floats get the fewest digits that read back, with no exponent.
fn print(x: &Tensor) -> Result<Tensor, OpError> {
    let texts = match x.dtype() {
        DType::U64 => map(&x.elements::<u64>(), |value| value.to_string()),
        DType::F64 => map(&x.elements::<f64>(), |value| value.to_string()),
        dtype if dtype.is_float() => map(&x.cast(DType::F32)?.elements::<f32>(), |value| value.to_string()),
        _ => map(&x.to_i64s()?, |value| value.to_string()),
    };
    let strings = texts.into_iter().map(|text| Bytes::from(text.replace("inf", "INF")));
    Ok(Tensor::from_strings(x.shape().to_vec(), strings.collect()))
}

impl Tensor {
    /// Converts as [`crate::Core::Cast`] describes. Complex numbers convert to nothing else.
    pub fn cast(&self, to: DType) -> Result<Tensor, OpError> {
        let from = self.dtype();
        let converted = match (from, to) {
            _ if from == to => Some(self.clone()),
            _ if from.is_complex() || to.is_complex() => None,
            (DType::String, _) => return parse(self, to),
            (_, DType::String) => return print(self),
            _ => convert(self, to),
        };
        converted.ok_or_else(|| OpError::Invalid(format!("cannot cast {from} to {to}")))
    }

    pub fn to_f64s(&self) -> Result<Vec<f64>, OpError> {
        Ok(self.cast(DType::F64)?.elements().into_owned())
    }

    pub fn to_i64s(&self) -> Result<Vec<i64>, OpError> {
        Ok(self.cast(DType::I64)?.elements().into_owned())
    }

    /// Whether no element is infinite or NaN. True for every type but floats.
    pub fn all_finite(&self) -> bool {
        let bytes = self.bytes();
        match self.dtype() {
            // A block with no early exit vectorises, and reading bytes needs no aligned copy.
            DType::F32 => {
                bytes.as_chunks::<4>().0.chunks(1024).all(|block| {
                    block.iter().fold(true, |finite, &value| finite & f32::from_le_bytes(value).is_finite())
                })
            }
            DType::F64 => bytes.as_chunks().0.iter().all(|&value| f64::from_le_bytes(value).is_finite()),
            DType::F16 => bytes.as_chunks().0.iter().all(|&value| f16::from_le_bytes(value).is_finite()),
            DType::BF16 => bytes.as_chunks().0.iter().all(|&value| bf16::from_le_bytes(value).is_finite()),
            dtype => Minifloat::of(dtype)
                .is_none_or(|format| bytes.iter().all(|&code| format.decode(code.into()).is_finite())),
        }
    }
}
