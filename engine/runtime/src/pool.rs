//! Threads that wait for the tasks of a launch.

use std::ops::Range;
use std::process;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rulec_ir::interrupt;

use crate::RunError;
use crate::sizes::Call;

/// Long enough to bridge the gaps within a run, and short enough that an idle process costs nothing.
const SPIN: Duration = Duration::from_micros(500);

/// After this a spinning thread offers its core, in case the thread that it waits for is queued there.
const SPIN_ALONE: Duration = Duration::from_micros(30);

/// More would only exhaust the system.
const MAX_THREADS: usize = 1024;

/// Does a range of tasks, given the number of the thread that it runs on. It does not panic.
type Work<'a> = &'a (dyn Fn(usize, Range<usize>) + Sync);

struct Job<'a> {
    work: Work<'a>,
    tasks: usize,
    /// How many tasks a thread takes at a time.
    grain: usize,
    /// How many it does before it asks whether the run is to stop.
    stint: usize,
    threads: usize,
}

/// On a pair of cache lines of its own, as CPUs fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

#[derive(Default)]
struct Board {
    /// Null between jobs.
    job: AtomicPtr<Job<'static>>,
    /// Grows with each job.
    generation: Counter,
    /// How many workers may be looking at the job.
    busy: Counter,
    /// How much of each thread's share of the tasks is taken.
    taken: Vec<Counter>,
    closed: AtomicBool,
}

/// Persistent worker threads. Any number of threads may run programs on one pool: a launch that finds the workers
/// occupied runs on its caller alone.
pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    turn: Mutex<()>,
    /// The one that the workers are in. A forked child has the pool without them, and does all tasks itself.
    process: u32,
}

impl Pool {
    /// `threads` counts the caller, and is at least 1. The pool has fewer if the system refuses to start them.
    pub fn new(threads: usize) -> Pool {
        let threads = threads.clamp(1, MAX_THREADS);
        let board = Arc::new(Board { taken: (0..threads).map(|_| Counter::default()).collect(), ..Board::default() });
        let start = |number: usize| {
            let board = board.clone();
            thread::Builder::new().name(format!("rulec-{number}")).spawn(move || board.serve(number)).ok()
        };
        Pool { workers: (1..threads).map_while(start).collect(), board, turn: Mutex::new(()), process: process::id() }
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Does each task of `call` once. Thread numbers are below [`Pool::threads`], and differ between concurrent calls
    /// of `work`. An interrupt leaves some tasks undone.
    pub(crate) fn run(&self, &Call { tasks, grain, stint, .. }: &Call, work: Work) -> Result<(), RunError> {
        let shareable = tasks > grain && !self.workers.is_empty();
        let Some(_turn) = shareable.then(|| self.turn.try_lock().ok()).flatten() else {
            return run_alone(tasks, stint, work);
        };
        let (board, job) = (&self.board, Job { work, tasks, grain, stint, threads: self.threads() });
        board.taken.iter().for_each(|taken| taken.0.store(0, Relaxed));
        board.job.store((&raw const job).cast_mut().cast(), SeqCst);
        board.announce(&self.workers);
        let outcome = board.work_on(&job, 0);
        if outcome.is_err() {
            board.taken.iter().for_each(|taken| taken.0.store(tasks, Relaxed));
        }
        // Every task is taken. A worker that has not counted itself busy by now will find no job.
        board.job.store(null_mut(), SeqCst);
        let rest = || if process::id() == self.process { thread::yield_now() } else { board.busy.0.store(0, SeqCst) };
        spin_until(|| board.busy.0.load(SeqCst) == 0, rest);
        outcome
    }
}

fn run_alone(tasks: usize, stint: usize, work: Work) -> Result<(), RunError> {
    for first in (0..tasks).step_by(stint) {
        if first > 0 {
            interrupt::check()?;
        }
        work(0, first..tasks.min(first + stint));
    }
    Ok(())
}

impl Drop for Pool {
    fn drop(&mut self) {
        if process::id() != self.process {
            return self.workers.drain(..).for_each(std::mem::forget);
        }
        self.board.closed.store(true, SeqCst);
        self.board.announce(&self.workers);
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Board {
    fn announce(&self, workers: &[JoinHandle<()>]) {
        self.generation.0.fetch_add(1, SeqCst);
        workers.iter().for_each(|worker| worker.thread().unpark());
    }

    fn serve(&self, thread: usize) {
        let mut seen = 0;
        while !self.closed.load(SeqCst) {
            self.busy.0.fetch_add(1, SeqCst);
            // SAFETY: `Pool::run` withdraws its job, then keeps it alive until no worker is busy.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                // Only the caller's thread is ever interrupted.
                let _ = self.work_on(job, thread);
            }
            self.busy.0.fetch_sub(1, SeqCst);
            spin_until(|| self.generation.0.load(SeqCst) != seen, thread::park);
            seen = self.generation.0.load(SeqCst);
        }
    }

    /// A thread goes through its own share in order, which prefetching counts on, and then helps with the others.
    fn work_on(&self, job: &Job, thread: usize) -> Result<(), RunError> {
        let (share, mut done) = (job.tasks.div_ceil(job.threads), 0);
        for owner in (thread..job.threads).chain(0..thread) {
            let end = ((owner + 1) * share).min(job.tasks);
            loop {
                let first = owner * share + self.taken[owner].0.fetch_add(job.grain, Relaxed);
                if first >= end {
                    break;
                }
                (job.work)(thread, first..end.min(first + job.grain));
                done += job.grain;
                if done >= job.stint {
                    done = 0;
                    interrupt::check()?;
                }
            }
        }
        Ok(())
    }
}

/// Spins for [`SPIN`], and from then on calls `rest` between looks.
fn spin_until(done: impl Fn() -> bool, rest: impl Fn()) {
    let mut start = None;
    while !done() {
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < SPIN_ALONE => std::hint::spin_loop(),
            waited if waited < SPIN => thread::yield_now(),
            _ => rest(),
        }
    }
}
