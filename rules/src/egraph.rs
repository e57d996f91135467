//! egg's language and analysis for tensor graphs.
//!
//! An e-node is a [`Term`]: the number of an interned [`Head`], and its children. A class has one value, so a node with
//! several results is a tuple from which each is picked. `a, b = Split(x)` and `y = Add(a, b)` load as:
//!
//! ```text
//! c0 = Input(0)    c1 = Op { Split }(c0)    c2 = Pick(0)(c1)    c3 = Pick(1)(c1)    c4 = Op { Add }(c2, c3)
//! ```
//!
//! The matcher sees no tuples: to it, `c3` is result 1 of a `Split` whose results are `c2` and `c3`.

use std::cell::RefCell;
use std::sync::Arc;

use egg::{Analysis, DidMerge, EGraph, Id, Language};
use indexmap::IndexSet;
use rulec_dsl::{Call, Instance, Library, Usage};
use rulec_ir::{Attrs, Graph, Info, Name, Node, NodeId, Tensor, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::matcher::Context;
use crate::miss::Miss;
use crate::patch::Patch;
use crate::subject::{Definition, Subject};

/// An e-node without its children.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Head {
    /// An input of the graph being saturated. Weights are inputs, so no tensor data is here but small constants.
    Input(usize),
    Constant(Tensor),
    /// With several results, its class is a tuple.
    Op {
        op: Name,
        settings: Attrs,
        present: Vec<bool>,
        results: usize,
    },
    /// One result of a tuple.
    Pick(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    /// A position in [`Shapes::heads`].
    pub head: usize,
    pub children: Vec<Id>,
}

impl Language for Term {
    type Discriminant = usize;

    fn discriminant(&self) -> usize {
        self.head
    }

    fn matches(&self, other: &Term) -> bool {
        self.head == other.head && self.children.len() == other.children.len()
    }

    fn children(&self) -> &[Id] {
        &self.children
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.children
    }
}

/// Where an e-node first came from.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The attributes as they were written, with defaults left out.
    pub attrs: Attrs,
    /// The node of the original graph that it is, or that the rule's first root was.
    pub node: Option<NodeId>,
    pub rule: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub results: Vec<Info>,
    /// The first node of the original graph that computes it.
    pub node: Option<NodeId>,
    pub usage: Usage,
}

/// The analysis: each class's types, from the same instances as a graph's. It also holds the state of one saturation.
pub struct Shapes<'a> {
    pub context: Context<'a>,
    pub heads: IndexSet<Head>,
    inputs: Vec<Info>,
    /// In the order of their making, with children as they were then.
    pub origins: Vec<(Term, Origin)>,
    /// Each time that a rule added an equality: its first root, and the node of the original graph that this was.
    pub fired: Vec<(Name, Id, Option<NodeId>)>,
    /// No rule fires once `fired` is this long.
    pub budget: usize,
    pub misses: RefCell<FxHashMap<Name, Miss>>,
    pub notes: Vec<(Name, rulec_dsl::Note, Option<NodeId>)>,
    instances: RefCell<FxHashMap<Term, Option<Arc<Instance>>>>,
    pub(crate) seen: RefCell<FxHashSet<(usize, u64)>>,
    pub(crate) pending: RefCell<FxHashMap<(usize, Id), Patches>>,
}

type Patches = Vec<Patch<Id>>;

pub type TensorGraph<'a> = EGraph<Term, Shapes<'a>>;

