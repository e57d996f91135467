//! The interpreter of the meta-language. Calling an op adds a node to the graph that it is building.
//!
//! This, `builder.rs` and `instance.rs` are one recursion: typing that node interprets the body of its op.

mod budget;
mod builtins;
mod call;
mod expression;
mod field;
mod graph;
mod inside;
mod literal;
mod message;
mod operator;
mod questions;
mod val;
mod weights;

use bytes::Bytes;
use rulec_ir::{Bindings, Graph, Info, Name, NodeId, OpError, Tensor, Value, refuse};
use rustc_hash::FxHashMap;

pub use builtins::BUILTINS;
pub(crate) use builtins::CONSTANTS;
pub use field::FIELDS;
pub use questions::{LANES, TYPICAL_SIZE, typical};
pub use val::Val;

use crate::builder::Builder;
use crate::failure::{Need, Stop};
use crate::library::{ItemKey, Library};

/// Where an expression stands: its item, and which call or pattern expansion its variables belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    pub item: ItemKey,
    pub frame: u32,
}

impl Scope {
    pub fn of(item: ItemKey) -> Scope {
        Scope { item, frame: 0 }
    }

    pub fn var(&self, name: Name) -> Var {
        Var { frame: self.frame, name }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var {
    pub frame: u32,
    pub name: Name,
}

/// Frames below this number belong to the expansions of named patterns; calls take those above.
const FIRST_CALL_FRAME: u32 = 1 << 20;

/// How a matched value is used in the graph around the match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    pub users: usize,
    pub device: Option<Name>,
    /// Whether the graph holds its elements, and no op computes them.
    pub stored: bool,
}

impl Usage {
    /// That of a result of `node`.
    pub fn of(node: &rulec_ir::Node, users: usize) -> Usage {
        Usage { users, device: node.device, stored: node.as_constant().is_some() }
    }
}

/// What a rule's `error(...)` or `remark(...)` says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub is_error: bool,
    pub text: String,
}

/// Reads the bytes that `stored(file, offset, ...)` names, given also their length.
pub type Storage<'s> = &'s dyn Fn(&str, usize, usize) -> Result<Bytes, String>;

/// One graph under construction: the outermost, or a region inside it.
struct Level<'l> {
    builder: Builder<'l>,
    /// Outer tensors, and the inputs that stand for them here.
    captures: Vec<(Val, Value)>,
    /// Whether an op whose body cannot be built yet is kept, with what types it declares.
    tolerant: bool,
    /// So that a weight that is used twice is one node, and is seen to be shared.
    constants: FxHashMap<Tensor, Value>,
}

impl<'l> Level<'l> {
    fn new(library: &'l Library, graph: Graph) -> Level<'l> {
        Level {
            builder: Builder::new(library, graph),
            captures: vec![],
            tolerant: false,
            constants: FxHashMap::default(),
        }
    }
}

/// The least and the most that a tensor's elements can be, if they are integers.
type Bounds = Option<[i64; 2]>;

pub struct Interpreter<'l> {
    library: &'l Library,
    pub scope: Scope,
    levels: Vec<Level<'l>>,
    variables: FxHashMap<Var, Val>,
    /// What each definition replaced, to undo at the end of a block.
    trail: Vec<(Var, Option<Val>)>,
    next_frame: u32,
    pub usage: FxHashMap<Value, Usage>,
    /// For each matched resource, the distinct ops that use it.
    pub accesses: FxHashMap<Value, Vec<Name>>,
    /// The elements of the matched constants that a condition has asked for.
    pub weights: FxHashMap<Value, Tensor>,
    /// The matched tensors whose `.bounds` were asked for, with the answer once the matcher has given it.
    pub bounds: std::cell::RefCell<FxHashMap<Value, Option<Bounds>>>,
    pub notes: Vec<Note>,
    pub storage: Option<Storage<'l>>,
    /// The sizes that `typical` gives to symbols.
    pub typical: Option<&'l Bindings>,
    /// Whether it is evaluating an op's `cost`.
    pub(crate) is_pricing: bool,
}

