//! Lowering: ops to primitives, one node at a time, so that the caller can stop where only a run knows a shape.
//!
//! ```text
//! a = Neg(x)      a = core.neg(x)    the op gives way to its body
//! b = Neg(x)      a                  an equal pure node has been here before
//! c = Neg(3.0)    -3.0               it is constant, and worth computing now
//! ```
//!
//! An op stays whole if a kernel or its device takes it so, or if its body has control flow or an open shape.

use std::sync::Arc;

use rulec_dsl::{Builder, Failure, Form, Instance, Library, Need, expand_as_typed, expand_body};
use rulec_ir::{Attrs, Core, DType, Dim, Facts, Fused, Graph, Info, Known, Name, Node, NodeId, OpError};
use rulec_ir::{Tensor, Type, Value};
use rustc_hash::FxHashMap;

use crate::duplicates::merge_duplicates;
use crate::fold::lowered::Folding;

/// All that the results of a pure node depend on.
type Key = (Name, Attrs, Vec<Option<Value>>, Vec<Value>, usize, Option<Name>);

/// Whether the device of a label takes ops as they are, and not their primitives.
pub type WholeOps<'a> = &'a dyn Fn(Name) -> bool;

/// Whether the back end compiles a node as it is.
pub type HasKernel = fn(&Graph, &Node) -> bool;

pub fn is_evaluated(node: &Node) -> bool {
    node.device.is_some_and(|label| label == "reference")
}

/// Whether only a run can give its rank or one of its sizes.
pub fn is_open(info: &Info) -> bool {
    matches!(info.ty, Type::Unranked(_) | Type::Unknown) || info.all_dims().any(Dim::has_fresh_symbol)
}

/// The pass `lower`: each op gives way to its body, down to the primitives and the fused forms that have kernels. Ops
/// that are placed, that hold regions or that have effects stay whole. It folds and shares what a [`Lowering`] does, but
/// types nothing again, so it suits any graph.
pub fn to_core_ops(library: &Library, graph: Graph, has_kernel: HasKernel) -> Graph {
    let mut graph = expand_as_typed(library, graph, &|graph, node| {
        let is_declared = || library.op(node.op).is_some_and(|(_, op)| !op.handles_variable());
        let is_fused = || Fused::decode(node.op, &node.attrs).is_some() && has_kernel(graph, node);
        is_plain(node) && node.device.is_none() && is_declared() && !is_fused()
    });
    let mut folding = Folding::new(library, has_kernel);
    for id in (0..graph.nodes.len()).map(NodeId::new) {
        let (true, [result]) = (is_plain(&graph[id]), &graph[id].results[..]) else { continue };
        if let Some(tensor) = result.tensor().cloned().or_else(|| folding.fold(&graph, id)?.pop()) {
            graph.nodes[id.index()] = Node::constant(tensor);
        }
    }
    merge_duplicates(library, graph)
}

fn is_plain(node: &Node) -> bool {
    !node.is_leaf() && !node.effect && node.attrs.regions().next().is_none()
}

/// What an op's body holds, at any depth. A body with neither is inlined.
#[derive(Clone, Copy, Default)]
struct Contents {
    /// A value whose shape depends on data.
    open: bool,
    control: bool,
}

/// What came of [`Lowering::add_straight`].
pub enum Lowered {
    Values(Vec<Value>),
    /// The node is left to the caller, with its meaning. The facts that it needs have been taken over.
    Left(Arc<Instance>),
}

pub struct Lowering<'l> {
    builder: Builder<'l>,
    /// For each node that is not a leaf, the node of the routine that it is part of.
    sources: FxHashMap<NodeId, NodeId>,
    source: NodeId,
    /// That of `source`, which all that it comes to keeps.
    label: Option<Name>,
    whole_ops: WholeOps<'l>,
    /// The instances of the nodes that have regions, in themselves or in their bodies.
    control: FxHashMap<NodeId, Arc<Instance>>,
    computed: FxHashMap<Key, Vec<Value>>,
    constants: FxHashMap<Tensor, Value>,
    /// By the address of the instance, which is kept so that the address stays its own.
    contents: FxHashMap<*const Instance, (Arc<Instance>, Contents)>,
    folding: Folding<'l>,
}

impl<'l> Lowering<'l> {
    pub fn new(library: &'l Library, facts: Facts, has_kernel: HasKernel, whole_ops: WholeOps<'l>) -> Self {
        Lowering {
            builder: Builder::new(library, Graph { facts, ..Graph::default() }),
            sources: FxHashMap::default(),
            source: NodeId::new(0),
            label: None,
            whole_ops,
            control: FxHashMap::default(),
            computed: FxHashMap::default(),
            constants: FxHashMap::default(),
            contents: FxHashMap::default(),
            folding: Folding::new(library, has_kernel),
        }
    }

