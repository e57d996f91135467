//! The state of an import: named values, and the regions that capture them.

use itertools::Itertools;
use rulec_dsl::{Builder, Library};
use rulec_ir::{Attrs, Dim, Fact, Graph, Info, Name, NodeId, OpError, Region, Symbol, Tensor, Value};
use rustc_hash::FxHashMap;

use crate::stablehlo::fault::{Fault, fault};
use crate::stablehlo::syntax::{Module, Operation, Ty, Use};
use crate::{Replacement, Result};

/// A [`crate::Rewriter`] that has its rules.
pub type Rewrite<'a> = &'a dyn Fn(&Graph, NodeId) -> Result<Option<Replacement>, OpError>;

/// A value of the graph at one level.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Held {
    level: usize,
    value: Value,
}

/// A value of the text.
#[derive(Clone)]
pub struct Item {
    pub ty: Ty,
    /// One for each of [`Ty::parts`].
    pub parts: Vec<Held>,
    pub sizes: Option<Sizes>,
}

/// The elements of a small integer tensor. A bool is 0 or 1.
#[derive(Clone)]
pub struct Sizes {
    pub elements: Vec<Dim>,
    /// For a comparison, what it says in plainer words.
    pub claim: Option<Fact>,
}

/// One graph under construction.
pub struct Level<'l> {
    pub builder: Builder<'l>,
    captures: Vec<Held>,
    captured: FxHashMap<Held, Value>,
}

impl<'l> Level<'l> {
    pub fn new(library: &'l Library, graph: Graph) -> Level<'l> {
        let builder = Builder::new(library, graph);
        Level { builder, captures: vec![], captured: FxHashMap::default() }
    }
}

/// A region's graph, whose last inputs stand for `captures`.
pub struct Nested {
    pub graph: Graph,
    pub captures: Vec<Held>,
}

impl Nested {
    pub fn into_region(mut self) -> Region {
        self.graph.prune();
        Region { graph: self.graph.into(), captures: self.captures.len() }
    }
}

/// A node to add, with its regions not yet closed.
pub struct Draft {
    pub op: Name,
    pub attrs: Attrs,
    pub regions: Vec<(Name, Nested)>,
    pub operands: Vec<Value>,
    /// With 0, it has the usual number.
    pub results: usize,
}

impl Draft {
    pub fn new(op: &str, operands: Vec<Value>) -> Draft {
        Draft { op: op.into(), attrs: Attrs::default(), regions: vec![], operands, results: 0 }
    }
}

pub struct Importer<'m> {
    pub library: &'m Library,
    pub rewrite: Rewrite<'m>,
    pub module: &'m Module<'m>,
    /// Where each line after the first starts.
    pub lines: Vec<usize>,
    /// What to put for the symbols that the inputs' sizes get by default.
    pub input_sizes: FxHashMap<Symbol, Dim>,
    /// The names that JAX had for them.
    pub size_names: FxHashMap<Symbol, &'m str>,
    /// The main graph, and the regions under construction in it.
    pub levels: Vec<Level<'m>>,
    /// The names of each open block of the current function.
    pub scopes: Vec<FxHashMap<&'m str, Vec<Item>>>,
    pub calls: Vec<&'m str>,
    pub depth: usize,
    pub operations_left: usize,
}

