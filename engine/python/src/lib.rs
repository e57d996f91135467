//! `rulec._native`. The package beside this folder is the public interface.

mod array;
mod compare;
mod dtype;
mod errors;
mod gpu;
mod options;
mod pages;
mod session;
mod stream;
mod threads;
mod watch;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rulec::{Format, Model};
use rulec_ir::Place;

use options::{Choices, Source};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Gives the ONNX model unless it has an `output` to write, and the warnings.
#[pyfunction]
fn optimize(
    py: Python<'_>,
    source: Source,
    output: Option<PathBuf>,
    opset: Option<u32>,
    for_onnxruntime: bool,
    choices: Choices,
) -> PyResult<(Option<Bound<'_, PyBytes>>, Vec<String>)> {
    let options =
        rulec::Options { target: for_onnxruntime.then_some(rulec::Target::OnnxRuntime), ..choices.options()? };
    let work = || {
        let format = output.as_ref().map_or(Ok(Format::Onnx), Format::of)?;
        let mut model = Model::load_for_saving(source.into_inner(), &options)?;
        let mut warnings = model.warnings().to_vec();
        opset.into_iter().try_for_each(|opset| model.set_opset(opset))?;
        let (model, report) = model.optimize(format)?;
        warnings.extend(report.warnings);
        match &output {
            Some(path) => model.save(path).map(|()| (None, warnings)),
            None => Ok((Some(model.to_onnx()?), warnings)),
        }
    };
    let (bytes, warnings) = threads::detached(py, work)?;
    Ok((bytes.map(|bytes| PyBytes::new(py, &bytes)), warnings))
}

#[pyfunction]
fn command_line(py: Python<'_>, words: Vec<OsString>) -> bool {
    py.detach(|| rulec::command_line(words) == std::process::ExitCode::SUCCESS)
}

#[pyfunction]
fn usable_gpus(py: Python<'_>) -> Vec<u32> {
    py.detach(rulec::Device::usable_gpus)
}

/// A device's usual name, as `cuda:1` is for `/device:CUDA:1`. Any other text is left as it is.
#[pyfunction]
fn usual_name(device: String) -> String {
    match device.parse() {
        Ok(Place { device: Some(name), cluster: None }) => name.to_string(),
        _ => device,
    }
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    threads::register_at_fork(module)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<watch::Watch>()?;
    errors::register(module)?;
    module.add_class::<gpu::Gpu>()?;
    module.add_class::<gpu::GpuArray>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<stream::Stream>()?;
    module.add_function(wrap_pyfunction!(optimize, module)?)?;
    module.add_function(wrap_pyfunction!(compare::compare, module)?)?;
    module.add_function(wrap_pyfunction!(usable_gpus, module)?)?;
    module.add_function(wrap_pyfunction!(usual_name, module)?)?;
    module.add_function(wrap_pyfunction!(command_line, module)?)
}
