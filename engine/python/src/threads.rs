//! Working without the GIL, while Python may still fork, take a signal or ask for a run to end.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use rulec::fork::{self, Busy};

use crate::errors::{Interrupted, failure};

/// How often a run takes the GIL. That may mean a wait of 5 ms for another thread to give it up.
const INTERVAL: Duration = Duration::from_millis(200);

/// Does `work` without the GIL. A fork waits for it.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T, rulec::Error> + Send) -> PyResult<T> {
    let busy_with_work = || {
        let _busy = Busy::begin();
        work()
    };
    py.detach(busy_with_work).map_err(failure)
}

/// Does a run without the GIL. It is given the function that says when to stop: once a signal's handler has raised an
/// exception, as that of Ctrl-C does, or once `terminate` is set in its `RunOptions`.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    options: Option<&Py<PyAny>>,
    run: impl FnOnce(&dyn Fn() -> bool) -> Result<T, rulec::Error> + Send,
) -> PyResult<T> {
    check_terminate(py, options)?;
    let (outcome, raised) = py.detach(|| {
        let watch = Watch { options, busy: Some(Busy::begin()).into(), asked: None.into(), raised: None.into() };
        (run(&|| watch.should_stop()), watch.raised.take())
    });
    raised.map_or_else(|| outcome.map_err(failure), Err)
}

fn check_terminate(py: Python<'_>, options: Option<&Py<PyAny>>) -> PyResult<()> {
    match options {
        Some(options) if options.bind(py).getattr("terminate")?.is_truthy()? => {
            Err(Interrupted::new_err("the run was stopped, as the `terminate` flag is set"))
        }
        _ => Ok(()),
    }
}

struct Watch<'a> {
    options: Option<&'a Py<PyAny>>,
    busy: Cell<Option<Busy>>,
    /// When Python was last asked, or else when the run first wanted to know.
    asked: Cell<Option<Instant>>,
    raised: RefCell<Option<PyErr>>,
}

impl Watch<'_> {
    fn should_stop(&self) -> bool {
        let now = Instant::now();
        let asked = self.asked.get().unwrap_or(now);
        self.asked.set(Some(asked));
        if now - asked >= INTERVAL && self.raised.borrow().is_none() {
            // The run is between two steps and holds no lock, so a fork need not wait for its end.
            self.busy.set(None);
            let answer = Python::try_attach(|py| py.check_signals().and_then(|()| check_terminate(py, self.options)));
            self.raised.replace(answer.and_then(Result::err));
            self.busy.set(Some(Busy::begin()));
            self.asked.set(Some(Instant::now()));
        }
        self.raised.borrow().is_some()
    }
}

/// Without the GIL, which the threads that it waits for may need.
#[pyfunction]
fn before_fork(py: Python<'_>) {
    py.detach(fork::pause);
}

#[pyfunction]
fn after_fork_in_parent() {
    fork::resume_parent();
}

#[pyfunction]
fn after_fork_in_child() {
    fork::resume_child();
}

pub fn register_at_fork(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let hooks = [
        ("before", wrap_pyfunction!(before_fork, module)?),
        ("after_in_parent", wrap_pyfunction!(after_fork_in_parent, module)?),
        ("after_in_child", wrap_pyfunction!(after_fork_in_child, module)?),
    ];
    let py = module.py();
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?)).map(drop)
}
