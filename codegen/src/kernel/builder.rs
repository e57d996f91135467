//! Writes a kernel as its loop nest. It is one recursion with `value`: a value writes its ops to its builder, which
//! gives values back and makes its own constants with their ops.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use indexmap::IndexSet;
use rulec_ir::{DType, Dim};

use super::{Block, Expression, Kernel, Loop, Register, Statement, Ty, Val, carrier};
use crate::plan::Argument;

/// Keeps the arrays of the scratch memory on cache lines of their own.
const SCRATCH_ALIGNMENT: usize = 64;

/// What not every target has an instruction for.
#[derive(Clone, Copy, Default)]
pub struct Instructions {
    /// [`Expression::WidenHalf`] and [`Expression::NarrowHalf`].
    pub converts_halves: bool,
    /// A multiply-add that rounds once.
    pub fuses: bool,
    /// [`Expression::Scale`].
    pub scales: bool,
    /// A minimum and a maximum of floats that heed NaN and the sign of 0.
    pub has_extremes: bool,
}

pub struct Builder {
    pub(super) instructions: Instructions,
    /// A GPU has no C library, and no access to a vector that is not aligned.
    pub(super) is_gpu: bool,
    /// Whether a [routine](Builder::routine) is being written.
    pub(super) in_routine: Cell<bool>,
    /// Its body is the innermost block that is still open.
    kernel: RefCell<Kernel>,
    arguments: RefCell<IndexSet<Argument>>,
}

impl Builder {
    pub fn new(instructions: Instructions) -> Builder {
        Builder {
            instructions,
            is_gpu: false,
            in_routine: Cell::new(false),
            kernel: RefCell::default(),
            arguments: RefCell::default(),
        }
    }

    pub fn for_gpu() -> Builder {
        Builder {
            is_gpu: true,
            ..Builder::new(Instructions { converts_halves: true, fuses: true, scales: false, has_extremes: true })
        }
    }

    /// The kernel, and the arguments that this use of it takes.
    pub fn finish(self) -> (Kernel, Vec<Argument>) {
        (self.kernel.into_inner(), self.arguments.into_inner().into_iter().collect())
    }

    pub(super) fn push(&self, statement: Statement) {
        self.kernel.borrow_mut().body.statements.push(statement);
    }

    pub(super) fn register_count(&self) -> usize {
        self.kernel.borrow().types.len()
    }

    pub(super) fn type_of(&self, register: Register) -> Ty {
        self.kernel.borrow().types[register.index()]
    }

