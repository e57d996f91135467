//! The elements of inputs and constants.

use fastrand::Rng;
use rulec_ir::{DType, Datum, Tensor};

use crate::generate::Aim;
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
    /// No two are equal, as far as the dtype allows, so no element can be moved unseen.
    Distinct,
    /// Each is greater than the one before, so the greatest is the last.
    Rising,
    /// Integers at the top of their range, so that sums overflow early. Floats are positive.
    Highest,
    /// Neighbouring integers just past those that a narrow dtype holds. Floats are moderate.
    Crowded,
    /// Floats of one sign whose squares overflow `f16`.
    Hundreds,
}

/// How the inputs of one run are drawn.
#[derive(Clone, Copy)]
pub enum Draw {
    All(Flavour),
    /// Each has a flavour of its own.
    Mixed,
    /// One is in the hundreds, and the others are moderate.
    OneLarge,
}

impl Draw {
    const PLAIN: [Draw; 12] = {
        use {Draw::*, Flavour::*};
        [
            All(Distinct),
            All(Moderate),
            All(Positive),
            All(Whole),
            All(Own),
            All(Special),
            All(Large),
            All(Wild),
            All(Crowded),
            OneLarge,
            Mixed,
            Mixed,
        ]
    };
    const AIMED: [Draw; 6] = {
        use {Draw::*, Flavour::*};
        [All(Distinct), All(Highest), All(Rising), All(Whole), OneLarge, Mixed]
    };
    pub const IN_PLACE: [Draw; 7] = {
        use {Draw::*, Flavour::*};
        [All(Distinct), All(Rising), All(Highest), All(Whole), OneLarge, All(Crowded), All(Moderate)]
    };

    /// Those that show most come first.
    pub fn of(aim: Aim) -> &'static [Draw] {
        if aim == Aim::Plain { &Draw::PLAIN } else { &Draw::AIMED }
    }
}

impl Flavour {
    pub const ALL: [Flavour; 10] = {
        use Flavour::*;
        [Moderate, Positive, Whole, Own, Special, Large, Wild, Distinct, Highest, Crowded]
    };
}

pub struct Values<'a> {
    pub vocabulary: &'a Vocabulary,
    pub exact: bool,
}

pub fn floats(datum: &Datum) -> Option<Vec<f64>> {
    datum.as_tensor().filter(|tensor| tensor.dtype().is_float())?.to_f64s().ok()
}

pub fn filled(dtype: DType, shape: &[usize], value: f64) -> Option<Tensor> {
    Tensor::new(shape.to_vec(), vec![value; Tensor::count(shape)?]).cast(dtype).ok()
}

/// Rising values. Floats lie from -3 to 3, and none is 0. Narrow integers span their range, and others start near 0.
fn steps(dtype: DType, count: usize, random: &mut Rng) -> Vec<f64> {
    let (least, span) = match dtype.int_range() {
        None => (-3.0, 6.0),
        Some((least, most)) if most - least < count.max(256) as i128 => (least as f64, (most - least + 1) as f64),
        Some(_) => (f64::from(random.u8(..2)), count as f64),
    };
    let value = |at: usize| least + span * (at as f64 + 0.1 + 0.8 * random.f64()) / count as f64;
    (0..count).map(value).map(|value| if dtype.is_int() { value.floor() } else { value }).collect()
}

impl Values<'_> {
    pub fn tensor(&self, dtype: DType, shape: &[usize], flavour: Flavour, random: &mut Rng) -> Option<Tensor> {
        let elements = 0..Tensor::count(shape)?;
        let wide = if dtype == DType::Bool {
            Tensor::new(
                shape.to_vec(),
                elements.map(|_| random.u8(..2) | u8::from(flavour == Flavour::Highest)).collect(),
            )
        } else if matches!(flavour, Flavour::Distinct | Flavour::Rising) {
            let mut steps = steps(dtype, elements.len(), random);
            if flavour == Flavour::Distinct {
                random.shuffle(&mut steps);
            }
            Tensor::new(shape.to_vec(), steps)
        } else if flavour == Flavour::Hundreds && dtype.is_float() {
            let sign = if random.bool() { 1.0 } else { -1.0 };
            Tensor::new(shape.to_vec(), elements.map(|_| sign * 256.0 * (1.0 + random.f64())).collect())
        } else if let (Flavour::Crowded, Some((_, most))) = (flavour, dtype.int_range()) {
            let edges =
                [127, 255, 2047, 32_767, 65_535, 1 << 24].map(|edge: i64| edge.min(most.min(1 << 30) as i64 - 4));
            let edge = edges[random.usize(..edges.len())];
            Tensor::new(shape.to_vec(), elements.map(|_| edge + random.i64(0..5)).collect())
        } else if let Some(range) = dtype.int_range() {
            Tensor::new(shape.to_vec(), elements.map(|_| self.integer(range, flavour, random)).collect())
        } else {
            Tensor::new(shape.to_vec(), elements.map(|_| self.float(dtype, flavour, random)).collect())
        };
        wide.cast(dtype).ok()
    }

    fn integer(&self, (least, most): (i128, i128), flavour: Flavour, random: &mut Rng) -> i64 {
        match flavour {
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
            Flavour::Highest => (most - i128::from(random.u8(..2))) as i64,
            _ => random.i64(if least < 0 { -9..10 } else { 0..10 }),
        }
    }

    fn float(&self, dtype: DType, flavour: Flavour, random: &mut Rng) -> f64 {
        let sign = if random.bool() { 1.0 } else { -1.0 };
        match flavour {
            Flavour::Positive | Flavour::Highest => 0.25 + 2.0 * random.f64(),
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
            _ => sign * (0.05 + 3.0 * random.f64()),
        }
    }
}
