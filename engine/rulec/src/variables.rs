//! Sessions of models that have variables.

use std::path::Path;

use rulec_formats::safetensors;
use rulec_ir::refuse;
use rulec_optimize::Target;
use rulec_runtime::{Separated, Variables, separate};

use crate::model::Passes;
use crate::report::count_ops;
use crate::{Device, Error, Model, Options, Report, Session, SessionOptions};

/// The part of the standard pipelines that must see the variables, before a session takes them over.
const PIPELINE: &str = "settle_variables";

/// The model with its variables as inputs and outputs, and what that took.
pub(crate) fn settle(model: &Model, options: &SessionOptions) -> Result<(Separated, Report), Error> {
    let (library, chosen) = (&model.library, &model.passes.options);
    let (graph, settled) = if options.device == Device::Reference || chosen.pipeline.as_deref() == Some("none") {
        (model.graph.clone(), Report { ops_before: count_ops(&model.graph), ..Report::default() })
    } else {
        let options = Options { pipeline: Some(PIPELINE.into()), dump: None, ..chosen.clone() };
        Passes { options, user_files: vec![] }.run(library, model.graph.clone(), Target::Device)?
    };
    Ok((separate(library, &graph)?, settled))
}

pub(crate) fn start(model: &Model, options: &SessionOptions) -> Result<Session, Error> {
    let (separated, settled) = settle(model, options)?;
    model.unverified.verify_all(&separated.restored().collect::<Vec<_>>())?;
    let (unverified, seed) = (model.unverified.clone(), options.seed.unwrap_or_else(|| fastrand::u64(..)));
    // The runs draw from the seed itself.
    let (variables, graph) =
        Variables::open(&model.library, separated, Box::new(move |name| unverified.verify(name)), !seed)?;
    let mut session = Session::new(&model.with_graph(graph), options, Some(settled))?;
    session.inner.set_variables(variables);
    Ok(session)
}

impl Session {
    /// Writes the variables to a safetensors file, whole or not at all. Those that runs only read are frozen, and so
    /// are not among them.
    pub fn save_variables(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let values = self.inner.variables().map(Variables::values).transpose()?.unwrap_or_default();
        if values.is_empty() {
            refuse!("there is nothing to save: the model has no variables that a run changes");
        }
        Ok(safetensors::write(path.as_ref(), &values)?)
    }

    /// Sets the variables that a safetensors file names: all of them, or on an error none. A frozen one can be set only
    /// when the model is loaded, by [`Options::restore`].
    pub fn restore_variables(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let Some(variables) = self.inner.variables() else { return Err(Error::at(path, "the model has no variables")) };
        variables.assign(safetensors::read(path)?).map_err(|error| Error::at(path, error))
    }
}
