//! A stream over a session.

use std::borrow::Borrow;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;
use rulec::Datum;

use crate::array;
use crate::session::Session;
use crate::threads::{detached, interruptible};

/// Keeps its session alive.
#[derive(Clone)]
struct Held(std::sync::Arc<Py<Session>>);

impl Borrow<rulec::Session> for Held {
    fn borrow(&self) -> &rulec::Session {
        &self.0.get().inner
    }
}

#[pyclass(module = "rulec._native")]
pub struct Stream {
    inner: rulec::Stream<Held>,
    session: Held,
    /// Each output that is carried, and its input.
    carry: Vec<(String, String)>,
}

#[pymethods]
impl Stream {
    #[new]
    fn new(
        py: Python<'_>,
        session: Py<Session>,
        carry: Vec<(String, String)>,
        start: &Bound<'_, PyDict>,
    ) -> PyResult<Stream> {
        let session = Held(session.into());
        let start = session.0.get().feeds(start)?;
        let kept = |(name, lent): (&str, Datum)| {
            let mut value = lent.unshared();
            value.make_lasting().map(|()| (name.to_string(), value))
        };
        let inner = detached(py, || {
            rulec::Stream::new(
                session.clone(),
                carry.clone(),
                start.into_iter().map(kept).collect::<Result<Vec<_>, _>>()?,
            )
        })?;
        Ok(Stream { inner, session, carry })
    }

    fn run<'py>(
        &mut self,
        names: Option<Vec<PyBackedStr>>,
        feeds: &Bound<'py, PyDict>,
        options: Option<Py<PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, session) = (feeds.py(), self.session.0.get());
        let staying = session.staying(&session.output_positions(&names)?, &[]);
        let (inputs, stream) = (session.feeds(feeds)?, &mut self.inner);
        let mut outputs =
            interruptible(py, options.as_ref(), |stop| stream.run_profiled(inputs, &staying, stop, None))?;
        if let Some(names) = names.filter(|names| !names.is_empty()) {
            let given = Vec::from_iter(self.inner.output_names().zip(outputs));
            let output = |name: &PyBackedStr| match given.iter().find(|(own, _)| *own == &**name) {
                Some((_, datum)) => Ok(datum.clone()),
                None => {
                    let (_, input) = self.carry.iter().find(|(own, _)| *own == **name).expect("the others are carried");
                    detached(py, || self.inner.read(input))
                }
            };
            outputs = names.iter().map(output).collect::<PyResult<_>>()?;
        }
        outputs.into_iter().map(|datum| array::from_datum(py, datum)).collect()
    }

    fn read<'py>(&self, py: Python<'py>, input: &str) -> PyResult<Bound<'py, PyAny>> {
        array::from_datum(py, detached(py, || self.inner.read(input))?)
    }

    fn reset(&mut self) {
        self.inner.reset();
    }

    fn copy(&self, py: Python<'_>) -> PyResult<Stream> {
        let inner = detached(py, || self.inner.try_clone())?;
        Ok(Stream { inner, session: self.session.clone(), carry: self.carry.clone() })
    }
}
