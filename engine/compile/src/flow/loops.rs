//! Loops. The body is lowered at the types of the first state, and again until its results fit what it took.
//!
//! ```text
//! state                     first try     its result     second try
//! weights, handed through   f32[8, 8]     the same       no state: the first value is read, and packed once
//! time + 1                  i64[]         i64[]          a counter, by which products can be hoisted
//! Concat(tokens, next)      i64[1]        i64[2]         i64[?0], and each trip ends with ?0 = ?0 + 1
//! ```

use rulec_codegen::{Loop, Register, Step};
use rulec_ir::{DType, Dim, Fact, Facts, Region, Symbol, Tensor, TensorType};

use super::blocks::Held;
use super::planner::{Arm, Around, Planned, Planner, copy, run};
use crate::error::CompileError;

/// What is taken to be true of a state. A role only ever gives way to one that is listed after it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Unknown,
    /// Each trip hands it on as it is.
    Fixed,
    /// Each trip adds a constant to it.
    Counter,
    Changing,
}

struct State {
    initial: Held,
    register: Register,
    role: Role,
    /// In the body, and after the loop.
    ty: TensorType,
    /// The axes that change their size, each with its symbol in `ty`.
    varying: Vec<(usize, Symbol)>,
}

/// What stays the same from one try at a body to the next.
struct Frame<'a> {
    body: &'a Region,
    captures: Vec<Held>,
    /// Those before the loop.
    facts: Facts,
    counter: Register,
    first_symbol: usize,
}

/// One try at a body.
struct Trip {
    prelude: usize,
    arm: Arm,
    /// What the body took for each state.
    taken: Vec<Held>,
}

