//! What a rule gives for one match.

use rulec_dsl::Note;
use rulec_ir::{Graph, Name};

/// A replacement, ready to splice in.
#[derive(Debug)]
pub struct Patch<Id> {
    pub rule: Name,
    /// The new nodes. Small constants are folded.
    pub graph: Graph,
    /// What each input of the graph stands for.
    pub inputs: Vec<Id>,
    /// What each output of the graph replaces. Empty if the rule only has something to say.
    pub roots: Vec<Id>,
    /// The first result of each node that the pattern matched.
    pub matched: Vec<Id>,
    /// Whether the graph must be typed again once this is in it.
    pub retypes: bool,
    pub notes: Vec<Note>,
}
