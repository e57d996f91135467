//! The graph that is being built, and the regions that are open inside it.

use indexmap::{IndexMap, IndexSet};
use rulec_dsl::{Builder, Library};
use rulec_ir::{Graph, Info, Node, Region, Tensor, Value};
use rustc_hash::FxHashMap;

/// A position in the importer's list of variables.
pub type VariableId = usize;

pub struct Variable {
    pub declared: Value,
    /// The handle that runs use: the result of the last initialiser, if there is one.
    pub handle: Value,
    pub is_reference: bool,
    /// The tensor of the checkpoint that it starts from.
    pub stored: Option<String>,
}

/// A value of one of the open graphs. The model's own has depth 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Local {
    pub depth: usize,
    pub value: Value,
}

pub struct Frame<'l> {
    pub builder: Builder<'l>,
    /// Values of the graph just outside, and the inputs that stand for them here.
    captures: IndexMap<Value, Value>,
    /// What variables are known to hold at this point.
    pub variables: FxHashMap<VariableId, Local>,
    pub written: IndexSet<VariableId>,
}

impl<'l> Frame<'l> {
    fn new(mut builder: Builder<'l>, assuming: bool) -> Frame<'l> {
        builder.assuming = assuming;
        Frame { builder, captures: IndexMap::new(), variables: FxHashMap::default(), written: IndexSet::new() }
    }

    /// The region, and the values that it captures.
    pub fn close(self) -> (Region, Vec<Value>) {
        let mut graph = self.builder.graph;
        graph.prune();
        (Region { graph: graph.into(), captures: self.captures.len() }, self.captures.into_keys().collect())
    }
}

/// The outermost first. It is never empty.
pub struct Frames<'l>(pub Vec<Frame<'l>>);

impl<'l> Frames<'l> {
    pub fn new(library: &'l Library, graph: Graph, assuming: bool) -> Frames<'l> {
        Frames(vec![Frame::new(Builder::new(library, graph), assuming)])
    }

    pub fn depth(&self) -> usize {
        self.0.len() - 1
    }

    pub fn top(&mut self) -> &mut Frame<'l> {
        self.0.last_mut().expect("the model's own frame stays")
    }

    pub fn graph(&mut self) -> &mut Graph {
        &mut self.top().builder.graph
    }

    /// Its parameters must be added before it reads anything from outside.
    pub fn open(&mut self) {
        let outer = &self.top().builder;
        let (facts, fresh_symbols) = (outer.graph.facts.clone(), outer.graph.fresh_symbols);
        let builder = Builder::new(outer.library, Graph { facts, fresh_symbols, ..Graph::default() });
        let frame = Frame::new(builder, outer.assuming);
        self.0.push(frame);
    }

    pub fn pop(&mut self) -> Frame<'l> {
        self.0.pop().expect("a region is open")
    }

    pub fn local(&self, value: Value) -> Local {
        Local { depth: self.depth(), value }
    }

    pub fn info(&self, local: Local) -> Info {
        let graph = &self.0[local.depth].builder.graph;
        graph[local.value].map_dims(&|dim| graph.facts.simplify(dim))
    }

    pub fn node(&self, local: Local) -> &Node {
        &self.0[local.depth].builder.graph[local.value.node]
    }

    pub fn constant(&mut self, tensor: Tensor) -> Local {
        let value = self.graph().add_constant(tensor);
        self.local(value)
    }

    /// The value that stands for `local` in the innermost graph. Each region on the way captures it.
    pub fn here(&mut self, local: Local) -> Value {
        if local.depth == self.depth() {
            return local.value;
        }
        let info = self.info(local);
        if let Some(tensor) = info.tensor() {
            return self.graph().add_constant(tensor.clone());
        }
        self.0[local.depth + 1..].iter_mut().fold(local.value, |outer, frame| {
            *frame.captures.entry(outer).or_insert_with(|| frame.builder.graph.add_input("", info.clone()))
        })
    }
}