impl Planner<'_> {
    /// The operands are the trip count, the condition and the first state.
    pub fn repeat(
        &mut self,
        body: &Region,
        (operands, captures): (Vec<Option<Held>>, Vec<Held>),
    ) -> Planned<Vec<Held>> {
        let [trips, go] = [0, 1].map(|position| operands.get(position).copied().flatten());
        let (facts, counter) = (self.end_block(), self.blocks.new_register());
        let frame = Frame { body, captures, facts, counter, first_symbol: self.symbols.len() };
        let mut states = vec![];
        for &initial in operands.iter().skip(2).flatten() {
            let (ty, register) = (self.tensor_type(initial, &frame.facts)?, self.blocks.new_register());
            states.push(State { initial, register, role: Role::Unknown, ty, varying: vec![] });
        }
        let Trip { prelude, mut arm, .. } = loop {
            let trip = self.lower_trip(&frame, &states)?;
            if !self.revise(&mut states, &trip)? {
                break trip;
            }
        };

        let is_true = |held: Held| self.blocks.info(held).dims().is_some_and(|truth| truth == [Dim::ONE]);
        let go = go.filter(|&go| !is_true(go) || !is_true(arm.results[0]));
        let known_trips = trips.filter(|_| go.is_none()).and_then(|trips| self.blocks.info(trips).dims()?.pop());
        let rows = self.stack_rows(&frame, &mut arm, &states)?;
        let go = self.carry(&frame, &mut arm, &states, go)?;
        let count = (known_trips.is_none() && !rows.is_empty()).then(|| self.new_symbol());
        let trips = trips.map(|trips| self.blocks.register_of(trips));
        let prelude = vec![run(prelude)];
        self.scope.steps.push(Step::Loop(Loop { trips, go, counter, prelude, body: arm.steps, count }));

        let block = self.blocks.open(frame.facts);
        self.scope.block = block;
        let mut results = Vec::from_iter(states.iter().map(|state| self.value_of(state, block)));
        let count = count.map(Dim::from).or(known_trips).unwrap_or(Dim::ZERO).maximum(&Dim::ZERO);
        for (register, row) in rows {
            let ty = TensorType::new(row.dtype, [count.clone()].into_iter().chain(row.shape.iter().cloned()));
            results.push(self.blocks.receive(block, register, ty.into()));
        }
        Ok(results)
    }

    fn value_of(&mut self, state: &State, block: usize) -> Held {
        match state.role {
            Role::Fixed => state.initial,
            _ => self.blocks.receive(block, state.register, state.ty.clone().into()),
        }
    }

    fn lower_trip(&mut self, frame: &Frame, states: &[State]) -> Planned<Trip> {
        let (prelude, mut taken) = (self.blocks.open(frame.facts.clone()), vec![]);
        // A body may declare these two as vectors of one element.
        let [count_rank, go_rank] = [0, 1].map(|at| frame.body.graph.inputs[at].declared.dims().len());
        let arm = self.within(&frame.facts, |this| {
            let (block, count_type) = (this.scope.block, TensorType::new(DType::I64, vec![Dim::ONE; count_rank]));
            let counter = this.blocks.receive(block, frame.counter, count_type.into());
            let go = this.blocks.constant(block, Tensor::new(vec![1; go_rank], vec![1u8]).cast(DType::Bool)?);
            taken = states.iter().map(|state| this.value_of(state, block)).collect();
            let counting = states.iter().zip(&taken).filter(|(state, _)| state.role == Role::Counter);
            let counters = [counter].into_iter().chain(counting.map(|(_, &held)| held)).collect();
            this.scope.around = Some(Around { prelude, first_symbol: frame.first_symbol, counters });
            this.inline(&frame.body.graph, &[&[counter, go], &taken[..], &frame.captures].concat())
        })?;
        Ok(Trip { prelude, arm, taken })
    }

    /// Corrects what was taken to be true of the states. Gives whether the body must be lowered again.
    fn revise(&mut self, states: &mut [State], Trip { arm, taken, .. }: &Trip) -> Planned<bool> {
        let mut is_outdated = false;
        for ((state, &taken), &given) in states.iter_mut().zip(taken).zip(&arm.results[1..]) {
            let role = match (state.role, self.role_of(taken, given)) {
                (Role::Unknown, role) => role,
                (old, role) if old == role => role,
                _ => Role::Changing,
            };
            is_outdated |= role != state.role && (state.role, role) != (Role::Unknown, Role::Changing);
            state.role = role;

            let ty = self.tensor_type(given, &arm.facts)?;
            if (ty.dtype, ty.rank()) != (state.ty.dtype, state.ty.rank()) {
                return Err(CompileError::Unplanned(self.name(), "its state changes its rank"));
            }
            let mut shape = state.ty.shape.to_vec();
            for (axis, size) in shape.iter_mut().enumerate() {
                if arm.facts.simplify(size) != ty.shape[axis] && state.varying.iter().all(|(own, _)| *own != axis) {
                    *size = state.varying.push_mut((axis, self.new_symbol())).1.into();
                    is_outdated = true;
                }
            }
            state.ty.shape = shape.into();
        }
        Ok(is_outdated)
    }

    fn role_of(&self, taken: Held, given: Held) -> Role {
        let (node, operands) = (self.blocks.node(given), self.blocks.operands(given));
        let is_step = |at: usize| operands[at] == taken && self.blocks.info(operands[1 - at]).dims().is_some();
        match node.op.as_str() {
            _ if given == taken => Role::Fixed,
            "core.add" | "core.sub" if is_step(0) || is_step(1) => Role::Counter,
            _ => Role::Changing,
        }
    }

    /// Has each trip add its rows to registers that start empty. Gives those, with the type of one row.
    fn stack_rows(&mut self, frame: &Frame, arm: &mut Arm, states: &[State]) -> Planned<Vec<(Register, TensorType)>> {
        let mut rows = vec![];
        for row in arm.results.split_off(1 + states.len()) {
            let TensorType { dtype, shape } = self.tensor_type(row, &arm.facts)?;
            let varies = |symbol| states.iter().flat_map(|state| &state.varying).any(|(_, own)| *own == symbol);
            if shape.iter().any(|size| size.any_symbol(varies)) {
                return Err(CompileError::Unplanned(self.name(), "the rows that it stacks may differ in size"));
            }
            let steady = shape.iter().map(|size| self.steady(size, frame, arm));
            let ty = TensorType::new(dtype, steady.collect::<Planned<Vec<_>>>()?);
            let (from, to) = (self.blocks.register_of(row), self.blocks.new_register());
            self.scope.steps.push(Step::Clear(to));
            arm.steps.push(Step::Append { from, to });
            rows.push((to, ty));
        }
        Ok(rows)
    }

    /// A size of a row, as it is known after the loop. If the body measures it, each trip must find what the one before
    /// it did, and with no trips it is 0.
    fn steady(&mut self, size: &Dim, frame: &Frame, arm: &mut Arm) -> Planned<Dim> {
        if !self.is_made_since(size, frame.first_symbol) {
            return Ok(size.clone());
        }
        let (last, has_last) = (self.new_symbol(), self.new_symbol());
        let mut facts = arm.facts.clone();
        facts.assume(&Fact::Equal(&Dim::from(has_last) * &last.into(), &Dim::from(has_last) * size))?;
        let check = self.blocks.open(facts);
        self.blocks[check].inherited = arm.facts.iter().count();
        self.scope.steps.push(Step::Bind(vec![(last, Dim::ZERO), (has_last, Dim::ZERO)]));
        arm.steps.extend([run(check), Step::Bind(vec![(last, size.clone()), (has_last, Dim::ONE)])]);
        Ok(last.into())
    }

    /// Puts the first state and condition in their registers, with their sizes, and has each trip put the next there.
    /// Gives the register of the condition.
    fn carry(&mut self, frame: &Frame, arm: &mut Arm, states: &[State], go: Option<Held>) -> Planned<Option<Register>> {
        let (mut moves, mut first_sizes, mut next_sizes) = (vec![], vec![], vec![]);
        for (state, &next) in states.iter().zip(&arm.results[1..]).filter(|(state, _)| state.role != Role::Fixed) {
            let types = [self.tensor_type(state.initial, &frame.facts)?, self.tensor_type(next, &arm.facts)?];
            for (sizes, ty) in [&mut first_sizes, &mut next_sizes].into_iter().zip(types) {
                sizes.extend(state.varying.iter().map(|&(axis, symbol)| (symbol, ty.shape[axis].clone())));
            }
            moves.push((state.initial, next, state.register));
        }
        let register = go.map(|_| self.blocks.new_register());
        if let Some((go, register)) = go.zip(register) {
            let ty = self.tensor_type(arm.results[0], &arm.facts)?;
            if (ty.dtype, ty.size()) != (DType::Bool, Dim::ONE) {
                return Err(CompileError::Unplanned(self.name(), "its body's condition may not be one bool"));
            }
            moves.push((go, arm.results[0], register));
        }
        for &(initial, _, register) in &moves {
            self.scope.steps.extend(copy(self.blocks.register_of(initial), register));
        }
        self.hand_on(arm, moves.into_iter().map(|(_, next, register)| (next, register)));
        if !first_sizes.is_empty() {
            self.scope.steps.push(Step::Bind(first_sizes));
            arm.steps.push(Step::Bind(next_sizes));
        }
        Ok(register)
    }
}
