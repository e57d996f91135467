//! `saturate` passes: grow an e-graph of each segment, and extract the cheapest graph from it.
//!
//! Take `a, b: [64, 64]`, `v: [64, 1]`, and a rule that products associate:
//!
//! ```text
//! segment    y = MatMul(MatMul(a, b), v)                               532,480 flops
//! grow       y = { MatMul(MatMul(a, b), v), MatMul(a, MatMul(b, v)) }  the rule adds an equality, and removes nothing
//! extract    y = MatMul(a, MatMul(b, v))                               16,384 flops
//! ```
//!
//! That costs less, so it is spliced in. Equal segments, such as the layers of a transformer, are solved once.
//! A search starts again from its result if its budget ended it, if its gain reaches the end of a segment, or if it
//! merged siblings.

use std::convert::Infallible;
use std::hash::Hash;
use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::{Note, Rule};
use rulec_ir::{Graph, Name, NodeId, Origin, Value, parallel};
use rulec_rules::{Context, Miss, Shapes};
use rustc_hash::FxHashMap;

use super::classes::{Better, Classes};
use super::cost::CostModel;
use super::grow::grow;
use super::segment::{Segment, segments};
use crate::edges::redirect;
use crate::error::Result;
use crate::fold;
use crate::log::Log;
use crate::report::{Drawing, Rejection};
use crate::setting::Setting;

// Budgets are counts, never times, so that the result does not depend on the machine.
const NODES_PER_NODE: usize = 8;
const NODES_AT_LEAST: usize = 400;
const MAX_ROUNDS: usize = 24;

/// Fewer would not repay starting a thread.
const SEGMENTS_PER_THREAD: usize = 3;

/// An equality that a rule added.
struct Firing {
    rule: Name,
    /// The segment's node that it was at.
    node: Option<NodeId>,
    /// Whether the better graph may rest on it.
    is_used: bool,
    /// If not, and if the rule is being watched, what it offered.
    rejection: Option<Rejection>,
}

/// What became of one segment, in terms that serve every equal segment.
struct Solution {
    /// That of the segment as it is.
    cost: u64,
    better: Option<Better>,
    fired: Vec<Firing>,
    notes: Vec<(Name, Note, Option<NodeId>)>,
    /// The budget, if it ended the search.
    stopped: Option<usize>,
}

/// What one search of every segment came to.
#[derive(Default)]
struct Round {
    improved: Vec<(Segment, Better)>,
    before: u64,
    after: u64,
    stopped: Option<usize>,
    /// Whether another round may gain more.
    is_unfinished: bool,
}

struct Search<'a> {
    rules: &'a [Arc<Rule>],
    model: &'a CostModel<'a>,
    /// The most e-nodes for a segment, if the pass says.
    budget: Option<usize>,
}

pub fn saturate(
    setting: Setting,
    mut graph: Graph,
    rules: Vec<Arc<Rule>>,
    model: &CostModel,
    budget: Option<usize>,
    log: &mut Log,
) -> Result<Graph> {
    let search = Search { rules: &rules, model, budget };
    let (mut solutions, mut first_cost) = (FxHashMap::default(), None);
    for rounds in 1.. {
        let round = search.round(setting, &graph, &mut solutions, Segment::key, rounds == 1, log)?;
        let before = *first_cost.get_or_insert(round.before);
        graph = splice(graph, round.improved);
        if !round.is_unfinished || rounds == MAX_ROUNDS || log.steps_left() == 0 {
            let total = log.cost.get_or_insert_default();
            *total = (total.0 + model.display(before), total.1 + model.display(round.after));
            log.stopped = log.stopped.or(round.stopped);
            break;
        }
    }
    Ok(graph)
}

