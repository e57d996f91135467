//! A graph that can be edited in place, with its users known. Its nodes are in no order until it is finished.

use std::cell::OnceCell;
use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::{Instance, Library, Trait, Usage};
use rulec_ir::{Graph, Info, Name, Node, NodeId, Tensor, Value};
use rulec_rules::{Definition, Subject};

use crate::fold;

const MANY_USERS: usize = 64;

#[derive(Default)]
struct Links {
    /// May list nodes that have died or that no longer read this one, since removing them would not be linear.
    users: Vec<NodeId>,
    /// Reads by living nodes, and outputs.
    uses: usize,
    outputs: Vec<usize>,
    dead: bool,
    /// The place of the original node that it stands for, which keeps effects in order.
    rank: usize,
    instance: OnceCell<Option<Arc<Instance>>>,
}

pub struct Workspace<'l> {
    library: &'l Library,
    pub graph: Graph,
    /// Whether a patch may be one after which the graph is typed again.
    pub may_retype: bool,
    links: Vec<Links>,
    /// Whether any node reads another than it did.
    is_rewired: bool,
}

impl<'l> Workspace<'l> {
    pub fn new(library: &'l Library, mut graph: Graph) -> Workspace<'l> {
        let nodes = std::mem::take(&mut graph.nodes);
        let links = Vec::with_capacity(nodes.len());
        let mut workspace = Workspace { library, graph, may_retype: false, links, is_rewired: false };
        for (rank, node) in nodes.into_iter().enumerate() {
            workspace.link(node, rank);
        }
        for (index, output) in workspace.graph.outputs.iter().enumerate() {
            let links = &mut workspace.links[output.value.node.index()];
            links.uses += 1;
            links.outputs.push(index);
        }
        workspace
    }

    fn link(&mut self, node: Node, rank: usize) -> NodeId {
        let id = NodeId::new(self.links.len());
        for value in node.reads() {
            self.links[value.node.index()].users.push(id);
            self.links[value.node.index()].uses += 1;
        }
        self.links.push(Links { rank, ..Links::default() });
        self.graph.push(node)
    }

    /// Adds a node that will stand where `place` does.
    pub fn add(&mut self, node: Node, place: NodeId) -> NodeId {
        self.link(node, self.links[place.index()].rank)
    }

    pub fn is_alive(&self, id: NodeId) -> bool {
        !self.links[id.index()].dead
    }

    pub fn initializes(&self, id: NodeId) -> bool {
        self.graph[id].effect && self.library.op_is(self.graph[id].op, Trait::Initializing)
    }

    pub fn is_output(&self, value: Value) -> bool {
        self.links[value.node.index()].outputs.iter().any(|&index| self.graph.outputs[index].value == value)
    }

    pub fn readers(&self, value: Value) -> impl Iterator<Item = NodeId> {
        let reads = move |user: &NodeId| self.is_alive(*user) && self.graph[*user].reads().contains(&value);
        self.links[value.node.index()].users.iter().copied().filter(reads).unique()
    }

    /// The readers, unless there are so many that going through them at each match would not be linear.
    pub fn few_readers(&self, value: Value) -> impl Iterator<Item = NodeId> {
        (self.links[value.node.index()].users.len() <= MANY_USERS).then(|| self.readers(value)).into_iter().flatten()
    }

    pub fn instance(&self, id: NodeId) -> Option<&Arc<Instance>> {
        let node = &self.graph[id];
        let typed = || self.library.instance_of(&self.graph, node).ok().filter(|found| !found.is_blocked());
        self.links[id.index()].instance.get_or_init(|| if node.is_leaf() { None } else { typed() }).as_ref()
    }

    /// Makes every reader of `old` but those in `except` read `new`, and gives them.
    pub fn redirect(&mut self, old: Value, new: Value, except: &[NodeId]) -> Vec<NodeId> {
        let readers: Vec<NodeId> = self.readers(old).filter(|reader| !except.contains(reader)).collect();
        let mut moved = 0;
        self.is_rewired = true;
        for &reader in &readers {
            for value in self.graph.nodes[reader.index()].reads_mut().filter(|value| **value == old) {
                *value = new;
                moved += 1;
            }
            self.links[reader.index()].instance.take();
            self.links[new.node.index()].users.push(reader);
        }
        for index in std::mem::take(&mut self.links[old.node.index()].outputs) {
            let value = &mut self.graph.outputs[index].value;
            if *value == old {
                *value = new;
                moved += 1;
            }
            self.links[value.node.index()].outputs.push(index);
        }
        self.links[old.node.index()].uses -= moved;
        self.links[new.node.index()].uses += moved;
        readers
    }

    /// Takes what is now known of a node's elements from its operands, and says whether that is news.
    pub fn refresh(&mut self, id: NodeId) -> bool {
        self.links[id.index()].instance.take();
        let Some(instance) = self.instance(id).cloned() else { return false };
        let mut changed = false;
        for (ours, new) in self.graph.nodes[id.index()].results.iter_mut().zip(&instance.results) {
            let new = new.map_dims(&|dim| self.graph.facts.simplify(dim));
            if new.ty == ours.ty && new != *ours && (new.constant || new.known != rulec_ir::Known::Nothing) {
                (*ours, changed) = (new, true);
            }
        }
        changed
    }

    /// Removes `id` if nothing uses it, and then whatever only it used. An effect goes only if it is in `named`.
    pub fn release(&mut self, id: NodeId, named: &[NodeId]) {
        let mut candidates = vec![id];
        while let Some(id) = candidates.pop() {
            let (node, links) = (&self.graph[id], &mut self.links[id.index()]);
            if links.uses == 0 && !links.dead && !node.is_input() && (!node.effect || named.contains(&id)) {
                links.dead = true;
                for value in node.reads() {
                    self.links[value.node.index()].uses -= 1;
                    candidates.push(value.node);
                }
                if node.as_constant().is_some() {
                    // A rule that replaces weights would otherwise hold them all, old and new, until its pass ends.
                    self.graph.nodes[id.index()].attrs = Default::default();
                }
            }
        }
    }

    /// The living nodes, each after its operands and otherwise in their original order.
    pub fn finish(mut self) -> Graph {
        if self.links.iter().enumerate().all(|(at, links)| links.rank == at && !links.dead) && !self.is_rewired {
            return self.graph;
        }
        let alive = (0..self.links.len()).map(NodeId::new).filter(|&id| self.is_alive(id));
        let mut pending: Vec<(NodeId, bool)> =
            alive.sorted_by_key(|id| self.links[id.index()].rank).rev().map(|id| (id, false)).collect();
        let (mut order, mut visited) = (vec![], vec![false; self.links.len()]);
        while let Some((id, operands_done)) = pending.pop() {
            if operands_done {
                order.push(id);
            } else if !std::mem::replace(&mut visited[id.index()], true) {
                pending.push((id, true));
                let operands: Vec<Value> = self.graph[id].reads().collect();
                pending.extend(operands.into_iter().rev().map(|value| (value.node, false)));
            }
        }
        self.graph.reorder(order);
        self.graph
    }
}

impl Subject for Workspace<'_> {
    type Id = Value;

