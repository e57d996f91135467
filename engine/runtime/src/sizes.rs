//! A plan's expressions, evaluated and checked for one set of bindings.

use std::collections::HashMap;
use std::hash::Hash;

use rulec_codegen::{Argument, Buffer, Extent, GRAIN_COST, Launch, MAX_ELEMENTS, Plan, Port};
use rulec_ir::{Bindings, DType, Datum, Dim, MAX_DIM, Symbol, Tensor, refuse};

use crate::RunError;

/// Work worth a few milliseconds, after which a run may be stopped.
const STINT_COST: u64 = 2000 * GRAIN_COST;

/// The numbers of one launch.
#[derive(Default)]
pub struct Call {
    /// Each argument, less the address of its buffer.
    pub arguments: Vec<i64>,
    pub tasks: usize,
    pub grain: usize,
    /// How many tasks are done without asking whether the run is to stop.
    pub stint: usize,
}

/// They are set in place, so that new sizes need no new memory.
#[derive(Default)]
pub struct Sizes {
    /// Whether the rest is what `bindings` gives.
    valid: bool,
    bindings: Vec<(Symbol, i64)>,
    /// The offset of each buffer in the arena, and the size of each result.
    pub buffers: Vec<usize>,
    pub arena: usize,
    /// For each launch, though only those are set that are the first of their kind.
    calls: Vec<Call>,
    /// The first buffer that has the number of each, and the first launch that has the numbers of each. A decoder has new
    /// sizes at every step, and most of its layers are alike.
    first_buffers: Vec<usize>,
    first_launches: Vec<usize>,
}

/// For each key, the position of the first that is equal to it.
fn firsts<K: Eq + Hash>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut seen = HashMap::new();
    keys.enumerate().map(|(position, key)| *seen.entry(key).or_insert(position)).collect()
}

fn number_of(buffer: &Buffer) -> Option<&Dim> {
    if let Buffer::Arena { offset: dim } | Buffer::Result { size: dim } = buffer { Some(dim) } else { None }
}

fn numbers_of(launch: &Launch) -> impl Iterator<Item = &Dim> {
    launch.arguments.iter().map(|(Argument::Address { offset: dim, .. } | Argument::Integer(dim))| dim)
}

pub fn value(dim: &Dim, bindings: &Bindings) -> Result<i64, RunError> {
    dim.eval(bindings).ok_or_else(|| RunError::Sizes(format!("the size `{dim}` has a symbol with no value")))
}

pub fn size(dim: &Dim, bindings: &Bindings) -> Result<usize, RunError> {
    let value = value(dim, bindings)?;
    value.try_into().map_err(|_| RunError::Sizes(format!("the size `{dim}` would be {value}")))
}

pub fn shape(dims: &[Dim], bindings: &Bindings) -> Result<Vec<usize>, RunError> {
    let mut shape = Vec::with_capacity(dims.len());
    for dim in dims {
        shape.push(size(dim, bindings)?);
    }
    Ok(shape)
}

/// A measure of work, such as [`Launch::flops`]; 0 if it is unknown.
pub fn amount(dim: &Dim, bindings: &Bindings) -> u64 {
    size(dim, bindings).map_or(0, |amount| amount as u64)
}

fn check(extent: &Extent, bindings: &Bindings) -> Result<(), RunError> {
    let mut count = 1usize;
    for dim in &extent.shape {
        let size = size(dim, bindings).map_err(|error| error.at(&extent.node))?;
        count = count.saturating_mul(size);
    }
    if count > MAX_ELEMENTS {
        refuse!(
            RunError::Limit,
            "{}: a result of shape {:?} is too large",
            extent.node,
            shape(&extent.shape, bindings)?
        );
    }
    Ok(())
}

/// Whether the symbols are in range, and satisfy the plan's facts.
pub fn admitted(plan: &Plan, bindings: &Bindings) -> Result<(), RunError> {
    if let Some((symbol, value)) = bindings.iter().find(|(_, value)| !(0..=MAX_DIM).contains(*value)) {
        refuse!(RunError::Sizes, "the size `{symbol}` is {value}, which is not from 0 to {MAX_DIM}");
    }
    match plan.facts.iter().find(|fact| fact.eval(bindings) == Some(false)) {
        Some(fact) => refuse!(RunError::Sizes, "the sizes do not satisfy `{fact}`"),
        None => Ok(()),
    }
}

fn not_a_tensor(datum: &Datum) -> RunError {
    RunError::Input(format!("a tensor is needed, not {}", datum.ty()))
}

/// One on the host.
pub fn tensor(datum: &Datum) -> Result<&Tensor, RunError> {
    datum.as_tensor().ok_or_else(|| not_a_tensor(datum))
}

pub fn layout(datum: &Datum) -> Result<(DType, &[usize]), RunError> {
    datum.layout().ok_or_else(|| not_a_tensor(datum))
}

