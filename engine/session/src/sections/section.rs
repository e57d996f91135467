//! A run of a routine's nodes, compiled for what was known when it started.
//!
//! It is one recursion with `routine`.

use std::sync::atomic::AtomicU64;

use rulec_codegen::supports;
use rulec_compile::section::{Blocked, Extent, Guard, Outline, Part, State, cut};
use rulec_ir::{Datum, Dim, Graph, Info, Name, Node, OpError, Place, Symbol, Value};
use rulec_optimize::is_evaluated;
use rustc_hash::{FxHashMap, FxHashSet};

use super::context::Context;
use super::routine::Routine;
use super::step::Step;
use super::wave::{self, Task};
use crate::error::SessionError;

/// A place for one value while a section runs. The imports take the first.
type Slot = usize;

/// The operands of this many calls are held at once.
const WIDEST_WAVE: usize = 64;

pub struct Section {
    pub guard: Guard,
    /// The position at which the next section starts.
    pub end: usize,
    /// The launches of its programs, if it has any.
    pub kernels: Option<usize>,
    /// What each slot holds at the start: a constant, or nothing.
    slots: Vec<Option<Datum>>,
    calls: Vec<Call>,
    exports: Vec<Export>,
    definitions: Vec<(Symbol, Dim)>,
}

struct Call {
    step: Step,
    /// The calls of one wave do not depend on each other.
    wave: usize,
    measured: AtomicU64,
    reads: Vec<Slot>,
    results: Vec<Slot>,
    /// The slots that nothing reads afterwards.
    frees: Vec<Slot>,
}

struct Export {
    value: Value,
    slot: Slot,
    info: Info,
}

/// Gives the values of a lowered graph their slots.
struct Slots<'g> {
    graph: &'g Graph,
    numbers: FxHashMap<Value, Slot>,
    initial: Vec<Option<Datum>>,
}

impl Slots<'_> {
    fn of(&mut self, value: Value) -> Slot {
        *self.numbers.entry(value).or_insert_with(|| {
            self.initial.push(self.graph[value.node].as_constant().cloned().map(Datum::from));
            self.initial.len() - 1
        })
    }

    fn of_all(&mut self, values: impl IntoIterator<Item = Value>) -> Vec<Slot> {
        values.into_iter().map(|value| self.of(value)).collect()
    }
}

/// Puts each call in the first wave after those that it reads from.
fn sort_into_waves(calls: &mut [Call], slots: usize) {
    let (mut ready, mut floor, mut end) = (vec![0; slots], 0, 0);
    for call in calls.iter_mut() {
        let earliest = call.reads.iter().map(|&slot| ready[slot]).fold(floor, usize::max);
        call.wave = if call.step.runs_alone() { end } else { earliest };
        call.results.iter().for_each(|&slot| ready[slot] = call.wave + 1);
        end = end.max(call.wave + 1);
        floor = if call.step.runs_alone() { end } else { floor };
    }
    calls.sort_by_key(|call| call.wave);
}

/// Leaves a result on its accelerator if it may be read there. The others come to the host in their program's own
/// copy. What is exported stays, and is fetched by whatever turns out to need it.
fn choose_what_stays(calls: &mut [Call], exports: &[Export]) {
    for at in 0..calls.len() {
        let (call, later) = calls[at..].split_first_mut().expect("it is in range");
        let Step::Program { device, staying, .. } = &mut call.step else { continue };
        if device.is_accelerator() {
            let readers = later.iter().filter(|reader| reader.step.may_read_on(*device));
            let read = readers.flat_map(|reader| reader.reads.iter().copied());
            let wanted = FxHashSet::from_iter(read.chain(exports.iter().map(|export| export.slot)));
            *staying = call.results.iter().map(|slot| wanted.contains(slot)).collect();
        }
    }
}

