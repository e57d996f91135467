//! How far a section reaches.

use std::cell::RefCell;

use rulec_codegen::supports;
use rulec_dsl::{Library, Need};
use rulec_ir::{Atom, Attr, Bindings, Dim, Facts, Name, Node, NodeId, OpError, Symbol, Tensor, Value};
use rulec_optimize::{Lowering, is_evaluated, is_open};
use rustc_hash::{FxHashMap, FxHashSet};

use super::guard::{Guard, Import, State};
use super::outline::Outline;

/// Whether the device of a label takes ops as they are, and not their primitives.
type WholeOps<'a> = &'a dyn Fn(Name) -> bool;

/// What to do about a node whose body depends on an operand's elements or sizes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocked {
    /// Compile it for those of this run.
    Specialize,
    Evaluate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sizes {
    Symbolic,
    /// Every symbol is replaced by its value in this run.
    Concrete,
}

/// The nodes of one section, lowered.
pub struct Extent<'a> {
    outline: &'a Outline,
    state: &'a State,
    if_blocked: Blocked,
    sizes: Sizes,
    pub lowering: Lowering<'a>,
    pub guard: Guard,
    /// The position of the first node that is left for the next section.
    pub end: usize,
    /// What later sections need: each value in the outline's graph, and in the lowered one.
    pub exports: Vec<(Value, Value)>,
    /// The outline's data-dependent sizes that have turned out to be known here.
    pub definitions: Vec<(Symbol, Dim)>,
    lowered: FxHashMap<Value, Value>,
    /// Positions in [`Guard::imports`].
    imported: FxHashMap<Value, usize>,
    meanings: FxHashMap<Symbol, Dim>,
    /// The values and symbols that have no type or size until this section has run.
    open_values: FxHashSet<Value>,
    open_symbols: FxHashSet<Symbol>,
}

/// What came of trying to add a node.
enum Outcome {
    Added,
    /// It depends on something that this section computes.
    Later,
    NeedsSizes,
}

