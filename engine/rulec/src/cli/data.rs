//! The inputs of `run` and `bench`: folders of ONNX test data, NumPy files, or random values.

use std::fs;
use std::path::{Path, PathBuf};

use rulec_formats::{npy, onnx};
use rulec_ir::{Datum, Graph, Input, OpError};

use super::arguments::Execution;
use super::progress;
use super::terminal::{tell, warn};
use crate::error::plain;
use crate::session::input_position;
use crate::{Error, Jit, Model, Session};

/// The inputs of one run.
pub struct DataSet<'a> {
    pub folder: Option<&'a Path>,
    /// One for each input of the model, in its order.
    pub inputs: Vec<Datum>,
    random: bool,
}

impl DataSet<'_> {
    pub fn blame(&self, error: OpError) -> Error {
        if self.random {
            // A model need not say all that its sizes must satisfy.
            let advice = "the inputs were random; choose their sizes with `--dim`, or give `--data` or `--input`";
            return OpError(format!("{error}\n{advice}")).into();
        }
        match self.folder {
            Some(folder) => Error::at(folder, error),
            None => error.into(),
        }
    }
}

impl Execution {
    pub fn session(&self) -> Result<Session, Error> {
        super::verify::screen(&self.passes, &self.source)?;
        let model = Model::load(&self.source.model, &self.passes.options(&self.source))?;
        progress::doing("compiling");
        let session = model.session(&self.session_options())?;
        progress::doing("running");
        session.report().filter(|_| !self.is_lazy()).into_iter().for_each(warn);
        Ok(session)
    }

    fn is_lazy(&self) -> bool {
        self.placing.options().jit == Jit::Lazy
    }

    /// Says what has been compiled since the last call.
    pub fn log(&self, session: &Session) {
        session.take_compile_log().iter().filter(|_| self.log_compiles).for_each(|line| tell(&format!("{line}\n")));
    }

    /// Says what a lazy session had not yet found out when it opened.
    pub fn finish(&self, session: &Session) -> Result<(), Error> {
        session.wait_until_compiled()?;
        session.report().filter(|_| self.is_lazy()).into_iter().for_each(warn);
        self.log(session);
        Ok(())
    }

    /// One for each `--data` folder, or else one in all. An `--input` takes the place of a folder's file.
    pub fn data_sets(&self, session: &Session) -> Result<Vec<DataSet<'_>>, Error> {
        let mut given: Vec<(String, Datum)> = vec![];
        for (name, path) in &self.inputs {
            given.push((name.clone(), npy::read(path)?.into()));
        }
        if self.data.is_empty() {
            let inputs = if given.is_empty() { session.random_inputs(self.seed.unwrap_or(0))? } else { given };
            let random = self.inputs.is_empty() && !inputs.is_empty();
            return Ok(vec![DataSet { folder: None, inputs: session.arrange(inputs)?, random }]);
        }
        let mut sets = vec![];
        for folder in &self.data {
            let mut inputs = read_folder(folder, session.inner.graph())?;
            inputs.retain(|(name, _)| given.iter().all(|(other, _)| other != name));
            let inputs = session.arrange(inputs.into_iter().chain(given.iter().cloned()));
            sets.push(DataSet {
                folder: Some(folder),
                inputs: inputs.map_err(|error| Error::at(folder, error))?,
                random: false,
            });
        }
        Ok(sets)
    }
}

pub fn read_folder(folder: &Path, graph: &Graph) -> Result<Vec<(String, Datum)>, Error> {
    let files = numbered_files(folder).map_err(|error| Error::at(folder, plain(&error)))?;
    // Test data has no files for the inputs that have defaults, so unless it covers them all they are not counted.
    let counted = |input: &&Input| input.default.is_none() || files.len() >= graph.inputs.len();
    let by_position: Vec<&Input> = graph.inputs.iter().filter(counted).collect();
    let mut inputs = vec![];
    for (number, path) in &files {
        let name = onnx::read_datum_name(path)?;
        let input = match by_position.get(*number) {
            _ if !name.is_empty() => {
                &graph.inputs[input_position(graph, &name).map_err(|error| Error::at(path, error))?]
            }
            Some(input) => *input,
            None => return Err(Error::at(path, format!("it has no name, and the model has no input number {number}"))),
        };
        inputs.push((input.name.to_string(), onnx::read_datum(path, &input.declared)?.1));
    }
    Ok(inputs)
}

/// Each `input_N.pb`, in the order of `N`.
fn numbered_files(folder: &Path) -> std::io::Result<Vec<(usize, PathBuf)>> {
    let number = |name: &str| name.strip_prefix("input_")?.strip_suffix(".pb")?.parse().ok();
    let mut files = vec![];
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        files.extend(entry.file_name().to_str().and_then(number).map(|number| (number, entry.path())));
    }
    files.sort();
    Ok(files)
}