impl Section {
    pub fn compile(
        outline: &Outline,
        start: usize,
        state: &State,
        if_blocked: Blocked,
        context: &Context,
    ) -> Result<Section, SessionError> {
        let machine = context.machine;
        let device_of = |label: Option<Name>| {
            let place = label.and_then(|label| label.parse::<Place>().ok());
            place.and_then(|place| place.device).unwrap_or(machine.devices.default)
        };
        let whole_ops = |label: Name| !machine.devices.compiles(device_of(Some(label)));
        let Extent { lowering, guard, end, exports, definitions, .. } =
            Extent::widest(context.library(), outline, start, state, if_blocked, &whole_ops)?;
        let graph = lowering.graph();
        let mut slots = Slots { graph, numbers: FxHashMap::default(), initial: vec![] };
        slots.of_all(guard.imports.iter().map(|import| import.lowered));

        let takes = |node: &Node| match node.device {
            _ if is_evaluated(node) => false,
            Some(label) if whole_ops(label) => {
                machine.devices.refusal(context.library(), device_of(node.device), graph, node).is_none()
            }
            _ => supports(graph, node),
        };
        let (mut calls, mut kernels) = (vec![], None);
        for part in cut(graph, &exports.iter().map(|(_, lowered)| *lowered).collect::<Vec<_>>(), &takes) {
            let (step, reads, results) = match part {
                Part::Program { graph, label, reads, results } => {
                    let device = device_of(label);
                    let program = machine.devices.prepare(context.library(), device, &graph, &machine.pool)?;
                    *kernels.get_or_insert(0) += program.launches();
                    (Step::Program { program, device, staying: vec![] }, reads, results)
                }
                Part::Node(id) => {
                    let node = &graph[id];
                    let step = Step::of_node(graph, node, lowering.control_form(id), machine);
                    if let (Step::Evaluate(_), Some(source)) = (&step, lowering.source_of(id)) {
                        machine.count_fallback(outline.id, source);
                    }
                    (step, node.reads().collect(), graph.results(id))
                }
            };
            let (reads, results) = (slots.of_all(reads), slots.of_all(results));
            calls.push(Call { step, wave: 0, measured: 0.into(), reads, results, frees: vec![] });
        }
        sort_into_waves(&mut calls, slots.initial.len());
        kernels.into_iter().for_each(|kernels| machine.count_compilation(kernels));

        let export = |(value, lowered)| Export { value, slot: slots.of(lowered), info: graph[lowered].clone() };
        let exports: Vec<Export> = exports.into_iter().map(export).collect();
        choose_what_stays(&mut calls, &exports);
        let mut needed: FxHashSet<Slot> = exports.iter().map(|export| export.slot).collect();
        for call in calls.iter_mut().rev() {
            call.frees = call.results.iter().chain(&call.reads).copied().filter(|&slot| needed.insert(slot)).collect();
        }
        Ok(Section { guard, end, kernels, slots: slots.initial, calls, exports, definitions })
    }

    /// The guard must admit `state`.
    pub fn run(&self, routine: &Routine, state: &mut State, context: &mut Context) -> Result<(), SessionError> {
        let mut slots = self.slots.clone();
        for (slot, import) in slots.iter_mut().zip(&self.guard.imports) {
            *slot = match routine.outline.last_use[import.source.node.index()] < self.end {
                true => state.values.remove(&import.source).map(|entry| entry.datum),
                false => state.values.get(&import.source).map(|entry| entry.datum.clone()),
            };
        }
        for (symbol, dim) in &self.definitions {
            if let Some(size) = dim.eval(&state.bindings) {
                routine.outline.bind(*symbol, size, &mut state.bindings);
            }
        }
        let read = |slots: &[Option<Datum>], slot: Slot| {
            slots[slot].clone().ok_or_else(|| OpError::Internal("an op gave fewer results than its node has".into()))
        };
        let reads = |slots: &[Option<Datum>], call: &Call| -> Result<Vec<Datum>, OpError> {
            call.reads.iter().map(|&slot| read(slots, slot)).collect()
        };
        let keep = |slots: &mut [Option<Datum>], call: &Call, results: Vec<Datum>| {
            call.results.iter().zip(results).for_each(|(&slot, datum)| slots[slot] = Some(datum));
            call.frees.iter().for_each(|&slot| slots[slot] = None);
        };
        for calls in self.calls.chunk_by(|a, b| a.wave == b.wave).flat_map(|calls| calls.chunks(WIDEST_WAVE)) {
            if let [call] = calls {
                let results = call.step.run(reads(&slots, call)?, &state.bindings, context)?;
                keep(&mut slots, call, results);
                continue;
            }
            let mut tasks = vec![];
            for call in calls {
                tasks.push(Task { step: &call.step, measured: &call.measured, reads: reads(&slots, call)? });
            }
            let results = wave::run(tasks, &state.bindings, context)?;
            calls.iter().zip(results).for_each(|(call, results)| keep(&mut slots, call, results));
        }
        for Export { value, slot, info } in &self.exports {
            routine.store(*value, info, read(&slots, *slot)?, self.slots[*slot].is_some(), state);
        }
        Ok(())
    }
}
