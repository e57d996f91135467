//! The variables of a session, which keep their values from one run to the next.
//!
//! A device never sees one. [`separate`] turns the first read of each into an input of the graph and the last
//! assignment into an output, and the session stores those outputs when a run has succeeded.

mod separate;

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use rulec_dsl::{Evaluator, Library, nearest};
use rulec_ir::{Bindings, Datum, Graph, OpError, Tensor, Type, refuse};

use crate::resources::lock;
pub use separate::{Separated, has_variables, separate};

/// Reads the checkpoint's tensor of this name, and fails if it is damaged.
pub type Verifier = Box<dyn Fn(&str) -> Result<(), OpError> + Send>;

struct Declared {
    name: Arc<str>,
    ty: Type,
    start: Start,
}

/// Where a variable's first value comes from.
#[derive(Clone)]
enum Start {
    Nowhere,
    /// This output of the start-up graph.
    Computed(usize),
    /// This tensor of the checkpoint, as it lies there.
    Restored(Arc<str>, Tensor),
}

enum Slot {
    Ready(Tensor),
    Loading(Receiver<Result<Tensor, OpError>>),
    /// A run has the only copy.
    Lent,
    /// Why it has no value.
    Failed(OpError),
}

pub struct Variables {
    /// The model's own inputs and outputs.
    interface: Graph,
    declared: Vec<Declared>,
    /// The variable behind each further input of the graph, and behind each further output.
    reads: Vec<usize>,
    writes: Vec<usize>,
    /// Whether every assignment is sure to fit, so that a run may be given the old values to write over.
    lends: bool,
    slots: Mutex<Vec<Slot>>,
}

impl Declared {
    fn check(&self, tensor: Tensor) -> Result<Tensor, OpError> {
        if self.ty != tensor.ty().into() && self.ty != Type::Unranked(tensor.dtype()) {
            refuse!("the variable `{}` is {}, and cannot hold {}", self.name, self.ty, tensor.ty());
        }
        Ok(tensor)
    }

    fn check_datum(&self, datum: &Datum) -> Result<Tensor, OpError> {
        let Some(tensor) = datum.as_tensor() else { refuse!("the variable `{}` can hold only a tensor", self.name) };
        self.check(tensor.clone())
    }

    /// Waits for it to load.
    fn value(&self, slot: &mut Slot) -> Result<Tensor, OpError> {
        loop {
            let loaded = match slot {
                Slot::Ready(tensor) => return Ok(tensor.clone()),
                Slot::Failed(error) => refuse!("cannot read the variable `{}`: {error}", self.name),
                Slot::Lent => refuse!("cannot read the variable `{}`: a run stopped while it had it", self.name),
                Slot::Loading(receiver) => receiver.recv().unwrap_or_else(|_| Err(OpError("its load stopped".into()))),
            };
            *slot = loaded.and_then(|tensor| self.check(tensor)).map_or_else(Slot::Failed, Slot::Ready);
        }
    }
}

/// One variable's share of an asynchronous restore.
struct Load {
    name: Arc<str>,
    stored: Tensor,
    ty: Type,
    sender: SyncSender<Result<Tensor, OpError>>,
}

