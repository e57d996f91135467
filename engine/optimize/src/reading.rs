//! The pass `while_reading`, which a reader applies to a node that has no shape as soon as it has added it.
//!
//! The nodes after it, and a loop that carries its result, are typed as they are read, so they cannot wait for a pipeline.

use itertools::Itertools;
use rulec_dsl::{Library, Usage};
use rulec_ir::{Graph, Info, Name, NodeId, Value};
use rulec_rules::{Context, Definition, Patch, Subject, find_patches, probe};

use crate::error::{PassError, Result, remark};
use crate::passes::{Pass, Resolver};
use crate::report::{Outcome, Reading, Report, Sighting, TracedNode};
use crate::setting::Options;

const PASS: &str = "while_reading";

impl Resolver<'_> {
    pub fn while_reading(&self) -> Result<Vec<Pass>> {
        let mut passes = vec![];
        self.expand(None, PASS.into(), &mut passes, 0)?;
        Ok(passes)
    }
}

impl Reading {
    /// What the first rule that matches puts in the place of `id`, a node with one result.
    pub fn rewrite(
        &mut self,
        library: &Library,
        options: &Options,
        graph: &Graph,
        id: NodeId,
    ) -> Result<Option<Patch<Value>>> {
        let referee = options.referee.as_deref();
        let context = Context { library, facts: &graph.facts, expressible: None, typical: None, referee };
        let (subject, root, node) = (Unfinished { library, graph }, id.result(0), &graph[id]);
        let passes = Resolver { library, options }.while_reading()?;
        let rules: Vec<_> = passes.iter().map(|pass| pass.rules(library)).collect::<Result<_>>()?;
        for rule in rules.iter().flatten() {
            let (key, mut found) = ((rule.name(), TracedNode::of(node)), None);
            find_patches(context, &subject, rule, root, &mut |_| true, &mut |patch| Ok(found.replace(patch).is_none()));
            let Some(patch) = found else {
                if let Some(miss) = probe(context, &subject, rule, root, |_| Ok(())) {
                    self.outcomes.entry(key).or_insert(Outcome::Missed(miss.into()));
                }
                continue;
            };
            for note in &patch.notes {
                if note.is_error {
                    return Err(PassError::Raised { rule: patch.rule, node: None, text: note.text.clone() });
                }
                self.remarks.insert(remark(patch.rule, Some(&node.describe()), &note.text));
            }
            self.outcomes.insert(key, Outcome::Fired);
            if patch.roots == [root] {
                return Ok(Some(patch));
            }
        }
        Ok(None)
    }

    /// Puts what was done in front of what a pipeline then did.
    pub(crate) fn add_to(&self, report: &mut Report, watched: Option<Name>) {
        let fired = self.outcomes.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Fired));
        report.fired_while_reading = fired.map(|((rule, _), _)| *rule).collect();
        report.warnings.splice(..0, self.remarks.iter().cloned());
        let seen = self.outcomes.iter().filter(|((rule, _), _)| Some(*rule) == watched);
        let sighting = |((_, place), outcome): (&(Name, TracedNode), &Outcome)| Sighting {
            pass: PASS.into(),
            place: Some(place.clone()),
            outcome: outcome.clone(),
        };
        report.sightings.splice(..0, seen.map(sighting).collect_vec());
    }
}

/// A graph whose later nodes are still to come, so that any value may yet have other users.
struct Unfinished<'a> {
    library: &'a Library,
    graph: &'a Graph,
}

impl Subject for Unfinished<'_> {
    type Id = Value;

    fn info(&self, value: Value) -> &Info {
        &self.graph[value]
    }

    fn definitions(&self, value: Value, wanted: &dyn Fn(Name) -> bool) -> Vec<Definition<Value>> {
        Definition::unblocked(self.library, self.graph, value, wanted).into_iter().collect()
    }

    fn blocked(&self, value: Value, wanted: &dyn Fn(Name) -> bool) -> Option<Definition<Value>> {
        Definition::blocked(self.library, self.graph, value, wanted)
    }

    fn op(&self, value: Value) -> Option<Name> {
        Some(&self.graph[value.node]).filter(|node| !node.is_leaf()).map(|node| node.op)
    }

    fn users(&self, _: Value) -> Vec<Value> {
        vec![]
    }

    fn usage(&self, value: Value) -> Usage {
        Usage::of(&self.graph[value.node], 2)
    }

    fn fresh_symbols(&self) -> u32 {
        self.graph.fresh_symbols
    }

    fn may_retype(&self) -> bool {
        true
    }
}
