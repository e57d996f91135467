//! Why a program did not load or run.

use rulec_codegen::CodegenError;
use rulec_ir::{ErrorKind, NodeName, OpError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    /// A guard of the plan failed, or the run was stopped.
    #[error(transparent)]
    Op(#[from] OpError),
    /// The inputs are not what the plan takes.
    #[error("{0}")]
    Input(String),
    /// Their sizes leave an op with no shape.
    #[error("{0}")]
    Sizes(String),
    /// Its data gave sizes that the plan is not for. They may yet be right for the model.
    #[error("{0}")]
    Unforeseen(String),
    #[error("{0}")]
    Limit(String),
    /// A driver or a plug-in is missing, or has failed.
    #[error("{0}")]
    Device(String),
    #[error(transparent)]
    Code(#[from] CodegenError),
    #[error("{0}: {1}")]
    At(NodeName, Box<RunError>),
}

impl RunError {
    pub(crate) fn at(self, node: &NodeName) -> RunError {
        RunError::At(node.clone(), self.into())
    }

    pub(crate) fn out_of_memory(size: usize) -> RunError {
        RunError::Limit(format!("cannot allocate {size} bytes"))
    }

    /// For the failure of a copy that a resident asks for.
    pub(crate) fn of_a_copy(self) -> OpError {
        if let RunError::Limit(cause) = self { OpError::Limit(cause) } else { OpError::Device(self.to_string()) }
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            RunError::Op(error) => error.kind_in_run(),
            RunError::Input(_) => ErrorKind::Argument,
            RunError::Sizes(_) | RunError::Unforeseen(_) => ErrorKind::Run,
            RunError::Limit(_) => ErrorKind::Limit,
            RunError::Device(_) => ErrorKind::Device,
            RunError::Code(error) => error.kind(),
            RunError::At(_, cause) => cause.kind(),
        }
    }
}