    /// It has no outputs, and may have nodes that nothing needs.
    pub fn graph(&self) -> &Graph {
        &self.builder.graph
    }

    pub fn source_of(&self, id: NodeId) -> Option<NodeId> {
        self.sources.get(&id).copied()
    }

    pub fn has_control(&self, id: NodeId) -> bool {
        self.control.contains_key(&id)
    }

    /// The meaning of a node that has regions, in itself or in its body.
    pub fn control_form(&self, id: NodeId) -> Option<&Form> {
        self.control.get(&id).map(|instance| &instance.form)
    }

    pub fn input(&mut self, info: Info) -> Value {
        self.builder.graph.add_input("", info)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        *self.constants.entry(tensor).or_insert_with_key(|tensor| self.builder.graph.add_constant(tensor.clone()))
    }

    /// What must be known before the body of `node` can be built.
    pub fn need(&self, node: &Node) -> Result<Option<Need>, OpError> {
        let instance = self.builder.library.instance_of(self.graph(), node)?;
        Ok(if let Form::Blocked(need) = &instance.form { Some(need.clone()) } else { None })
    }

    /// Adds what `node`, which stands for the routine's node `source`, comes to. Gives the values of its results.
    pub fn add(&mut self, mut node: Node, source: NodeId) -> Result<Vec<Value>, OpError> {
        (self.source, self.label) = (source, node.device);
        node.origin.name = node.source_name().cloned();
        Ok(self.lower(node)?)
    }

    /// As [`Lowering::add`], but only if the node comes to straight code, with no effect and with sizes that follow
    /// from its operands'. Unless it is `deep`, it also leaves any op that would give way to its body.
    pub fn add_straight(&mut self, node: Node, source: NodeId, deep: bool) -> Result<Lowered, OpError> {
        let (id, instance) = self.builder.add(node.clone())?;
        let is_fused = self.is_fused(&self.graph()[id]);
        let typed = self.builder.graph.nodes.pop().expect("the node was just added");
        let Contents { open, control } = self.contents(&instance);
        let has_body = matches!(instance.form, Form::Body(_)) && !is_fused;
        if has_body && !instance.applies_to(&typed) {
            return Ok(Lowered::Left(Instance { form: Form::Blocked(Need::Sizes), ..(*instance).clone() }.into()));
        }
        let is_straight = is_fused || !(open || control || instance.effect);
        if instance.is_blocked() || !is_straight || (has_body && !deep) {
            return Ok(Lowered::Left(instance));
        }
        self.add(node, source).map(Lowered::Values)
    }

    fn is_fused(&self, node: &Node) -> bool {
        Fused::decode(node.op, &node.attrs).is_some() && (self.folding.has_kernel)(self.graph(), node)
    }

    /// Gives equal dimensions one spelling, in the nodes that were typed before their equality was learnt too.
    pub fn respell(&mut self) {
        let graph = &mut self.builder.graph;
        if graph.facts.solved_count() > 0 {
            *graph = graph.map_dims(&|dim| graph.facts.simplify(dim));
        }
    }

    fn lower(&mut self, node: Node) -> Result<Vec<Value>, Failure> {
        if let Some(tensor) = node.as_constant() {
            return Ok(vec![self.constant(tensor.clone())]);
        }
        self.once(node, Self::settle)
    }

    /// What becomes of the last node, which `instance` has typed.
    fn settle(&mut self, id: NodeId, instance: Arc<Instance>) -> Result<Vec<Value>, Failure> {
        let node = &self.graph()[id];
        if !node.effect && node.results.iter().all(is_known) {
            return Ok(self.graph().results(id).into_iter().map(|value| self.known_or_itself(value)).collect());
        }
        if is_evaluated(node) || node.device.is_some_and(self.whole_ops) {
            return Ok(if node.attrs.regions().next().is_some() { self.graph().results(id) } else { self.fold(id) });
        }
        if self.is_fused(node) || !instance.applies_to(node) {
            return Ok(self.fold(id));
        }
        let contents = self.contents(&instance);
        match &instance.form {
            _ if contents.control => match self.with_weights_computed(id) {
                Some(node) => return self.lower(node),
                None => _ = self.control.insert(id, instance),
            },
            Form::Body(body) if !contents.open => {
                let outer = self.builder.graph.nodes.pop().expect("the node was just added");
                return expand_body(&outer, body, |inner| self.lower(inner));
            }
            _ => {}
        }
        Ok(self.fold(id))
    }

