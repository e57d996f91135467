//! `saturate` passes: grow an e-graph of each segment, and extract the cheapest graph from it.

use std::sync::Arc;

use egg::{Id, Language, Runner, SimpleScheduler, StopReason};
use itertools::Itertools;
use rulec_dsl::ast::Objective;
use rulec_dsl::{Note, Rule};
use rulec_ir::{Facts, Graph, Name, Node, NodeId, OpError, Value};
use rulec_rules::{Head, Shapes, TensorGraph, Term, egg_rewrite};
use rustc_hash::FxHashMap;

use crate::constants;
use crate::cost::{CostModel, Profile};
use crate::extract::{Choice, Problem};
use crate::pipeline::Setting;
use crate::report::Log;
use crate::segment::{Segment, cut};

// Budgets are counts, never times, so that the result does not depend on the machine.
const MAX_ITERATIONS: usize = 12;
const NODES_PER_NODE: usize = 8;
const NODES_AT_LEAST: usize = 400;

/// What became of one segment, in terms that serve every equal segment.
struct Solution {
    /// A cheaper graph with the same inputs and outputs, and the segment's node that each of its own stands for.
    better: Option<(Graph, Vec<Option<NodeId>>)>,
    cost: (u64, u64),
    /// Each equality that a rule added, at which of the segment's nodes, and whether `better` may rest on it.
    fired: Vec<(Name, Option<NodeId>, bool)>,
    notes: Vec<(Name, Note, Option<NodeId>)>,
}

pub fn saturate(
    setting: Setting,
    graph: Graph,
    rules: &[Arc<Rule>],
    objective: Objective,
    log: &mut Log,
) -> Result<Graph, OpError> {
    let model =
        CostModel { library: setting.library, sizes: setting.sizes, objective, profile: Profile::of(setting.target) };
    let uses: FxHashMap<Value, usize> =
        graph.nodes.iter().flat_map(Node::reads).chain(graph.output_values()).counts().into_iter().collect();
    let mut solutions = FxHashMap::default();
    let mut result = Graph { facts: graph.facts.clone(), fresh_symbols: graph.fresh_symbols, ..Graph::default() };
    let mut moved: FxHashMap<Value, Value> = FxHashMap::default();
    let mut total = (0, 0);
    for (run, movable) in cut(setting.library, &graph) {
        let is_op =
            |id: &NodeId| movable && !graph[*id].is_leaf() && !graph[*id].results.iter().all(|info| info.constant);
        let (ops, mut unchanged): (Vec<NodeId>, Vec<NodeId>) = run.map(NodeId::new).partition(is_op);
        // A constant computed from a shape depends on an op, and cannot be hoisted above it.
        let hoistable =
            unchanged.iter().all(|&id| graph[id].reads().all(|value| ops.binary_search(&value.node).is_err()));
        let segment = (hoistable && !ops.is_empty()).then(|| Segment::new(&graph, &ops, &uses));
        let (mut improved, budget) = (None, log.trace.left());
        if let Some(segment) = &segment {
            // egg's clock would spend up to 200 ms calibrating itself. One that stands still also keeps time out
            // of the result.
            let clock = quanta::Clock::mock().0;
            let mut solved =
                || quanta::with_clock(&clock, || solve(setting, &graph.facts, segment, rules, &model, log));
            let solution = solutions.entry(segment.key()).or_insert_with(&mut solved);
            // An equal segment had more of the budget than is left for this one.
            if solution.fired.len() > budget {
                *solution = solved();
            }
            for (rule, note, node) in &solution.notes {
                log.note(*rule, note, node.map(|node| &graph[segment.sources[node.index()]]))?;
            }
            improved = solution
                .better
                .as_ref()
                .filter(|(better, _)| !constants::overflows(setting.library, better, &graph, &segment.inputs));
            total = (
                total.0 + solution.cost.0,
                total.1 + if improved.is_some() { solution.cost.1 } else { solution.cost.0 },
            );
            for (earlier, &(rule, node, used)) in solution.fired.iter().enumerate() {
                let (pass, node) = (log.trace.pass, node.map(|node| &graph[segment.sources[node.index()]]));
                log.trace.step(Some(rule), node, earlier);
                if used && improved.is_some() {
                    log.count(rule, node);
                } else if let Some(watch) = log.watching(rule) {
                    watch.not_extracted(pass, node);
                }
            }
        }
        if improved.is_none() {
            unchanged = unchanged.into_iter().merge(ops).collect();
        }
        for id in unchanged {
            let copy = result.push(graph[id].with_reads(|value| moved[&value]));
            moved.extend((0..graph[id].results.len()).map(|index| (id.result(index), copy.result(index))));
        }
        if let (Some(segment), Some((better, sources))) = (&segment, improved) {
            splice(&graph, segment, better, sources, &mut result, &mut moved);
        }
    }
    let (before, after) = log.cost.unwrap_or_default();
    log.cost = Some((before + model.display(total.0), after + model.display(total.1)));
    result.inputs =
        graph.inputs.into_iter().map(|input| rulec_ir::Input { value: moved[&input.value], ..input }).collect();
    graph.outputs.into_iter().for_each(|output| result.add_output(output.name, moved[&output.value]));
    result.prune();
    Ok(result)
}