impl Search<'_> {
    fn round<Key: Hash + Eq + Clone>(
        &self,
        setting: Setting,
        graph: &Graph,
        solutions: &mut FxHashMap<Key, Solution>,
        key: impl Fn(&Segment) -> Key,
        is_first: bool,
        log: &mut Log,
    ) -> Result<Round> {
        let (library, context) = (setting.library, setting.context(&graph.facts));
        let (mut round, mut reaches_end) = (Round::default(), false);
        let segments = Vec::from_iter(segments(library, graph).map(|segment| (key(&segment), segment)));
        let unsolved = segments.iter().filter(|(key, _)| !solutions.contains_key(key)).unique_by(|(key, _)| key);
        let (keys, unsolved): (Vec<_>, Vec<_>) = unsolved.map(|(key, segment)| (key.clone(), segment)).unzip();
        solutions.extend(keys.into_iter().zip(self.solve_side_by_side(context, &unsolved, log)));
        for (key, segment) in segments {
            let steps_left = log.steps_left();
            let is_named = |id: &NodeId| graph[*id].origin.name == log.drawn;
            let is_drawn = log.drawn.is_some() && is_first && segment.ops.iter().any(is_named);
            let solution = solutions.entry(key).or_insert_with(|| self.solve(context, &segment, false, log));
            // An equal segment may have had more steps left than this one.
            if is_drawn || solution.fired.len() > steps_left {
                *solution = self.solve(context, &segment, is_drawn, log);
            }
            self.model.check()?;
            let is_finite = |better: &&Better| !fold::overflows(library, &better.graph, graph, &segment.inputs);
            let better = solution.better.as_ref().filter(is_finite);
            record(graph, &segment, solution, better.is_some(), log)?;
            round.before += solution.cost;
            round.after += better.map_or(solution.cost, |better| better.cost);
            round.stopped = round.stopped.or(solution.stopped);
            // What an earlier segment moved to its end may go on into this one.
            round.is_unfinished |=
                reaches_end || (better.is_some() && (solution.stopped.is_some() || self.joins(solution)));
            reaches_end = better.is_some_and(|better| better.ends_in_new_movement(library));
            round.improved.extend(better.map(|better| (segment, better.clone())));
        }
        Ok(round)
    }

    /// Whether it rests on a rule with several roots. Only a segment's own values are joined, so what that rule made can
    /// be joined in its turn only in another round.
    fn joins(&self, solution: &Solution) -> bool {
        let is_used =
            |rule: &Arc<Rule>| solution.fired.iter().any(|firing| firing.is_used && firing.rule == rule.name());
        self.rules.iter().filter(|rule| rule.roots.len() > 1).any(is_used)
    }

    /// A solution for each segment, found on all cores. It gives none if a search may depend on those before it, or may
    /// ask something that belongs to this thread.
    fn solve_side_by_side(&self, context: Context, segments: &[&Segment], log: &mut Log) -> Vec<Solution> {
        let is_observed = log.budget.is_some() || log.watch.is_some() || log.drawn.is_some();
        let (Context { facts, typical, expressible: None, referee: None, .. }, false, Some((objective, rates))) =
            (context, is_observed, self.model.fixed_terms())
        else {
            return vec![];
        };
        let (rules, sizes, budget) = (self.rules, self.model.sizes, self.budget);
        let threads = segments.len() / SEGMENTS_PER_THREAD;
        let solved = parallel::map_with(context.library, segments, threads, |library, segment| {
            let (model, mut own) = (&CostModel::new(library, sizes, objective, rates), Log::default());
            let context = Context { library, facts, typical, expressible: None, referee: None };
            (Search { rules, model, budget }.solve(context, segment, false, &mut own), own.misses)
        });
        let keep = |(solution, misses): (Solution, FxHashMap<Name, Miss>)| {
            misses.into_iter().for_each(|(rule, miss)| miss.keep_if_best(rule, &mut log.misses));
            solution
        };
        solved.into_iter().map(keep).collect()
    }

    fn solve(&self, context: Context, segment: &Segment, is_drawn: bool, log: &mut Log) -> Solution {
        let (mut egraph, outputs) = Shapes::load(context, &segment.graph, &segment.usage);
        egraph.analysis.budget = log.steps_left();
        let budget = self.budget.unwrap_or(NODES_AT_LEAST + NODES_PER_NODE * egraph.total_size());
        let stopped = (!grow(&mut egraph, self.rules, budget)).then_some(budget);
        egraph.analysis.misses.take().into_iter().for_each(|(rule, miss)| miss.keep_if_best(rule, &mut log.misses));
        let cost: u64 = segment.graph.ops().filter_map(|node| self.model.node_cost(&segment.graph, node)).sum();
        let notes = std::mem::take(&mut egraph.analysis.notes);
        if egraph.analysis.fired.is_empty() {
            return Solution { cost, better: None, fired: vec![], notes, stopped };
        }
        let classes = Classes::of(&egraph);
        let extraction = classes.extract(segment, &outputs, self.model);
        let cost = cost + extraction.first_turns();
        if is_drawn {
            let costs = (self.model.display(cost), self.model.display(extraction.cost().unwrap_or(cost)));
            log.drawings.push(Drawing { pass: log.pass, costs, classes: classes.draw(&extraction, self.model) });
        }
        let better = classes.better(&extraction, &segment.graph, &outputs, cost);
        let fired = egraph.analysis.fired.iter().map(|&(rule, class, node)| {
            let is_used = better.as_ref().is_some_and(|better| better.may_rest_on(rule, egraph.find(class), node));
            let is_asked = !is_used && node.is_some() && log.watching(rule).is_some();
            let rejection = is_asked.then(|| classes.rejection(&extraction, rule, class, self.model)).flatten();
            Firing { rule, node, is_used, rejection }
        });
        Solution { cost, fired: fired.collect(), better, notes, stopped }
    }
}