    /// Types `node` and lets `settle` decide what becomes of it, unless an equal pure node has been here before.
    fn once(
        &mut self,
        mut node: Node,
        settle: impl FnOnce(&mut Self, NodeId, Arc<Instance>) -> Result<Vec<Value>, Failure>,
    ) -> Result<Vec<Value>, Failure> {
        node.device = self.label;
        let (operands, captures) = (node.operands.clone(), node.captures.clone());
        let key = (node.op, node.attrs.clone(), operands, captures, node.results.len(), node.device);
        if let Some(values) = self.computed.get(&key) {
            return Ok(values.clone());
        }
        let (id, instance) = self.builder.add(node)?;
        self.sources.insert(id, self.source);
        // A blocked body may yet turn out to have an effect.
        let pure = !instance.effect && !instance.is_blocked();
        let values = settle(self, id, instance)?;
        if pure {
            self.computed.insert(key, values.clone());
        }
        Ok(values)
    }

    /// Takes the last node back if it reads deferred weights, and gives it with constants in their place.
    fn with_weights_computed(&mut self, id: NodeId) -> Option<Node> {
        let force = |value| Some((value, self.folding.force(self.graph(), value)?));
        let tensors: Vec<(Value, Tensor)> = self.graph()[id].reads().filter_map(force).collect();
        let node = self.builder.graph.nodes.pop_if(|_| !tensors.is_empty())?;
        let constants: FxHashMap<Value, Value> =
            tensors.into_iter().map(|(value, tensor)| (value, self.constant(tensor))).collect();
        Some(node.with_reads(|value| constants.get(&value).copied().unwrap_or(value)))
    }

    fn contents(&mut self, instance: &Arc<Instance>) -> Contents {
        if let Some((_, contents)) = self.contents.get(&Arc::as_ptr(instance)) {
            return *contents;
        }
        let control = matches!(instance.form, Form::Primitive(Core::If { .. } | Core::Loop { .. }));
        let mut contents = Contents { open: instance.results.iter().any(is_open), control };
        if let Form::Body(body) = &instance.form {
            for node in body.ops() {
                let inner = self.builder.library.instance_of(body, node);
                let inner = inner.map_or(Contents { open: true, control: false }, |inner| self.contents(&inner));
                contents = Contents { open: contents.open | inner.open, control: contents.control | inner.control };
            }
        }
        self.contents.insert(Arc::as_ptr(instance), (instance.clone(), contents));
        contents
    }

    /// The results of a node, as constants if it is worth computing them now.
    fn fold(&mut self, id: NodeId) -> Vec<Value> {
        let foldable = !self.has_control(id);
        match foldable.then(|| self.folding.fold(&self.builder.graph, id)).flatten() {
            Some(tensors) => tensors.into_iter().map(|tensor| self.constant(tensor)).collect(),
            None => self.builder.graph.results(id),
        }
    }

    /// The same elements with no operands behind them, if its info knows them or they are deferred weights.
    pub fn known_or_itself(&mut self, value: Value) -> Value {
        if let Some(tensor) = self.folding.force(self.graph(), value) {
            return self.constant(tensor);
        }
        self.known(&self.graph()[value].clone()).unwrap_or(value)
    }

    fn known(&mut self, info: &Info) -> Option<Value> {
        let ty = info.ty.as_tensor().filter(|_| is_known(info))?;
        match &info.known {
            Known::Nothing => None,
            Known::Tensor(tensor) => Some(self.constant(tensor.clone())),
            Known::Splat(scalar) => {
                let scalar = self.constant(scalar.clone());
                self.primitive(Core::Broadcast { shape: ty.shape.to_vec() }, Some(scalar))
            }
            Known::Dims(values) => {
                let dims = self.primitive(Core::Dims { values: values.to_vec(), shape: ty.fixed_shape()? }, None)?;
                match ty.dtype {
                    DType::I64 => Some(dims),
                    to => self.primitive(Core::Cast { to }, Some(dims)),
                }
            }
        }
    }

    fn primitive(&mut self, core: Core, operand: Option<Value>) -> Option<Value> {
        let (op, attrs) = core.encode();
        let node = Node::new(op, attrs, operand.map(Some).into_iter().collect(), vec![]);
        self.once(node, |this, id, _| Ok(this.fold(id))).ok()?.first().copied()
    }
}

fn is_known(info: &Info) -> bool {
    info.known != Known::Nothing && !is_open(info)
}
