//! A model on a device.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, OnceLock};
use std::thread;

use bytes::Bytes;
use itertools::Itertools;
use rulec_dsl::nearest;
use rulec_ir::{Datum, Graph, OpError, Type, refuse};
use rulec_runtime::Settings;

use crate::cache::Held;
use crate::{Device, Error, Memory, Model, Port, Report, SessionOptions, Statistics, random};

/// A model on a device. It serves every size of its symbolic dimensions, and any number of threads at once.
pub struct Session {
    pub(crate) inner: rulec_runtime::Session,
    pub(crate) report: Arc<OnceLock<Report>>,
    /// Whether it started from the compile cache.
    pub(crate) cached: bool,
    /// The inputs, and the outputs.
    pub(crate) ports: [Vec<Port>; 2],
    pub(crate) held: Held,
}

impl SessionOptions {
    pub(crate) fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get))
    }
}

impl Session {
    pub(crate) fn around(inner: rulec_runtime::Session) -> Session {
        Session { inner, report: Arc::default(), cached: false, ports: Default::default(), held: Held::default() }
    }

    /// `earlier` is what passes have done to the model already.
    #[cfg_attr(not(feature = "llvm"), expect(unused_variables, reason = "the evaluator reports nothing"))]
    pub(crate) fn new(model: &Model, options: &SessionOptions, earlier: Option<Report>) -> Result<Session, Error> {
        let settings = Settings {
            threads: options.thread_count(),
            replicas: options.replicas.unwrap_or(1),
            seed: options.seed.unwrap_or_else(|| fastrand::u64(..)),
            requires_facts: model.requires_facts,
        };
        match options.device {
            Device::Reference => {
                let inner = rulec_runtime::Session::reference(model.library.clone(), model.graph.clone(), settings)?;
                Ok(Session::around(inner))
            }
            #[cfg(feature = "llvm")]
            _ => crate::compiled::start(model, options, settings, earlier),
            #[cfg(not(feature = "llvm"))]
            _ => {
                refuse!("this device needs the `llvm` feature, which this build leaves out; use the `reference` device")
            }
        }
    }

    /// Runs the model on inputs given by name, and returns its outputs in order. An input with a default may be left out.
    pub fn run<N: AsRef<str>, D: Into<Datum>>(
        &self,
        inputs: impl IntoIterator<Item = (N, D)>,
    ) -> Result<Vec<Datum>, Error> {
        Ok(self.inner.run(self.arrange(inputs)?, None)?)
    }

    /// Inputs for a trial run: floats from -1 to 1 and integers that are 0 or 1, in modest sizes that the model admits.
    pub fn random_inputs(&self, seed: u64) -> Result<Vec<(String, Datum)>, Error> {
        Ok(random::inputs(self.inner.graph(), seed)?)
    }

    /// What a run takes.
    pub fn inputs(&self) -> &[Port] {
        &self.ports[0]
    }

    /// What a run gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.ports[1]
    }

    /// Whether it started from compiled code, such as that in the compile cache.
    pub fn is_cached(&self) -> bool {
        self.cached
    }

    /// Whether runs change it.
    pub fn has_variables(&self) -> bool {
        self.inner.variables().is_some_and(rulec_runtime::Variables::change)
    }

    /// What a [portable](Model::portable_session) session has compiled.
    #[doc(hidden)]
    pub fn code(&self) -> HashMap<u128, Bytes> {
        self.held.files()
    }

    /// The names of the outputs, in order.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.inner.graph().outputs.iter().map(|output| &*output.name)
    }

    /// What the passes did for this device. [`Device::Reference`] runs none, and a lazy session may not have yet.
    pub fn report(&self) -> Option<&Report> {
        self.report.get()
    }

    /// What the runs so far have had to compile.
    pub fn statistics(&self) -> Statistics {
        self.inner.statistics()
    }

    /// What the allocator of each device in use has done.
    pub fn memory(&self) -> Vec<Memory> {
        self.inner.memory()
    }

    /// A line for each compilation since the last call, which says what caused it.
    pub fn take_compile_log(&self) -> Vec<String> {
        self.inner.take_compile_log()
    }

    /// Waits until a [lazy](crate::Jit::Lazy) session has compiled what it is working on.
    pub fn wait_until_compiled(&self) -> Result<(), Error> {
        Ok(self.inner.wait()?)
    }

    /// One value for each input of the graph, in its order.
    pub(crate) fn arrange<N: AsRef<str>, D: Into<Datum>>(
        &self,
        given: impl IntoIterator<Item = (N, D)>,
    ) -> Result<Vec<Datum>, OpError> {
        let inputs = &self.inner.graph().inputs;
        // A compiled model returns its outputs in this same list.
        let mut data: Vec<Option<Datum>> = Vec::with_capacity(inputs.len() + self.inner.graph().outputs.len());
        data.resize(inputs.len(), None);
        for (name, datum) in given {
            let position = input_position(self.inner.graph(), name.as_ref())?;
            if data[position].replace(datum.into()).is_some() {
                refuse!("the input `{}` is given twice", name.as_ref());
            }
        }
        let mut missing = vec![];
        for (input, datum) in inputs.iter().zip(&mut data) {
            *datum = match (datum.take().or_else(|| input.default.clone().map(Datum::from)), &input.declared) {
                (Some(optional @ Datum::Optional(_)), _) => Some(optional),
                (item, Type::Optional(_)) => Some(Datum::Optional(item.map(Arc::new))),
                (other, _) => other,
            };
            if datum.is_none() {
                missing.push(format!("`{}` ({})", input.name, input.declared));
            }
        }
        match &missing[..] {
            // Unlike `flatten`, this keeps the allocation.
            [] => Ok(data.into_iter().map_while(|datum| datum).collect()),
            [one] => refuse!("the input {one} is missing"),
            _ => refuse!("the inputs {} are missing", missing.join(", ")),
        }
    }
}

pub(crate) fn input_position(graph: &Graph, name: &str) -> Result<usize, OpError> {
    if let Some(position) = graph.inputs.iter().position(|input| *input.name == *name) {
        return Ok(position);
    }
    let needed = graph.inputs.iter().filter(|input| input.default.is_none());
    match (nearest(name, graph.inputs.iter().map(|input| &input.name)), needed.map(|input| &input.name).join("`, `")) {
        (Some(near), _) => refuse!("the model has no input `{name}`; did you mean `{near}`?"),
        (None, needed) if needed.is_empty() => refuse!("the model has no input `{name}`, and needs none"),
        (None, needed) => refuse!("the model has no input `{name}`; it takes `{needed}`"),
    }
}
