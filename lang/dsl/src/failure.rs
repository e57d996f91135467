//! Why evaluating a body, a rule or a graph can stop.

use std::fmt;

use rulec_ir::OpError;

use crate::ast::Span;
use crate::diagnostic::{Code, Diagnostic, Problem};
use crate::library::{ItemKey, Library};

/// An error met while evaluating, such as an op given operands of the wrong shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub message: String,
    /// The innermost expression in a user's file that was being evaluated.
    pub place: Option<(ItemKey, Span)>,
}

impl Failure {
    pub fn diagnostic(&self, library: &Library) -> Option<Diagnostic> {
        let (key, span) = self.place?;
        Some(library.locate(key, &Problem::new(Code::Evaluation, span, &self.message)))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<OpError> for Failure {
    fn from(error: OpError) -> Failure {
        Failure { message: error.0, place: None }
    }
}

impl From<Failure> for OpError {
    fn from(failure: Failure) -> OpError {
        OpError(failure.message)
    }
}

/// What must be known before an op's body can be built. A run knows all of these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The elements of the operands at these positions.
    Values(Vec<usize>),
    /// An operand's dtype or rank.
    Types,
    /// The value of a symbolic dimension.
    Sizes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Failed(Box<Failure>),
    Blocked(Need),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Stop::Failed(failure) => &failure.message,
            Stop::Blocked(Need::Values(_)) => "this depends on elements that are known only at run time",
            Stop::Blocked(Need::Types) => "this depends on a dtype or rank that is known only at run time",
            Stop::Blocked(Need::Sizes) => "this depends on a size that is known only at run time",
        })
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Stop {
        Stop::Failed(failure.into())
    }
}

impl From<OpError> for Stop {
    fn from(error: OpError) -> Stop {
        Failure::from(error).into()
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Failure {
        match stop {
            Stop::Failed(failure) => *failure,
            blocked => Failure { message: blocked.to_string(), place: None },
        }
    }
}
