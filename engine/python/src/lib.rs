//! `rulec._native`. The package beside this folder is the public interface.

mod array;
mod dtype;
mod options;
mod session;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use rulec::{Format, Model};

use options::Choices;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::create_exception!(rulec, Error, PyValueError, "A fault in a model, a rule file or an input.");

fn failure(error: rulec::Error) -> PyErr {
    let text = error.render(false);
    Error::new_err(text.strip_prefix("error: ").unwrap_or(&text).trim_end().to_string())
}

#[derive(FromPyObject)]
enum Source {
    Onnx(PyBackedBytes),
    Path(PathBuf),
}

impl Source {
    fn into_inner(self) -> rulec::Source {
        match self {
            Source::Onnx(bytes) => rulec::Source::Onnx(bytes::Bytes::from_owner(bytes)),
            Source::Path(path) => rulec::Source::Path(path),
        }
    }
}

/// Gives the ONNX model unless it has an `output` to write, and the warnings.
#[pyfunction]
fn optimize(
    py: Python<'_>,
    source: Source,
    output: Option<PathBuf>,
    opset: Option<u32>,
    choices: Choices,
) -> PyResult<(Option<Bound<'_, PyBytes>>, Vec<String>)> {
    let options = choices.options()?;
    let work = || {
        let mut warnings = if choices.verify { options.test_rules()? } else { vec![] };
        let format = output.as_ref().map_or(Ok(Format::Onnx), Format::of)?;
        let mut model = Model::load_for_saving(source.into_inner(), &options)?;
        opset.into_iter().try_for_each(|opset| model.set_opset(opset))?;
        let (model, report) = model.optimize(format)?;
        warnings.extend(report.warnings);
        match &output {
            Some(path) => model.save(path).map(|()| (None, warnings)),
            None => Ok((Some(model.to_onnx()?), warnings)),
        }
    };
    let (bytes, warnings) = py.detach(work).map_err(failure)?;
    Ok((bytes.map(|bytes| PyBytes::new(py, &bytes)), warnings))
}

#[pyfunction]
fn command_line(py: Python<'_>, words: Vec<OsString>) -> bool {
    py.detach(|| rulec::command_line(words) == std::process::ExitCode::SUCCESS)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(optimize, module)?)?;
    module.add_function(wrap_pyfunction!(command_line, module)?)
}
