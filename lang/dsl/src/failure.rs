//! Why evaluating a body, a rule or a graph can stop.

use std::fmt;

pub use rulec_ir::Need;
use rulec_ir::OpError;

use crate::ast::Span;
use crate::diagnostic::{Code, Diagnostic, Problem};
use crate::library::{ItemKey, Library};

/// An error met while evaluating, such as an op given operands of the wrong shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub error: OpError,
    /// The innermost expression in a user's file that was being evaluated.
    pub place: Option<(ItemKey, Span)>,
}

impl Failure {
    pub fn diagnostic(&self, library: &Library) -> Option<Diagnostic> {
        let (key, span) = self.place?;
        Some(library.locate(key, &Problem::new(Code::Evaluation, span, self.error.to_string())))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl From<OpError> for Failure {
    fn from(error: OpError) -> Failure {
        Failure { error, place: None }
    }
}

impl From<Failure> for OpError {
    fn from(failure: Failure) -> OpError {
        failure.error
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Failed(Box<Failure>),
    Blocked(Need),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Stop::Failed(failure) => failure.fmt(f),
            Stop::Blocked(need) => need.fmt(f),
        }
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
            Stop::Blocked(need) => OpError::Blocked(need).into(),
        }
    }
}
