//! A dataflow graph whose nodes are listed with operands before their users.
//!
//! An attribute of a node may be a graph, so this and `attr.rs` are one recursion.

use std::ops::Index;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Attr, Attrs, Dim, Facts, Info, Name, NodeName, Symbol, Tensor, Type};

static INPUT: LazyLock<Name> = LazyLock::new(|| "core.input".into());
static CONSTANT: LazyLock<Name> = LazyLock::new(|| "core.constant".into());

/// A position in [`Graph::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(u32);

impl NodeId {
    pub fn new(index: usize) -> NodeId {
        NodeId(index.try_into().expect("fewer than 2^32 nodes"))
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn result(self, index: usize) -> Value {
        Value { node: self, index: index as u32 }
    }
}

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Value {
    pub node: NodeId,
    pub index: u32,
}

/// Where a node came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The name of the node in the source model that this one is, or stands for.
    pub name: Option<Arc<str>>,
    /// The names of its results there. May be shorter than the results; an empty name is none.
    pub results: Vec<Arc<str>>,
    /// That node's op, if this is only a part of it or has replaced it.
    pub op: Option<Name>,
    /// The rule that made it.
    pub rule: Option<Name>,
    /// Documentation and metadata, in the encoding of the source file.
    #[serde(with = "crate::block")]
    pub notes: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// The qualified name, such as `onnx.Add` or `core.add`.
    pub op: Name,
    pub attrs: Attrs,
    /// `None` is an optional operand left out. The last is never `None`.
    pub operands: Vec<Option<Value>>,
    /// The outer values that its regions read: those of each region in turn, in the order of `attrs`.
    pub captures: Vec<Value>,
    pub results: Vec<Info>,
    /// Nodes with effects are never merged, folded or dropped, and keep their order.
    pub effect: bool,
    pub device: Option<Name>,
    pub origin: Origin,
}

impl Node {
    pub fn new(op: Name, attrs: Attrs, operands: Vec<Option<Value>>, results: Vec<Info>) -> Node {
        Node { op, attrs, operands, captures: vec![], results, effect: false, device: None, origin: Origin::default() }
    }

    pub fn constant(tensor: Tensor) -> Node {
        let info = Info::of_constant(&tensor);
        Node::new(*CONSTANT, [("value", Attr::Tensor(tensor))].into_iter().collect(), vec![], vec![info])
    }

    pub fn as_constant(&self) -> Option<&Tensor> {
        match (self.op == *CONSTANT).then(|| self.attrs.get("value"))? {
            Some(Attr::Tensor(tensor)) => Some(tensor),
            _ => None,
        }
    }

    pub fn is_input(&self) -> bool {
        self.op == *INPUT
    }

    /// Whether it computes nothing: an input or a stored constant.
    pub fn is_leaf(&self) -> bool {
        self.is_input() || self.op == *CONSTANT
    }

