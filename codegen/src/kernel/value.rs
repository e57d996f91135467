//! Values of a kernel under construction, with arithmetic operators. A scalar meets a vector as its splat.
//!
//! It is one recursion with `builder`, which defines each value.

use std::ops;

use rulec_ir::{Compare, DType};

use super::{Arithmetic, Builder, Expression, Function, Register, Ty};
use crate::fuse::Words;

#[derive(Clone, Copy)]
pub struct Val<'k> {
    pub k: &'k Builder,
    pub(super) register: Register,
    pub ty: Ty,
}

/// A value, or a Rust number that takes the dtype of the value beside it.
pub trait Operand<'k> {
    fn beside(self, other: Val<'k>) -> Val<'k>;
}

impl<'k> Operand<'k> for Val<'k> {
    fn beside(self, _: Val<'k>) -> Val<'k> {
        self
    }
}

impl<'k> Operand<'k> for f64 {
    fn beside(self, other: Val<'k>) -> Val<'k> {
        let bits = if other.ty.dtype == DType::F64 { self.to_bits() } else { (self as f32).to_bits().into() };
        other.k.bits(other.ty.dtype, bits)
    }
}

impl<'k> Operand<'k> for i32 {
    fn beside(self, other: Val<'k>) -> Val<'k> {
        if other.ty.dtype.is_float() {
            f64::from(self).beside(other)
        } else {
            other.k.bits(other.ty.dtype, self as u64)
        }
    }
}

impl<'k> Operand<'k> for usize {
    fn beside(self, other: Val<'k>) -> Val<'k> {
        other.k.bits(other.ty.dtype, self as u64)
    }
}

/// The values' registers once all have the same number of lanes, and that number.
fn aligned<const N: usize>(values: [Val; N]) -> ([Register; N], usize) {
    let lanes = values.iter().map(|value| value.ty.lanes).max().unwrap_or(1);
    (values.map(|value| value.splat(lanes).register), lanes)
}

impl<'k> Val<'k> {
    /// A scalar of this value's dtype.
    pub fn like(self, number: impl Operand<'k>) -> Val<'k> {
        number.beside(self)
    }

    pub fn splat(self, lanes: usize) -> Val<'k> {
        if self.ty.lanes == lanes {
            self
        } else {
            self.k.define(self.ty.dtype, lanes, Expression::Splat(self.register))
        }
    }

    /// Lanes of `self` and `other` laid end to end. One lane gives a scalar.
    pub fn shuffle(self, other: Val<'k>, picks: impl IntoIterator<Item = usize>) -> Val<'k> {
        let ([a, b], _) = aligned([self, other]);
        let picks: Vec<usize> = picks.into_iter().collect();
        self.k.define(self.ty.dtype, picks.len(), Expression::Shuffle(a, b, picks))
    }

    pub fn call<const N: usize>(function: Function, operands: [Val<'k>; N]) -> Val<'k> {
        let (registers, lanes) = aligned(operands);
        operands[0].k.define(operands[0].ty.dtype, lanes, Expression::Call(function, registers.into()))
    }

    pub fn mul_add(self, factor: impl Operand<'k>, addend: impl Operand<'k>) -> Val<'k> {
        match self.ty.dtype.is_float() {
            true => Val::call(Function::MulAdd, [self, self.like(factor), self.like(addend)]),
            false => self * factor + addend,
        }
    }

    /// `sum` plus the products of the narrow numbers in two vectors of words, or of the numbers themselves.
    pub fn dot_add(self, words: Words, right: Val<'k>, sum: Val<'k>) -> Val<'k> {
        let ([a, b, c], lanes) = aligned([self, right, sum]);
        match words {
            Words::Whole => self.mul_add(right, sum),
            Words::Halves => {
                let [a, b] = [a, b].map(|word| self.k.define(DType::I16, 2 * lanes, Expression::Bitcast(word)));
                // LLVM knows this as `pmaddwd`.
                let products = a.convert(DType::I32) * b.convert(DType::I32);
                let [even, odd] = [0, 1].map(|part| products.shuffle(products, (0..lanes).map(|lane| 2 * lane + part)));
                sum + (even + odd)
            }
            Words::SmallBytes => sum + self.byte_pairs(right).pair_sums(),
            Words::Bytes => self.k.define(DType::I32, lanes, Expression::ByteProducts(a, b, c)),
            Words::Bf16Pairs => self.k.define(DType::F32, lanes, Expression::Bf16Products(a, b, c)),
        }
    }

    pub fn signed_dot_add(self, right: Val<'k>, sum: Val<'k>) -> Val<'k> {
        let ([a, b, c], lanes) = aligned([self, right, sum]);
        self.k.define(DType::I32, lanes, Expression::SignedByteProducts(a, b, c))
    }

