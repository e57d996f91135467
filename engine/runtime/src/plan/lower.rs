//! Nodes to primitives: bodies inlined, shape arithmetic and constants folded, duplicates merged.

use std::sync::Arc;

use rulec_codegen::supports;
use rulec_dsl::{Builder, Failure, Form, Instance, Library, Need};
use rulec_ir::{Attrs, Core, DType, Facts, Fused, Graph, Info, Known, Name, Node, NodeId, OpError, Tensor, Value};
use rustc_hash::FxHashMap;

use super::fold::Folding;
use super::order::is_open;

/// All that the results of a pure node depend on.
type Key = (Name, Attrs, Vec<Option<Value>>, Vec<Value>, usize, Option<Name>);

/// Whether the device of a label takes ops as they are, and not their primitives.
pub type WholeOps<'a> = &'a dyn Fn(Name) -> bool;

pub fn is_evaluated(node: &Node) -> bool {
    node.device.is_some_and(|label| label == "reference")
}

/// What an op's body holds, at any depth. A body with neither is inlined.
#[derive(Clone, Copy, Default)]
struct Contents {
    /// A value whose shape depends on data.
    open: bool,
    control: bool,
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
    folding: Folding,
}

impl<'l> Lowering<'l> {
    pub fn new(library: &'l Library, facts: Facts, whole_ops: WholeOps<'l>) -> Lowering<'l> {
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
            folding: Folding::default(),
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
        node.origin.name = node.origin.name.iter().chain(&node.origin.results).find(|name| !name.is_empty()).cloned();
        Ok(self.lower(node)?)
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
        self.once(node, |this, id, instance| {
            let node = &this.graph()[id];
            if !node.effect && node.results.iter().all(is_known) {
                return Ok(this.builder.results(id).into_iter().map(|value| this.known_or_itself(value)).collect());
            }
            if is_evaluated(node) || node.device.is_some_and(this.whole_ops) {
                return Ok(if node.attrs.regions().next().is_some() {
                    this.builder.results(id)
                } else {
                    this.fold(id)
                });
            }
            // A result has no shape here if the body relies on an assumption that this graph contradicts.
            let shaped = |info: &Info| info.ty.as_tensor().is_some();
            let applies = node.results.iter().map(shaped).eq(instance.results.iter().map(shaped));
            let has_kernel = Fused::decode(node.op, &node.attrs).is_some() && supports(this.graph(), node);
            let contents = this.contents(&instance);
            match &instance.form {
                _ if !applies || has_kernel => {}
                _ if contents.control => match this.with_weights_computed(id) {
                    Some(node) => return this.lower(node),
                    None => _ = this.control.insert(id, instance),
                },
                Form::Body(body) if !contents.open => return this.inline(body),
                _ => {}
            }
            Ok(this.fold(id))
        })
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
        let force = |value| Some((value, self.folding.force(self.builder.library, self.graph(), value)?));
        let tensors: Vec<(Value, Tensor)> = self.graph()[id].reads().filter_map(force).collect();
        let node = self.builder.graph.nodes.pop_if(|_| !tensors.is_empty())?;
        let constants: FxHashMap<Value, Value> =
            tensors.into_iter().map(|(value, tensor)| (value, self.constant(tensor))).collect();
        Some(node.with_reads(|value| constants.get(&value).copied().unwrap_or(value)))
    }

    /// Replaces the last node by `body`.
    fn inline(&mut self, body: &Graph) -> Result<Vec<Value>, Failure> {
        let outer = self.builder.graph.nodes.pop().expect("the node was just added");
        let mut values: Vec<Vec<Value>> = vec![vec![]; body.nodes.len()];
        for (input, argument) in body.inputs.iter().zip(outer.reads()) {
            values[input.value.node.index()] = vec![argument];
        }
        for (id, inner) in body.iter().filter(|(_, node)| !node.is_input()) {
            let mut inner = inner.with_reads(|value| values[value.node.index()][value.index as usize]);
            (inner.origin.name, inner.origin.rule) = (outer.origin.name.clone(), outer.origin.rule);
            values[id.index()] = self.lower(inner)?;
        }
        Ok(body.output_values().map(|value| values[value.node.index()][value.index as usize]).collect())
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
        match foldable.then(|| self.folding.fold(self.builder.library, &self.builder.graph, id)).flatten() {
            Some(tensors) => tensors.into_iter().map(|tensor| self.constant(tensor)).collect(),
            None => self.builder.results(id),
        }
    }

    /// The same elements with no operands behind them, if its info knows them or they are deferred weights.
    pub fn known_or_itself(&mut self, value: Value) -> Value {
        if let Some(tensor) = self.folding.force(self.builder.library, self.graph(), value) {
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
                if ty.dtype == DType::I64 {
                    Some(dims)
                } else {
                    self.primitive(Core::Cast { to: ty.dtype }, Some(dims))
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
