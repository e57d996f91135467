//! A session, with all that it was made from.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyDict};
use rulec::{Model, Port};

use crate::options::{Choices, Running};
use crate::{Error, Source, array, dtype, failure};

#[pyclass(frozen, module = "rulec._native")]
pub struct Session {
    inner: rulec::Session,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// Those that loading read, as they were then.
    files: Vec<(PathBuf, Bytes)>,
    #[pyo3(get)]
    warnings: Vec<String>,
}

/// The name, the type, the size or name of each axis, and whether it has a default.
type Described = (String, String, Vec<(Option<usize>, Option<String>)>, bool);

fn describe(port: &Port) -> Described {
    let axes = port.shape.iter().flatten().map(|axis| (axis.size, axis.name.clone())).collect();
    (port.name.clone(), dtype::spelling(port.ty()), axes, port.has_default)
}

fn position(ports: &[Port], side: &str, name: &str) -> PyResult<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names = Vec::from_iter(ports.iter().filter(|port| !port.has_default).map(|port| port.name.as_str()));
        Error::new_err(format!("the model has no {side} `{name}`; it has `{}`", names.join("`, `")))
    })
}

#[pymethods]
impl Session {
    /// `code` is from another session's `code`. What does not fit this build or machine is passed over.
    #[new]
    fn new(
        py: Python<'_>,
        source: Source,
        choices: Choices,
        running: Running,
        code: HashMap<u128, PyBackedBytes>,
    ) -> PyResult<Session> {
        let (options, running) = (choices.options()?, running.options()?);
        let code = code.into_iter().map(|(key, entry)| (key, Bytes::from_owner(entry))).collect();
        let open = || {
            let mut warnings = if choices.verify { options.test_rules()? } else { vec![] };
            let (model, files) = rulec_formats::noting_files(|| Model::load(source.into_inner(), &options));
            let inner = model?.portable_session(&running, code)?;
            warnings.extend(inner.report().into_iter().flat_map(|report| report.warnings.clone()));
            Ok(Session { inputs: inner.inputs().to_vec(), outputs: inner.outputs().to_vec(), inner, files, warnings })
        };
        py.detach(open).map_err(failure)
    }

    fn run<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feeds: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = feeds.py();
        let wanted = names.iter().flatten().map(|name| position(&self.outputs, "output", name));
        let (wanted, mut inputs) = (wanted.collect::<PyResult<Vec<_>>>()?, Vec::with_capacity(feeds.len()));
        for (name, value) in feeds {
            let port = &self.inputs[position(&self.inputs, "input", name.extract()?)?];
            let named = |cause: PyErr| Error::new_err(format!("the input `{}`: {}", port.name, cause.value(py)));
            let lent = array::to_datum(&value, port.ty()).map_err(named)?;
            // A variable may be given an input as it is.
            inputs.push((&port.name, if self.inner.has_variables() { lent.unshared() } else { lent }));
        }
        let mut outputs = py.detach(|| self.inner.run(inputs)).map_err(failure)?;
        if !wanted.is_empty() {
            outputs = wanted.iter().map(|&at| outputs[at].clone()).collect();
        }
        outputs.into_iter().map(|datum| array::from_datum(py, datum)).collect()
    }

    fn inputs(&self) -> Vec<Described> {
        self.inputs.iter().map(describe).collect()
    }

    fn outputs(&self) -> Vec<Described> {
        self.outputs.iter().map(describe).collect()
    }

    fn files<'py>(&self, py: Python<'py>) -> Vec<(PathBuf, Bound<'py, PyBytes>)> {
        self.files.iter().map(|(path, bytes)| (path.clone(), PyBytes::new(py, bytes))).collect()
    }

    fn code<'py>(&self, py: Python<'py>) -> PyResult<HashMap<u128, Bound<'py, PyBytes>>> {
        py.detach(|| self.inner.wait_until_compiled()).map_err(failure)?;
        Ok(self.inner.code().into_iter().map(|(key, entry)| (key, PyBytes::new(py, &entry))).collect())
    }

    #[getter]
    fn cached(&self) -> bool {
        self.inner.is_cached()
    }

    #[getter]
    fn has_variables(&self) -> bool {
        self.inner.has_variables()
    }

    fn save_variables(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.inner.save_variables(path)).map_err(failure)
    }

    fn restore_variables(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.inner.restore_variables(path)).map_err(failure)
    }
}