    /// Every value that it reads: the operands that are present, then the captures.
    pub fn reads(&self) -> impl Iterator<Item = Value> + '_ {
        self.operands.iter().flatten().chain(&self.captures).copied()
    }

    pub fn reads_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.operands.iter_mut().flatten().chain(&mut self.captures)
    }

    /// Sorts what stands for its [reads](Node::reads) into the operands, with their gaps, and the captures.
    pub fn split_reads<T>(&self, reads: impl IntoIterator<Item = T>) -> (Vec<Option<T>>, Vec<T>) {
        let mut reads = reads.into_iter();
        let operands = self.operands.iter().map(|operand| operand.and_then(|_| reads.next())).collect();
        (operands, reads.collect())
    }

    /// A copy that reads other values.
    pub fn with_reads(&self, mut map: impl FnMut(Value) -> Value) -> Node {
        let mut copy = self.clone();
        copy.reads_mut().for_each(|value| *value = map(*value));
        copy
    }

    /// Its name in the source model, or else that of a result.
    pub fn source_name(&self) -> Option<&Arc<str>> {
        self.origin.name.iter().chain(&self.origin.results).find(|name| !name.is_empty())
    }

    /// The op that it had in the source model.
    pub fn source_op(&self) -> Name {
        self.origin.op.unwrap_or(self.op)
    }

    /// The node as it is now, for messages.
    pub fn describe(&self) -> NodeName {
        NodeName { name: self.source_name().cloned(), op: self.op }
    }

    /// The node as its author wrote it, for an error in a run.
    pub fn describe_source(&self) -> NodeName {
        NodeName { op: self.source_op(), ..self.describe() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    pub name: Arc<str>,
    /// The type that binds the symbols on entry. The node's own type is this one, simplified by the facts.
    pub declared: Type,
    /// The value to use if the caller gives none.
    pub default: Option<Tensor>,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub name: Arc<str>,
    pub value: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub facts: Facts,
    /// Every [`Symbol::Fresh`] in the graph is below this number.
    pub fresh_symbols: u32,
    /// The sizes that a back end is to tune for, where the user has said. They never change a result.
    #[serde(skip)]
    pub typical: crate::Bindings,
}

impl Graph {
    pub fn push(&mut self, node: Node) -> NodeId {
        debug_assert!(node.reads().all(|value| value.node.index() < self.nodes.len()));
        self.nodes.push(node);
        NodeId::new(self.nodes.len() - 1)
    }

    /// Keeps the fresh symbols of a size from outside from being handed out again.
    pub fn reserve_symbols(&mut self, dim: &Dim) {
        dim.visit_symbols(&mut |symbol| {
            if let Symbol::Fresh(number) = symbol {
                self.fresh_symbols = self.fresh_symbols.max(number + 1);
            }
        });
    }

    pub fn add_input(&mut self, name: impl Into<Arc<str>>, info: Info) -> Value {
        info.all_dims().for_each(|dim| self.reserve_symbols(dim));
        let simple = info.map_dims(&|dim| self.facts.simplify(dim));
        let value = self.push(Node::new(*INPUT, Attrs::default(), vec![], vec![simple])).result(0);
        self.inputs.push(Input { name: name.into(), declared: info.ty, default: None, value });
        value
    }

    pub fn add_constant(&mut self, tensor: Tensor) -> Value {
        self.push(Node::constant(tensor)).result(0)
    }

    pub fn add_output(&mut self, name: impl Into<Arc<str>>, value: Value) {
        self.outputs.push(Output { name: name.into(), value });
    }

    /// A new symbol, for a size that depends on data.
    pub fn fresh_dim(&mut self) -> Dim {
        self.fresh_symbols += 1;
        Symbol::Fresh(self.fresh_symbols - 1).into()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId::new(index), node))
    }

    /// The nodes that compute something.
    pub fn ops(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.is_leaf())
    }

    pub fn output_values(&self) -> impl Iterator<Item = Value> + '_ {
        self.outputs.iter().map(|output| output.value)
    }

    /// For each node, how often its results are read or are outputs.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        let uses = self.nodes.iter().flat_map(Node::reads).chain(self.output_values());
        uses.for_each(|value| counts[value.node.index()] += 1);
        counts
    }

    pub fn results(&self, id: NodeId) -> Vec<Value> {
        (0..self[id].results.len()).map(|index| id.result(index)).collect()
    }

    /// This graph, and then its regions at any depth.
    pub fn with_regions(&self) -> Vec<&Graph> {
        let regions = self.nodes.iter().flat_map(|node| node.attrs.regions());
        [self].into_iter().chain(regions.flat_map(|(_, region)| region.graph.with_regions())).collect()
    }

    /// Goes through the nodes with anything for their values. `step` gets each node that is not an input, with what it
    /// reads, and gives its results. There is an argument for each input.
    pub fn interpret<T: Clone, E>(
        &self,
        arguments: &[T],
        step: impl FnMut(&Node, Vec<T>) -> Result<Vec<T>, E>,
    ) -> Result<Vec<T>, E> {
        self.interpret_owned(arguments.iter().cloned(), step)
    }

    /// Like [`Graph::interpret`]. Each value, an argument too, is dropped once its last reader has it.
    pub fn interpret_owned<T: Clone, E>(
        &self,
        arguments: impl IntoIterator<Item = T>,
        mut step: impl FnMut(&Node, Vec<T>) -> Result<Vec<T>, E>,
    ) -> Result<Vec<T>, E> {
        let mut values: Vec<Vec<T>> = vec![vec![]; self.nodes.len()];
        for (input, argument) in self.inputs.iter().zip(arguments) {
            values[input.value.node.index()] = vec![argument];
        }
        let read = |values: &[Vec<T>], value: Value| values[value.node.index()][value.index as usize].clone();
        let mut uses_left = self.use_counts();
        for (id, node) in self.iter().filter(|(_, node)| !node.is_input()) {
            let reads = node.reads().map(|value| read(&values, value)).collect();
            for source in node.reads().map(|value| value.node.index()) {
                uses_left[source] -= 1;
                if uses_left[source] == 0 {
                    values[source].clear();
                }
            }
            values[id.index()] = step(node, reads)?;
        }
        Ok(self.output_values().map(|value| read(&values, value)).collect())
    }

    /// [Interprets](Graph::interpret) it in the values of another graph. `add` gets a copy of each node that reads those.
    pub fn copy_with<E>(
        &self,
        arguments: &[Value],
        mut add: impl FnMut(Node) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        self.interpret(arguments, |node, reads| {
            let mut copy = node.clone();
            copy.reads_mut().zip(reads).for_each(|(old, new)| *old = new);
            add(copy)
        })
    }

    /// For each node, whether `outputs` or an effect depends on it.
    pub fn needed_by(&self, outputs: impl IntoIterator<Item = Value>) -> Vec<bool> {
        let mut needed: Vec<bool> = self.nodes.iter().map(|node| node.effect).collect();
        outputs.into_iter().for_each(|value| needed[value.node.index()] = true);
        for (id, node) in self.iter().rev() {
            if needed[id.index()] {
                node.reads().for_each(|value| needed[value.node.index()] = true);
            }
        }
        needed
    }

    /// Drops the nodes that no output and no effect depends on. Inputs stay.
    pub fn prune(&mut self) {
        let needed = self.needed_by(self.output_values());
        let kept = self.iter().filter(|(id, node)| needed[id.index()] || node.is_input());
        let kept = Vec::from_iter(kept.map(|(id, _)| id));
        if kept.len() < self.nodes.len() {
            self.reorder(kept);
        }
    }

    /// Keeps just the nodes in `order`, which must list each after those that it reads, and all the inputs.
    pub fn reorder(&mut self, order: impl IntoIterator<Item = NodeId>) {
        let mut old: Vec<Option<Node>> = std::mem::take(&mut self.nodes).into_iter().map(Some).collect();
        let mut moved = vec![None; old.len()];
        let follow = |moved: &[Option<NodeId>], value: &mut Value| {
            value.node = moved[value.node.index()].expect("a node is kept before its users");
        };
        for id in order {
            let mut node = old[id.index()].take().expect("each node is listed once");
            node.reads_mut().for_each(|value| follow(&moved, value));
            moved[id.index()] = Some(self.push(node));
        }
        self.inputs.iter_mut().for_each(|input| follow(&moved, &mut input.value));
        self.outputs.iter_mut().for_each(|output| follow(&moved, &mut output.value));
    }

    /// A copy with every dimension in its types and attributes mapped. The facts are kept as they are.
    pub fn map_dims(&self, map: &dyn Fn(&Dim) -> Dim) -> Graph {
        let mut copy = self.clone();
        for node in &mut copy.nodes {
            node.attrs = node.attrs.map_dims(&map);
            node.results.iter_mut().for_each(|info| *info = info.map_dims(&map));
        }
        copy.inputs.iter_mut().for_each(|input| input.declared = input.declared.map_dims(&map));
        copy
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl Index<Value> for Graph {
    type Output = Info;

    fn index(&self, value: Value) -> &Info {
        &self[value.node].results[value.index as usize]
    }
}
