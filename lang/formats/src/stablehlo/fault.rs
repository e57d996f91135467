//! What is wrong with a text, before its line and column are worked out.

use crate::{Error, Place};

/// A cause, at a byte offset.
#[derive(Debug)]
pub struct Fault(pub usize, pub Error);

impl Fault {
    pub fn locate(self, text: &str) -> Error {
        self.1.located(Place::after(&text[..text.floor_char_boundary(self.0)]))
    }
}

/// Returns a [`Fault`] with a formatted message: [`Error::Invalid`], or the variant that is named before it.
macro_rules! fault {
    ($at:expr, $variant:ident, $($message:tt)+) => {
        return Err($crate::stablehlo::fault::Fault($at, $crate::Error::$variant(format!($($message)+))))
    };
    ($at:expr, $($message:tt)+) => { fault!($at, Invalid, $($message)+) };
}

pub(crate) use fault;