    pub fn byte_pairs(self, right: Val<'k>) -> Val<'k> {
        let ([a, b], lanes) = aligned([self, right]);
        self.k.define(DType::I16, 2 * lanes, Expression::BytePairs(a, b))
    }

    pub fn pair_sums(self) -> Val<'k> {
        self.k.define(DType::I32, self.ty.lanes / 2, Expression::PairSums(self.register))
    }

    pub fn min(self, other: impl Operand<'k>) -> Val<'k> {
        Val::call(Function::Min, [self, self.like(other)])
    }

    pub fn max(self, other: impl Operand<'k>) -> Val<'k> {
        Val::call(Function::Max, [self, self.like(other)])
    }

    /// For a value that is not negative and a positive divisor.
    pub fn div_ceil(self, divisor: impl Operand<'k>) -> Val<'k> {
        let divisor = self.like(divisor);
        (self + divisor - 1).div_rem(divisor).0
    }

    /// For a value that is not negative and a positive divisor, which is cheaper than the signed case.
    pub fn div_rem(self, divisor: impl Operand<'k>) -> (Val<'k>, Val<'k>) {
        let divisor = self.like(divisor);
        let quotient = (self.convert(DType::U64) / divisor.convert(DType::U64)).convert(self.ty.dtype);
        (quotient, self - quotient * divisor)
    }

    pub fn compare(self, op: Compare, other: impl Operand<'k>) -> Val<'k> {
        let ([a, b], lanes) = aligned([self, self.like(other)]);
        self.k.define(DType::Bool, lanes, Expression::Compare(op, a, b))
    }

    pub fn eq(self, other: impl Operand<'k>) -> Val<'k> {
        self.compare(Compare::Eq, other)
    }

    pub fn lt(self, other: impl Operand<'k>) -> Val<'k> {
        self.compare(Compare::Lt, other)
    }

    pub fn gt(self, other: impl Operand<'k>) -> Val<'k> {
        self.like(other).lt(self)
    }

    pub fn is_nan(self) -> Val<'k> {
        !self.eq(self)
    }

    /// A scalar: whether this condition holds in any lane.
    pub fn any(self) -> Val<'k> {
        if self.ty.lanes == 1 { self } else { self.k.define(DType::Bool, 1, Expression::Any(self.register)) }
    }

    pub fn select(self, then: Val<'k>, otherwise: Val<'k>) -> Val<'k> {
        let ([condition, a, b], lanes) = aligned([self, then, otherwise]);
        self.k.define(then.ty.dtype, lanes, Expression::Select(condition, a, b))
    }

    /// `other` where the condition holds, and this value elsewhere.
    pub fn unless(self, condition: Val<'k>, other: impl Operand<'k>) -> Val<'k> {
        condition.select(self.like(other), self)
    }

    pub fn convert(self, to: DType) -> Val<'k> {
        match to {
            _ if to == self.ty.dtype => self,
            DType::Bool => !self.eq(0),
            // LLVM would convert one lane at a time.
            DType::I8 | DType::U8 | DType::I16 | DType::U16 if self.ty.dtype == DType::F32 => {
                let (least, most) = to.int_range().map_or((0.0, 0.0), |(least, most)| (least as f64, most as f64));
                let number = if least == 0.0 { self } else { self.unless(self.is_nan(), 0) };
                let raised = number.gt(least).select(number, self.like(least));
                let clamped = raised.lt(most).select(raised, self.like(most));
                self.k.define(DType::I32, self.ty.lanes, Expression::Truncate(clamped.register)).convert(to)
            }
            DType::I32 | DType::I64 if self.ty.dtype.is_float() && self.ty.lanes > 1 && !self.k.is_gpu => {
                let (limit, least) = (2f64.powi(to.bits() as i32 - 1), self.k.bits(to, 1 << (to.bits() - 1)));
                let inside = self.k.define(to, self.ty.lanes, Expression::Truncate(self.register));
                inside.unless(!self.lt(limit), !least).unless(self.lt(-limit), least).unless(self.is_nan(), 0)
            }
            _ => self.k.define(to, self.ty.lanes, Expression::Convert(self.register)),
        }
    }

    pub fn bitcast(self, to: DType) -> Val<'k> {
        self.k.define(to, self.ty.lanes, Expression::Bitcast(self.register))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident,)*) => { $(
        impl<'k, T: Operand<'k>> ops::$name<T> for Val<'k> {
            type Output = Val<'k>;

            fn $method(self, other: T) -> Val<'k> {
                let ([a, b], lanes) = aligned([self, self.like(other)]);
                self.k.define(self.ty.dtype, lanes, Expression::Arithmetic(Arithmetic::$op, a, b))
            }
        }
    )* };
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr,
}

impl<'k> ops::Not for Val<'k> {
    type Output = Val<'k>;

    fn not(self) -> Val<'k> {
        self ^ -1
    }
}

impl<'k> ops::Neg for Val<'k> {
    type Output = Val<'k>;

    fn neg(self) -> Val<'k> {
        let zero = if self.ty.dtype.is_float() { self.like(-0.0) } else { self.like(0) };
        zero - self
    }
}
