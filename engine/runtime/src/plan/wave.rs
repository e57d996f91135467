//! Runs steps that do not depend on each other, on several threads if they cost enough to repay that.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Instant;

use rulec_ir::{Bindings, Datum, DeviceName, OpError};
use rustc_hash::FxHashSet;

use super::context::Context;
use super::step::Step;
use crate::STACK_SIZE;
use crate::resources::lock;

/// In nanoseconds. Starting and joining a thread takes about a quarter of this.
const WORTH_A_THREAD: u64 = 200_000;

pub struct Task<'a> {
    pub step: &'a Step,
    /// How long it took the last time, or 0.
    pub measured: &'a AtomicU64,
    pub reads: Vec<Datum>,
}

impl Task<'_> {
    /// Until it has been measured, a step is taken to cost a nanosecond for each byte that it reads.
    fn is_costly(&self) -> bool {
        let bytes = || self.reads.iter().filter_map(Datum::as_tensor).map(|tensor| tensor.bytes().len() as u64).sum();
        Some(self.measured.load(Relaxed)).filter(|&time| time > 0).unwrap_or_else(bytes) >= WORTH_A_THREAD
    }

    fn run(self, bindings: &Bindings, context: &mut Context) -> Result<Vec<Datum>, OpError> {
        let start = Instant::now();
        let results = self.step.run(self.reads, bindings, context);
        self.measured.store(start.elapsed().as_nanos() as u64, Relaxed);
        results
    }
}

/// The results of each task. An error is that of the first that failed.
pub fn run(tasks: Vec<Task>, bindings: &Bindings, context: &mut Context) -> Result<Vec<Vec<Datum>>, OpError> {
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
    thread::scope(|scope| {
        for _ in 1..threads {
            let helper = thread::Builder::new().name("rulec-op".into()).stack_size(STACK_SIZE);
            // If it does not start, the others do its share.
            let started = helper.spawn_scoped(scope, || work(&mut Context::new(resources, machine, None)));
            machine.count_handover(started.is_ok());
        }
        work(context);
    });
    outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
}
