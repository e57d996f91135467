//! A session, with all that it was made from.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::Bytes;
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyList};
use rulec::{Datum, Lent, Model, Port};
use rulec_formats::onnx::Description;

use crate::errors::ArgumentError;
use crate::gpu::{self, Output};
use crate::options::{Choices, Running, Source};
use crate::threads::{detached, interruptible};
use crate::{array, dtype};

#[pyclass(frozen, module = "rulec._native")]
pub struct Session {
    pub inner: rulec::Session,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// Those that loading read, as they were then.
    files: Vec<(PathBuf, Bytes)>,
    #[pyo3(get)]
    warnings: Vec<String>,
    description: Description,
}

/// The name, the type, the size or name of each axis, and whether it has a default.
type Described = (String, String, Vec<(Option<usize>, Option<String>)>, bool);

fn describe(port: &Port) -> Described {
    let axes = port.shape.iter().flatten().map(|axis| (axis.size, axis.name.clone())).collect();
    (port.name.clone(), dtype::spelling(port.ty()), axes, port.has_default)
}

/// An axis that the model leaves open, or names after no input's, has the size that is inferred for it, if any.
fn describe_output(port: &Port, inputs: &[Port]) -> Described {
    let input_axes = || inputs.iter().flat_map(|input| input.shape.iter().flatten());
    let (name, spelling, mut axes, has_default) = describe(port);
    if let Some(inferred) = port.ty().as_tensor().filter(|tensor| tensor.rank() == axes.len()) {
        for ((size, name), dim) in axes.iter_mut().zip(inferred.shape.iter()) {
            if name.is_none() || input_axes().all(|axis| axis.name != *name) {
                *size = size.or(dim.as_usize());
            }
        }
    }
    (name, spelling, axes, has_default)
}

fn position(ports: &[Port], side: &str, name: &str) -> PyResult<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names = Vec::from_iter(ports.iter().filter(|port| !port.has_default).map(|port| port.name.as_str()));
        ArgumentError::new_err(format!("the model has no {side} `{name}`; it has `{}`", names.join("`, `")))
    })
}

impl Session {
    pub fn output_positions(&self, names: &Option<Vec<PyBackedStr>>) -> PyResult<Vec<usize>> {
        names.iter().flatten().map(|name| position(&self.outputs, "output", name)).collect()
    }

    /// For each output, whether it need not come to the host: it is not `wanted`, or is wanted on one of `gpus`. If
    /// none is wanted, all are.
    pub fn staying(&self, wanted: &[usize], gpus: &[Option<String>]) -> Vec<bool> {
        if wanted.is_empty() {
            return gpus.iter().map(Option::is_some).collect();
        }
        let mut staying = vec![true; self.outputs.len()];
        wanted.iter().enumerate().for_each(|(number, &at)| staying[at] = matches!(gpus.get(number), Some(Some(_))));
        staying
    }

