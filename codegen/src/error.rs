//! Why there is no code for a graph.

use rulec_ir::{ErrorKind, NodeName, OpError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum CodegenError {
    #[error("{0} cannot be compiled")]
    NoKernel(NodeName),
    /// The graph, or one of its nodes, is malformed.
    #[error(transparent)]
    Graph(#[from] OpError),
    /// A CPU or a GPU architecture that is unknown, or that cannot run the code.
    #[error("{0}")]
    Processor(String),
    #[error("{0}")]
    Limit(String),
    #[error("LLVM failed: {0}")]
    Llvm(String),
    #[error("this needs the `llvm` feature, which this build leaves out; use the `reference` device")]
    NoLlvm,
}

impl CodegenError {
    pub fn kind(&self) -> ErrorKind {
        match self {
            CodegenError::NoKernel(_) | CodegenError::NoLlvm => ErrorKind::Unsupported,
            CodegenError::Graph(error) => error.kind(),
            CodegenError::Processor(_) => ErrorKind::Argument,
            CodegenError::Limit(_) => ErrorKind::Limit,
            CodegenError::Llvm(_) => ErrorKind::Internal,
        }
    }
}
