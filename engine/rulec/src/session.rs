//! A model on a device.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use itertools::Itertools;
use rulec_dsl::nearest;
use rulec_formats::safetensors;
use rulec_ir::{Datum, Graph, Type, refuse};
use rulec_runtime::{IN_PLACE, Lent, Profile, run_lent};
use rulec_session::Variables;

use crate::cache::Held;
use crate::namesakes::Namesakes;
use crate::{Error, Memory, Port, Report, Statistics, random};

/// A model on a device. It serves every size of its symbolic dimensions, and any number of threads at once.
///
/// ```
/// # use rulec::*;
/// let model = Model::load("examples/block.graph", &Options::default())?;
/// let session = model.session(&SessionOptions::default())?;
/// let outputs = session.run([("x", Tensor::new(vec![1, 3, 64], vec![0.5f32; 192]))])?;
/// assert_eq!((session.output_names().next(), outputs[0].as_tensor().unwrap().shape()), (Some("y"), &[1, 3, 64][..]));
/// assert_eq!((session.statistics().compilations, session.memory()[0].device.as_str()), (1, "cpu"));
/// assert!(session.report().is_some_and(|report| !report.fired.is_empty()));
///
/// let stopped = session.run_until(session.random_inputs(0)?, || true).unwrap_err();
/// assert_eq!(stopped.kind(), ErrorKind::Interrupted);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Session {
    pub(crate) inner: rulec_session::Session,
    pub(crate) report: Arc<OnceLock<Report>>,
    /// Whether it started from the compile cache.
    pub(crate) cached: bool,
    /// The inputs, and the outputs.
    pub(crate) ports: [Vec<Port>; 2],
    pub(crate) held: Held,
    pub(crate) namesakes: Option<Box<Namesakes>>,
}

impl Session {
    pub(crate) fn around(inner: rulec_session::Session) -> Session {
        Session {
            inner,
            report: Arc::default(),
            cached: false,
            ports: Default::default(),
            held: Held::default(),
            namesakes: None,
        }
    }

    /// Runs the model on inputs given by name, and returns its outputs in order. An input with a default may be left out.
    pub fn run<N: AsRef<str>, D: Into<Datum>>(
        &self,
        inputs: impl IntoIterator<Item = (N, D)>,
    ) -> Result<Vec<Datum>, Error> {
        self.run_arranged(self.arrange(inputs)?, None)
    }

    /// Takes one value for each input of the graph, and adds to `profile` the time of each thing that it does.
    pub(crate) fn run_arranged(&self, inputs: Vec<Datum>, profile: Profile) -> Result<Vec<Datum>, Error> {
        self.run_keeping(inputs, &[], profile)
    }

    /// As [`Session::run_arranged`], but leaves each output that is `staying` where it was computed.
    pub(crate) fn run_keeping(
        &self,
        inputs: Vec<Datum>,
        staying: &[bool],
        profile: Profile,
    ) -> Result<Vec<Datum>, Error> {
        let conflict = self.namesakes.as_ref().and_then(|namesakes| Some((namesakes, namesakes.conflict(&inputs)?)));
        let Some((namesakes, (name, [one, other]))) = conflict else {
            return Ok(self.inner.run_keeping(inputs, staying, profile)?);
        };
        let explained = |cause: &str| format!("{cause}; the inputs have both {one} and {other} for the size `{name}`");
        namesakes.run_apart(self.inner.graph(), inputs, staying, profile).map_err(|error| error.reworded(explained))
    }

    /// As [`Session::run`], but fails soon after `stop` gives true. It calls that often, on this thread, so it should
    /// be cheap. A run that is stopped changes no variable.
    pub fn run_until<N: AsRef<str>, D: Into<Datum>>(
        &self,
        inputs: impl IntoIterator<Item = (N, D)>,
        stop: impl Fn() -> bool,
    ) -> Result<Vec<Datum>, Error> {
        self.run_profiled(inputs, &[], stop, None)
    }

    /// As [`Session::run_until`], and adds to `profile` the time of each thing that it does. An output that is
    /// `staying` is left where it was computed, and so may be [resident](Datum::Resident).
    #[doc(hidden)]
    pub fn run_profiled<N: AsRef<str>, D: Into<Datum>>(
        &self,
        inputs: impl IntoIterator<Item = (N, D)>,
        staying: &[bool],
        stop: impl Fn() -> bool,
        profile: Profile,
    ) -> Result<Vec<Datum>, Error> {
        rulec_ir::interrupt::watching(&stop, || self.run_keeping(self.arrange(inputs)?, staying, profile))
    }

