//! What extraction minimises. Costs are integers, so that the result is the same on every machine.

use std::cell::OnceCell;

use rulec_dsl::{Failure, Form, Instance, Interpreter, ItemKey, Library, Scope, TYPICAL_SIZE, Val, typical};
use rulec_ir::{Bindings, Core, Dim, Graph, Info, Name, Node, Symbol, refuse};

use crate::error::{PassError, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Objective {
    Nodes,
    Latency,
    Bytes,
    /// A `fn` item that prices each node.
    Function(ItemKey),
}

/// Latency is counted in the time of this many flops, which is a nanosecond on a notional core.
const FLOPS_PER_UNIT: u64 = 64;

/// What else takes time on a device.
#[derive(Clone, Copy)]
pub struct Profile {
    node_overhead: u64,
    bytes_per_unit: u64,
}

impl Profile {
    pub const CPU: Profile = Profile { node_overhead: 2000, bytes_per_unit: 16 };
    /// A notional GPU does 16 TFLOP/s, reads 1 TB/s, and takes 4 µs for a launch.
    pub const GPU: Profile = Profile { node_overhead: 1_000_000, bytes_per_unit: 4 };
}

/// Under `minimize nodes`, one node outweighs any latency, which only breaks ties.
const NODE: u64 = 1 << 32;

/// One unit of a user's price. Each node costs 1 more, which breaks ties.
const PRICE: u64 = 1 << 10;

/// The typical size of each symbol.
pub struct Sizes(Bindings);

impl Sizes {
    /// An input's first axis is a batch of 1, unless `given` says otherwise.
    pub fn new(graph: &Graph, given: &[(String, usize)]) -> Result<Sizes> {
        let mut sizes = Bindings::new();
        for (axis, dim) in graph.inputs.iter().flat_map(|input| input.declared.dims().iter().enumerate()) {
            let alone = axis == 0 && graph.inputs.iter().any(|input| input.declared.dims().len() > 1);
            dim.visit_symbols(&mut |symbol| _ = sizes.entry(symbol).or_insert(if alone { 1 } else { TYPICAL_SIZE }));
        }
        for (name, size) in given {
            let typical = sizes.get_mut(&Symbol::Named(name.as_str().into()));
            let typical = typical.ok_or_else(|| PassError::UnknownSymbol(name.clone()))?;
            *typical = (*size).min(rulec_ir::MAX_DIM as usize) as i64;
        }
        Ok(Sizes(sizes))
    }

    pub fn bindings(&self) -> &Bindings {
        &self.0
    }

    fn of(&self, dim: &Dim) -> u64 {
        typical(dim, Some(&self.0)).max(0) as u64
    }

    fn elements(&self, info: &Info) -> u64 {
        info.ty.dims().iter().map(|dim| self.of(dim)).fold(1, u64::saturating_mul)
    }

    pub fn bytes(&self, info: &Info) -> u64 {
        self.elements(info).saturating_mul(info.ty.dtype().map_or(4, |dtype| dtype.size() as u64))
    }
}

pub struct CostModel<'a> {
    pub library: &'a Library,
    pub sizes: &'a Sizes,
    objective: Objective,
    profile: Profile,
    /// The first time that the user's function failed.
    failure: OnceCell<PassError>,
}

/// What the primitives under a node do.
#[derive(Default)]
struct Work {
    flops: u64,
    /// Whether any does more than give its operand a new shape.
    touches_data: bool,
}

impl<'a> CostModel<'a> {
    pub fn new(library: &'a Library, sizes: &'a Sizes, objective: Objective, profile: Profile) -> Self {
        CostModel { library, sizes, objective, profile, failure: OnceCell::new() }
    }

    /// Whether every cost so far could be worked out.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// `None` if it cannot be typed.
    pub fn node_cost(&self, graph: &Graph, node: &Node) -> Option<u64> {
        let instance = self.library.instance_of(graph, node).ok()?;
        Some(self.cost(node.op, &instance, &Vec::from_iter(node.reads().map(|value| &graph[value]))))
    }

