//! Element types.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
    Text,
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $class:ident $bits:literal,)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum DType { $($variant,)* }

        impl DType {
            pub const ALL: &[DType] = &[$(DType::$variant,)*];

            /// The name in the rule language.
            pub fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            pub fn from_name(name: &str) -> Option<DType> {
                match name { $($name => Some(DType::$variant),)* _ => None }
            }

            /// The width of a value; 0 for strings.
            pub fn bits(self) -> usize {
                match self { $(DType::$variant => $bits,)* }
            }

            fn class(self) -> Class {
                match self { $(DType::$variant => Class::$class,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" Bool 8,
    I2 "i2" Signed 2,
    I4 "i4" Signed 4,
    I8 "i8" Signed 8,
    I16 "i16" Signed 16,
    I32 "i32" Signed 32,
    I64 "i64" Signed 64,
    U2 "u2" Unsigned 2,
    U4 "u4" Unsigned 4,
    U8 "u8" Unsigned 8,
    U16 "u16" Unsigned 16,
    U32 "u32" Unsigned 32,
    U64 "u64" Unsigned 64,
    F4E2M1 "f4e2m1" Float 4,
    F6E2M3 "f6e2m3" Float 6,
    F6E3M2 "f6e3m2" Float 6,
    F8E4M3Fn "f8e4m3fn" Float 8,
    F8E4M3Fnuz "f8e4m3fnuz" Float 8,
    F8E5M2 "f8e5m2" Float 8,
    F8E5M2Fnuz "f8e5m2fnuz" Float 8,
    F8E8M0 "f8e8m0" Float 8,
    F16 "f16" Float 16,
    BF16 "bf16" Float 16,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "c64" Complex 64,
    C128 "c128" Complex 128,
    String "str" Text 0,
}

impl DType {
    /// Bytes per element in memory, where a type narrower than a byte takes a whole one.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    pub fn is_int(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    pub fn is_signed_int(self) -> bool {
        self.class() == Class::Signed
    }

    pub fn is_complex(self) -> bool {
        self.class() == Class::Complex
    }

    /// The least and greatest value of an integer type.
    pub fn int_range(self) -> Option<(i128, i128)> {
        let bits = self.bits();
        match self.class() {
            Class::Signed => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            Class::Unsigned => Some((0, (1 << bits) - 1)),
            _ => None,
        }
    }

    /// The distance from 1 to the next value of a float type; 0 for other types.
    pub fn epsilon(self) -> f64 {
        let fraction_bits = match self {
            DType::F64 => 52,
            DType::F32 => 23,
            DType::F16 => 10,
            DType::BF16 => 7,
            DType::F8E4M3Fn | DType::F8E4M3Fnuz | DType::F6E2M3 => 3,
            DType::F8E5M2 | DType::F8E5M2Fnuz | DType::F6E3M2 => 2,
            DType::F4E2M1 => 1,
            DType::F8E8M0 => 0,
            _ => return 0.0,
        };
        0.5f64.powi(fraction_bits)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
