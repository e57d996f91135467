//! Goes through a model's nodes, and through the bodies and regions of those that are not straight code.

use rulec_codegen::{Register, Step};
use rulec_dsl::{Form, Instance, Library, Need};
use rulec_ir::{Atom, Attr, Core, DType, Dim, Facts, Graph, Name, Node, NodeId, NodeName, Symbol, TensorType, Type};
use rulec_optimize::Lowered::{Left, Values};
use rustc_hash::FxHashMap;

use super::blocks::{Blocks, Held};
use super::pruning::{Lowered, prune};
use crate::error::CompileError;

pub type Planned<T> = Result<T, CompileError>;

pub struct Planner<'l> {
    pub library: &'l Library,
    pub blocks: Blocks<'l>,
    pub scope: Scope,
    /// Those that steps give values to, in the order in which they were made.
    pub symbols: Vec<Symbol>,
    /// The node of the model that is being lowered.
    pub source: NodeId,
    /// The innermost node around it that has a name, as its author wrote it.
    pub place: NodeName,
}

/// The model, an arm or a loop's body, as far as it is lowered.
#[derive(Default)]
pub struct Scope {
    /// Those that come before the current block.
    pub steps: Vec<Step>,
    pub block: usize,
    /// For each value whose elements are symbols by now, an equal one that knows them.
    pub measured: FxHashMap<Held, Held>,
    /// Only in a loop's body, and not in the arms within that.
    pub around: Option<Around>,
}

/// The loop that a body belongs to.
pub struct Around {
    /// The block for what no trip changes. All blocks after it are the body's.
    pub prelude: usize,
    /// The first of [`Planner::symbols`] that a trip may change.
    pub first_symbol: usize,
    /// The trip's number, and then the states that go up or down by a fixed step.
    pub counters: Vec<Held>,
}

/// A region, lowered.
pub struct Arm {
    pub steps: Vec<Step>,
    pub results: Vec<Held>,
    /// What holds at its end.
    pub facts: Facts,
    /// The blocks from this one on run whenever they are reached.
    pub first_block: usize,
}

/// What each data-dependent size of a graph has turned out to be.
type Meanings = FxHashMap<Symbol, Dim>;

/// `model` is optimised, and its inputs are tensors. Unless the device `has_flow`, it must come to one block.
pub fn lower(library: &Library, model: &Graph, has_flow: bool) -> Planned<Lowered> {
    let mut blocks = Blocks::new(library);
    let block = blocks.open(model.facts.on_entry());
    // The model's own facts are for the first block to check.
    blocks[block].inherited = 0;
    let mut inputs = vec![];
    for input in &model.inputs {
        let register = blocks.new_register();
        inputs.push(blocks.receive(block, register, model[input.value].ty.clone()));
    }
    let (scope, place) = (Scope { block, ..Scope::default() }, NodeName { name: None, op: "core.input".into() });
    let mut planner = Planner { library, blocks, scope, symbols: vec![], source: NodeId::new(0), place };
    let outputs = planner.add_model(model, &inputs, has_flow)?;
    let is_straight = planner.scope.steps.is_empty();
    let facts = planner.end_block();
    let Planner { blocks, scope, symbols, .. } = planner;
    prune(model, blocks, (!is_straight).then_some(scope.steps), [&inputs, &outputs], &facts, symbols)
}