    /// Runs with each of `lent` as both an input and an output, and gives [`IN_PLACE`] for those outputs. `None` means that
    /// it did nothing, as the model cannot update them where they lie.
    #[doc(hidden)]
    pub fn run_lent<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Datum)>,
        lent: &mut [Lent],
        stop: impl Fn() -> bool,
    ) -> Result<Option<Vec<Datum>>, Error> {
        let (Some((program, pool)), mut data) = (self.inner.sharer()?, self.placed(inputs)?) else { return Ok(None) };
        lent.iter().for_each(|lent| data[lent.input] = Some(IN_PLACE));
        let mut data = self.completed(data)?;
        data.iter_mut().try_for_each(Datum::fetch)?;
        let outcome = rulec_ir::interrupt::watching(&stop, || run_lent(program, pool, &mut data, lent));
        Ok(outcome.transpose()?.map(|()| data))
    }

    /// Inputs for a trial run: floats from -1 to 1 and integers that are 0 or 1, in modest sizes that the model admits.
    pub fn random_inputs(&self, seed: u64) -> Result<Vec<(String, Datum)>, Error> {
        Ok(random::inputs(self.inner.graph(), self.inner.graph(), seed)?)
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
        self.inner.variables().is_some_and(Variables::change)
    }

    /// What a [portable](crate::Model::portable_session) session has compiled.
    #[doc(hidden)]
    pub fn code(&self) -> HashMap<u128, Bytes> {
        self.held.files()
    }

    /// The names of the outputs, in order.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.inner.graph().outputs.iter().map(|output| &*output.name)
    }

    /// What the passes did for this device. [`Device::Reference`](crate::Device::Reference) runs none, and a lazy session may not have yet.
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

    /// Writes the variables to a safetensors file, whole or not at all. Those that runs only read are frozen, and so
    /// are not among them.
    ///
    /// ```
    /// # use rulec::*;
    /// # let folder = tempfile::tempdir()?;
    /// let model = Model::load("../../spec-tests/release/counter.graph", &Options::default())?;
    /// let (session, file) = (model.session(&SessionOptions::default())?, folder.path().join("counter.safetensors"));
    /// assert!(session.has_variables());
    /// session.save_variables(&file)?;
    /// let first = session.run(session.random_inputs(0)?)?;
    /// session.restore_variables(&file)?;
    /// assert_eq!(session.run(session.random_inputs(0)?)?, first);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save_variables(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let values = self.inner.variables().map(Variables::values).transpose()?.unwrap_or_default();
        if values.is_empty() {
            refuse!(Error::argument, "there is nothing to save: the model has no variables that a run changes");
        }
        Ok(safetensors::write(path.as_ref(), &values)?)
    }

    /// Sets the variables that a safetensors file names: all of them, or on an error none. A frozen one can be set only
    /// when the model is loaded, by [`Options::restore`](crate::Options::restore).
    pub fn restore_variables(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let variables =
            self.inner.variables().ok_or_else(|| Error::at(path, Error::argument("the model has no variables")))?;
        variables.assign(safetensors::read(path)?).map_err(|error| Error::at(path, error))
    }

    /// One value for each input of the graph, in its order.
    pub(crate) fn arrange<N: AsRef<str>, D: Into<Datum>>(
        &self,
        given: impl IntoIterator<Item = (N, D)>,
    ) -> Result<Vec<Datum>, Error> {
        self.completed(self.placed(given)?)
    }

    /// What is given for each input of the graph.
    pub(crate) fn placed<N: AsRef<str>, D: Into<Datum>>(
        &self,
        given: impl IntoIterator<Item = (N, D)>,
    ) -> Result<Vec<Option<Datum>>, Error> {
        let inputs = &self.inner.graph().inputs;
        // A compiled model returns its outputs in this same list.
        let mut data: Vec<Option<Datum>> = Vec::with_capacity(inputs.len() + self.inner.graph().outputs.len());
        data.resize(inputs.len(), None);
        for (name, datum) in given {
            let position = input_position(self.inner.graph(), name.as_ref())?;
            if data[position].replace(datum.into()).is_some() {
                refuse!(Error::argument, "the input `{}` is given twice", name.as_ref());
            }
        }
        Ok(data)
    }

    /// With defaults for the inputs that are not given.
    pub(crate) fn completed(&self, mut data: Vec<Option<Datum>>) -> Result<Vec<Datum>, Error> {
        let mut missing = vec![];
        for (input, datum) in self.inner.graph().inputs.iter().zip(&mut data) {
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
            [one] => refuse!(Error::argument, "the input {one} is missing"),
            _ => refuse!(Error::argument, "the inputs {} are missing", missing.join(", ")),
        }
    }
}

pub(crate) fn input_position(graph: &Graph, name: &str) -> Result<usize, Error> {
    if let Some(position) = graph.inputs.iter().position(|input| *input.name == *name) {
        return Ok(position);
    }
    let needed = graph.inputs.iter().filter(|input| input.default.is_none());
    match (nearest(name, graph.inputs.iter().map(|input| &input.name)), needed.map(|input| &input.name).join("`, `")) {
        (Some(near), _) => refuse!(Error::argument, "the model has no input `{name}`; did you mean `{near}`?"),
        (None, needed) if needed.is_empty() => {
            refuse!(Error::argument, "the model has no input `{name}`, and needs none")
        }
        (None, needed) => refuse!(Error::argument, "the model has no input `{name}`; it takes `{needed}`"),
    }
}

pub(crate) fn output_position(graph: &Graph, name: &str) -> Result<usize, Error> {
    let names = || graph.outputs.iter().map(|output| &output.name);
    if let Some(position) = names().position(|own| **own == *name) {
        return Ok(position);
    }
    match nearest(name, names()) {
        Some(near) => refuse!(Error::argument, "the model has no output `{name}`; did you mean `{near}`?"),
        None => refuse!(Error::argument, "the model has no output `{name}`; it gives `{}`", names().join("`, `")),
    }
}
