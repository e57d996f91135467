//! What the passes write down as they go. With a budget, a pipeline takes the same steps and stops early.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rulec_dsl::Note;
use rulec_ir::{Name, Node};
use rulec_rules::Miss;
use rustc_hash::FxHashMap;

use crate::error::{PassError, Result, remark};
use crate::report::{Drawing, Step, TracedNode};
use crate::rewrite::watch::Watch;

#[derive(Default)]
pub struct Log {
    /// The one that is running.
    pub pass: Name,
    pub fired: IndexMap<Name, usize>,
    pub cost: Option<(u64, u64)>,
    pub stopped: Option<usize>,
    pub misses: FxHashMap<Name, Miss>,
    pub remarks: IndexSet<String>,
    pub steps: Vec<Step>,
    pub budget: Option<usize>,
    pub watch: Option<Watch>,
    pub drawn: Option<Arc<str>>,
    pub drawings: Vec<Drawing>,
    /// Whether the step `without_egraphs` has been passed.
    pub is_greedy: bool,
}

impl Log {
    pub fn steps_left(&self) -> usize {
        self.budget.map_or(usize::MAX, |budget| budget.saturating_sub(self.steps.len()))
    }

    pub fn step(&mut self, rule: Option<Name>, node: Option<&Node>, earlier: usize) {
        self.steps.push(Step { pass: self.pass, rule, place: node.map(TracedNode::of), earlier });
    }

    /// Keeps a remark, or fails with an error.
    pub fn note(&mut self, rule: Name, note: &Note, node: Option<&Node>) -> Result<()> {
        let named = node.map(Node::describe);
        if note.is_error {
            return Err(PassError::Raised { rule, node: named, text: note.text.clone() });
        }
        if self.remarks.insert(remark(rule, named.as_ref(), &note.text)) {
            self.count(rule, node);
        }
        Ok(())
    }

    pub fn watching(&mut self, rule: Name) -> Option<&mut Watch> {
        self.watch.as_mut().filter(|watch| watch.rule.name() == rule)
    }

    /// Counts a firing that shows in the result.
    pub fn count(&mut self, rule: Name, node: Option<&Node>) {
        *self.fired.entry(rule).or_default() += 1;
        self.watching(rule).into_iter().for_each(|watch| watch.fired(node));
    }
}
