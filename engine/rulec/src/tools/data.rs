//! The inputs of `run` and `bench`: folders of ONNX test data, NumPy files, or random values.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rulec_formats::{npy, onnx};
use rulec_ir::{Datum, Graph, Input};

use crate::session::input_position;
use crate::{Error, Session, Stream, Timing};

/// The inputs of one run.
pub struct DataSet<'a> {
    /// Where they are from.
    pub folder: Option<&'a Path>,
    /// One for each input of the model, in its order.
    inputs: Vec<Datum>,
    random: bool,
    step: Option<Step<'a>>,
}

/// A stream as the data sets before this one have left it, and the inputs that it does not carry.
struct Step<'a> {
    before: Stream<&'a Session>,
    feeds: Vec<(String, Datum)>,
}

impl<'a> DataSet<'a> {
    /// Runs the session that it was made for, and adds to `profile` the time of each thing that the run does.
    pub fn run(&self, session: &Session, profile: Option<&mut Vec<Timing>>) -> Result<Vec<Datum>, Error> {
        session.run_arranged(self.inputs.clone(), profile).map_err(|error| self.explained(error))
    }

    /// How long a run takes, or a step if it is one of a stream's.
    pub fn time(&self, session: &Session, profile: Option<&mut Vec<Timing>>) -> Result<Duration, Error> {
        let copied = |step: &Step<'a>| Ok::<_, Error>((step.before.try_clone()?, step.feeds.clone()));
        let (mut step, start) = (self.step.as_ref().map(copied).transpose()?, Instant::now());
        match &mut step {
            Some((stream, feeds)) => stream.run_profiled(feeds.drain(..), &[], || false, profile)?,
            None => self.run(session, profile)?,
        };
        Ok(start.elapsed())
    }

    fn explained(&self, error: Error) -> Error {
        // A model need not say all that its sizes must satisfy.
        let advice = "the inputs were random; choose their sizes with `--dim`, or give `--data` or `--input`";
        match self.folder {
            Some(folder) => Error::at(folder, error),
            None if self.random => error.reworded(|cause| format!("{cause}\n{advice}")),
            None => error,
        }
    }
}

/// One for each of the `folders`, or else one in all. An input that is named in `files` is read from that NumPy file.
/// With neither, the inputs are drawn from `seed`.
pub fn data_sets<'a>(
    session: &Session,
    folders: &'a [PathBuf],
    files: &[(String, PathBuf)],
    seed: u64,
) -> Result<Vec<DataSet<'a>>, Error> {
    let given = read_arrays(files)?;
    if folders.is_empty() {
        let inputs = if given.is_empty() { session.random_inputs(seed)? } else { given };
        let random = files.is_empty() && !inputs.is_empty();
        return Ok(vec![DataSet { folder: None, inputs: session.arrange(inputs)?, random, step: None }]);
    }
    let mut sets = vec![];
    for folder in folders {
        let mut inputs = read_folder(folder, session.inner.graph())?;
        inputs.retain(|(name, _)| given.iter().all(|(other, _)| other != name));
        let inputs = session.arrange(inputs.into_iter().chain(given.iter().cloned()));
        sets.push(DataSet {
            folder: Some(folder),
            inputs: inputs.map_err(|error| Error::at(folder, error))?,
            random: false,
            step: None,
        });
    }
    Ok(sets)
}

/// Makes `sets` the steps of one stream. The first has the first values of the inputs that `carry` pairs with outputs, and
/// what the later ones have for those is not used.
pub fn as_steps<'a>(sets: &mut [DataSet<'a>], session: &'a Session, carry: &[(String, String)]) -> Result<(), Error> {
    let mut stream = session.stream(carry.iter().cloned(), Vec::<(String, Datum)>::new())?;
    for (number, set) in sets.iter_mut().enumerate() {
        let named = session.inner.graph().inputs.iter().map(|input| input.name.to_string()).zip(set.inputs.clone());
        let feeds = Vec::from_iter(named.filter(|(name, _)| number == 0 || carry.iter().all(|pair| pair.1 != *name)));
        let before = stream.try_clone()?;
        stream.run(feeds.clone()).map_err(|error| set.explained(error))?;
        set.step = Some(Step { before, feeds });
    }
    Ok(())
}

/// Inputs from NumPy files, each with its name.
pub fn read_arrays(files: &[(String, PathBuf)]) -> Result<Vec<(String, Datum)>, Error> {
    files.iter().map(|(name, path)| Ok((name.clone(), npy::read(path)?.into()))).collect()
}

/// Writes `output_N.pb` files.
pub fn write_outputs(session: &Session, folder: &Path, outputs: &[Datum]) -> Result<(), Error> {
    fs::create_dir_all(folder).map_err(|error| Error::at(folder, error))?;
    let graph = session.inner.graph();
    for (number, (output, datum)) in graph.outputs.iter().zip(outputs).enumerate() {
        onnx::write_datum(folder.join(format!("output_{number}.pb")), &output.name, datum, &graph[output.value].ty)?;
    }
    Ok(())
}

pub fn read_folder(folder: &Path, graph: &Graph) -> Result<Vec<(String, Datum)>, Error> {
    let files = numbered_files(folder).map_err(|error| Error::at(folder, error))?;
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
            None => {
                return Err(Error::at(
                    path,
                    Error::argument(format!("it has no name, and the model has no input number {number}")),
                ));
            }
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
