//! A second opinion on each match, before its replacement is handed to a driver.

use std::fmt::Debug;

use rulec_dsl::{Builder, Library, Note, Rule};
use rulec_ir::{Graph, Known, Node, Type, Value};
use rustc_hash::FxHashMap;

use crate::patch::Patch;
use crate::subject::{Definition, Subject};

/// Judges matches by running them, which this crate cannot do.
pub trait Referee: Debug + Send + Sync {
    /// Whether it wants to see the matches of this rule.
    fn watches(&self, library: &Library, rule: &Rule) -> bool;

    /// What is wrong with putting `after` in the place of `before`, if anything. The two have the same inputs.
    fn objection(&self, library: &Library, rule: &Rule, before: Graph, after: Graph) -> Option<String>;
}

/// Turns a patch that the referee objects to into an error, which each driver reports with its node.
pub(crate) fn review<S: Subject>(
    referee: &dyn Referee,
    (library, rule): (&Library, &Rule),
    subject: &S,
    nodes: &[Definition<S::Id>],
    patch: &mut Patch<S::Id>,
) {
    let builder = Builder::new(library, Graph { facts: patch.graph.facts.clone(), ..Graph::default() });
    let mut excerpt = Excerpt { subject, nodes, builder, values: FxHashMap::default() };
    let objection = excerpt.sides(patch).and_then(|[before, after]| referee.objection(library, rule, before, after));
    if let Some(text) = objection {
        patch.roots.clear();
        patch.notes.push(Note { is_error: true, text });
    }
}

/// The matched nodes as a graph of their own. What they read is an input, or a constant with its elements.
struct Excerpt<'a, S: Subject> {
    subject: &'a S,
    nodes: &'a [Definition<S::Id>],
    builder: Builder<'a>,
    /// `None` while the value is being copied.
    values: FxHashMap<S::Id, Option<Value>>,
}

impl<S: Subject> Excerpt<'_, S> {
    fn sides(&mut self, patch: &Patch<S::Id>) -> Option<[Graph; 2]> {
        let before = patch.roots.iter().map(|&id| self.copy(id)).collect::<Option<Vec<_>>>()?;
        let inputs = patch.inputs.iter().map(|&id| self.copy(id)).collect::<Option<Vec<_>>>()?;
        let left = self.builder.graph.clone();
        let after = self.builder.inline(&patch.graph, &inputs).ok()?;
        Some([(left, before), (self.builder.graph.clone(), after)].map(|(mut side, outputs)| {
            outputs.into_iter().enumerate().for_each(|(at, value)| side.add_output(format!("output_{at}"), value));
            side.prune();
            side
        }))
    }

    /// `None` if the match is no graph: in an e-graph it may go round a cycle, or take one class as two nodes.
    fn copy(&mut self, id: S::Id) -> Option<Value> {
        if let Some(value) = self.values.get(&id) {
            return *value;
        }
        self.values.insert(id, None);
        let nodes = self.nodes;
        let mut definitions = nodes.iter().filter(|node| node.results.contains(&id));
        let Some(node) = definitions.next() else {
            let leaf = self.leaf(id);
            self.values.insert(id, Some(leaf));
            return Some(leaf);
        };
        definitions.all(|other| other.operands == node.operands && other.instance == node.instance).then_some(())?;
        let operand = |id: &Option<S::Id>| id.map_or(Some(None), |id| self.copy(id).map(Some));
        let operands = node.operands.iter().map(operand).collect::<Option<_>>()?;
        let (_, declared) = self.builder.library.op(node.op)?;
        let given = node.instance.settings.iter().filter(|own| !own.is_default && declared.attr(own.name).is_some());
        let attrs = given.filter_map(|setting| Some((setting.name, setting.value.clone()?))).collect();
        let results = vec![Type::Unknown.into(); node.results.len()];
        let captures = node.captures.iter().map(|&id| self.copy(id)).collect::<Option<_>>()?;
        let (copy, _) = self.builder.add(Node { captures, ..Node::new(node.op, attrs, operands, results) }).ok()?;
        self.values.extend(node.results.iter().enumerate().map(|(at, &id)| (id, Some(copy.result(at)))));
        self.values[&id]
    }

    fn leaf(&mut self, id: S::Id) -> Value {
        let (info, graph) = (self.subject.info(id), &mut self.builder.graph);
        let elements = match &info.known {
            Known::Tensor(tensor) => Some(tensor.clone()),
            _ => info.constant.then(|| self.subject.elements(id)).flatten(),
        };
        match elements {
            Some(tensor) => graph.add_constant(tensor),
            None => graph.add_input(format!("x{}", graph.inputs.len()), info.clone()),
        }
    }
}