    pub fn cost(&self, op: Name, instance: &Instance, operands: &[&Info]) -> u64 {
        let written = instance.results.iter().map(|info| self.sizes.bytes(info)).fold(0, u64::saturating_add);
        // A constant is computed once, ahead of time. The 1 keeps a needless detour from tying.
        if instance.results.iter().all(|info| info.constant) {
            return 1;
        }
        let work = self.work(instance, operands);
        let read = operands.iter().map(|info| self.sizes.bytes(info)).fold(0, u64::saturating_add);
        // A gather reads only what it writes, however large its table.
        let read = if work.flops == 0 { read.min(written) } else { read };
        let traffic = if work.touches_data { read.saturating_add(written) } else { 0 };
        let Profile { node_overhead, bytes_per_unit } = self.profile;
        let latency = match &instance.cost {
            // A declared cost is that on a CPU.
            Some(declared) => self.sizes.of(declared).saturating_add(node_overhead - Profile::CPU.node_overhead),
            None => node_overhead + (work.flops / FLOPS_PER_UNIT).max(traffic / bytes_per_unit),
        };
        // The caps keep the sum over any segment within 64 bits.
        match self.objective {
            Objective::Latency => latency.clamp(1, 1 << 44),
            Objective::Nodes => NODE + (latency >> 10).min(NODE >> 12),
            Objective::Bytes => 2 + if work.touches_data { written.min(1 << 44) } else { 0 },
            Objective::Function(key) => match self.price(key, op, operands, instance, latency) {
                Ok(price) => 1 + PRICE * price.min(1 << 40),
                Err(failure) => {
                    self.failure.get_or_init(|| PassError::Objective { function: key.name, op, error: failure.error });
                    1
                }
            },
        }
    }

    /// What the user's function makes of a node, whose types it sees at the typical sizes.
    fn price(&self, key: ItemKey, op: Name, operands: &[&Info], node: &Instance, latency: u64) -> Result<u64, Failure> {
        let fixed = |info: &Info| Val::Type(info.ty.map_dims(&|dim| (self.sizes.of(dim) as i64).into()));
        let arguments = vec![
            Val::Str(op.strip_prefix("onnx.").unwrap_or(&op).into()),
            Val::list(operands.iter().copied().map(fixed)),
            Val::list(node.results.iter().map(fixed)),
            Val::from(latency.min(1 << 44) as i64),
        ];
        let mut interpreter = Interpreter::new(self.library, Scope::of(key), Graph::default());
        let price = interpreter.call(&Val::Fn(key), arguments, vec![], None)?;
        match &price {
            Val::Int(whole) if let Some(whole) = whole.as_usize() => Ok(whole as u64),
            _ => refuse!("it gives {price}, and not a whole number from 0 up"),
        }
    }

    /// A total in the objective's own unit.
    pub fn display(&self, total: u64) -> u64 {
        match self.objective {
            Objective::Nodes => total / NODE,
            Objective::Function(_) => total / PRICE,
            Objective::Latency | Objective::Bytes => total,
        }
    }

    fn work(&self, instance: &Instance, operands: &[&Info]) -> Work {
        let results = instance.results.first().map_or(0, |info| self.sizes.elements(info));
        let flops = match &instance.form {
            Form::Body(body) => {
                let inner = body.ops().filter_map(|node| {
                    let operands: Vec<&Info> = node.reads().map(|value| &body[value]).collect();
                    Some(self.work(&*self.library.instance_of(body, node).ok()?, &operands))
                });
                return inner.fold(Work::default(), |a, b| Work {
                    flops: a.flops.saturating_add(b.flops),
                    touches_data: a.touches_data | b.touches_data,
                });
            }
            Form::Primitive(Core::Reshape { .. } | Core::Dims { .. }) => return Work::default(),
            Form::Primitive(Core::Dot(dot)) => {
                dot.sum_a.iter().map(|&axis| self.sizes.of(&operands[0].ty.dims()[axis])).fold(2, u64::saturating_mul)
            }
            Form::Primitive(Core::Conv { .. }) => {
                operands[1].ty.dims()[1..].iter().map(|dim| self.sizes.of(dim)).fold(2, u64::saturating_mul)
            }
            Form::Primitive(
                Core::Broadcast { .. }
                | Core::Transpose { .. }
                | Core::Slice { .. }
                | Core::Concat { .. }
                | Core::Pad { .. }
                | Core::Gather { .. },
            ) => 0,
            _ => 1,
        };
        Work { flops: flops.saturating_mul(results), touches_data: true }
    }
}
