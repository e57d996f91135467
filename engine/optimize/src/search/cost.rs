//! What extraction minimises. Costs are integers, and follow from the device's [`Rates`].

use std::cell::OnceCell;

use rulec_dsl::{Failure, Instance, Interpreter, ItemKey, LANES, Library, Scope, Val};
use rulec_ir::{Graph, Info, Name, Node, Rates, Symbol, refuse};

use super::extract::Layout;
use super::sizes::Sizes;
use super::work::{Meter, Passage, Work};
use crate::error::{PassError, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Objective {
    Nodes,
    Latency,
    Bytes,
    /// A `fn` item that prices each node.
    Function(ItemKey),
}

/// A map or a view that is fused costs this many times less than its own kernel would.
const FUSION_GAIN: u64 = 8;

/// Giving an element a new place takes as long as moving this many bytes.
const TURNING_BYTES: u64 = 10;

/// Under `minimize nodes`, one node outweighs any latency, which only breaks ties.
const NODE: u64 = 1 << 32;

/// One unit of a user's price. Each node costs 1 more, which breaks ties.
const PRICE: u64 = 1 << 10;

pub struct CostModel<'a> {
    pub library: &'a Library,
    pub sizes: &'a Sizes,
    objective: Objective,
    rates: Rates,
    /// The first time that the user's function failed.
    failure: OnceCell<PassError>,
}

impl<'a> CostModel<'a> {
    pub fn new(library: &'a Library, sizes: &'a Sizes, objective: Objective, rates: Rates) -> Self {
        CostModel { library, sizes, objective, rates, failure: OnceCell::new() }
    }

    /// What it takes to make its equal on another thread, unless it has a user's function, which may fail.
    pub fn fixed_terms(&self) -> Option<(Objective, Rates)> {
        (!matches!(self.objective, Objective::Function(_))).then_some((self.objective, self.rates))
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
        let work = self.meter().work(instance, operands);
        let read = operands.iter().map(|info| self.sizes.bytes(info)).fold(0, u64::saturating_add);
        // A gather reads only what it writes, however large its table.
        let read = if work.flops == 0 { read.min(written) } else { read };
        let latency = self.latency(instance, &work, read.saturating_add(written));
        // The caps keep the sum over any segment within 64 bits.
        match self.objective {
            Objective::Latency => latency.clamp(1, 1 << 44),
            Objective::Nodes => NODE + (latency >> 10).min(NODE >> 12),
            Objective::Bytes => 2 + if work.passage != Passage::Free { written.min(1 << 44) } else { 0 },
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

    /// Whether the order of elements in memory counts.
    pub fn has_layouts(&self) -> bool {
        self.rates.fuses && self.objective == Objective::Latency
    }

    pub fn layout(&self, instance: &Instance, operands: &[&Info]) -> Layout {
        self.meter().layout(instance, operands)
    }

    /// That of giving a value another innermost axis.
    pub fn turning(&self, info: &Info) -> u64 {
        let lines = info.ty.dims().iter().skip(1).filter(|dim| self.sizes.of(dim) > 1).count();
        if lines < 2 {
            0
        } else {
            (self.sizes.elements(info).saturating_mul(TURNING_BYTES) / self.rates.bytes).min(1 << 44)
        }
    }

    fn meter(&self) -> Meter<'a> {
        Meter { library: self.library, sizes: self.sizes, rates: self.rates }
    }

    fn latency(&self, instance: &Instance, work: &Work, traffic: u64) -> u64 {
        let rates = self.rates;
        if let Some(declared) = &instance.cost {
            let on_device = declared.bind(&[(Symbol::Named(LANES.into()), rates.lanes as i64)].into());
            // A declared cost has the launch of a notional core in it.
            let own = self.sizes.of(&on_device).saturating_add(rates.launch.saturating_sub(Rates::NOTIONAL.launch));
            return if rates.fuses { own.max(traffic / rates.bytes) } else { own };
        }
        match work.passage {
            Passage::Free if rates.fuses => rates.launch / FUSION_GAIN,
            Passage::Free => rates.launch,
            Passage::Fused if rates.fuses => {
                (rates.time(0, traffic) / FUSION_GAIN).saturating_add(work.flops / rates.flops)
            }
            _ if rates.fuses => rates.time(work.flops, traffic).saturating_add(work.packed / rates.bytes),
            _ => rates.time(work.flops, traffic),
        }
    }
}
