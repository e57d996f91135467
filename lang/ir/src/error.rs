//! Why an op fails, and the kinds that every stage sorts its errors into.

use std::fmt;
use std::sync::Arc;

use crate::Name;

/// What a failure is about, for callers that treat some differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file cannot be read or written.
    File,
    /// The model is malformed or ill-typed.
    Model,
    /// A rule file has a mistake, or a rule changes results.
    Rules,
    /// It is valid, but rulec cannot do it.
    Unsupported,
    /// An option, an input or a name that the caller gave is wrong.
    Argument,
    /// The model fails on this data, as with an index that is out of range.
    Run,
    /// It is past a stated limit, or memory ran out.
    Limit,
    /// A device, its driver or a plug-in has failed or is missing.
    Device,
    /// The caller stopped the run.
    Interrupted,
    /// The fault is rulec's own.
    Internal,
}

/// A node, as its author would know it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct NodeName {
    /// Its own name in the model, or else that of a result.
    pub name: Option<Arc<str>>,
    pub op: Name,
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "node `{name}` ({})", self.op),
            None => write!(f, "a `{}` node", self.op),
        }
    }
}

/// What must be known before an op's body can be built. A run knows all of these.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Need {
    /// The elements of the operands at these positions.
    #[error("this depends on elements that are known only at run time")]
    Values(Vec<usize>),
    /// An operand's dtype or rank.
    #[error("this depends on a dtype or rank that is known only at run time")]
    Types,
    /// The value of a symbolic dimension.
    #[error("this depends on a size that is known only at run time")]
    Sizes,
}

/// Why an op cannot be typed or evaluated. The caller knows which node it was, and says so with [`OpError::at`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpError {
    /// Its operands or attributes are not what it takes.
    #[error("{0}")]
    Invalid(String),
    /// They are, but rulec lacks this case.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Limit(String),
    /// The inputs of a run are not those that the graph declares.
    #[error("{0}")]
    Argument(String),
    /// An operand could not be fetched from its device.
    #[error("{0}")]
    Device(String),
    #[error("{0}")]
    Internal(String),
    #[error("the index {index} is out of range for an axis of size {size}")]
    IndexOutOfRange { index: i64, size: i64 },
    #[error("an integer is divided by zero")]
    DivisionByZero,
    #[error("{0}")]
    Blocked(Need),
    #[error("the op `{0}` is not defined")]
    Undefined(Name),
    #[error("the op `{0}` has no body, so it cannot run")]
    NoBody(Name),
    #[error("the run was stopped")]
    Interrupted,
    #[error("{0}: {1}")]
    At(NodeName, Box<OpError>),
    /// What was being done, and the error that ended it.
    #[error("{0}: {1}")]
    Within(String, Box<OpError>),
    /// The primitive that could not be typed, which may lie deep in the body of the user's op.
    #[error("{1} (in `{0}`)")]
    InPrimitive(Name, Box<OpError>),
}

impl OpError {
    /// As [`OpError::kind`], of an op that was given data.
    pub fn kind_in_run(&self) -> ErrorKind {
        Some(self.kind()).filter(|&kind| kind != ErrorKind::Model).unwrap_or(ErrorKind::Run)
    }

    pub fn at(self, node: NodeName) -> OpError {
        OpError::At(node, self.into())
    }

    /// Puts `context` before the message, and keeps the kind.
    pub fn within(self, context: impl Into<String>) -> OpError {
        OpError::Within(context.into(), self.into())
    }

    /// The error to match on: the same without its nodes and its context.
    pub fn root(&self) -> &OpError {
        match self {
            OpError::At(_, inner) | OpError::Within(_, inner) | OpError::InPrimitive(_, inner) => inner.root(),
            _ => self,
        }
    }

    /// The same without its nodes.
    pub fn cause(&self) -> &OpError {
        if let OpError::At(_, cause) = self { cause.cause() } else { self }
    }

    /// What is invalid is put down to the model. A run puts it down to its data instead.
    pub fn kind(&self) -> ErrorKind {
        match self {
            OpError::Invalid(_) => ErrorKind::Model,
            OpError::Unsupported(_) | OpError::Undefined(_) | OpError::NoBody(_) | OpError::Blocked(_) => {
                ErrorKind::Unsupported
            }
            OpError::Argument(_) => ErrorKind::Argument,
            OpError::IndexOutOfRange { .. } | OpError::DivisionByZero => ErrorKind::Run,
            OpError::Device(_) => ErrorKind::Device,
            OpError::Internal(_) => ErrorKind::Internal,
            OpError::Limit(_) => ErrorKind::Limit,
            OpError::Interrupted => ErrorKind::Interrupted,
            OpError::At(_, inner) | OpError::Within(_, inner) | OpError::InPrimitive(_, inner) => inner.kind(),
        }
    }
}

/// Returns an error with a formatted message: [`OpError::Invalid`], or the variant of any error that comes first.
#[macro_export]
macro_rules! refuse {
    ($format:literal $($values:tt)*) => { $crate::refuse!($crate::OpError::Invalid, $format $($values)*) };
    ($variant:expr, $($message:tt)+) => { return Err($variant(format!($($message)+)).into()) };
}
