//! Why a session did not start, or a run failed.

use rulec_codegen::CodegenError;
use rulec_compile::CompileError;
use rulec_ir::{ErrorKind, NodeName, OpError};
use rulec_optimize::PassError;
use rulec_runtime::RunError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SessionError {
    /// An op refused its data.
    #[error(transparent)]
    Op(#[from] OpError),
    #[error(transparent)]
    Pass(#[from] PassError),
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error(transparent)]
    Code(#[from] CodegenError),
    #[error(transparent)]
    Run(#[from] RunError),
    /// An input, an option or a variable's name.
    #[error("{0}")]
    Argument(String),
    #[error("{0}")]
    NoDevice(String),
    #[error("cannot read the variable `{0}`: {1}")]
    Variable(String, Box<SessionError>),
    /// A thread did not start, or ended before its work did.
    #[error("{0}")]
    Thread(String),
    /// Of work that the session's owner does for it, such as reading a checkpoint.
    #[error("{1}")]
    Outside(ErrorKind, String),
    /// Ends a run that may not wait, so that the evaluator can answer.
    #[error("its code is not compiled yet")]
    NotCompiled,
    #[error("{0}: {1}")]
    At(NodeName, Box<SessionError>),
}

impl SessionError {
    pub(crate) fn cause(&self) -> &SessionError {
        if let SessionError::At(_, cause) = self { cause.cause() } else { self }
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            SessionError::Op(error) => error.kind_in_run(),
            SessionError::Pass(error) => error.kind(),
            SessionError::Compile(error) => error.kind(),
            SessionError::Code(error) => error.kind(),
            SessionError::Run(error) => error.kind(),
            SessionError::Argument(_) => ErrorKind::Argument,
            SessionError::NoDevice(_) => ErrorKind::Device,
            SessionError::Thread(_) => ErrorKind::Limit,
            SessionError::Outside(kind, _) => *kind,
            SessionError::NotCompiled => ErrorKind::Internal,
            SessionError::Variable(_, cause) | SessionError::At(_, cause) => cause.kind(),
        }
    }
}