impl<'a> Extent<'a> {
    /// The longest section from `start` that admits this run. It is for all sizes if it can be.
    pub fn widest(
        library: &'a Library,
        outline: &'a Outline,
        start: usize,
        state: &'a State,
        if_blocked: Blocked,
        whole_ops: WholeOps<'a>,
    ) -> Result<Extent<'a>, OpError> {
        let mut symbolic = Extent::new(library, outline, state, if_blocked, Sizes::Symbolic, whole_ops);
        if symbolic.extend(start).is_ok_and(|complete| complete) && symbolic.guard.admits(state) {
            return Ok(symbolic);
        }
        // If the sizes are at fault, this names the node that refuses them.
        let mut concrete = Extent::new(library, outline, state, if_blocked, Sizes::Concrete, whole_ops);
        concrete.extend(start)?;
        Ok(concrete)
    }

    fn new(
        library: &'a Library,
        outline: &'a Outline,
        state: &'a State,
        if_blocked: Blocked,
        sizes: Sizes,
        whole_ops: WholeOps<'a>,
    ) -> Extent<'a> {
        let facts = if sizes == Sizes::Symbolic { outline.facts.clone() } else { Facts::default() };
        Extent {
            outline,
            state,
            if_blocked,
            sizes,
            lowering: Lowering::new(library, facts, supports, whole_ops),
            guard: Guard::default(),
            end: 0,
            exports: vec![],
            definitions: vec![],
            lowered: FxHashMap::default(),
            imported: FxHashMap::default(),
            meanings: FxHashMap::default(),
            open_values: FxHashSet::default(),
            open_symbols: FxHashSet::default(),
        }
    }

    /// Adds nodes for as long as they can be typed. False if the first needs concrete sizes.
    fn extend(&mut self, start: usize) -> Result<bool, OpError> {
        let graph = &self.outline.graph;
        let mut added = vec![];
        self.end = graph.nodes.len();
        for id in (start..graph.nodes.len()).map(NodeId::new).filter(|&id| !graph[id].is_leaf()) {
            let named = |error: OpError| error.at(graph[id].describe());
            match self.add(id, added.is_empty()).map_err(named)? {
                Outcome::Added => added.push(id),
                Outcome::NeedsSizes => return Ok(false),
                Outcome::Later => {
                    self.end = id.index();
                    break;
                }
            }
        }
        for id in added {
            let needed = |value: &Value| self.outline.last_use[id.index()] >= self.end || self.gives_open_size(*value);
            let values: Vec<Value> = graph.results(id).into_iter().filter(needed).collect();
            self.exports.extend(values.into_iter().map(|value| (value, self.lowered[&value])));
        }
        self.lowering.respell();
        self.guard.facts = self.lowering.graph().facts.clone();
        Ok(true)
    }

    fn gives_open_size(&self, value: Value) -> bool {
        let mut symbols = self.outline.graph[value].ty.dims().iter().filter_map(Dim::as_symbol);
        symbols.any(|symbol| self.open_symbols.contains(&symbol))
    }

    /// The first node of a section has all its operands at hand, so it is never left for later.
    fn add(&mut self, id: NodeId, is_first: bool) -> Result<Outcome, OpError> {
        let source = &self.outline.graph[id];
        if source.reads().any(|value| self.open_values.contains(&value)) || self.mentions_open_size(source) {
            return Ok(Outcome::Later);
        }
        let (results, blocked) = loop {
            let node = self.translate(source);
            // The evaluator needs to know nothing beforehand, but what follows needs the types.
            match self.lowering.need(&node)? {
                Some(_) if is_evaluated(&node) => break (self.lowering.add(node, id)?, true),
                None => break (self.lowering.add(node, id)?, false),
                Some(Need::Values(positions)) if self.fix_operands(source, &positions) => {}
                Some(_) if !is_first => return Ok(Outcome::Later),
                Some(Need::Sizes) if (self.if_blocked, self.sizes) == (Blocked::Specialize, Sizes::Symbolic) => {
                    return Ok(Outcome::NeedsSizes);
                }
                Some(_) => break (self.lowering.add(node, id)?, true),
            }
        };
        // A region was typed for the graph as it was, so what it says of its results is checked against them.
        let unsure = blocked || results.iter().any(|&value| self.lowering.has_control(value.node));
        for (index, lowered) in results.into_iter().enumerate() {
            let (value, info) = (id.result(index), &self.lowering.graph()[lowered]);
            let open = unsure || is_open(info);
            self.lowered.insert(value, lowered);
            self.open_values.extend(open.then_some(value));
            for (axis, dim) in self.outline.graph[value].ty.dims().iter().enumerate() {
                let Some(symbol) = self.outline.defined_by(value, dim) else { continue };
                match info.ty.dims().get(axis) {
                    _ if self.meanings.contains_key(&symbol) => {}
                    Some(size) if !open => {
                        self.meanings.insert(symbol, size.clone());
                        self.definitions.push((symbol, size.clone()));
                    }
                    _ => _ = self.open_symbols.insert(symbol),
                }
            }
        }
        Ok(Outcome::Added)
    }

    fn mentions_open_size(&self, node: &Node) -> bool {
        let is_open = |dim: &Dim| {
            let mut open = false;
            dim.visit_symbols(&mut |symbol| open |= self.open_symbols.contains(&symbol));
            open
        };
        !self.open_symbols.is_empty() && node.attrs.any_dim(&is_open)
    }

    /// A copy of a node of the outline, in the values and symbols of this section.
    fn translate(&mut self, source: &Node) -> Node {
        let mut node = source.with_reads(|value| self.read(value));
        if self.outline.mentioned.is_empty() {
            return node;
        }
        let fixed = RefCell::default();
        let meaning = |atom: &Atom| {
            let &Atom::Symbol(symbol) = atom else { return None };
            Some(self.meanings.get(&symbol).cloned().unwrap_or_else(|| self.outline.alias(symbol).into()))
        };
        let map = |dim: &Dim| self.fix(&dim.substitute(&meaning), &fixed);
        // A region is run on its own, which finds these symbols among the bindings.
        let translated = |attr: &Attr| if matches!(attr, Attr::Region(_)) { attr.clone() } else { attr.map_dims(&map) };
        node.attrs = source.attrs.iter().map(|(name, attr)| (name, translated(attr))).collect();
        self.guard.sizes.extend(fixed.into_inner());
        node
    }

    /// `dim` as this section sees it. Adds to `fixed` the sizes that this relies on.
    fn fix(&self, dim: &Dim, fixed: &RefCell<Bindings>) -> Dim {
        if self.sizes == Sizes::Symbolic {
            return dim.clone();
        }
        let bindings = &self.state.bindings;
        dim.visit_symbols(&mut |symbol| fixed.borrow_mut().extend(bindings.get_key_value(&symbol)));
        dim.bind(bindings)
    }

    fn read(&mut self, value: Value) -> Value {
        if let Some(&lowered) = self.lowered.get(&value) {
            return lowered;
        }
        let lowered = match self.outline.graph[value.node].as_constant() {
            Some(tensor) => self.lowering.constant(tensor.clone()),
            None => self.import(value),
        };
        self.lowered.insert(value, lowered);
        lowered
    }

    fn import(&mut self, source: Value) -> Value {
        let (entry, fixed) = (&self.state.values[&source], RefCell::default());
        let info = entry.info.map_dims(&|dim| self.fix(dim, &fixed));
        self.guard.sizes.extend(fixed.into_inner());
        for (dim, size) in self.outline.graph[source].ty.dims().iter().zip(info.ty.dims()) {
            if let Some(symbol) = self.outline.defined_by(source, dim) {
                self.meanings.entry(symbol).or_insert_with(|| size.clone());
            }
        }
        let lowered = self.lowering.input(info);
        self.imported.insert(source, self.guard.imports.len());
        self.guard.imports.push(Import { source, lowered, info: entry.info.clone(), elements: None });
        let constant = if entry.constant { self.fix_elements(source) } else { None };
        constant.unwrap_or_else(|| self.lowering.known_or_itself(lowered))
    }

    /// Whether any of these operands could be made a constant.
    fn fix_operands(&mut self, node: &Node, positions: &[usize]) -> bool {
        let mut learnt = false;
        for value in positions.iter().filter_map(|&position| *node.operands.get(position)?) {
            if let Some(constant) = self.fix_elements(value) {
                self.lowered.insert(value, constant);
                learnt = true;
            }
        }
        learnt
    }

    /// A constant with the elements that an import has in this run. `None` if they are fixed already, or cannot be.
    fn fix_elements(&mut self, value: Value) -> Option<Value> {
        let import = &mut self.guard.imports[*self.imported.get(&value)?];
        if self.if_blocked == Blocked::Evaluate || import.elements.is_some() {
            return None;
        }
        let entry = &self.state.values[&value];
        let tensor = entry.tensor().as_ref().map(if entry.constant { Tensor::clone } else { Tensor::unshared })?;
        import.elements = Some(tensor.clone());
        Some(self.lowering.constant(tensor))
    }
}