    fn info(&self, value: Value) -> &Info {
        &self.graph[value]
    }

    fn definitions(&self, value: Value, wanted: &dyn Fn(Name) -> bool) -> Vec<Definition<Value>> {
        let instance = wanted(self.graph[value.node].op).then(|| self.instance(value.node)).flatten();
        instance.map(|instance| Definition::new(&self.graph, value, instance.clone())).into_iter().collect()
    }

    fn blocked(&self, value: Value, wanted: &dyn Fn(Name) -> bool) -> Option<Definition<Value>> {
        Definition::blocked(self.library, &self.graph, value, wanted)
    }

    fn op(&self, value: Value) -> Option<Name> {
        Some(&self.graph[value.node]).filter(|node| !node.is_leaf()).map(|node| node.op)
    }

    fn users(&self, value: Value) -> Vec<Value> {
        self.readers(value).flat_map(|user| self.graph.results(user)).collect()
    }

    fn elements(&self, value: Value) -> Option<Tensor> {
        fold::evaluate(self.library, &self.graph, &[value])?.pop()
    }

    fn fresh_symbols(&self) -> u32 {
        self.graph.fresh_symbols
    }

    fn may_retype(&self) -> bool {
        self.may_retype
    }

    fn usage(&self, value: Value) -> Usage {
        let (node, links) = (&self.graph[value.node], &self.links[value.node.index()]);
        // Counting a much-used value's readers on every match would not be linear, and its reads are as good.
        let exact = || self.readers(value).count() + usize::from(self.is_output(value));
        let users = if links.users.len() > MANY_USERS { links.uses } else { exact() };
        // A weight that a region captures belongs to the graph outside, too.
        Usage::of(node, users + usize::from(node.is_input() && self.graph[value].constant))
    }
}