impl<'l> Interpreter<'l> {
    /// An interpreter that appends to `graph`.
    pub fn new(library: &'l Library, scope: Scope, graph: Graph) -> Interpreter<'l> {
        Interpreter {
            library,
            scope,
            levels: vec![Level::new(library, graph)],
            variables: FxHashMap::default(),
            trail: vec![],
            next_frame: FIRST_CALL_FRAME,
            usage: FxHashMap::default(),
            accesses: FxHashMap::default(),
            weights: FxHashMap::default(),
            bounds: Default::default(),
            notes: vec![],
            storage: None,
            typical: None,
            is_pricing: false,
        }
    }

    pub(crate) fn assumed(&self) -> &[rulec_ir::Fact] {
        &self.levels[0].builder.assumed
    }

    pub fn finish(mut self) -> Builder<'l> {
        self.levels.swap_remove(0).builder
    }

    /// Makes it keep an op whose body cannot be built yet, and not stop there.
    pub(crate) fn tolerate_blocked_ops(&mut self) {
        self.level().tolerant = true;
    }

    fn level(&mut self) -> &mut Level<'l> {
        self.levels.last_mut().expect("the outermost level stays")
    }

    /// The innermost graph under construction.
    pub fn graph(&self) -> &Graph {
        &self.levels[self.levels.len() - 1].builder.graph
    }

    pub fn graph_mut(&mut self) -> &mut Graph {
        &mut self.level().builder.graph
    }

    fn tensor(&self, value: Value) -> Val {
        Val::Tensor { level: self.levels.len() - 1, value }
    }

    pub fn input(&mut self, info: Info) -> Val {
        let value = self.graph_mut().add_input("", info);
        self.tensor(value)
    }

    pub fn bind(&mut self, var: Var, value: Val) {
        self.trail.push((var, self.variables.insert(var, value)));
    }

    pub(crate) fn define(&mut self, name: Name, value: Val) {
        self.bind(self.scope.var(name), value);
    }

    pub(crate) fn lookup(&self, name: Name) -> Option<&Val> {
        self.variables.get(&self.scope.var(name))
    }

    /// Runs `body`, then forgets the variables that it defined.
    fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let (mark, scope) = (self.trail.len(), self.scope);
        let result = body(self);
        for (var, old) in self.trail.drain(mark..).rev() {
            match old {
                Some(old) => self.variables.insert(var, old),
                None => self.variables.remove(&var),
            };
        }
        self.scope = scope;
        result
    }

    fn info(&self, tensor: &Val) -> Result<Info, Stop> {
        match tensor {
            Val::Tensor { level, value } => {
                let graph = &self.levels[*level].builder.graph;
                Ok(graph[*value].map_dims(&|dim| graph.facts.simplify(dim)))
            }
            Val::Inner(closure, value) => Ok(closure.0.graph[*value].map_dims(&|dim| self.graph().facts.simplify(dim))),
            Val::Literal(tensor) => Ok(Info::of_constant(tensor)),
            Val::List(items) if items.len() == 1 && items[0].is_tensor() => self.info(&items[0]),
            _ => tensor.expected("a tensor"),
        }
    }

    /// The value that stands for an outer tensor in the innermost graph.
    fn capture(&mut self, level: usize, value: Value) -> Result<Value, Stop> {
        if level + 1 == self.levels.len() {
            return Ok(value);
        }
        let outer = Val::Tensor { level, value };
        if let Some((_, inner)) = self.level().captures.iter().find(|(captured, _)| *captured == outer) {
            return Ok(*inner);
        }
        let info = self.info(&outer)?;
        if let Some(tensor) = info.tensor() {
            return Ok(self.graph_mut().add_constant(tensor.clone()));
        }
        let inner = self.graph_mut().add_input("", info);
        self.level().captures.push((outer, inner));
        Ok(inner)
    }

    /// Stops, naming the outermost graph's inputs whose elements would give those of `values`.
    fn need_elements<T>(&self, level: usize, values: impl IntoIterator<Item = Value>) -> Result<T, Stop> {
        if level > 0 {
            refuse!(OpError::Unsupported, "the elements of a value inside a region are not known at compile time");
        }
        let graph = &self.levels[0].builder.graph;
        let mut needed = vec![false; graph.nodes.len()];
        values.into_iter().for_each(|value| needed[value.node.index()] = true);
        for id in (0..needed.len()).rev().map(NodeId::new) {
            if needed[id.index()] {
                let unknown = graph[id].reads().filter(|&value| graph[value].tensor().is_none());
                unknown.for_each(|value| needed[value.node.index()] = true);
            }
        }
        let inputs: Vec<usize> =
            (0..graph.inputs.len()).filter(|&at| needed[graph.inputs[at].value.node.index()]).collect();
        Err(Stop::Blocked(if inputs.is_empty() { Need::Sizes } else { Need::Values(inputs) }))
    }
}