/// Appends a segment's better graph to `result`, with the names of the nodes that it stands for.
fn splice(
    graph: &Graph,
    segment: &Segment,
    better: &Graph,
    sources: &[Option<NodeId>],
    result: &mut Graph,
    moved: &mut FxHashMap<Value, Value>,
) {
    let mut values: FxHashMap<Value, Value> =
        better.inputs.iter().zip(&segment.inputs).map(|(input, old)| (input.value, moved[old])).collect();
    for (id, node) in better.iter().filter(|(_, node)| !node.is_input()) {
        let mut copy = node.with_reads(|value| values[&value]);
        if let Some(source) = sources[id.index()].map(|source| &graph[segment.sources[source.index()]].origin) {
            copy.origin = match node.origin.rule {
                Some(_) => rulec_ir::Origin { name: source.name.clone(), ..copy.origin },
                None => source.clone(),
            };
        }
        let new = result.push(copy);
        values.extend((0..node.results.len()).map(|index| (id.result(index), new.result(index))));
    }
    moved.extend(segment.outputs.iter().copied().zip(better.output_values().map(|value| values[&value])));
}

fn solve(
    setting: Setting,
    facts: &Facts,
    segment: &Segment,
    rules: &[Arc<Rule>],
    model: &CostModel,
    log: &mut Log,
) -> Solution {
    let (mut egraph, outputs) = Shapes::load(setting.context(facts), &segment.graph, &segment.usage);
    egraph.analysis.budget = log.trace.left();
    let rewrites: Vec<_> = rules.iter().map(egg_rewrite).collect();
    let limit = NODES_AT_LEAST + NODES_PER_NODE * egraph.total_size();
    let empty = Shapes::load(setting.context(facts), &Graph::default(), &[]).0.analysis;
    let runner = Runner::<Term, Shapes, ()>::new(empty).with_egraph(egraph).with_scheduler(SimpleScheduler);
    let runner = runner.with_iter_limit(MAX_ITERATIONS).with_node_limit(limit).run(&rewrites);
    log.stopped = log.stopped.or(match runner.stop_reason {
        Some(StopReason::IterationLimit(_)) => Some("iterations"),
        Some(StopReason::NodeLimit(_)) => Some("e-nodes"),
        _ => None,
    });
    let mut egraph = runner.egraph;
    egraph.analysis.misses.take().into_iter().for_each(|(rule, miss)| miss.keep_if_best(rule, &mut log.misses));
    let notes = std::mem::take(&mut egraph.analysis.notes);

    let classes: Vec<Id> = egraph.classes().map(|class| class.id).sorted().collect();
    let index_of = |class: Id| classes.binary_search(&egraph.find(class)).expect("every class is listed");
    // The earliest e-node of a class has children that were there before it, so these choices form no cycle.
    let mut age: FxHashMap<Term, usize> = FxHashMap::default();
    for (at, (term, _)) in egraph.analysis.origins.iter().enumerate() {
        age.entry(term.clone().map_children(|child| egraph.find(child))).or_insert(at);
    }
    let terms: Vec<Vec<&Term>> = classes
        .iter()
        .map(|&class| egraph[class].nodes.iter().sorted_by_key(|term| age.get(*term)).collect())
        .collect();
    let choice = |term: &&Term| Choice {
        cost: cost(&egraph, term, model),
        children: term.children.iter().map(|&child| index_of(child)).collect(),
    };
    let problem = Problem {
        classes: terms.iter().map(|terms| terms.iter().map(choice).collect()).collect(),
        roots: outputs.iter().map(|&class| index_of(class)).collect(),
    };
    let chosen = problem.solve();
    let node_cost = |node: &Node| {
        let operands: Vec<_> = node.reads().map(|value| &segment.graph[value]).collect();
        setting.library.instance_of(&segment.graph, node).map_or(0, |instance| model.cost(&instance, &operands))
    };
    let before: u64 = segment.graph.ops().map(node_cost).sum();
    let Some((after, order)) = problem.evaluate(&chosen).filter(|(after, _)| *after < before) else {
        let fired = egraph.analysis.fired.iter().map(|&(rule, _, node)| (rule, node, false)).collect();
        return Solution { better: None, cost: (before, before), fired, notes };
    };

    let mut better = Graph::default();
    let inputs: Vec<Value> =
        segment.graph.inputs.iter().map(|input| better.add_input("", segment.graph[input.value].clone())).collect();
    let mut sources = vec![None; inputs.len()];
    let mut values: FxHashMap<usize, Value> = FxHashMap::default();
    for &class in &order {
        let term = terms[class][chosen[class]];
        let mut children = term.children.iter().map(|&child| values[&index_of(child)]);
        let value = match &egraph.analysis.heads[term.head] {
            Head::Input(index) => inputs[*index],
            Head::Constant(tensor) => better.add_constant(tensor.clone()),
            Head::Pick(index) => children.next().expect("a pick has a tuple").node.result(*index),
            Head::Op { op, present, .. } => {
                let origin = &egraph.analysis.origins[age[term]].1;
                let operands = present.iter().map(|&present| present.then(|| children.next()).flatten()).collect();
                let mut node =
                    Node::new(*op, origin.attrs.clone(), operands, egraph[classes[class]].data.results.clone());
                let constant = node.reads().all(|value| better[value].constant)
                    && !node.attrs.any_dim(&|dim| dim.as_int().is_none());
                node.results.iter_mut().for_each(|info| info.constant = constant || info.tensor().is_some());
                node.origin.rule = origin.rule;
                sources.resize(better.nodes.len(), None);
                sources.push(origin.node);
                better.push(node).result(0)
            }
        };
        values.insert(class, value);
    }
    sources.resize(better.nodes.len(), None);
    problem.roots.iter().for_each(|root| better.add_output("", values[root]));
    let is_live = |class: Id| order.contains(&index_of(class));
    let made: Vec<Name> = better.nodes.iter().filter_map(|node| node.origin.rule).collect();
    let has = |rule: Option<Name>, source: Option<NodeId>| {
        source.is_some()
            && better.nodes.iter().zip(&sources).any(|(node, at)| (node.origin.rule, *at) == (rule, source))
    };
    let used = |rule, root, node| has(Some(rule), node) || !has(None, node) && (is_live(root) || made.contains(&rule));
    let fired = egraph.analysis.fired.iter().map(|&(rule, root, node)| (rule, node, used(rule, root, node))).collect();
    Solution { better: Some((better, sources)), cost: (before, after), fired, notes }
}

fn cost(egraph: &TensorGraph, term: &Term, model: &CostModel) -> u64 {
    if !matches!(egraph.analysis.heads[term.head], Head::Op { .. }) {
        return 0;
    }
    let operands: Vec<_> = term.children.iter().map(|&child| &egraph[child].data.results[0]).collect();
    // An op that can no longer be typed is chosen only if there is no other way.
    Shapes::instance(egraph, term).map_or(1 << 50, |instance| model.cost(&instance, &operands))
}