impl Analysis<Term> for Shapes<'_> {
    type Data = Class;

    fn make(egraph: &mut EGraph<Term, Self>, term: &Term, _: Id) -> Class {
        let results = match &egraph.analysis.heads[term.head] {
            Head::Input(index) => vec![egraph.analysis.inputs[*index].clone()],
            Head::Constant(tensor) => vec![Info::of_constant(tensor)],
            Head::Pick(index) => vec![egraph[term.children[0]].data.results[*index].clone()],
            Head::Op { results, .. } => match Shapes::instance(egraph, term) {
                Some(instance) => {
                    let simple = |info: &Info| info.map_dims(&|dim| egraph.analysis.context.facts.simplify(dim));
                    instance.results.iter().map(simple).collect()
                }
                None => vec![rulec_ir::Type::Unknown.into(); *results],
            },
        };
        Class { results, node: None, usage: Usage::default() }
    }

    /// A rule keeps the type, so only what is known of the elements can differ. The more is kept.
    fn merge(&mut self, to: &mut Class, from: Class) -> DidMerge {
        let knowledge =
            |class: &Class| (class.results[0].tensor().is_some(), class.results[0].known != rulec_ir::Known::Nothing);
        let merged = Class {
            results: if knowledge(&from) > knowledge(to) { from.results.clone() } else { to.results.clone() },
            node: to.node.into_iter().chain(from.node).min(),
            usage: Usage {
                users: to.usage.users + from.usage.users,
                device: to.usage.device.or(from.usage.device),
                stored: to.usage.stored || from.usage.stored,
            },
        };
        let changed = DidMerge(merged != *to, merged != from);
        *to = merged;
        changed
    }
}

impl<'a> Shapes<'a> {
    /// An e-graph of `graph`, and the classes of its outputs. `usage` is that of each node in the whole model.
    pub fn load(context: Context<'a>, graph: &Graph, usage: &[Usage]) -> (TensorGraph<'a>, Vec<Id>) {
        let mut egraph = EGraph::new(Shapes {
            context,
            heads: IndexSet::new(),
            inputs: graph.inputs.iter().map(|input| graph[input.value].clone()).collect(),
            origins: vec![],
            fired: vec![],
            budget: usize::MAX,
            misses: RefCell::default(),
            notes: vec![],
            instances: RefCell::default(),
            seen: RefCell::default(),
            pending: RefCell::default(),
        });
        let inputs: Vec<Id> =
            (0..graph.inputs.len()).map(|index| add(&mut egraph, Head::Input(index), vec![], None)).collect();
        let classes = Shapes::splice(&mut egraph, graph, &inputs, |id| (Some(id), None));
        for (id, node) in graph.iter() {
            for &class in &classes[id.index()] {
                let data = &mut egraph[class].data;
                data.node = data.node.or((!node.is_leaf()).then_some(id));
                data.usage = Usage { users: data.usage.users + usage[id.index()].users, ..usage[id.index()] };
            }
        }
        egraph.rebuild();
        let outputs = graph.output_values().map(|value| classes[value.node.index()][value.index as usize]).collect();
        (egraph, outputs)
    }

    /// Adds the nodes of `graph`, and gives the classes of each one's results.
    pub(crate) fn splice(
        egraph: &mut TensorGraph,
        graph: &Graph,
        inputs: &[Id],
        source: impl Fn(NodeId) -> (Option<NodeId>, Option<Name>),
    ) -> Vec<Vec<Id>> {
        let mut classes: Vec<Vec<Id>> = vec![vec![]; graph.nodes.len()];
        for (input, class) in graph.inputs.iter().zip(inputs) {
            classes[input.value.node.index()] = vec![*class];
        }
        for (id, node) in graph.iter().filter(|(_, node)| !node.is_input()) {
            let (source_node, rule) = source(id);
            let origin = || Some(Origin { attrs: node.attrs.clone(), node: source_node, rule });
            let head = Head::of(egraph.analysis.context.library, graph, node);
            let children = node.reads().map(|Value { node, index }| classes[node.index()][index as usize]).collect();
            let class = add(egraph, head, children, origin());
            classes[id.index()] = match node.results.len() {
                1 => vec![class],
                count => (0..count).map(|index| add(egraph, Head::Pick(index), vec![class], origin())).collect(),
            };
        }
        classes
    }

    /// The instance of an op's e-node, unless it cannot be built.
    pub fn instance(egraph: &EGraph<Term, Self>, term: &Term) -> Option<Arc<Instance>> {
        let shapes = &egraph.analysis;
        let Head::Op { op, settings, present, results } = &shapes.heads[term.head] else { return None };
        let build = || {
            let operands = with_gaps(present, term.children.iter().map(|&child| egraph[child].data.results[0].clone()));
            let call = Call { op: *op, attrs: settings.clone(), operands, captures: vec![], results: Some(*results) };
            shapes.context.library.instantiate(call).ok().filter(|instance| !instance.is_blocked())
        };
        shapes.instances.borrow_mut().entry(term.clone()).or_insert_with(build).clone()
    }
}

