//! What a pipeline did.

use std::fmt;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rulec_ir::{Name, Node};
use rulec_rules::Miss;

/// What the pass `while_reading` has done. A reader may go over its file twice, so a rule counts once at each place.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub(crate) outcomes: IndexMap<(Name, TracedNode), Outcome>,
    pub(crate) remarks: IndexSet<String>,
}

#[derive(Clone, Debug)]
pub struct PassReport {
    pub name: Name,
    /// In a `saturate` pass, a firing is an equality that the rule added, in a segment that extraction improved,
    /// at a node that it did not keep.
    pub fired: Vec<(Name, usize)>,
    /// Before and after.
    pub ops: (usize, usize),
    /// A `saturate` pass's cost before and after.
    pub cost: Option<(u64, u64)>,
    /// The budget of e-nodes that ended its search, if one did.
    pub stopped: Option<usize>,
}

impl fmt::Display for PassReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} -> {} ops", self.name, self.ops.0, self.ops.1)?;
        if let Some((before, after)) = self.cost {
            write!(f, ", cost {before} -> {after}")?;
        }
        if let Some(budget) = self.stopped {
            write!(f, ", stopped at its budget of {budget} e-nodes")?;
        }
        if !self.fired.is_empty() {
            write!(f, "; {}", self.fired.iter().map(|(rule, count)| format!("{rule} x{count}")).format(", "))?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// A rule for each firing in [`crate::Options::reading`].
    pub fired_while_reading: Vec<Name>,
    pub passes: Vec<PassReport>,
    /// The rules' remarks, and the user's rules that never fired.
    pub warnings: Vec<String>,
    /// All that was done, in order. [`crate::Options::budget`] counts these.
    pub steps: Vec<Step>,
    /// What became of [`crate::Options::watched`] at each node: the firings, then the nearest misses.
    pub sightings: Vec<Sighting>,
    /// The e-graph around [`crate::Options::drawn`], from each pass whose rules added to it.
    pub drawings: Vec<Drawing>,
}

impl Report {
    /// How often each rule fired in all passes, in the order of first firing.
    pub fn fired(&self) -> Vec<(Name, usize)> {
        let mut counts: IndexMap<Name, usize> = IndexMap::new();
        let read = self.fired_while_reading.iter().map(|&rule| (rule, 1));
        for (rule, count) in read.chain(self.passes.iter().flat_map(|pass| pass.fired.iter().copied())) {
            *counts.entry(rule).or_default() += count;
        }
        counts.into_iter().collect()
    }
}

/// A node, by the name that it has in the model. What a rule makes takes the name of what it replaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TracedNode {
    pub name: Option<Arc<str>>,
    pub op: Name,
}

impl TracedNode {
    pub fn of(node: &Node) -> TracedNode {
        TracedNode { name: node.source_name().cloned(), op: node.op }
    }
}

impl fmt::Display for TracedNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let op = self.op.strip_prefix("onnx.").unwrap_or(&self.op);
        match &self.name {
            Some(name) => write!(f, "`{}` ({op})", name.escape_debug()),
            None => write!(f, "an unnamed `{op}`"),
        }
    }
}

/// One firing of a rule, or one run of a built-in pass.
#[derive(Clone, Debug)]
pub struct Step {
    pub pass: Name,
    pub rule: Option<Name>,
    /// `None` for a built-in pass, and for a value that only an e-graph holds.
    pub place: Option<TracedNode>,
    /// How many of the steps before it added equalities to the same e-graph.
    pub earlier: usize,
}

/// A form that extraction turned down. The costs are those of the whole segment.
#[derive(Clone, Debug)]
pub struct Rejection {
    /// The form, as an expression.
    pub form: String,
    pub cost: u64,
    pub chosen_cost: u64,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Fired,
    /// It added an equality, which the cheapest graph does not use.
    NotExtracted(Option<Rejection>),
    /// It matched, but this rule of the same pass fired there first.
    Beaten(Name),
    /// It matched when a `saturate` pass began, but added no equality.
    NothingNew,
    /// It last matched when this pass began, which does not run it.
    Overtaken,
    Missed(Box<Miss>),
}

#[derive(Clone, Debug)]
pub struct Sighting {
    pub pass: Name,
    /// Where the rule's first root stands. `None` for a value that only an e-graph holds.
    pub place: Option<TracedNode>,
    pub outcome: Outcome,
}

/// An e-graph, and what extraction made of it.
#[derive(Clone, Debug)]
pub struct Drawing {
    pub pass: Name,
    /// Those of the segment, and of the chosen forms.
    pub costs: (u64, u64),
    pub classes: Vec<DrawnClass>,
}

#[derive(Clone, Debug)]
pub struct DrawnClass {
    pub ty: String,
    /// The most steps from a leaf, by each class's first e-node.
    pub depth: usize,
    pub nodes: Vec<DrawnNode>,
}

#[derive(Clone, Debug)]
pub struct DrawnNode {
    pub label: String,
    /// Positions among the classes.
    pub children: Vec<usize>,
    pub cost: u64,
    pub rule: Option<Name>,
    pub is_chosen: bool,
}
