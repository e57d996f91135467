//! What optimising a model did.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use rulec_ir::Graph;
use serde::{Deserialize, Serialize};

/// What optimising a model did. It displays as a table of op counts, and a list of rules.
///
/// ```
/// # use rulec::*;
/// let model = Model::load("examples/block.graph", &Options::default())?;
/// let (_, report) = model.optimize(Format::Graph)?;
/// assert_eq!((report.ops_before.get("Gelu"), report.ops_after.get("Gelu")), (None, Some(&1)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// How many nodes of each op there were, those in regions included.
    pub ops_before: BTreeMap<String, usize>,
    /// How many there are now.
    pub ops_after: BTreeMap<String, usize>,
    /// Each rule that fired, and how often.
    pub fired: Vec<(String, usize)>,
    /// The user's rules that never fired, and what rules remarked.
    pub warnings: Vec<String>,
    /// Each pass whose search was ended by its budget, and that budget in e-nodes.
    #[serde(default)]
    pub stopped: Vec<(String, usize)>,
}

impl Report {
    /// Adds those of the programs that have been compiled.
    pub(crate) fn add_firings(&mut self, passes: &rulec_optimize::ProgramPasses) {
        for (rule, count) in passes.fired() {
            match self.fired.iter_mut().find(|(name, _)| rule == *name) {
                Some((_, total)) => *total += count,
                None => self.fired.push((rule.to_string(), count)),
            }
        }
    }

    pub(crate) fn followed_by(mut self, later: Report) -> Report {
        self.fired.extend(later.fired);
        self.warnings.extend(later.warnings);
        self.stopped.extend(later.stopped);
        Report { ops_after: later.ops_after, ..self }
    }
}

pub(crate) fn budget_ended(pass: &str, budget: usize) -> String {
    format!("the pass `{pass}` stopped at its budget of {budget} e-nodes, so there may be a cheaper form")
}

pub(crate) fn count_ops(graph: &Graph) -> BTreeMap<String, usize> {
    let counts = graph.with_regions().into_iter().flat_map(Graph::ops).counts_by(|node| node.op.as_str());
    counts.into_iter().map(|(op, count)| (op.strip_prefix("onnx.").unwrap_or(op).into(), count)).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows: BTreeMap<&str, [usize; 2]> = BTreeMap::new();
        for (side, counts) in [&self.ops_before, &self.ops_after].into_iter().enumerate() {
            counts.iter().for_each(|(op, &count)| rows.entry(op).or_default()[side] = count);
        }
        let names = rows.keys().copied().chain(self.fired.iter().map(|(rule, _)| rule.as_str()));
        let width = names.map(str::len).fold("total".len(), usize::max);
        let total = [0, 1].map(|side| rows.values().map(|row| row[side]).sum::<usize>());
        writeln!(f, "{:width$}    before   after", "ops")?;
        for (op, [before, after]) in rows.into_iter().chain([("total", total)]) {
            writeln!(f, "  {op:width$} {before:7} {after:7}")?;
        }
        writeln!(f, "{}", if self.fired.is_empty() { "no rules fired" } else { "rules fired" })?;
        self.fired.iter().try_for_each(|(rule, count)| writeln!(f, "  {rule:width$} {count:7}"))?;
        self.stopped.iter().try_for_each(|(pass, budget)| writeln!(f, "{}", budget_ended(pass, *budget)))
    }
}
