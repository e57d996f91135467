//! `rewrite` passes: replace every match, sweeping the graph until none is left.

mod patch;
pub mod watch;
mod workspace;

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::Rule;
use rulec_ir::{Graph, Name, Node, NodeId, Value};
use rulec_rules::{Patch, Reason, find_patches};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{PassError, Result};
use crate::log::Log;
use crate::rebuild::rebuild;
use crate::search::cost::CostModel;
use crate::setting::Setting;
use patch::{admit, apply, gains};
use workspace::Workspace;

/// A pass that fires more often than this, for each node and once more, is taken never to end.
const FIRINGS_PER_NODE: usize = 20;
const FIRINGS_AT_LEAST: usize = 500;

struct Rewriter<'a> {
    setting: Setting<'a>,
    rules: &'a [Arc<Rule>],
    /// If there are any, a rule fires only where that by itself costs less.
    costs: Option<&'a CostModel<'a>>,
    log: &'a mut Log,
    /// The rules that can start at each op.
    by_op: FxHashMap<Name, Arc<[usize]>>,
    firings_left: usize,
    latest: VecDeque<Name>,
    /// Whether this sweep has applied a patch that calls for typing the graph again. Other rules then wait for that.
    is_loosely_typed: bool,
}

pub fn rewrite(
    setting: Setting,
    mut graph: Graph,
    rules: &[Arc<Rule>],
    costs: Option<&CostModel>,
    log: &mut Log,
) -> Result<Graph> {
    let firings_left = FIRINGS_AT_LEAST + FIRINGS_PER_NODE * graph.nodes.len();
    let (by_op, latest) = Default::default();
    let mut rewriter = Rewriter { setting, rules, costs, log, by_op, firings_left, latest, is_loosely_typed: false };
    // Typing renumbers the sizes that depend on data, which a region shares with the graph around it.
    let mut may_retype = !setting.in_region && rules.iter().any(|rule| rule.may_retype());
    loop {
        let before = rewriter.firings_left;
        let original =
            (may_retype && rewriter.could_retype(&graph)).then(|| (graph.clone(), rewriter.log.fired.clone()));
        let mut workspace = Workspace::new(setting.library, graph);
        workspace.may_retype = original.is_some();
        rewriter.sweep(&mut workspace)?;
        graph = workspace.finish();
        if let Some(original) = original.filter(|_| std::mem::take(&mut rewriter.is_loosely_typed)) {
            match rebuild(setting.library, &graph, |builder, inputs| builder.inline(&graph, inputs)) {
                Ok(typed) => graph = typed,
                // The exact types show a mistake, which is left for a run to report.
                Err(_) => ((graph, rewriter.log.fired), may_retype) = (original, false),
            }
        }
        if rewriter.firings_left == before {
            return Ok(graph);
        }
    }
}

impl Rewriter<'_> {
    fn may_start_at(&self, rule: &Rule, op: Name) -> bool {
        rule.roots[0].pattern().may_start_at(op, &|name| self.setting.library.op_is(op, name))
    }

    fn could_retype(&self, graph: &Graph) -> bool {
        let mut rules = self.rules.iter().filter(|rule| rule.may_retype());
        rules.any(|rule| graph.ops().any(|node| self.may_start_at(rule, node.op)))
    }

    /// Visits each node in order, and each new node as soon as it is made.
    fn sweep(&mut self, workspace: &mut Workspace) -> Result<()> {
        let mut pending: Vec<NodeId> = workspace.graph.iter().rev().map(|(id, _)| id).collect();
        let mut stale: FxHashSet<NodeId> = FxHashSet::default();
        while let Some(id) = pending.pop().filter(|_| self.log.steps_left() > 0) {
            if !workspace.is_alive(id) || workspace.graph[id].is_leaf() {
                continue;
            }
            if stale.remove(&id) && workspace.refresh(id) {
                stale.extend(workspace.graph.results(id).into_iter().flat_map(|value| workspace.readers(value)));
            }
            let patch = self.first_patch(workspace, id)?;
            if let Some(watch) = &mut self.log.watch {
                watch.visit(self.setting, workspace, id, patch.as_ref());
            }
            let Some(patch) = patch else { continue };
            self.count(patch.rule, &workspace.graph[id])?;
            self.is_loosely_typed |= patch.retypes;
            pending.extend(apply(workspace, &patch, &mut stale).into_iter().rev());
        }
        Ok(())
    }

    fn count(&mut self, rule: Name, node: &Node) -> Result<()> {
        self.log.count(rule, Some(node));
        self.log.step(Some(rule), Some(node), 0);
        self.latest.truncate(63);
        self.latest.push_front(rule);
        if self.firings_left == 0 {
            return Err(PassError::EndlessRules(self.latest.iter().copied().unique().sorted().collect()));
        }
        self.firings_left -= 1;
        Ok(())
    }

    fn first_patch(&mut self, workspace: &Workspace, id: NodeId) -> Result<Option<Patch<Value>>> {
        let (node, rules) = (&workspace.graph[id], self.rules);
        let candidates = self.by_op.get(&node.op).cloned().unwrap_or_else(|| {
            let starting = rules.iter().positions(|rule| self.may_start_at(rule, node.op)).collect();
            self.by_op.entry(node.op).or_insert(starting).clone()
        });
        let context = self.setting.context(&workspace.graph.facts);
        for (rule, index) in candidates.iter().map(|&at| &rules[at]).cartesian_product(0..node.results.len()) {
            if self.is_loosely_typed && !rule.may_retype() {
                continue;
            }
            let mut found = None;
            let miss = find_patches(context, workspace, rule, id.result(index), &mut |_| true, &mut |patch| {
                if !patch.roots.is_empty() {
                    admit(self.setting, workspace, rule, &patch)?;
                    if self.costs.is_some_and(|costs| !gains(costs, workspace, &patch)) {
                        return Err(Reason::Declined("by itself, the replacement costs no less"));
                    }
                }
                found = Some(patch);
                Ok(true)
            });
            miss.into_iter().for_each(|miss| miss.keep_if_best(rule.name(), &mut self.log.misses));
            let Some(patch) = found else { continue };
            patch.notes.iter().try_for_each(|note| self.log.note(patch.rule, note, Some(node)))?;
            if !patch.roots.is_empty() {
                return Ok(Some(patch));
            }
        }
        Ok(None)
    }
}
