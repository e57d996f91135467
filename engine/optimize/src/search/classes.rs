//! From a saturated e-graph to a [`Problem`] for extraction, and from its answer back to a graph.

use egg::{Id, Language};
use itertools::Itertools;
use rulec_dsl::{Library, Trait};
use rulec_ir::{Graph, Info, Name, Node, NodeId, Value};
use rulec_rules::{Head, Shapes, TensorGraph, Term};
use rustc_hash::FxHashMap;

use super::cost::CostModel;
use super::extract::{Choice, Layout, Layouts, Problem, cost_with, solve};
use super::segment::Segment;
use crate::report::{DrawnClass, DrawnNode, Rejection};

/// A cheaper graph with the inputs and outputs of a segment.
#[derive(Clone)]
pub struct Better {
    pub graph: Graph,
    pub cost: u64,
    /// The segment's node that each of its own stands for.
    pub sources: Vec<Option<NodeId>>,
    /// The e-classes that it computes.
    classes: Vec<Id>,
}

impl Better {
    /// Whether a rule has left a transpose, a copy or the like as the last op on the way to an output.
    pub fn ends_in_new_movement(&self, library: &Library) -> bool {
        let mut last = self.graph.output_values().map(|value| &self.graph[value.node]);
        last.any(|node| node.origin.rule.is_some() && library.op_is(node.op, Trait::Movement))
    }

    /// Whether it may rest on the equality that `rule` added to `class`, at the segment's `node`.
    pub fn may_rest_on(&self, rule: Name, class: Id, node: Option<NodeId>) -> bool {
        let makers = || self.graph.nodes.iter().map(|node| node.origin.rule);
        let stands_there = |maker| node.is_some() && makers().zip(&self.sources).contains(&(maker, &node));
        let is_in_use = || self.classes.contains(&class) || makers().contains(&Some(rule));
        stands_there(Some(rule)) || !stands_there(None) && is_in_use()
    }
}

/// A choice of e-node for each class.
pub struct Extraction<'e> {
    problem: Problem,
    terms: Vec<Vec<&'e Term>>,
    chosen: Vec<usize>,
}

impl Extraction<'_> {
    /// What the segment as it is costs in changes of layout, if those count.
    pub fn first_turns(&self) -> u64 {
        self.problem.first_turns()
    }

    pub fn cost(&self) -> Option<u64> {
        self.problem.evaluate(&self.chosen).map(|(cost, _)| cost)
    }
}

/// The e-classes, numbered from 0.
pub struct Classes<'e, 'a> {
    egraph: &'e TensorGraph<'a>,
    ids: Vec<Id>,
    /// When each e-node was added.
    age: FxHashMap<Term, usize>,
}

impl<'e, 'a> Classes<'e, 'a> {
    pub fn of(egraph: &'e TensorGraph<'a>) -> Self {
        let mut age = FxHashMap::default();
        for (at, (term, _)) in egraph.analysis.origins.iter().enumerate() {
            age.entry(term.clone().map_children(|child| egraph.find(child))).or_insert(at);
        }
        Classes { egraph, ids: egraph.classes().map(|class| class.id).sorted().collect(), age }
    }

