//! Compilation on a thread of its own, while the evaluator answers.
//!
//! A session's graph has no variables left in it, so a run that finds something uncompiled can be given up and done
//! again by the evaluator. The compiling thread then takes the same inputs as far as they need.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use rulec_ir::{Bindings, Datum, Graph, OpError};

use crate::STACK_SIZE;
use crate::plan::Plans;
use crate::resources::Resources;

pub struct Lazy {
    plans: Arc<OnceLock<Result<Plans, OpError>>>,
    worker: Option<(SyncSender<Job>, JoinHandle<()>)>,
}

enum Job {
    Rehearse(Vec<Datum>, Bindings),
    /// Dropped once the jobs before it are done.
    Signal(#[expect(dead_code, reason = "it is only dropped")] SyncSender<()>),
}

/// So that nobody waits for ever if compiling panics.
struct Promise(Arc<OnceLock<Result<Plans, OpError>>>);

impl Drop for Promise {
    fn drop(&mut self) {
        let _ = self.0.set(Err(OpError("the compilation in the background stopped".into())));
    }
}

impl Lazy {
    pub fn start(
        resources: Arc<Resources>,
        graph: Graph,
        compile: impl FnOnce() -> Result<Plans, OpError> + Send + 'static,
    ) -> Result<Lazy, OpError> {
        // One job waits at most. A run that finds no room is answered all the same, and a later one asks again.
        let (plans, (sender, jobs)) = (Arc::new(OnceLock::new()), sync_channel(1));
        let promise = Promise(plans.clone());
        let work = move || {
            if let Ok(plans) = promise.0.get_or_init(compile) {
                serve(plans, &resources, &graph, jobs);
            }
        };
        let thread = thread::Builder::new().name("rulec-compile".into()).stack_size(STACK_SIZE).spawn(work);
        let thread = thread.map_err(|error| OpError(format!("cannot start the thread that compiles: {error}")))?;
        Ok(Lazy { plans, worker: Some((sender, thread)) })
    }

    /// `None` until the passes have run and, if the model is one program, that is loaded.
    pub fn plans(&self) -> Result<Option<&Plans>, OpError> {
        self.plans.get().map(|plans| plans.as_ref().map_err(Clone::clone)).transpose()
    }

    /// Asks for whatever a run on these inputs needs.
    pub fn request(&self, inputs: &[Datum], bindings: &Bindings) {
        let job = || Job::Rehearse(inputs.iter().map(Datum::unshared).collect(), bindings.clone());
        self.worker.iter().for_each(|(jobs, _)| _ = jobs.try_send(job()));
    }

    /// Until all that has been asked for is compiled.
    pub fn wait(&self) -> Result<&Plans, OpError> {
        let (signal, signalled) = sync_channel(0);
        self.worker.iter().zip([signal]).for_each(|((jobs, _), signal)| _ = jobs.send(Job::Signal(signal)));
        let _ = signalled.recv();
        self.plans.wait().as_ref().map_err(Clone::clone)
    }
}

fn serve(plans: &Plans, resources: &Resources, graph: &Graph, jobs: Receiver<Job>) {
    for job in jobs {
        if let Job::Rehearse(inputs, bindings) = job {
            plans.rehearse(resources, graph, inputs, bindings);
        }
    }
}

impl Drop for Lazy {
    /// LLVM must not be at work when the process ends, and the cache gains what was compiled.
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.worker.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}
