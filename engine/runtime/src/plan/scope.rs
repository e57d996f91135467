//! How far a stage reaches, and what it relies on.

use std::cell::RefCell;

use rulec_dsl::{Library, Need};
use rulec_ir::{Atom, Attr, Bindings, Datum, Dim, Facts, Graph, Info, Node, NodeId, OpError, Symbol, Tensor, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::lower::{Lowering, WholeOps, is_evaluated};
use super::order::is_open;
use super::routine::{Routine, State};

/// The most elements of a tensor that the compile log shows.
const SHOWN: usize = 8;

/// What to do about a node whose body depends on an operand's elements or sizes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// Compile it for those of this run.
    Specialize,
    Evaluate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sizes {
    Symbolic,
    /// Every symbol is replaced by its value in this run.
    Concrete,
}

/// A value that a stage takes from before it.
pub struct Import {
    pub source: Value,
    /// The input that stands for it in the lowered graph.
    pub lowered: Value,
    info: Info,
    /// Its elements, if they are compiled in.
    elements: Option<Tensor>,
}

/// What a run must satisfy in order to use a stage.
#[derive(Default)]
pub struct Guard {
    pub imports: Vec<Import>,
    sizes: Bindings,
    facts: Facts,
}

impl Import {
    fn fits(&self, state: &State) -> bool {
        state.values.get(&self.source).is_some_and(|entry| {
            entry.info == self.info && self.elements.as_ref().is_none_or(|tensor| same(tensor, &entry.datum))
        })
    }
}

impl Guard {
    /// Why it does not admit a run of `graph`.
    pub fn objection(&self, graph: &Graph, state: &State) -> String {
        let show = |tensor: &Tensor| match tensor.to_i64s() {
            Ok(values) if values.len() <= SHOWN && tensor.dtype().is_int() => format!("{values:?}"),
            _ => format!("some {}", tensor.ty()),
        };
        let changed = self.imports.iter().find(|import| !import.fits(state));
        if let Some((import, entry)) = changed.and_then(|import| Some((import, state.values.get(&import.source)?))) {
            let input = graph.inputs.iter().find(|input| input.value == import.source && !input.name.is_empty());
            let result = || format!("the result of {}", graph[import.source.node].describe());
            let what = input.map_or_else(result, |input| format!("the input `{}`", input.name));
            return match import.elements.as_ref().zip(entry.datum.as_tensor()) {
                Some((old, new)) if entry.info == import.info => {
                    format!("{what} is {}, and was {}", show(new), show(old))
                }
                _ => format!("{what} is {}, and was {}", entry.datum.ty(), import.info.ty),
            };
        }
        let resized = self.sizes.iter().find(|(symbol, size)| state.bindings.get(symbol) != Some(size));
        match (
            resized.and_then(|(symbol, old)| Some((symbol, old, state.bindings.get(symbol)?))),
            self.facts.broken_by(&state.bindings),
        ) {
            (Some((symbol, old, new)), _) => format!("`{symbol}` is {new}, and was {old}"),
            (None, Some(fact)) => format!("`{fact}` no longer holds"),
            (None, None) => "it has other inputs".into(),
        }
    }

    pub fn admits(&self, state: &State) -> bool {
        self.imports.iter().all(|import| import.fits(state))
            && self.sizes.iter().all(|(symbol, size)| state.bindings.get(symbol) == Some(size))
            && self.facts.broken_by(&state.bindings).is_none()
    }

    /// Whether it asks for particular elements or sizes.
    pub fn is_particular(&self) -> bool {
        !self.sizes.is_empty() || self.imports.iter().any(|import| import.elements.is_some())
    }
}

/// Weights are recognised by their address, without being read.
fn same(tensor: &Tensor, datum: &Datum) -> bool {
    datum.as_tensor().is_some_and(|other| {
        let shared = !tensor.bytes().is_empty() && std::ptr::eq(&tensor.bytes()[..], &other.bytes()[..]);
        (shared && tensor.dtype() == other.dtype() && tensor.shape() == other.shape()) || tensor == other
    })
}

/// The nodes of one stage, lowered.
pub struct Scope<'a> {
    routine: &'a Routine,
    state: &'a State,
    policy: Policy,
    sizes: Sizes,
    pub lowering: Lowering<'a>,
    pub guard: Guard,
    /// The position of the first node that is left for the next stage.
    pub end: usize,
    /// What later stages need: each value in the routine's graph, and in the lowered one.
    pub exports: Vec<(Value, Value)>,
    /// The routine's data-dependent sizes that have turned out to be known here.
    pub definitions: Vec<(Symbol, Dim)>,
    lowered: FxHashMap<Value, Value>,
    /// Positions in [`Guard::imports`].
    imported: FxHashMap<Value, usize>,
    meanings: FxHashMap<Symbol, Dim>,
    /// The values and symbols that have no type or size until this stage has run.
    open_values: FxHashSet<Value>,
    open_symbols: FxHashSet<Symbol>,
}