/// Sets the symbols that the axes of an input are.
pub fn bind_shape(port: &Port, sizes: &[usize], bindings: &mut Bindings) {
    bindings.extend(port.shape.iter().zip(sizes).filter_map(|(dim, &size)| Some((dim.as_symbol()?, size as i64))));
}

/// The sizes of a run on `data`, with tensors of the `others` types at some positions. `None` if the plan is not for those.
pub fn bindings_for<'a>(
    plan: &Plan,
    data: &'a [Datum],
    others: impl Iterator<Item = (usize, DType, &'a [usize])>,
) -> Option<Bindings> {
    let mut types = Vec::from_iter(data.iter().map(|datum| datum.as_tensor().map(|x| (x.dtype(), x.shape()))));
    others.for_each(|(position, dtype, sizes)| types[position] = Some((dtype, sizes)));
    let (types, mut bindings) = (types.into_iter().collect::<Option<Vec<_>>>()?, Bindings::new());
    plan.inputs.iter().zip(&types).for_each(|(port, (_, sizes))| bind_shape(port, sizes, &mut bindings));
    let mut ports = plan.inputs.iter().zip(&types);
    ports.try_for_each(|(port, &(dtype, sizes))| check_input(port, dtype, sizes, &bindings)).ok()?;
    (types.len() == plan.inputs.len() && admitted(plan, &bindings).is_ok()).then_some(bindings)
}

pub fn check_inputs(plan: &Plan, inputs: &[Datum], bindings: &Bindings) -> Result<(), RunError> {
    if inputs.len() != plan.inputs.len() {
        refuse!(RunError::Input, "the program takes {} inputs, not {}", plan.inputs.len(), inputs.len());
    }
    for (port, input) in plan.inputs.iter().zip(inputs) {
        let (dtype, sizes) = layout(input)?;
        check_input(port, dtype, sizes, bindings)?;
    }
    Ok(())
}

pub fn check_input(port: &Port, dtype: DType, sizes: &[usize], bindings: &Bindings) -> Result<(), RunError> {
    let wanted = port.shape.iter().map(|dim: &Dim| dim.eval(bindings));
    if dtype != port.dtype || !wanted.eq(sizes.iter().map(|&size| size.try_into().ok())) {
        let (Port { name, dtype: wanted, .. }, dims) = (port, shape(&port.shape, bindings)?);
        refuse!(RunError::Input, "the input `{name}` must be {wanted}{dims:?}, not {dtype}{sizes:?}");
    }
    Ok(())
}

impl Call {
    pub fn set(&mut self, launch: &Launch, bindings: &Bindings) -> Result<(), RunError> {
        self.tasks = size(&launch.tasks, bindings)?;
        // A core does about two flops in the time that it moves a byte.
        let cost = amount(&launch.bytes, bindings).saturating_mul(2).saturating_add(amount(&launch.flops, bindings));
        self.grain = self.tasks.div_ceil((cost / GRAIN_COST).max(1) as usize).max(1);
        self.stint = self.tasks.div_ceil((cost / STINT_COST).max(1) as usize).max(1);
        self.arguments.clear();
        for dim in numbers_of(launch) {
            self.arguments.push(value(dim, bindings)?);
        }
        Ok(())
    }
}

impl Sizes {
    /// One for each launch.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.first_launches.iter().map(|&first| &self.calls[first])
    }

    /// `plan` is the same in every call.
    pub fn set(&mut self, plan: &Plan, bindings: &Bindings) -> Result<(), RunError> {
        let pairs = || bindings.iter().map(|(&symbol, &value)| (symbol, value));
        if self.valid && pairs().eq(self.bindings.iter().copied()) {
            return Ok(());
        }
        self.valid = false;
        admitted(plan, bindings)?;
        plan.extents.iter().try_for_each(|extent| check(extent, bindings))?;
        self.buffers.clear();
        if self.first_buffers.is_empty() {
            let numbers =
                plan.launches.iter().map(|at| (Vec::from_iter(numbers_of(at)), &at.tasks, &at.flops, &at.bytes));
            self.first_launches = firsts(numbers);
            self.first_buffers = firsts(plan.buffers.iter().map(number_of));
        }
        for (buffer, &first) in plan.buffers.iter().zip(&self.first_buffers) {
            let worked_out = || number_of(buffer).map_or(Ok(0), |dim| size(dim, bindings));
            self.buffers.push(self.buffers.get(first).map_or_else(worked_out, |&known| Ok(known))?);
        }
        self.arena = 0;
        for part in &plan.arena {
            self.arena = self.arena.saturating_add(size(part, bindings)?);
        }
        self.calls.resize_with(plan.launches.len(), Call::default);
        for (position, _) in self.first_launches.iter().enumerate().filter(|(position, first)| position == *first) {
            self.calls[position].set(&plan.launches[position], bindings)?;
        }
        self.bindings.clear();
        self.bindings.extend(pairs());
        self.valid = true;
        Ok(())
    }
}
