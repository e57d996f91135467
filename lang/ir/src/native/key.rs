//! Elements of any dtype in a form that sorts and hashes.

use bytes::Bytes;

use crate::{DType, OpError, Tensor};

/// Keys of one dtype order as their elements do. The two zeros are one key, and so are all NaNs, which come last.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    Number(i128),
    Text(Bytes),
}

impl Key {
    fn of_float(value: f64) -> Key {
        let magnitude = i128::from(value.abs().to_bits());
        Key::Number(match value {
            _ if value.is_nan() => i128::MAX,
            _ if value < 0.0 => -magnitude,
            _ => magnitude,
        })
    }

    /// One for each element, in row-major order.
    pub fn all(x: &Tensor) -> Result<Vec<Key>, OpError> {
        Ok(match x.dtype() {
            DType::String => x.strings().iter().cloned().map(Key::Text).collect(),
            DType::U64 => x.elements::<u64>().iter().map(|&value| Key::Number(value.into())).collect(),
            dtype if dtype.is_float() => x.to_f64s()?.into_iter().map(Key::of_float).collect(),
            _ => x.to_i64s()?.into_iter().map(|value| Key::Number(value.into())).collect(),
        })
    }
}