/// What came of trying to add a node.
enum Outcome {
    Added,
    /// It depends on something that this stage computes.
    Later,
    NeedsSizes,
}

impl<'a> Scope<'a> {
    /// The longest stage from `start` that admits this run. It is for all sizes if it can be.
    pub fn widest(
        library: &'a Library,
        routine: &'a Routine,
        start: usize,
        state: &'a State,
        policy: Policy,
        whole_ops: WholeOps<'a>,
    ) -> Result<Scope<'a>, OpError> {
        let mut symbolic = Scope::new(library, routine, state, policy, Sizes::Symbolic, whole_ops);
        if symbolic.extend(start).is_ok_and(|complete| complete) && symbolic.guard.admits(state) {
            return Ok(symbolic);
        }
        // If the sizes are at fault, this names the node that refuses them.
        let mut concrete = Scope::new(library, routine, state, policy, Sizes::Concrete, whole_ops);
        concrete.extend(start)?;
        Ok(concrete)
    }

    /// The first stage, as far as it can be typed with no run's sizes or elements.
    pub fn general(library: &'a Library, routine: &'a Routine, state: &'a State) -> Result<Scope<'a>, OpError> {
        let mut scope = Scope::new(library, routine, state, Policy::Evaluate, Sizes::Symbolic, &|_| false);
        scope.extend(0)?;
        Ok(scope)
    }

    fn new(
        library: &'a Library,
        routine: &'a Routine,
        state: &'a State,
        policy: Policy,
        sizes: Sizes,
        whole_ops: WholeOps<'a>,
    ) -> Scope<'a> {
        let facts = if sizes == Sizes::Symbolic { routine.facts.clone() } else { Facts::default() };
        Scope {
            routine,
            state,
            policy,
            sizes,
            lowering: Lowering::new(library, facts, whole_ops),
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
        let graph = &self.routine.graph;
        let mut added = vec![];
        self.end = graph.nodes.len();
        for id in (start..graph.nodes.len()).map(NodeId::new).filter(|&id| !graph[id].is_leaf()) {
            let named = |error| OpError(format!("{}: {error}", graph[id].describe()));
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
            let needed = |value: &Value| self.routine.last_use[id.index()] >= self.end || self.gives_open_size(*value);
            let values: Vec<Value> =
                (0..graph[id].results.len()).map(|index| id.result(index)).filter(needed).collect();
            self.exports.extend(values.into_iter().map(|value| (value, self.lowered[&value])));
        }
        self.lowering.respell();
        self.guard.facts = self.lowering.graph().facts.clone();
        Ok(true)
    }

    fn gives_open_size(&self, value: Value) -> bool {
        let mut symbols = self.routine.graph[value].ty.dims().iter().filter_map(Dim::as_symbol);
        symbols.any(|symbol| self.open_symbols.contains(&symbol))
    }

    /// The first node of a stage has all its operands at hand, so it is never left for later.
    fn add(&mut self, id: NodeId, is_first: bool) -> Result<Outcome, OpError> {
        let source = &self.routine.graph[id];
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
                Some(Need::Sizes) if (self.policy, self.sizes) == (Policy::Specialize, Sizes::Symbolic) => {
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
            for (axis, dim) in self.routine.graph[value].ty.dims().iter().enumerate() {
                let Some(symbol) = self.routine.defined_by(value, dim) else { continue };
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

    /// A copy of a node of the routine, in the values and symbols of this stage.
    fn translate(&mut self, source: &Node) -> Node {
        let mut node = source.with_reads(|value| self.read(value));
        if self.routine.mentioned.is_empty() {
            return node;
        }
        let fixed = RefCell::default();
        let meaning = |atom: &Atom| {
            let &Atom::Symbol(symbol) = atom else { return None };
            Some(self.meanings.get(&symbol).cloned().unwrap_or_else(|| self.routine.alias(symbol).into()))
        };
        let map = |dim: &Dim| self.fix(&dim.substitute(&meaning), &fixed);
        // A region is a routine of its own, which finds these symbols among the bindings.
        let translated = |attr: &Attr| if matches!(attr, Attr::Region(_)) { attr.clone() } else { attr.map_dims(&map) };
        node.attrs = source.attrs.iter().map(|(name, attr)| (name, translated(attr))).collect();
        self.guard.sizes.extend(fixed.into_inner());
        node
    }

    /// `dim` as this stage sees it. Adds to `fixed` the sizes that this relies on.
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
        let lowered = match self.routine.graph[value.node].as_constant() {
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
        for (dim, size) in self.routine.graph[source].ty.dims().iter().zip(info.ty.dims()) {
            if let Some(symbol) = self.routine.defined_by(source, dim) {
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
        if self.policy == Policy::Evaluate || import.elements.is_some() {
            return None;
        }
        let entry = &self.state.values[&value];
        let tensor = entry.datum.as_tensor().map(if entry.constant { Tensor::clone } else { Tensor::unshared })?;
        import.elements = Some(tensor.clone());
        Some(self.lowering.constant(tensor))
    }
}