    fn register(&self, ty: Ty) -> Val<'_> {
        let types = &mut self.kernel.borrow_mut().types;
        types.push(ty);
        Val { k: self, register: Register(types.len() as u32 - 1), ty }
    }

    pub(super) fn define(&self, dtype: DType, lanes: usize, expression: Expression) -> Val<'_> {
        let value = self.register(Ty { dtype, lanes });
        self.push(Statement::Let(value.register, expression));
        value
    }

    pub fn bits(&self, dtype: DType, bits: u64) -> Val<'_> {
        self.define(dtype, 1, Expression::Constant(bits))
    }

    pub fn zero(&self, dtype: DType) -> Val<'_> {
        self.bits(carrier(dtype), 0)
    }

    /// A float of this dtype.
    pub fn number(&self, dtype: DType, value: f64) -> Val<'_> {
        self.bits(dtype, 0).like(value)
    }

    pub fn int(&self, value: usize) -> Val<'_> {
        self.bits(DType::I64, value as u64)
    }

    /// A constant if it is fixed, and otherwise an argument. A routine has no constant size but 0 and 1.
    pub fn dim(&self, dim: &Dim) -> Val<'_> {
        match dim.as_int().filter(|value| !self.in_routine.get() || (0..=1).contains(value)) {
            Some(value) => self.bits(DType::I64, value as u64),
            None => self.parameter(dim),
        }
    }

    /// An argument even if it is fixed, so that one kernel serves for several values.
    pub fn parameter(&self, dim: &Dim) -> Val<'_> {
        self.define(DType::I64, 1, Expression::Argument(self.argument(Argument::Integer(dim.clone()))))
    }

    /// A scalar of the graph. A float with many digits, such as a quantisation scale, is likely to differ between
    /// layers that are otherwise equal, and so is an argument.
    pub fn literal(&self, dtype: DType, bits: u64) -> Val<'_> {
        if dtype != DType::F32 || bits.trailing_zeros() >= 16 {
            return self.bits(dtype, bits);
        }
        self.parameter(&(bits as i64).into()).convert(DType::U32).bitcast(dtype)
    }

    pub fn lane_numbers(&self, lanes: usize) -> Val<'_> {
        if lanes == 1 { self.int(0) } else { self.define(DType::I64, lanes, Expression::LaneNumbers) }
    }

    pub(super) fn argument(&self, argument: Argument) -> usize {
        self.arguments.borrow_mut().insert_full(argument).0
    }

    /// The first byte of new room in the scratch memory.
    pub(super) fn take_scratch(&self, bytes: usize) -> usize {
        let start = self.kernel.borrow().scratch;
        self.reserve_scratch(start + bytes);
        start
    }

    pub(super) fn reserve_scratch(&self, bytes: usize) {
        let used = &mut self.kernel.borrow_mut().scratch;
        *used = bytes.next_multiple_of(SCRATCH_ALIGNMENT).max(*used);
    }

    pub(super) fn block<'k>(&'k self, body: impl FnOnce() -> Vec<Val<'k>>) -> (Block, Vec<Val<'k>>) {
        let outer = std::mem::take(&mut self.kernel.borrow_mut().body);
        let yields = body();
        let inner = std::mem::replace(&mut self.kernel.borrow_mut().body, outer);
        (Block { yields: registers(&yields), ..inner }, yields)
    }

    /// A loop that carries values from one round to the next, and gives their last state.
    pub fn fold<'k>(
        &'k self,
        range: Range<Val<'k>>,
        step: Val<'k>,
        initial: &[Val<'k>],
        body: impl FnOnce(Val<'k>, &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let counter = self.register(step.ty);
        let carried: Vec<Val> = initial.iter().map(|value| self.register(value.ty)).collect();
        let (body, _) = self.block(|| body(counter, &carried));
        self.push(Statement::Loop(Loop {
            counter: counter.register,
            start: range.start.register,
            end: range.end.register,
            step: step.register,
            carried: registers(&carried),
            initial: registers(initial),
            body,
        }));
        carried
    }

    pub fn for_steps<'k>(&'k self, range: Range<Val<'k>>, step: Val<'k>, body: impl FnOnce(Val<'k>)) {
        self.fold(range, step, &[], |counter, _| {
            body(counter);
            vec![]
        });
    }

    pub fn for_each<'k>(&'k self, range: Range<Val<'k>>, body: impl FnOnce(Val<'k>)) {
        self.for_steps(range, self.int(1), body);
    }

    /// Those that this call is to do.
    pub fn tasks(&self) -> Range<Val<'_>> {
        let [first, end] = [Expression::FirstTask, Expression::EndTask].map(|bound| self.define(DType::I64, 1, bound));
        first..end
    }

    pub fn for_tasks<'k>(&'k self, body: impl FnOnce(Val<'k>)) {
        self.for_each(self.tasks(), body);
    }

    /// Runs one of two blocks, which give values of the same types.
    pub fn choose<'k>(
        &'k self,
        condition: Val<'k>,
        then: impl FnOnce() -> Vec<Val<'k>>,
        otherwise: impl FnOnce() -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let ((then, values), (otherwise, _)) = (self.block(then), self.block(otherwise));
        let results: Vec<Val> = values.iter().map(|value| self.register(value.ty)).collect();
        self.push(Statement::If {
            condition: condition.register,
            arms: [then, otherwise],
            results: registers(&results),
        });
        results
    }

    pub fn when<'k>(&'k self, condition: Val<'k>, body: impl FnOnce()) {
        let then = || {
            body();
            vec![]
        };
        self.choose(condition, then, Vec::new);
    }
}

fn registers(values: &[Val]) -> Vec<Register> {
    values.iter().map(|value| value.register).collect()
}
