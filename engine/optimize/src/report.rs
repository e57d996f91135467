//! What a pipeline did.

use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use rulec_dsl::Note;
use rulec_ir::{Name, Node, OpError, refuse};
use rulec_rules::Miss;
use rustc_hash::FxHashMap;

use crate::trace::{Step, Trace};
use crate::watch::{Sighting, Watch};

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
    /// The budget that ended it, if one did.
    pub stopped: Option<&'static str>,
}

impl fmt::Display for PassReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} -> {} ops", self.name, self.ops.0, self.ops.1)?;
        if let Some((before, after)) = self.cost {
            write!(f, ", cost {before} -> {after}")?;
        }
        if let Some(budget) = self.stopped {
            write!(f, ", stopped at the limit on {budget}")?;
        }
        if !self.fired.is_empty() {
            write!(f, "; {}", self.fired.iter().map(|(rule, count)| format!("{rule} x{count}")).format(", "))?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub passes: Vec<PassReport>,
    /// The rules' remarks, and the user's rules that never fired.
    pub warnings: Vec<String>,
    /// All that was done, in order. [`crate::Options::budget`] counts these.
    pub steps: Vec<Step>,
    /// What became of [`crate::Options::watched`] at each node: the firings, then the nearest misses.
    pub sightings: Vec<Sighting>,
}

impl Report {
    /// How often each rule fired in all passes, in the order of first firing.
    pub fn fired(&self) -> Vec<(Name, usize)> {
        let mut counts: IndexMap<Name, usize> = IndexMap::new();
        for (rule, count) in self.passes.iter().flat_map(|pass| &pass.fired) {
            *counts.entry(*rule).or_default() += count;
        }
        counts.into_iter().collect()
    }
}

/// What the drivers write down as they go.
#[derive(Default)]
pub(crate) struct Log {
    pub fired: IndexMap<Name, usize>,
    pub cost: Option<(u64, u64)>,
    pub stopped: Option<&'static str>,
    pub misses: FxHashMap<Name, Miss>,
    pub remarks: indexmap::IndexSet<String>,
    pub trace: Trace,
    pub watch: Option<Watch>,
}

impl Log {
    /// Keeps a remark, or fails with an error.
    pub fn note(&mut self, rule: Name, note: &Note, node: Option<&Node>) -> Result<(), OpError> {
        let text = format!(
            "rule `{rule}`{}: {}",
            node.map(|node| format!(" at {}", node.describe())).unwrap_or_default(),
            note.text
        );
        if note.is_error {
            refuse!("{text}");
        }
        if self.remarks.insert(text) {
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
        let pass = self.trace.pass;
        self.watching(rule).into_iter().for_each(|watch| watch.fired(pass, node));
    }
}
