//! Follows one rule through a pipeline: where it fires, and how near it comes at every other node.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexMap;
use rulec_dsl::Rule;
use rulec_dsl::ast::Driver;
use rulec_ir::{Graph, Name, Node, NodeId, Value};
use rulec_rules::{Miss, Patch, probe};
use rustc_hash::FxHashSet;

use super::patch::admit;
use super::workspace::Workspace;
use crate::report::{Outcome, Rejection, Sighting, TracedNode};
use crate::setting::Setting;

impl Outcome {
    /// Greater for what came nearer to firing.
    fn nearness(&self) -> (u8, usize) {
        match self {
            Outcome::Fired => (5, 0),
            Outcome::NotExtracted(_) | Outcome::Beaten(_) => (4, 0),
            Outcome::NothingNew => (3, 0),
            Outcome::Missed(miss) if miss.progress == usize::MAX => (2, 0),
            Outcome::Overtaken => (1, 0),
            Outcome::Missed(miss) => (0, miss.progress),
        }
    }
}

pub struct Watch {
    pub rule: Arc<Rule>,
    /// The current pass, how it runs the rule, and how many later ones run it.
    pass: Name,
    driver: Option<Driver>,
    passes_left: usize,
    firings: Vec<Sighting>,
    nearest: IndexMap<Option<TracedNode>, Sighting>,
    /// The last pass before which the rule matched at each node, and the names of the nodes inside that match.
    early: IndexMap<TracedNode, (Name, Vec<Arc<str>>)>,
    /// The names of the nodes inside the matches that fired. That the rule does not also start there is no news.
    consumed: FxHashSet<Arc<str>>,
}

impl Watch {
    pub fn new(rule: Arc<Rule>, passes_left: usize) -> Watch {
        let (pass, driver, firings, nearest, early, consumed) = Default::default();
        Watch { rule, pass, driver, passes_left, firings, nearest, early, consumed }
    }

    pub fn enter(&mut self, pass: Name, driver: Option<Driver>) {
        (self.pass, self.driver) = (pass, driver);
        self.passes_left -= usize::from(self.driver.is_some());
    }

    pub fn fired(&mut self, node: Option<&Node>) {
        let place = node.map(TracedNode::of);
        self.consumed.extend(place.iter().filter_map(|place| place.name.clone()));
        self.firings.push(Sighting { pass: self.pass, place, outcome: Outcome::Fired });
    }

    pub fn not_extracted(&mut self, node: Option<&Node>, rejection: Option<Rejection>) {
        self.record(self.pass, node.map(TracedNode::of), Outcome::NotExtracted(rejection));
    }

    /// Keeps the first of the nearest outcomes at each node.
    fn record(&mut self, pass: Name, place: Option<TracedNode>, outcome: Outcome) {
        if self.nearest.get(&place).is_none_or(|old| old.outcome.nearness() < outcome.nearness()) {
            self.nearest.insert(place.clone(), Sighting { pass, place, outcome });
        }
    }

    /// The names inside a match at one of the node's results, or the nearest miss.
    fn attempt(&self, setting: Setting, workspace: &Workspace, id: NodeId) -> Result<Vec<Arc<str>>, Box<Miss>> {
        let inside = RefCell::default();
        let allowed = |patch: &Patch<Value>| {
            inside.replace(names(&workspace.graph, patch));
            match self.driver {
                Some(Driver::Rewrite) if !patch.roots.is_empty() => admit(setting, workspace, &self.rule, patch),
                _ => Ok(()),
            }
        };
        let context = setting.context(&workspace.graph.facts);
        let results = 0..workspace.graph[id].results.len();
        let misses = results.map(|index| probe(context, workspace, &self.rule, id.result(index), allowed));
        let misses = misses.collect::<Option<Vec<Miss>>>().unwrap_or_default();
        misses.into_iter().min_by_key(|miss| Reverse(miss.progress)).map_or(Ok(inside.take()), |miss| Err(miss.into()))
    }

    /// A `rewrite` pass has tried its rules at a node, and is about to apply `patch`.
    pub fn visit(&mut self, setting: Setting, workspace: &Workspace, id: NodeId, patch: Option<&Patch<Value>>) {
        if self.driver.is_none() {
            return;
        }
        let graph = &workspace.graph;
        if let Some(patch) = patch.filter(|patch| patch.rule == self.rule.name()) {
            self.consumed.extend(names(graph, patch));
            return;
        }
        let beaten = patch.map(|patch| Outcome::Beaten(patch.rule));
        if let Some(outcome) = self.attempt(setting, workspace, id).err().map(Outcome::Missed).or(beaten) {
            self.record(self.pass, Some(TracedNode::of(&graph[id])), outcome);
        }
    }

    /// Tries the rule on the graph that a pass is about to get. Misses inside an e-graph have no node to show.
    pub fn survey(&mut self, setting: Setting, graph: &Graph) {
        let saturates = match self.driver {
            Some(Driver::Saturate(_)) => true,
            None if self.passes_left > 0 => false,
            _ => return,
        };
        let mut workspace = Workspace::new(setting.library, graph.clone());
        workspace.may_retype = !setting.in_region;
        for (id, node) in graph.iter().filter(|(_, node)| !node.is_leaf() && !node.results.is_empty()) {
            let (attempt, place) = (self.attempt(setting, &workspace, id), TracedNode::of(node));
            if saturates {
                self.record(self.pass, Some(place), attempt.map_or_else(Outcome::Missed, |_| Outcome::NothingNew));
            } else if let Ok(inside) = attempt {
                self.early.insert(place, (self.pass, inside));
            }
        }
    }

    pub fn finish(mut self) -> Vec<Sighting> {
        for (place, (pass, inside)) in std::mem::take(&mut self.early) {
            // A pattern also matches each longer sum or product that holds its terms, and fires at one of them.
            if inside.iter().all(|name| !self.consumed.contains(name)) {
                self.record(pass, Some(place), Outcome::Overtaken);
            }
        }
        let is_news = |sighting: &Sighting| {
            sighting.place.iter().filter_map(|place| place.name.as_ref()).all(|name| !self.consumed.contains(name))
        };
        let mut misses: Vec<Sighting> = self.nearest.into_values().filter(is_news).collect();
        misses.sort_by_key(|sighting| Reverse(sighting.outcome.nearness()));
        [self.firings, misses].concat()
    }
}

fn names(graph: &Graph, patch: &Patch<Value>) -> Vec<Arc<str>> {
    patch.matched.iter().filter_map(|value| graph[value.node].source_name().cloned()).collect()
}