    /// The cheapest way to compute `outputs`, which are those of `segment`.
    pub fn extract(&self, segment: &Segment, outputs: &[Id], model: &CostModel) -> Extraction<'e> {
        let terms = self.ids.iter().map(|&class| self.oldest_first(class)).collect_vec();
        let classes = terms.iter().map(|terms| terms.iter().map(|term| self.choice(term, model)).collect()).collect();
        let roots = outputs.iter().map(|&class| self.number(class)).collect_vec();
        let layouts = self.layouts(segment, &terms, &roots, model);
        let problem = Problem { classes, roots, layouts };
        Extraction { chosen: solve(&problem), problem, terms }
    }

    /// `None` unless some class has a choice between two. The caller's tensors are in row-major order, and other
    /// segments are taken to keep the channels innermost.
    fn layouts(&self, segment: &Segment, terms: &[Vec<&Term>], roots: &[usize], model: &CostModel) -> Option<Layouts> {
        let info = |class: usize| &self.egraph[self.ids[class]].data.results[0];
        let at_edge =
            |class: usize, is_port: bool| if is_port { info(class).ty.dims().len().saturating_sub(1) } else { 1 };
        let layout = |class: usize, term: &Term| match self.egraph.analysis.heads[term.head] {
            _ if info(class).constant => Layout::Forgets,
            Head::Input(index) => Layout::Works { wants: None, gives: at_edge(class, segment.ports[0][index]) },
            _ => Shapes::instance(self.egraph, term)
                .map_or(Layout::Keeps, |own| model.layout(&own, &self.operands(term))),
        };
        let of_class = |class: usize| terms[class].iter().map(|term| layout(class, term)).collect_vec();
        let is_open = |class: usize| {
            let given = of_class(class).into_iter().filter(|layout| matches!(layout, Layout::Works { .. }));
            !given.tuple_windows().all(|(a, b)| a == b)
        };
        (model.has_layouts() && (0..terms.len()).filter(|&class| terms[class].len() > 1).any(is_open)).then(|| {
            Layouts {
                choices: (0..terms.len()).map(of_class).collect(),
                classes: (0..terms.len())
                    .map(|class| (info(class).ty.dims().len(), model.turning(info(class))))
                    .collect(),
                outputs: roots
                    .iter()
                    .zip(&segment.ports[1])
                    .map(|(&root, &is_port)| (root, at_edge(root, is_port)))
                    .collect(),
            }
        })
    }

    /// The classes with their e-nodes, of which those in `extraction` are marked.
    pub fn draw(&self, extraction: &Extraction, model: &CostModel) -> Vec<DrawnClass> {
        let Extraction { problem, terms, chosen } = extraction;
        let needed = problem.evaluate(chosen).map(|(_, order)| order).unwrap_or_default();
        let node = |class: usize, at: usize| DrawnNode {
            label: match &self.egraph.analysis.heads[terms[class][at].head] {
                Head::Op { op, .. } => op.strip_prefix("onnx.").unwrap_or(op).into(),
                Head::Pick(index) => format!("result {index}"),
                Head::Input(_) if !self.egraph[self.ids[class]].data.results[0].constant => "input".into(),
                Head::Input(_) | Head::Constant(_) => "constant".into(),
            },
            children: problem.classes[class][at].children.clone(),
            cost: model.display(problem.classes[class][at].cost),
            rule: self.maker(terms[class][at]),
            is_chosen: chosen[class] == at && needed.contains(&class),
        };
        let depths = problem.depths();
        let class = |class: usize| DrawnClass {
            ty: self.egraph[self.ids[class]].data.results.iter().map(|info| &info.ty).join(", "),
            depth: depths[class],
            nodes: (0..terms[class].len()).map(|at| node(class, at)).collect(),
        };
        (0..terms.len()).map(class).collect()
    }

    fn maker(&self, term: &Term) -> Option<Name> {
        self.egraph.analysis.origins[*self.age.get(term)?].1.rule
    }

    fn operands(&self, term: &Term) -> Vec<&'e Info> {
        term.children.iter().map(|&child| &self.egraph[child].data.results[0]).collect()
    }

    /// The extracted graph, over the inputs of `segment`, if it costs less than `before`.
    pub fn better(&self, extraction: &Extraction, segment: &Graph, outputs: &[Id], before: u64) -> Option<Better> {
        let Extraction { problem, terms, chosen } = extraction;
        let (cost, order) = problem.evaluate(chosen).filter(|(cost, _)| *cost < before)?;
        let selection = order.into_iter().map(|class| (self.ids[class], terms[class][chosen[class]]));
        Some(self.build(segment, selection.collect(), outputs, cost))
    }

    /// The cheapest of the forms that `rule` gave `class`.
    pub fn rejection(&self, extraction: &Extraction, rule: Name, class: Id, model: &CostModel) -> Option<Rejection> {
        let Extraction { problem, terms, chosen } = extraction;
        let class = self.number(class);
        let made = terms[class].iter().positions(|term| self.maker(term) == Some(rule));
        let (cost, choice) =
            made.filter_map(|choice| Some((cost_with(problem, chosen, class, choice)?, choice))).min()?;
        let chosen_cost = model.display(problem.evaluate(chosen)?.0);
        Some(Rejection { form: self.spell(terms[class][choice], rule, 3), cost: model.display(cost), chosen_cost })
    }

    /// An e-node as an expression, down to `depth` ops. What `rule` did not make is shown by its type.
    fn spell(&self, term: &Term, rule: Name, depth: usize) -> String {
        let operand = |&child: &Id| {
            let first = self.oldest_first(child)[0];
            let is_op = matches!(self.egraph.analysis.heads[first.head], Head::Op { .. });
            match is_op && self.maker(first) == Some(rule) && depth > 1 {
                true => self.spell(first, rule, depth - 1),
                false => self.egraph[child].data.results[0].ty.to_string(),
            }
        };
        let operands = term.children.iter().map(operand).join(", ");
        match &self.egraph.analysis.heads[term.head] {
            Head::Op { op, .. } => format!("{}({operands})", op.strip_prefix("onnx.").unwrap_or(op)),
            Head::Pick(index) => format!("{operands}[{index}]"),
            Head::Input(_) | Head::Constant(_) => "a constant".into(),
        }
    }

    fn number(&self, class: Id) -> usize {
        self.ids.binary_search(&self.egraph.find(class)).expect("every class is listed")
    }

    /// The earliest e-node of a class has children that were there before it, so the first choices form no cycle.
    fn oldest_first(&self, class: Id) -> Vec<&'e Term> {
        self.egraph[class].nodes.iter().sorted_by_key(|term| self.age.get(*term)).collect()
    }

    fn choice(&self, term: &Term, model: &CostModel) -> Choice {
        let mut cost = 0;
        if let Head::Op { op, .. } = self.egraph.analysis.heads[term.head] {
            let operands = self.operands(term);
            // An op that can no longer be typed is chosen only if there is no other way.
            cost = Shapes::instance(self.egraph, term).map_or(1 << 50, |instance| model.cost(op, &instance, &operands));
        }
        Choice { cost, children: term.children.iter().map(|&child| self.number(child)).collect() }
    }

    /// `selection` has an e-node for each class that is needed, with children first.
    fn build(&self, segment: &Graph, selection: Vec<(Id, &Term)>, outputs: &[Id], cost: u64) -> Better {
        let mut graph = Graph::default();
        let inputs = segment.inputs.iter().map(|input| graph.add_input("", segment[input.value].clone())).collect_vec();
        let mut sources = vec![None; inputs.len()];
        let mut values: FxHashMap<Id, Value> = FxHashMap::default();
        for &(class, term) in &selection {
            let mut children = term.children.iter().map(|&child| values[&self.egraph.find(child)]);
            let value = match &self.egraph.analysis.heads[term.head] {
                Head::Input(index) => inputs[*index],
                Head::Constant(tensor) => graph.add_constant(tensor.clone()),
                Head::Pick(index) => children.next().expect("a pick has a tuple").node.result(*index),
                Head::Op { op, present, .. } => {
                    let origin = &self.egraph.analysis.origins[self.age[term]].1;
                    let operands = present.iter().map(|&present| present.then(|| children.next()).flatten()).collect();
                    let mut node =
                        Node::new(*op, origin.attrs.clone(), operands, self.egraph[class].data.results.clone());
                    let constant = node.reads().all(|value| graph[value].constant)
                        && !node.attrs.any_dim(&|dim| dim.as_int().is_none());
                    node.results.iter_mut().for_each(|info| info.constant = constant || info.tensor().is_some());
                    node.origin.rule = origin.rule;
                    sources.push(origin.node);
                    graph.push(node).result(0)
                }
            };
            sources.resize(graph.nodes.len(), None);
            values.insert(class, value);
        }
        outputs.iter().for_each(|&class| graph.add_output("", values[&self.egraph.find(class)]));
        Better { graph, cost, sources, classes: values.into_keys().collect() }
    }
}
