//! Why a pipeline or a placement fails.

use itertools::Itertools;
use rulec_ir::{DeviceName, ErrorKind, Name, NodeName, OpError, Symbol};

pub type Result<T, E = PassError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum PassError {
    #[error("there is no pipeline or pass `{name}`; there are: none, {}", known.iter().join(", "))]
    UnknownPass { name: Name, known: Vec<Name> },
    #[error("there is no rule `{name}` to disable{hint}")]
    UnknownRule { name: String, hint: String },
    #[error("the model has no symbolic dimension `{0}`")]
    UnknownSymbol(String),
    #[error("the pipeline `{0}` changes the model's results, so it needs `--numerics lossy`")]
    NeedsLossy(String),
    #[error("the rule `{rule}` does not run: {why}")]
    IdleRule { rule: Name, why: String },
    #[error("the pipeline `{name}` has no end, or more than {limit} passes")]
    EndlessPipeline { name: Name, limit: usize },
    #[error("the pass or pipeline `{0}` has errors")]
    BrokenPass(Name),
    #[error("the rule `{0}` has errors")]
    BrokenRule(Name),
    #[error("{}", remark(*rule, node.as_ref(), text))]
    Raised { rule: Name, node: Option<NodeName>, text: String },
    #[error(
        "these rules keep rewriting their own results: `{}`; make each a step forward, or use a `saturate` pass",
        .0.iter().join("`, `")
    )]
    EndlessRules(Vec<Name>),
    #[error("`{function}` cannot price a node of `{op}`: {error}")]
    Objective { function: Name, op: Name, error: OpError },
    #[error("the cluster `{0}` has nodes on both `{1}` and `{2}`")]
    ClusterOnTwoDevices(Name, DeviceName, DeviceName),
    #[error("the cluster `{cluster}` would wait for itself, through {through}, which is not in it")]
    ClusterCycle { cluster: Name, through: NodeName },
    #[error("{node} cannot be in the cluster `{cluster}`: {why}")]
    ClusterRefuses { cluster: Name, node: NodeName, why: String },
    #[error("`{batch}` cannot be split: {node} may not treat its rows apart")]
    MixedRows { batch: Symbol, node: NodeName },
    /// The inputs have no batch that can be split.
    #[error("{0}")]
    NoBatch(String),
    #[error(transparent)]
    Op(#[from] OpError),
}

impl PassError {
    pub fn kind(&self) -> ErrorKind {
        use PassError::*;
        match self {
            UnknownPass { .. } | UnknownRule { .. } | UnknownSymbol(_) | NeedsLossy(_) => ErrorKind::Argument,
            IdleRule { .. } | ClusterOnTwoDevices(..) | ClusterCycle { .. } => ErrorKind::Argument,
            BrokenPass(_) | BrokenRule(_) | Raised { .. } | EndlessRules(_) | Objective { .. } => ErrorKind::Rules,
            EndlessPipeline { .. } => ErrorKind::Limit,
            ClusterRefuses { .. } | MixedRows { .. } | NoBatch(_) => ErrorKind::Unsupported,
            Op(error) => error.kind(),
        }
    }
}

/// What a rule says, as a warning or as an error.
pub fn remark(rule: Name, node: Option<&NodeName>, text: &str) -> String {
    format!("rule `{rule}`{}: {text}", node.map(|node| format!(" at {node}")).unwrap_or_default())
}
