//! `rulec.compare`.

use std::path::PathBuf;

use pyo3::prelude::*;
use rulec::{CompareOptions, tools};

use crate::options::{Choices, Source};
use crate::threads;

/// Gives the result as JSON and as text. `inputs` are NumPy files.
#[pyfunction]
pub fn compare(
    py: Python<'_>,
    sources: (Source, Source),
    data: Option<PathBuf>,
    inputs: Vec<(String, PathBuf)>,
    tolerance: Option<f64>,
    seed: u64,
    choices: Choices,
) -> PyResult<(String, String)> {
    let options = choices.options()?;
    threads::detached(py, || {
        let running = CompareOptions { data, inputs: tools::read_arrays(&inputs)?, tolerance, seed };
        let comparison = rulec::compare(sources.0.into_inner(), sources.1.into_inner(), &options, &running)?;
        Ok((comparison.to_json(), comparison.to_string()))
    })
}
