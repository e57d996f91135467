//! Compilation on a thread of its own, while the evaluator answers.
//!
//! A session's graph has no variables left in it, so a run that finds something uncompiled can be given up and done
//! again by the evaluator. The compiling thread then takes the same inputs as far as they need.

use std::process;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use rulec_ir::{Bindings, Datum, Graph, interrupt};
use rulec_runtime::fork::Errand;

use crate::error::SessionError;
use crate::programs::Programs;
use crate::resources::Resources;
use rulec_ir::parallel::STACK_SIZE;

pub struct Lazy {
    programs: Arc<OnceLock<Result<Programs, SessionError>>>,
    worker: Option<(SyncSender<Job>, JoinHandle<()>)>,
    /// The one that the worker is in.
    process: u32,
}

enum Job {
    Rehearse {
        inputs: Vec<Datum>,
        bindings: Bindings,
        abandoned: Arc<AtomicBool>,
        errand: Errand,
    },
    /// Dropped once the jobs before it are done.
    Signal(#[expect(dead_code, reason = "it is only dropped")] SyncSender<()>),
}

/// So that nobody waits for ever if compiling panics.
struct Promise(Arc<OnceLock<Result<Programs, SessionError>>>);

impl Drop for Promise {
    fn drop(&mut self) {
        let _ = self.0.set(Err(SessionError::Thread("the compilation in the background stopped".into())));
    }
}

impl Lazy {
    pub fn start(
        resources: Arc<Resources>,
        graph: Graph,
        compile: impl FnOnce() -> Result<Programs, SessionError> + Send + 'static,
    ) -> Result<Lazy, SessionError> {
        // One job waits at most. A run that finds no room is answered all the same, and a later one asks again.
        let (programs, (sender, jobs)) = (Arc::new(OnceLock::new()), sync_channel(1));
        let (promise, errand) = (Promise(programs.clone()), Errand::begin());
        let work = move || {
            let compiled = promise.0.get_or_init(compile);
            drop(errand);
            if let Ok(programs) = compiled {
                serve(programs, &resources, &graph, jobs);
            }
        };
        let thread = thread::Builder::new().name("rulec-compile".into()).stack_size(STACK_SIZE).spawn(work);
        let thread =
            thread.map_err(|error| SessionError::Thread(format!("cannot start the thread that compiles: {error}")))?;
        Ok(Lazy { programs, worker: Some((sender, thread)), process: process::id() })
    }

    /// A forked child has none, so its runs compile for themselves.
    pub fn has_worker(&self) -> bool {
        process::id() == self.process
    }

    /// `None` until the passes have run and, if the model is one program, that is loaded.
    pub fn programs(&self) -> Result<Option<&Programs>, SessionError> {
        self.programs.get().map(|programs| programs.as_ref().map_err(Clone::clone)).transpose()
    }

    /// Asks for whatever a run on these inputs needs. Setting the flag stops that, as the run may be one without end.
    pub fn request(&self, inputs: &[Datum], bindings: &Bindings) -> Arc<AtomicBool> {
        let abandoned = Arc::new(AtomicBool::new(false));
        if let Some((jobs, _)) = self.worker.as_ref().filter(|_| self.has_worker()) {
            let (inputs, bindings) = (inputs.iter().map(Datum::unshared).collect(), bindings.clone());
            let _ = jobs.try_send(Job::Rehearse {
                inputs,
                bindings,
                abandoned: abandoned.clone(),
                errand: Errand::begin(),
            });
        }
        abandoned
    }

    /// Until all that has been asked for is compiled.
    pub fn wait(&self) -> Result<&Programs, SessionError> {
        if let Some((jobs, _)) = self.worker.as_ref().filter(|_| self.has_worker()) {
            let (signal, signalled) = sync_channel(0);
            let _ = jobs.send(Job::Signal(signal));
            let _ = signalled.recv();
        }
        self.programs.wait().as_ref().map_err(Clone::clone)
    }
}

fn serve(programs: &Programs, resources: &Resources, graph: &Graph, jobs: Receiver<Job>) {
    for job in jobs {
        if let Job::Rehearse { inputs, bindings, abandoned, errand } = job {
            interrupt::watching(&|| abandoned.load(Relaxed), || programs.rehearse(resources, graph, inputs, bindings));
            drop(errand);
        }
    }
}

impl Drop for Lazy {
    /// LLVM must not be at work when the process ends, and the cache gains what was compiled.
    fn drop(&mut self) {
        if !self.has_worker() {
            return std::mem::forget(self.worker.take());
        }
        if let Some((jobs, thread)) = self.worker.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}
