//! Why a graph does not become a program.

use itertools::Itertools;
use rulec_codegen::CodegenError;
use rulec_ir::{ErrorKind, NodeName, OpError};
use rulec_optimize::PassError;

use crate::unsupported::Unsupported;

/// The most nodes that an error lists.
const LISTED: usize = 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CompileError {
    #[error("{}\nan `op` item with a body, in a file given with `--rules`, makes an op run", unsupported(.0))]
    Unsupported(Vec<Unsupported>),
    /// No kernel does these.
    #[error("{}", evaluated(.0))]
    Evaluated(Vec<NodeName>),
    #[error("{0} needs the evaluator, as its structure depends on data or on a symbolic size")]
    Blocked(NodeName),
    #[error("{0} needs the evaluator, as the inputs' shapes do not give its sizes")]
    Unsized(NodeName),
    #[error("{0} needs the evaluator, as {1}")]
    Unplanned(NodeName, &'static str),
    /// An input or an output is of a kind that compiled code does not take.
    #[error("{0}")]
    Interface(String),
    #[error(transparent)]
    Op(#[from] OpError),
    #[error(transparent)]
    Pass(#[from] PassError),
    #[error(transparent)]
    Code(#[from] CodegenError),
}

fn unsupported(ops: &[Unsupported]) -> String {
    match ops {
        [op] => format!("unsupported op: {op}"),
        _ => format!("{} unsupported ops:\n  {}", ops.len(), ops.iter().join("\n  ")),
    }
}

fn evaluated(nodes: &[NodeName]) -> String {
    let more = if nodes.len() > LISTED { "\n  .." } else { "" };
    match nodes {
        [node] => format!("{node} needs the evaluator"),
        _ => format!("{} nodes need the evaluator:\n  {}{more}", nodes.len(), nodes.iter().take(LISTED).join("\n  ")),
    }
}

impl CompileError {
    pub fn kind(&self) -> ErrorKind {
        match self {
            CompileError::Op(error) => error.kind(),
            CompileError::Pass(error) => error.kind(),
            CompileError::Code(error) => error.kind(),
            _ => ErrorKind::Unsupported,
        }
    }
}
