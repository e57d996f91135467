//! The steps that a pipeline takes. With a budget it takes the same ones, and stops early.

use std::fmt;
use std::sync::Arc;

use rulec_ir::{Name, Node};

/// A node, by the name that it has in the model. What a rule makes takes the name of what it replaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub name: Option<Arc<str>>,
    pub op: Name,
}

impl Place {
    pub fn of(node: &Node) -> Place {
        let name = node.origin.name.iter().chain(&node.origin.results).find(|name| !name.is_empty());
        Place { name: name.cloned(), op: node.op }
    }
}

impl fmt::Display for Place {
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
    pub place: Option<Place>,
    /// How many of the steps before it added equalities to the same e-graph.
    pub earlier: usize,
}

#[derive(Default)]
pub(crate) struct Trace {
    /// The one that is running.
    pub pass: Name,
    pub steps: Vec<Step>,
    budget: Option<usize>,
}

impl Trace {
    pub fn new(budget: Option<usize>) -> Trace {
        Trace { budget, ..Trace::default() }
    }

    pub fn left(&self) -> usize {
        self.budget.map_or(usize::MAX, |budget| budget.saturating_sub(self.steps.len()))
    }

    pub fn step(&mut self, rule: Option<Name>, node: Option<&Node>, earlier: usize) {
        self.steps.push(Step { pass: self.pass, rule, place: node.map(Place::of), earlier });
    }
}