impl Variables {
    /// Runs the start-up code, and starts to load the checkpoint. Gives also the graph for the device.
    pub fn open(
        library: &Library,
        separated: Separated,
        verify: Verifier,
        seed: u64,
    ) -> Result<(Variables, Graph), OpError> {
        let Separated { graph, startup, declared, reads, writes } = separated;
        crate::session::check_supported(library, &startup)?;
        let computed = Evaluator::new(library, seed).run(&startup, vec![], Bindings::new())?;
        let (mut slots, mut loads) = (vec![], vec![]);
        for variable in &declared {
            slots.push(match variable.start.clone() {
                Start::Nowhere => Slot::Failed(OpError("it has no value; give `--initializer` or `--restore`".into())),
                Start::Computed(output) => Slot::Ready(variable.check_datum(&computed[output])?),
                Start::Restored(name, stored) => {
                    let (sender, receiver) = sync_channel(1);
                    loads.push(Load { name, stored, ty: variable.ty.clone(), sender });
                    Slot::Loading(receiver)
                }
            });
        }
        if !loads.is_empty() {
            let started = thread::Builder::new().name("rulec-restore".into()).spawn(move || load(loads, &verify));
            started.map_err(|error| OpError(format!("cannot start the thread that loads the checkpoint: {error}")))?;
        }
        let mut interface = graph.clone();
        interface.inputs.truncate(graph.inputs.len() - reads.len());
        interface.outputs.truncate(graph.outputs.len() - writes.len());
        let assigned = writes.iter().zip(graph.output_values().skip(interface.outputs.len()));
        let lends = assigned.into_iter().all(|(&at, value)| graph[value].ty == declared[at].ty);
        Ok((Variables { interface, declared, reads, writes, lends, slots: slots.into() }, graph))
    }

    /// Whether a run assigns to any.
    pub fn change(&self) -> bool {
        !self.writes.is_empty()
    }

    pub(crate) fn interface(&self) -> &Graph {
        &self.interface
    }

    /// Runs that assign take turns. `run` puts the outputs in the place of the inputs, or fails and changes nothing.
    pub(crate) fn around(
        &self,
        data: &mut Vec<Datum>,
        run: impl FnOnce(&mut Vec<Datum>) -> Result<(), OpError>,
    ) -> Result<(), OpError> {
        let (mut slots, given) = (lock(&self.slots), data.len());
        for &at in &self.reads {
            data.push(self.declared[at].value(&mut slots[at])?.into());
        }
        if self.writes.is_empty() {
            drop(slots);
            return run(data);
        }
        let is_lent = |at: &usize| self.lends && self.writes.binary_search(at).is_ok();
        self.reads.iter().filter(|at| is_lent(at)).for_each(|&at| slots[at] = Slot::Lent);
        let outcome = run(data);
        let (which, first) =
            if outcome.is_ok() { (&self.writes, self.interface.outputs.len()) } else { (&self.reads, given) };
        let values = which.iter().zip(data.drain(first..));
        let values = values.map(|(&at, datum)| Ok((at, self.declared[at].check_datum(&datum)?)));
        for (at, tensor) in values.collect::<Result<Vec<_>, OpError>>()? {
            slots[at] = Slot::Ready(tensor);
        }
        outcome
    }

    /// Every variable, as it stands between two runs.
    pub fn values(&self) -> Result<Vec<(String, Tensor)>, OpError> {
        let mut slots = lock(&self.slots);
        let named = |(variable, slot): (&Declared, _)| Ok((variable.name.to_string(), variable.value(slot)?));
        self.declared.iter().zip(slots.iter_mut()).map(named).collect()
    }

    /// Sets all of these variables, or on an error none.
    pub fn assign(&self, values: Vec<(String, Tensor)>) -> Result<(), OpError> {
        let mut checked = vec![];
        for (name, tensor) in values {
            let Some(at) = self.declared.iter().position(|variable| *variable.name == *name) else {
                match nearest(&name, self.declared.iter().map(|variable| &variable.name)) {
                    Some(near) => refuse!("the session has no variable `{name}`; did you mean `{near}`?"),
                    None => refuse!("the session has no variable `{name}`; one that it only reads is frozen"),
                }
            };
            checked.push((at, self.declared[at].check(tensor)?));
        }
        let mut slots = lock(&self.slots);
        checked.into_iter().for_each(|(at, tensor)| slots[at] = Slot::Ready(tensor));
        Ok(())
    }
}

fn load(loads: Vec<Load>, verify: &Verifier) {
    for Load { name, stored, ty, sender } in loads {
        let converted = |()| match ty.dtype() {
            Some(dtype) if dtype != stored.dtype() => stored.cast(dtype),
            _ => Ok(stored),
        };
        // Nobody waits for a variable that has been assigned since, or whose session has ended.
        let _ = sender.send(verify(&name).and_then(converted));
    }
}
