//! The variables of a session, which keep their values from one run to the next.
//!
//! No program reads or assigns one. [`separate`](rulec_optimize::separate) turns the first read of each into an input
//! of the graph and the last assignment into an output, and the session stores those outputs when a run has succeeded.
//! With an accelerator each is a [resident](rulec_ir::Resident), which has a copy on every device that reads it.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use rulec_dsl::{Evaluator, Library, nearest};
use rulec_ir::{Bindings, Datum, Graph, Tensor, Type, refuse};
use rulec_optimize::{Declared, Separated, Start};
use rulec_runtime::fork::{Busy, Errand};
use rulec_runtime::lock;

use crate::error::SessionError;

/// Reads the checkpoint's tensor of this name, and fails if it is damaged.
pub type Verifier = Box<dyn Fn(&str) -> Result<(), SessionError> + Send>;

enum Slot {
    /// A tensor, wherever it lies.
    Ready(Datum),
    Loading(Receiver<Result<Tensor, SessionError>>),
    /// A run has the only copy.
    Lent,
    /// Why it has no value.
    Failed(SessionError),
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

fn checked(variable: &Declared, datum: Datum) -> Result<Datum, SessionError> {
    let Declared { name, ty, .. } = variable;
    let Some((dtype, _)) = datum.layout() else { refuse!("the variable `{name}` can hold only a tensor") };
    if *ty != datum.ty() && *ty != Type::Unranked(dtype) {
        refuse!("the variable `{name}` is {ty}, and cannot hold {}", datum.ty());
    }
    Ok(datum)
}

impl Slot {
    /// Waits for it to load.
    fn value(&mut self, variable: &Declared) -> Result<Datum, SessionError> {
        let unreadable = |cause: SessionError| Err(SessionError::Variable(variable.name.to_string(), cause.into()));
        loop {
            let loaded = match self {
                Slot::Ready(tensor) => return Ok(tensor.clone()),
                Slot::Failed(error) => return unreadable(error.clone()),
                Slot::Lent => return unreadable(SessionError::Thread("a run stopped while it had it".into())),
                Slot::Loading(receiver) => {
                    receiver.recv().unwrap_or_else(|_| Err(SessionError::Thread("its load stopped".into())))
                }
            };
            *self = loaded.and_then(|tensor| checked(variable, tensor.into())).map_or_else(Slot::Failed, Slot::Ready);
        }
    }
}

/// One variable's share of an asynchronous restore.
struct Load {
    name: Arc<str>,
    stored: Tensor,
    ty: Type,
    sender: SyncSender<Result<Tensor, SessionError>>,
}

impl Variables {
    /// Runs the start-up code, and starts to load the checkpoint. Gives also the graph for the device.
    pub fn open(
        library: &Library,
        separated: Separated,
        verify: Verifier,
        seed: u64,
    ) -> Result<(Variables, Graph), SessionError> {
        let Separated { graph, startup, declared, reads, writes } = separated;
        rulec_compile::check_supported(library, &startup)?;
        let computed = Evaluator::new(library, seed).run(&startup, vec![], Bindings::new())?;
        let (mut slots, mut loads) = (vec![], vec![]);
        for variable in &declared {
            slots.push(match variable.start.clone() {
                Start::Nowhere => {
                    Slot::Failed(SessionError::Argument("it has no value; give `--initializer` or `--restore`".into()))
                }
                Start::Computed(output) => Slot::Ready(checked(variable, computed[output].clone())?),
                Start::Restored(name, stored) => {
                    let (sender, receiver) = sync_channel(1);
                    loads.push(Load { name, stored, ty: variable.ty.clone(), sender });
                    Slot::Loading(receiver)
                }
            });
        }
        if !loads.is_empty() {
            let errand = Errand::begin();
            let work = move || {
                load(loads, verify);
                drop(errand);
            };
            let started = thread::Builder::new().name("rulec-restore".into()).spawn(work);
            started.map_err(|error| {
                SessionError::Thread(format!("cannot start the thread that loads the checkpoint: {error}"))
            })?;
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
    /// `form` gives a value the form in which it is read and kept.
    pub(crate) fn around(
        &self,
        data: &mut Vec<Datum>,
        form: fn(Datum) -> Datum,
        run: impl FnOnce(&mut Vec<Datum>) -> Result<(), SessionError>,
    ) -> Result<(), SessionError> {
        // A long run lets a fork happen in its midst, but a child could not use variables that are lent or locked.
        let busy = Busy::begin();
        let (mut slots, given) = (lock(&self.slots), data.len());
        for &at in &self.reads {
            let value = data.push_mut(form(slots[at].value(&self.declared[at])?));
            slots[at] = Slot::Ready(value.clone());
        }
        if self.writes.is_empty() {
            drop((slots, busy));
            return run(data);
        }
        let is_lent = |at: &usize| self.lends && self.writes.binary_search(at).is_ok();
        self.reads.iter().filter(|at| is_lent(at)).for_each(|&at| slots[at] = Slot::Lent);
        let outcome = run(data);
        let (which, first) =
            if outcome.is_ok() { (&self.writes, self.interface.outputs.len()) } else { (&self.reads, given) };
        let values = which.iter().zip(data.drain(first..));
        let values = values.map(|(&at, datum)| Ok((at, checked(&self.declared[at], datum)?)));
        for (at, tensor) in values.collect::<Result<Vec<_>, SessionError>>()? {
            slots[at] = Slot::Ready(tensor);
        }
        outcome
    }

    /// Every variable, as it stands between two runs.
    pub fn values(&self) -> Result<Vec<(String, Tensor)>, SessionError> {
        let mut slots = lock(&self.slots);
        let named = |(variable, slot): (&Declared, &mut Slot)| match slot.value(variable)?.fetched()? {
            Datum::Tensor(tensor) => Ok((variable.name.to_string(), tensor)),
            _ => unreachable!("a slot is given only what has been checked"),
        };
        self.declared.iter().zip(slots.iter_mut()).map(named).collect()
    }

    /// Sets all of these variables, or on an error none.
    pub fn assign(&self, values: Vec<(String, Tensor)>) -> Result<(), SessionError> {
        let mut fitting = vec![];
        for (name, tensor) in values {
            let Some(at) = self.declared.iter().position(|variable| *variable.name == *name) else {
                match nearest(&name, self.declared.iter().map(|variable| &variable.name)) {
                    Some(near) => {
                        refuse!(SessionError::Argument, "the session has no variable `{name}`; did you mean `{near}`?")
                    }
                    None => refuse!(
                        SessionError::Argument,
                        "the session has no variable `{name}`; one that it only reads is frozen"
                    ),
                }
            };
            fitting.push((at, checked(&self.declared[at], tensor.into())?));
        }
        let mut slots = lock(&self.slots);
        fitting.into_iter().for_each(|(at, tensor)| slots[at] = Slot::Ready(tensor));
        Ok(())
    }
}

fn load(loads: Vec<Load>, verify: Verifier) {
    for Load { name, stored, ty, sender } in loads {
        let converted = |()| match ty.dtype() {
            Some(dtype) if dtype != stored.dtype() => Ok(stored.cast(dtype)?),
            _ => Ok(stored),
        };
        // Nobody waits for a variable that has been assigned since, or whose session has ended.
        let _ = sender.send(verify(&name).and_then(converted));
    }
}
