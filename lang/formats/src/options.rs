//! How a model is read.

use std::path::PathBuf;

use rulec_dsl::{File, Library};
use rulec_ir::{Graph, Name, NodeId, OpError, Value};

/// What is to become of a model, which decides what typing it may take for granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Use {
    /// A session checks in each run what was [assumed](rulec_dsl::Builder::assuming), and can learn an input's rank.
    #[default]
    Running,
    /// A library checks what was assumed, but its ranks are fixed.
    Building,
    /// A file checks nothing, so nothing is assumed. A node with an option that the library lacks is kept as it is.
    Saving,
    /// As for saving, but input axes of one name have one size, as a runtime's fused ops need them to.
    Fusing,
}

/// But for `purpose`, these are as in `rulec::Options`.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub purpose: Use,
    pub rules: Vec<PathBuf>,
    pub dims: Vec<(String, usize)>,
    pub signature: Option<String>,
    pub feeds: Vec<String>,
    pub fetches: Vec<String>,
    pub initializer: Option<String>,
    pub restore: Option<PathBuf>,
}

impl ReadOptions {
    pub(crate) fn assuming(&self) -> bool {
        !matches!(self.purpose, Use::Saving | Use::Fusing)
    }
}

/// Applies rules to a StableHLO node that has no shape, as soon as it is read. It is given the user's rule files.
pub type Rewriter<'a> = &'a dyn Fn(&Library, &[File], &Graph, NodeId) -> Result<Option<Replacement>, OpError>;

/// Leaves every node as it is written.
pub const NO_REWRITES: Rewriter = &|_, _, _, _| Ok(None);

/// What a rule puts in the place of a node.
pub struct Replacement {
    pub rule: Name,
    pub graph: Graph,
    /// What each input of the graph stands for.
    pub inputs: Vec<Value>,
}