impl Planner<'_> {
    fn add_model(&mut self, model: &Graph, inputs: &[Held], has_flow: bool) -> Planned<Vec<Held>> {
        let mut sources = model.iter().filter(|(_, node)| !node.is_input()).map(|(id, _)| id);
        let mut meanings = Meanings::default();
        model.interpret(inputs, |node, reads| {
            self.source = sources.next().expect("each node that is no input is visited once");
            self.place = node.describe_source();
            let results = self.add_in(node, reads, &mut meanings).map_err(|error| match error {
                CompileError::Op(error) => error.at(node.describe()).into(),
                other => other,
            })?;
            if !has_flow && !self.scope.steps.is_empty() {
                let cause = "a GPU's plan has no branches, loops, random numbers or sizes that come from data";
                return Err(CompileError::Unplanned(node.describe(), cause));
            }
            Ok(results)
        })
    }

    /// Adds the nodes of a body or a region. Those with no name of their own are part of [`Planner::place`].
    pub fn inline(&mut self, graph: &Graph, arguments: &[Held]) -> Planned<Vec<Held>> {
        let mut meanings = Meanings::default();
        for (input, &held) in graph.inputs.iter().zip(arguments) {
            self.learn(&input.declared, held, &mut meanings);
        }
        graph.interpret(arguments, |node, reads| {
            if node.source_name().is_none() {
                return self.add_in(node, reads, &mut meanings);
            }
            let outer = std::mem::replace(&mut self.place, node.describe_source());
            let results = self.add_in(node, reads, &mut meanings);
            self.place = outer;
            results
        })
    }

    fn learn(&self, declared: &Type, held: Held, meanings: &mut Meanings) {
        for (dim, size) in declared.dims().iter().zip(self.blocks.info(held).ty.dims()) {
            if let Some(symbol @ Symbol::Fresh(_)) = dim.as_symbol() {
                meanings.entry(symbol).or_insert_with(|| size.clone());
            }
        }
    }

    /// Adds a node of a graph that has its own numbers for data-dependent sizes.
    fn add_in(&mut self, node: &Node, reads: Vec<Held>, meanings: &mut Meanings) -> Planned<Vec<Held>> {
        let mut copy = node.clone();
        if !meanings.is_empty() {
            let meaning = |atom: &Atom| if let Atom::Symbol(own) = atom { meanings.get(own).cloned() } else { None };
            copy.attrs = node.attrs.map_dims(&|dim| dim.substitute(&meaning));
        }
        // A region gives its own sizes their meanings.
        if copy.attrs.iter().any(|(_, attr)| !matches!(attr, Attr::Region(_)) && attr.any_dim(&Dim::has_fresh_symbol)) {
            return Err(CompileError::Unsized(self.name()));
        }
        let results = self.add(copy, reads)?;
        node.results.iter().zip(&results).for_each(|(info, &held)| self.learn(&info.ty, held, meanings));
        Ok(results)
    }

    /// Adds what `node` comes to, with `reads` for its operands and captures.
    pub fn add(&mut self, mut node: Node, reads: Vec<Held>) -> Planned<Vec<Held>> {
        if let Some(tensor) = node.as_constant() {
            return Ok(vec![self.blocks.constant(self.scope.block, tensor.clone())]);
        }
        if let Some(row) = self.multiply_all_rows(&node, &reads)? {
            return Ok(vec![row]);
        }
        node.origin.name = self.place.name.clone();
        node.origin.op = Some(self.place.op);
        node.device = None;
        let block = self.block_for(&node, &reads);
        let wired = self.blocks.wired(block, node.clone(), &reads, self.source)?;
        // In a loop each primitive is placed by itself, as only some of an op's may change from trip to trip.
        match self.blocks[block].lowering.add_straight(wired, self.source, self.scope.around.is_none())? {
            Values(values) => Ok(values.into_iter().map(|value| self.blocks.held(block, value)).collect()),
            Left(instance) => self.open(node, reads, &instance),
        }
    }

    pub fn add_core(&mut self, core: Core, operands: &[Held]) -> Planned<Held> {
        let (op, attrs) = core.encode();
        let node = Node::new(op, attrs, operands.iter().map(|held| Some(held.value)).collect(), vec![]);
        Ok(self.add(node, operands.to_vec())?[0])
    }

    /// For a node that is not straight code as it stands. The library may have a `planned` op to run in its place.
    fn open(&mut self, node: Node, reads: Vec<Held>, instance: &Instance) -> Planned<Vec<Held>> {
        let planned = Name::from(format!("planned.{}", node.op).as_str());
        let has_planned = self.library.op(planned).is_some();
        match &instance.form {
            Form::Body(body) => self.inline(body, &reads),
            Form::Primitive(Core::If { then_branch, else_branch }) => self.branch([then_branch, else_branch], &reads),
            Form::Primitive(Core::Loop { body }) => self.repeat(body, node.split_reads(reads)),
            Form::Primitive(Core::Random { seed, .. }) => self.draw(Node { op: planned, ..node }, *seed),
            Form::Native(_) if node.op == "core.count_to" => {
                let shape = self.measure(reads[0], false)?;
                Ok(vec![self.add_core(Core::Iota { shape, axis: 0 }, &[])?])
            }
            Form::Blocked(Need::Values(positions))
                if let Some(reads) = self.with_sizes_known(&node, &reads, positions, has_planned)? =>
            {
                self.add(node, reads)
            }
            _ if has_planned => self.add(Node { op: planned, ..node }, reads),
            Form::Blocked(_) => Err(CompileError::Blocked(self.name())),
            _ => Err(CompileError::Evaluated(vec![self.name()])),
        }
    }

    /// `node` makes random numbers from a key, which a step draws before the current block.
    fn draw(&mut self, mut node: Node, seed: Option<i64>) -> Planned<Vec<Held>> {
        let to = self.blocks.new_register();
        self.scope.steps.push(Step::Draw { to, seed });
        let key = self.blocks.receive(self.scope.block, to, TensorType::new(DType::U64, []).into());
        node.attrs.remove("seed");
        self.add(Node { operands: vec![Some(key.value)], ..node }, vec![key])
    }

    pub fn name(&self) -> NodeName {
        self.place.clone()
    }

    pub fn new_symbol(&mut self) -> Symbol {
        *self.symbols.push_mut(Symbol::Named(format!("?{}", self.symbols.len()).as_str().into()))
    }

    /// Gives the facts that hold after it. The caller starts the next.
    pub fn end_block(&mut self) -> Facts {
        self.scope.steps.push(run(self.scope.block));
        self.blocks.facts(self.scope.block).clone()
    }

    /// Lowers a region, at whose start `facts` hold. `fill` adds its nodes, and gives its results.
    pub fn within(&mut self, facts: &Facts, fill: impl FnOnce(&mut Self) -> Planned<Vec<Held>>) -> Planned<Arm> {
        let first_block = self.blocks.open(facts.clone());
        let inner = Scope { block: first_block, measured: self.scope.measured.clone(), ..Scope::default() };
        let outer = std::mem::replace(&mut self.scope, inner);
        let results = fill(self);
        let facts = self.end_block();
        let Scope { steps, .. } = std::mem::replace(&mut self.scope, outer);
        Ok(Arm { steps, results: results?, facts, first_block })
    }

    /// The type of a value where `facts` hold. Only a tensor fits in a register.
    pub fn tensor_type(&self, held: Held, facts: &Facts) -> Planned<TensorType> {
        let ty = self.blocks.info(held).ty.map_dims(&|dim| facts.simplify(dim));
        ty.as_tensor().cloned().ok_or_else(|| CompileError::Evaluated(vec![self.name()]))
    }

    /// Ends `arm` with steps that put each value in its register, all at once. What the arm has just computed is not
    /// copied.
    pub fn hand_on(&mut self, arm: &mut Arm, moves: impl IntoIterator<Item = (Held, Register)>) {
        let mut swaps: Vec<(Register, Register)> = vec![];
        for (held, to) in moves {
            let mut from = self.blocks.register_of(held);
            let is_own = held.block >= arm.first_block && !self.blocks.node(held).is_input();
            if !is_own || swaps.iter().any(|(taken, _)| *taken == from) {
                let spare = self.blocks.new_register();
                arm.steps.extend(copy(std::mem::replace(&mut from, spare), spare));
            }
            swaps.push((from, to));
        }
        arm.steps.extend(swaps.into_iter().map(|(from, to)| Step::Swap(from, to)));
    }
}

/// Its registers are filled in once it is known which are needed.
pub fn run(block: usize) -> Step {
    Step::Run { block, reads: vec![], writes: vec![] }
}

pub fn copy(from: Register, to: Register) -> [Step; 2] {
    [Step::Clear(to), Step::Append { from, to }]
}
