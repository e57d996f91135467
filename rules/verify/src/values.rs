//! The elements of inputs and constants.

use fastrand::Rng;
use rulec_ir::{DType, Tensor};

use crate::vocabulary::Vocabulary;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    Moderate,
    Positive,
    /// Whole numbers near 0, which often tie, and are valid as positions.
    Whole,
    /// The rule's own numbers and their neighbours.
    Own,
    /// Zeros, infinities, NaN and the ends of an integer's range, among moderate values.
    Special,
    Large,
    /// Any bits. In a rounding rule floats stay moderate, since overflow is no fault there.
    Wild,
}

impl Flavour {
    pub const ALL: [Flavour; 7] = {
        use Flavour::*;
        [Moderate, Positive, Whole, Own, Special, Large, Wild]
    };
}

pub struct Values<'a> {
    pub vocabulary: &'a Vocabulary,
    pub exact: bool,
}

pub fn filled(dtype: DType, shape: &[usize], value: f64) -> Option<Tensor> {
    Tensor::new(shape.to_vec(), vec![value; Tensor::count(shape)?]).cast(dtype).ok()
}

impl Values<'_> {
    pub fn tensor(&self, dtype: DType, shape: &[usize], flavour: Flavour, random: &mut Rng) -> Option<Tensor> {
        let elements = 0..Tensor::count(shape)?;
        let wide = if dtype == DType::Bool {
            Tensor::new(shape.to_vec(), elements.map(|_| random.u8(..2)).collect())
        } else if let Some(range) = dtype.int_range() {
            Tensor::new(shape.to_vec(), elements.map(|_| self.integer(range, flavour, random)).collect())
        } else {
            Tensor::new(shape.to_vec(), elements.map(|_| self.float(dtype, flavour, random)).collect())
        };
        wide.cast(dtype).ok()
    }

    fn integer(&self, (least, most): (i128, i128), flavour: Flavour, random: &mut Rng) -> i64 {
        match flavour {
            Flavour::Moderate => random.i64(if least < 0 { -9..10 } else { 0..10 }),
            Flavour::Positive => random.i64(1..5),
            Flavour::Whole => random.i64(if least < 0 { -1..2 } else { 0..2 }),
            Flavour::Own => {
                let own = random.choice(&self.vocabulary.integers).copied().unwrap_or(0);
                let own = if random.u8(..4) == 0 { own.wrapping_neg() } else { own };
                own.wrapping_add(random.i64(-1..2))
            }
            Flavour::Special => [least, least + 1, most, most - 1, most / 2 + 1, 0, 1, -1][random.usize(..8)] as i64,
            Flavour::Large => random.i64(-1000..1000),
            Flavour::Wild => random.i64(..) >> random.u32(..64),
        }
    }

    fn float(&self, dtype: DType, flavour: Flavour, random: &mut Rng) -> f64 {
        let sign = if random.bool() { 1.0 } else { -1.0 };
        match flavour {
            Flavour::Positive => 0.25 + 2.0 * random.f64(),
            Flavour::Whole => sign * f64::from(random.u8(..4)),
            Flavour::Own => {
                let own = random.choice(&self.vocabulary.numbers).copied().unwrap_or(1.0);
                let step = own * dtype.epsilon();
                let beside = [0.0, 0.0, 0.0, step, -step / 2.0, 0.5, -0.5, 1.0, -1.0, own][random.usize(..10)];
                (own + beside) * if random.u8(..3) == 0 { -1.0 } else { 1.0 }
            }
            Flavour::Special => sign * [0.0, 0.0, f64::INFINITY, f64::NAN, 1.0, 0.5, 2.5][random.usize(..7)],
            Flavour::Large => sign * 10f64.powf(random.f64() * 4.0 - 1.0),
            Flavour::Wild if self.exact => {
                let (least, most) = match dtype {
                    DType::F64 => (-1074, 1023),
                    DType::F32 | DType::BF16 => (-149, 127),
                    _ => (-24, 15),
                };
                let exponent = [least, least + 8, most, random.i32(least..most), random.i32(-30..64)];
                sign * (1.0 + random.f64()) * f64::from(exponent[random.usize(..5)]).exp2()
            }
            Flavour::Moderate | Flavour::Wild => sign * (0.05 + 3.0 * random.f64()),
        }
    }
}
