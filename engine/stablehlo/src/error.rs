//! What is wrong with a text, and where.

use std::fmt;

/// A mistake at a line and column, both counted from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

impl fmt::Display for TextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.line, self.column, self.message)
    }
}

impl std::error::Error for TextError {}

/// A mistake at a byte offset.
#[derive(Debug)]
pub(crate) struct Fault {
    pub at: usize,
    pub message: String,
}

impl Fault {
    pub fn locate(self, text: &str) -> TextError {
        let before = &text[..text.floor_char_boundary(self.at)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        TextError { line: before.matches('\n').count() + 1, column, message: self.message }
    }
}

/// Returns a [`Fault`] with a formatted message.
macro_rules! fault {
    ($at:expr, $($message:tt)*) => { return Err($crate::error::Fault { at: $at, message: format!($($message)*) }) };
}

pub(crate) use fault;