    /// They share the memory of the arrays.
    pub fn feeds(&self, feeds: &Bound<'_, PyDict>) -> PyResult<Vec<(&str, Datum)>> {
        let mut inputs = Vec::with_capacity(feeds.len());
        for (name, value) in feeds {
            let port = &self.inputs[position(&self.inputs, "input", name.extract()?)?];
            let named = |cause: PyErr| {
                ArgumentError::new_err(format!("the input `{}`: {}", port.name, cause.value(feeds.py())))
            };
            let lent = gpu::to_datum(&value, port.ty()).map_err(named)?;
            // A variable may be given an input as it is.
            inputs.push((&*port.name, if self.inner.has_variables() { lent.unshared() } else { lent }));
        }
        Ok(inputs)
    }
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
        let running = running.options()?;
        let options = rulec::Options { test_cache: running.cache.clone(), ..choices.options()? };
        let code = code.into_iter().map(|(key, entry)| (key, Bytes::from_owner(entry))).collect();
        let open = || {
            let (model, files) = Model::load_with_files(source.into_inner(), &options)?;
            let (mut warnings, description) = (model.warnings().to_vec(), model.description());
            let inner = model.portable_session(&running, code)?;
            warnings.extend(inner.report().into_iter().flat_map(|report| report.warnings.clone()));
            let (inputs, outputs) = (inner.inputs().to_vec(), inner.outputs().to_vec());
            Ok(Session { inner, inputs, outputs, files, warnings, description })
        };
        detached(py, open)
    }

    /// Appends to `profile` the label, nanoseconds, FLOPs and bytes of each thing that the run does. `gpus` has
    /// the GPU that each output is to be on, if any.
    #[pyo3(signature = (names, feeds, options, profile = None, gpus = vec![]))]
    fn run<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feeds: &Bound<'py, PyDict>,
        options: Option<Py<PyAny>>,
        profile: Option<Bound<'py, PyList>>,
        gpus: Vec<Option<String>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = feeds.py();
        let (wanted, inputs) = (self.output_positions(&names)?, self.feeds(feeds)?);
        let (staying, mut timings) = (self.staying(&wanted, &gpus), profile.is_some().then(Vec::new));
        let outputs = interruptible(py, options.as_ref(), |stop| {
            let mut outputs = self.inner.run_profiled(inputs, &staying, stop, timings.as_mut())?;
            if !wanted.is_empty() {
                outputs = wanted.iter().map(|&at| outputs[at].clone()).collect();
            }
            let placed = |(at, datum)| Output::of(datum, gpus.get(at).and_then(Option::<String>::as_deref));
            outputs.into_iter().enumerate().map(placed).collect::<Result<Vec<_>, _>>()
        })?;
        if let Some(profile) = profile {
            for timing in timings.into_iter().flatten() {
                profile.append((timing.label, timing.time.as_nanos(), timing.flops, timing.bytes))?;
            }
        }
        outputs.into_iter().map(|output| output.into_object(py)).collect()
    }

    /// Gives `None`, having done nothing, unless the run can update each of `lent` where it lies. Those are the names of
    /// an input and an output, and the array that is both. It overlaps no other array of the run.
    fn run_lent<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feeds: &Bound<'py, PyDict>,
        lent: Vec<(PyBackedStr, PyBackedStr, Bound<'py, PyUntypedArray>)>,
        options: Option<Py<PyAny>>,
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let (py, mut buffers) = (feeds.py(), vec![]);
        for (input, output, array) in &lent {
            let (input, output) = (position(&self.inputs, "input", input)?, position(&self.outputs, "output", output)?);
            let Some(dtype) = self.inputs[input].ty().dtype() else { return Ok(None) };
            // SAFETY: the binding has checked that it overlaps no other, and the manual forbids other threads its use.
            let Some(memory) = (unsafe { array::elements_mut(array, dtype)? }) else { return Ok(None) };
            buffers.push(Lent { input, output, dtype, shape: array.shape().to_vec(), memory });
        }
        let (wanted, inputs) = (self.output_positions(&names)?, self.feeds(feeds)?);
        let outputs = interruptible(py, options.as_ref(), |stop| self.inner.run_lent(inputs, &mut buffers, stop))?;
        let outputs = outputs.map(|outputs| Vec::from_iter(wanted.iter().map(|&at| outputs[at].clone())));
        outputs.map(|outputs| outputs.into_iter().map(|datum| array::from_datum(py, datum)).collect()).transpose()
    }

    fn inputs(&self) -> Vec<Described> {
        self.inputs.iter().map(describe).collect()
    }

    fn outputs(&self) -> Vec<Described> {
        self.outputs.iter().map(|port| describe_output(port, &self.inputs)).collect()
    }

    /// By the names of ONNX Runtime's `ModelMetadata`.
    fn description<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (said, fields) = (&self.description, PyDict::new(py));
        fields.set_item("producer_name", &said.producer)?;
        fields.set_item("domain", &said.domain)?;
        // ONNX Runtime's mark for a model that has none.
        fields.set_item("version", said.version.unwrap_or(i64::MAX))?;
        fields.set_item("description", &said.doc)?;
        fields.set_item("graph_name", &said.graph_name)?;
        fields.set_item("graph_description", &said.graph_doc)?;
        fields.set_item("custom_metadata_map", said.properties.clone().into_py_dict(py)?)?;
        Ok(fields)
    }

    fn files<'py>(&self, py: Python<'py>) -> Vec<(PathBuf, Bound<'py, PyBytes>)> {
        self.files.iter().map(|(path, bytes)| (path.clone(), PyBytes::new(py, bytes))).collect()
    }

    fn code<'py>(&self, py: Python<'py>) -> PyResult<HashMap<u128, Bound<'py, PyBytes>>> {
        detached(py, || self.inner.wait_until_compiled())?;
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

    /// The bytes that have been copied to, from and within each device.
    fn copied_bytes(&self) -> HashMap<String, u64> {
        self.inner.memory().into_iter().map(|memory| (memory.device, memory.copied_bytes)).collect()
    }

    fn save_variables(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, || self.inner.save_variables(path))
    }

    fn restore_variables(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, || self.inner.restore_variables(path))
    }
}