impl<'m> Importer<'m> {
    pub(super) fn level(&mut self) -> &mut Level<'m> {
        self.levels.last_mut().expect("the main graph stays")
    }

    pub(super) fn graph(&self) -> &Graph {
        &self.levels[self.levels.len() - 1].builder.graph
    }

    pub(super) fn graph_mut(&mut self) -> &mut Graph {
        &mut self.level().builder.graph
    }

    pub(super) fn info(&self, held: Held) -> Info {
        self.levels[held.level].builder.graph[held.value].map_dims(&|dim| self.graph().facts.simplify(dim))
    }

    pub(super) fn item(&self, ty: &Ty, parts: &[Value]) -> Item {
        let level = self.levels.len() - 1;
        Item { ty: ty.clone(), parts: parts.iter().map(|&value| Held { level, value }).collect(), sizes: None }
    }

    /// Deals out values to types, each taking as many as it has parts.
    pub(super) fn items(&self, types: &[Ty], values: &[Value]) -> Vec<Item> {
        let mut values = values.iter().copied();
        types.iter().map(|ty| self.item(ty, &values.by_ref().take(ty.parts().len()).collect_vec())).collect()
    }

    /// The value that stands for `held` in the innermost graph.
    pub(super) fn value(&mut self, held: Held) -> Value {
        if held.level + 1 == self.levels.len() {
            return held.value;
        }
        let (info, level) = (self.info(held), self.level());
        *level.captured.entry(held).or_insert_with(|| match info.tensor() {
            Some(tensor) => level.builder.graph.add_constant(tensor.clone()),
            None => {
                level.captures.push(held);
                level.builder.graph.add_input("", info)
            }
        })
    }

    pub(super) fn values<'i>(&mut self, items: impl IntoIterator<Item = &'i Item>) -> Vec<Value> {
        items.into_iter().flat_map(|item| &item.parts).map(|&held| self.value(held)).collect()
    }

    pub(super) fn define(&mut self, name: &'m str, items: Vec<Item>, at: usize) -> Result<(), Fault> {
        if self.scopes.last_mut().expect("a block is open").insert(name, items).is_some() {
            fault!(at, "`{name}` is defined twice");
        }
        Ok(())
    }

    pub(super) fn lookup(&self, used: &Use) -> Result<&Item, Fault> {
        let Use { at, name, index } = *used;
        let Some(items) = self.scopes.iter().rev().find_map(|scope| scope.get(name)) else {
            fault!(at, "`{name}` is not defined");
        };
        let Some(item) = items.get(index) else { fault!(at, "`{name}` has no result {index}") };
        Ok(item)
    }

    pub(super) fn operands(&self, operation: &Operation) -> Result<Vec<Item>, Fault> {
        let items: Vec<Item> = operation.operands.iter().map(|used| self.lookup(used).cloned()).try_collect()?;
        for ((item, ty), used) in items.iter().zip(&operation.operand_types).zip(&operation.operands) {
            if !self.has_type(item, ty) {
                fault!(used.at, "`{}` is {}, but is used as {ty}", used.name, item.ty);
            }
        }
        Ok(items)
    }

    fn has_type(&self, item: &Item, ty: &Ty) -> bool {
        let parts = ty.parts();
        parts.len() == item.parts.len()
            && parts.iter().zip(&item.parts).all(|(ty, &held)| ty.admits(&self.info(held).ty))
    }

    /// Checks values against the types that the text declares for them, which they then have.
    pub(super) fn conform(&self, items: Vec<Item>, types: &[Ty], what: &str, at: usize) -> Result<Vec<Item>, Fault> {
        if items.len() != types.len() || !items.iter().zip(types).all(|(item, ty)| self.has_type(item, ty)) {
            let actual = items.iter().flat_map(|item| &item.parts).map(|&held| self.info(held).ty).join(", ");
            fault!(at, "{what} are declared as ({}), but are ({actual})", types.iter().format(", "));
        }
        Ok(items.into_iter().zip(types).map(|(item, ty)| Item { ty: ty.clone(), ..item }).collect())
    }

    /// Builds a region. `fill` adds its parameters, before all else, and gives its results.
    pub(super) fn nested(&mut self, fill: impl FnOnce(&mut Self) -> Result<Vec<Item>, Fault>) -> Result<Nested, Fault> {
        let outer = self.graph();
        let graph = Graph { facts: outer.facts.clone(), fresh_symbols: outer.fresh_symbols, ..Graph::default() };
        self.levels.push(Level::new(self.library, graph));
        let results = fill(self)?;
        let mut outputs = self.values(&results);
        // A node has at least one result, and a region that gives only tokens may still hold an effect.
        if outputs.is_empty() {
            outputs.push(self.graph_mut().add_constant(Tensor::scalar(0i64)));
        }
        let Level { builder: Builder { mut graph, .. }, captures, .. } = self.levels.pop().expect("just pushed");
        outputs.into_iter().for_each(|value| graph.add_output("", value));
        Ok(Nested { graph, captures })
    }

    /// A new parameter of the innermost graph, of the type that the text declares.
    pub(super) fn parameter(&mut self, ty: &Ty) -> Item {
        let graph = self.graph_mut();
        let add = |part: &Ty| {
            let ty = part.to_type(|_| graph.fresh_dim());
            graph.add_input("", ty.into())
        };
        let parts = ty.parts().iter().map(add).collect_vec();
        self.item(ty, &parts)
    }
}
