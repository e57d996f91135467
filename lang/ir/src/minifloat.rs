//! The encodings of floats narrower than `f32`.

use crate::DType;

/// Which codes are not ordinary numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Specials {
    /// The greatest exponent holds infinity and the NaNs.
    Ieee,
    /// The greatest magnitude is NaN.
    TopIsNan,
    /// The code of -0 is NaN.
    MinusZeroIsNan,
    None,
    /// Powers of two only, with no sign and no zero. The greatest code is NaN.
    Scale,
}

#[derive(Clone, Copy)]
pub(crate) struct Minifloat {
    exponent_bits: u32,
    fraction_bits: u32,
    bias: i32,
    specials: Specials,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

fn exponent_of(value: f64) -> i32 {
    (value.abs().to_bits() >> 52) as i32 - 1023
}

impl Minifloat {
    pub fn of(dtype: DType) -> Option<Minifloat> {
        let (exponent_bits, fraction_bits, bias, specials) = match dtype {
            DType::F4E2M1 => (2, 1, 1, Specials::None),
            DType::F6E2M3 => (2, 3, 1, Specials::None),
            DType::F6E3M2 => (3, 2, 3, Specials::None),
            DType::F8E4M3Fn => (4, 3, 7, Specials::TopIsNan),
            DType::F8E4M3Fnuz => (4, 3, 8, Specials::MinusZeroIsNan),
            DType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            DType::F8E5M2Fnuz => (5, 2, 16, Specials::MinusZeroIsNan),
            DType::F8E8M0 => (8, 0, 127, Specials::Scale),
            DType::F16 => (5, 10, 15, Specials::Ieee),
            DType::BF16 => (8, 7, 127, Specials::Ieee),
            _ => return None,
        };
        Some(Minifloat { exponent_bits, fraction_bits, bias, specials })
    }

    fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The code of the greatest finite value.
    fn largest(self) -> u32 {
        let top = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => top - (1 << self.fraction_bits),
            Specials::TopIsNan | Specials::Scale => top - 1,
            Specials::MinusZeroIsNan | Specials::None => top,
        }
    }

    pub fn decode(self, code: u16) -> f64 {
        let (negative, magnitude) = (u32::from(code) & self.sign_bit() != 0, u32::from(code) & (self.sign_bit() - 1));
        let (exponent, fraction) = (magnitude >> self.fraction_bits, magnitude & ((1 << self.fraction_bits) - 1));
        let value = match self.specials {
            Specials::Ieee if magnitude == self.largest() + 1 => f64::INFINITY,
            Specials::MinusZeroIsNan if negative && magnitude == 0 => return f64::NAN,
            _ if magnitude > self.largest() => f64::NAN,
            Specials::Scale => power_of_two(exponent as i32 - self.bias),
            _ => {
                let significand = fraction + (u32::from(exponent > 0) << self.fraction_bits);
                f64::from(significand) * power_of_two(exponent.max(1) as i32 - self.bias - self.fraction_bits as i32)
            }
        };
        if negative { -value } else { value }
    }

    pub fn encode(self, value: f64) -> u16 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let code = match self.specials {
            Specials::Scale if value.is_nan() || value < 0.0 => self.largest() + 1,
            // A tie lies between the significands 1 and 2, so the even one is the upper.
            Specials::Scale => {
                let exponent = exponent_of(value) + (value.to_bits() >> 51 & 1) as i32;
                (exponent + self.bias).clamp(0, self.largest() as i32 + 1) as u32
            }
            Specials::Ieee if value.is_nan() => sign | (self.largest() + 1) | 1 << (self.fraction_bits - 1),
            Specials::TopIsNan if value.is_nan() => sign | (self.largest() + 1),
            _ if value.is_nan() => self.sign_bit(),
            Specials::Ieee | Specials::TopIsNan => sign | self.round(value).min(self.largest() + 1),
            Specials::None => sign | self.round(value).min(self.largest()),
            Specials::MinusZeroIsNan => match self.round(value) {
                0 => 0,
                magnitude if magnitude > self.largest() => self.sign_bit(),
                magnitude => sign | magnitude,
            },
        };
        code as u16
    }

    /// The code of the nearest magnitude, as if exponents had no upper limit.
    fn round(self, value: f64) -> u32 {
        let least = 1 - self.bias;
        let exponent = exponent_of(value).clamp(least, 1 << self.exponent_bits);
        let significand = (value.abs() * power_of_two(self.fraction_bits as i32 - exponent)).round_ties_even();
        // The significand's leading bit, and any carry out of it, add to the exponent field.
        (((exponent - least) as u32) << self.fraction_bits).saturating_add(significand as u32)
    }
}
