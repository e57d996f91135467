//! Runs steps that do not depend on each other, on several threads if they cost enough to repay that.
//!
//! It is one recursion with `routine`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rulec_ir::{Bindings, DType, Datum, DeviceName, Tensor, interrupt};
use rulec_runtime::fork::Errand;
use rulec_runtime::lock;
use rustc_hash::FxHashSet;

use super::context::Context;
use super::step::Step;
use crate::error::SessionError;
use rulec_ir::parallel::STACK_SIZE;

/// In nanoseconds. Starting and joining a thread takes about a quarter of this.
const WORTH_A_THREAD: u64 = 200_000;

/// How long the caller waits for its helpers before it asks whether the run is to stop.
const PATIENCE: Duration = Duration::from_millis(20);

pub struct Task<'a> {
    pub step: &'a Step,
    /// How long it took the last time, or 0.
    pub measured: &'a AtomicU64,
    pub reads: Vec<Datum>,
}

impl Task<'_> {
    /// Until it has been measured, a step is taken to cost a nanosecond for each byte that it reads.
    fn is_costly(&self) -> bool {
        let size = |(dtype, shape): (DType, &[usize])| (dtype.size() * Tensor::count(shape).unwrap_or(0)) as u64;
        let bytes = || self.reads.iter().filter_map(Datum::layout).map(size).sum();
        Some(self.measured.load(Relaxed)).filter(|&time| time > 0).unwrap_or_else(bytes) >= WORTH_A_THREAD
    }

    fn run(self, bindings: &Bindings, context: &mut Context) -> Result<Vec<Datum>, SessionError> {
        let start = Instant::now();
        let results = self.step.run(self.reads, bindings, context);
        self.measured.store(start.elapsed().as_nanos() as u64, Relaxed);
        results
    }
}

/// The results of each task. An error is that of the first that failed.
pub fn run(tasks: Vec<Task>, bindings: &Bindings, context: &mut Context) -> Result<Vec<Vec<Datum>>, SessionError> {
    let costly = Vec::from_iter(tasks.iter().filter(|task| task.is_costly()).map(|task| task.step.device()));
    // A thread that waits for an accelerator needs no core.
    let accelerators: FxHashSet<DeviceName> = costly.iter().copied().filter(|device| device.is_accelerator()).collect();
    let threads = costly.len().min(context.machine.threads + accelerators.len());
    if threads < 2 || context.profile.is_some() {
        return tasks.into_iter().map(|task| task.run(bindings, context)).collect();
    }
    let outcomes = Vec::from_iter(tasks.iter().map(|_| OnceLock::new()));
    let (next, tasks) = (AtomicUsize::new(0), Vec::from_iter(tasks.into_iter().map(Some).map(Mutex::new)));
    let work = |context: &mut Context| {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for (task, outcome) in numbers.map_while(|at| tasks.get(at).zip(outcomes.get(at))) {
            lock(task).take().into_iter().for_each(|task| _ = outcome.set(task.run(bindings, context)));
        }
    };
    let (resources, machine) = (context.resources, context.machine);
    let (caller, stopped) = (thread::current(), AtomicBool::new(false));
    let help = |_errand: Errand| {
        interrupt::watching(&|| stopped.load(Relaxed), || work(&mut Context::new(resources, machine, None)));
        caller.unpark();
    };
    thread::scope(|scope| {
        let mut helpers = vec![];
        for _ in 1..threads {
            let (helper, errand) =
                (thread::Builder::new().name("rulec-op".into()).stack_size(STACK_SIZE), Errand::begin());
            // If it does not start, the others do its share.
            let started = helper.spawn_scoped(scope, || help(errand));
            machine.count_handover(started.is_ok());
            helpers.extend(started);
        }
        work(context);
        // A helper that has panicked leaves its task without an outcome.
        while outcomes.iter().any(|outcome| outcome.get().is_none()) && !helpers.iter().all(|at| at.is_finished()) {
            stopped.fetch_or(interrupt::check().is_err(), Relaxed);
            thread::park_timeout(PATIENCE);
        }
    });
    outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
}