/// Logs a solution's notes and firings at the nodes of this segment.
fn record(graph: &Graph, segment: &Segment, solution: &Solution, taken: bool, log: &mut Log) -> Result<()> {
    let source = |node: Option<NodeId>| node.map(|node| &graph[segment.sources[node.index()]]);
    solution.notes.iter().try_for_each(|(rule, note, node)| log.note(*rule, note, source(*node)))?;
    for (earlier, Firing { rule, node, is_used, rejection }) in solution.fired.iter().enumerate() {
        log.step(Some(*rule), source(*node), earlier);
        if *is_used && taken {
            log.count(*rule, source(*node));
        } else if let Some(watch) = log.watching(*rule) {
            watch.not_extracted(source(*node), rejection.clone());
        }
    }
    Ok(())
}

/// Puts each better graph where its segment ends, after the constants there. Its nodes take the names of those that
/// they stand for.
fn splice(mut graph: Graph, improved: Vec<(Segment, Better)>) -> Graph {
    let count = graph.nodes.len();
    let mut moved: FxHashMap<Value, Value> = FxHashMap::default();
    let (mut order, mut done) = (vec![], 0);
    for (segment, better) in improved {
        order.extend((done..segment.end).map(NodeId::new).filter(|id| segment.ops.binary_search(id).is_err()));
        done = segment.end;
        let arguments: Vec<Value> = segment.inputs.iter().map(|input| *moved.get(input).unwrap_or(input)).collect();
        let mut sources = better.sources[arguments.len()..].iter();
        let Ok(outputs) = better.graph.copy_with::<Infallible>(&arguments, |mut node| {
            if let Some(Some(source)) = sources.next() {
                let source = &graph[segment.sources[source.index()]].origin;
                node.origin = match node.origin.rule {
                    Some(_) => Origin { name: source.name.clone(), ..node.origin },
                    None => source.clone(),
                };
            }
            let id = graph.push(node);
            order.push(id);
            Ok(graph.results(id))
        });
        moved.extend(segment.outputs.into_iter().zip(outputs));
    }
    redirect(&mut graph, |value| moved.get(&value).copied().unwrap_or(value));
    graph.reorder(order.into_iter().chain((done..count).map(NodeId::new)));
    graph.prune();
    graph
}