impl Head {
    /// Defaults are filled in, so that nodes which mean the same get one head.
    fn of(library: &Library, graph: &Graph, node: &Node) -> Head {
        if let Some(tensor) = node.as_constant() {
            return Head::Constant(tensor.clone());
        }
        let mut settings = library.instance_of(graph, node).map_or(node.attrs.clone(), |instance| instance.attrs());
        // An operand that is taken by value is a child already.
        for param in library.op(node.op).iter().flat_map(|(_, op)| &op.operands) {
            if node.attrs.get(&param.name.name).is_none() {
                settings.remove(&param.name.name);
            }
        }
        let present = node.operands.iter().map(Option::is_some).collect();
        Head::Op { op: node.op, settings, present, results: node.results.len() }
    }
}

/// The children in the places of their operands, with `None` for one that is left out.
fn with_gaps<T>(present: &[bool], mut children: impl Iterator<Item = T>) -> Vec<Option<T>> {
    present.iter().map(|&present| if present { children.next() } else { None }).collect()
}

fn add(egraph: &mut TensorGraph, head: Head, children: Vec<Id>, origin: Option<Origin>) -> Id {
    let mut term = Term { head: egraph.analysis.heads.insert_full(head).0, children };
    if let Some(class) = egraph.lookup(&mut term) {
        return class;
    }
    egraph.analysis.origins.extend(origin.map(|origin| (term.clone(), origin)));
    egraph.add(term)
}

/// The classes of a tuple's results, or the class itself.
fn results_of(egraph: &TensorGraph, class: Id) -> Vec<Id> {
    let count = egraph[class].data.results.len();
    let pick = |index| {
        egraph.lookup(Term { head: egraph.analysis.heads.get_index_of(&Head::Pick(index))?, children: vec![class] })
    };
    if count == 1 { vec![class] } else { (0..count).filter_map(pick).collect() }
}

/// An e-node of `class` as the matcher sees it from the result `index`, if it is of a `wanted` op.
fn definition(
    egraph: &TensorGraph,
    term: &Term,
    class: Id,
    index: usize,
    wanted: &dyn Fn(Name) -> bool,
) -> Option<Definition<Id>> {
    let Head::Op { op, present, .. } = &egraph.analysis.heads[term.head] else { return None };
    let instance = wanted(*op).then(|| Shapes::instance(egraph, term))??;
    let operands = with_gaps(present, term.children.iter().map(|&child| egraph.find(child)));
    Some(Definition {
        op: *op,
        operands,
        captures: vec![],
        results: results_of(egraph, egraph.find(class)),
        index,
        instance,
    })
}

impl Subject for TensorGraph<'_> {
    type Id = Id;

    fn info(&self, id: Id) -> &Info {
        &self[id].data.results[0]
    }

    fn definitions(&self, id: Id, wanted: &dyn Fn(Name) -> bool) -> Vec<Definition<Id>> {
        let mut found = vec![];
        for term in &self[id].nodes {
            match self.analysis.heads[term.head] {
                Head::Pick(index) => {
                    let tuple = term.children[0];
                    found.extend(
                        self[tuple].nodes.iter().filter_map(|term| definition(self, term, tuple, index, wanted)),
                    );
                }
                _ => found.extend(definition(self, term, id, 0, wanted)),
            }
        }
        found
    }

    fn op(&self, id: Id) -> Option<Name> {
        let op = |term: &Term| if let Head::Op { op, .. } = self.analysis.heads[term.head] { Some(op) } else { None };
        self[id].nodes.iter().find_map(op)
    }

    fn users(&self, id: Id) -> Vec<Id> {
        self[id].parents().flat_map(|parent| results_of(self, self.find(parent))).collect()
    }

    fn usage(&self, id: Id) -> Usage {
        Usage { users: self[id].data.usage.users.max(1), ..self[id].data.usage }
    }

    /// A merged node is a sibling of those that it merges, so merging would never end if new classes took part.
    fn may_join(&self, id: Id) -> bool {
        self[id].data.node.is_some()
    }
}
