//! What every part of a run can reach.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rulec_dsl::{Evaluator, Library};
use rulec_ir::NodeId;
use rulec_runtime::{Pool, Profile, lock};
use rustc_hash::FxHashSet;

use crate::devices::Devices;
use crate::resources::Resources;

/// The most lines of the compile log that wait to be taken.
const LOG_LINES: usize = 1000;

/// The most evaluated nodes that are told apart. A session that compiles again and again has ever new ones.
const MOST_COUNTED: usize = 1 << 18;

/// What a session has compiled so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// How many whole models and sections were compiled, or read from the cache. One that is cut into several programs counts once.
    pub compilations: usize,
    /// How many kernel launches those hold.
    pub kernels: usize,
    /// How many distinct nodes are evaluated rather than compiled, shape arithmetic aside.
    pub fallback_ops: usize,
    /// How many runs the evaluator answered because their code was not compiled yet.
    pub early_runs: usize,
    /// How many threads were started for ops and clusters that can run side by side.
    pub handovers: usize,
}

/// The threads, devices and counters of one session.
pub struct Machine {
    pub pool: Pool,
    pub threads: usize,
    pub devices: Arc<Devices>,
    outlines: AtomicU64,
    draws: AtomicU64,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    compilations: usize,
    kernels: usize,
    handovers: usize,
    log: VecDeque<String>,
    evaluated: FxHashSet<(u64, NodeId)>,
}

impl Machine {
    /// The replicas share the threads.
    pub fn new(threads: usize, replicas: usize, devices: Arc<Devices>) -> Machine {
        let pool = Pool::new(threads / replicas.max(1));
        Machine { pool, threads, devices, outlines: 0.into(), draws: 0.into(), tally: Mutex::default() }
    }

    /// For an outline.
    pub fn new_id(&self) -> u64 {
        self.outlines.fetch_add(1, Ordering::Relaxed)
    }

    /// See [`rulec_ir::Host::draws`].
    pub fn draws(&self) -> u64 {
        self.draws.fetch_add(1, Ordering::Relaxed)
    }

    pub fn count_compilation(&self, kernels: usize) {
        let mut tally = lock(&self.tally);
        tally.compilations += 1;
        tally.kernels += kernels;
    }

    pub fn count_fallback(&self, outline: u64, node: NodeId) {
        let evaluated = &mut lock(&self.tally).evaluated;
        if evaluated.len() < MOST_COUNTED {
            evaluated.insert((outline, node));
        }
    }

    pub fn count_handover(&self, started: bool) {
        lock(&self.tally).handovers += usize::from(started);
    }

    /// Says what was compiled, and why.
    pub fn log(&self, what: String) {
        let log = &mut lock(&self.tally).log;
        log.drain(..log.len().saturating_sub(LOG_LINES - 1));
        log.push_back(format!("compiled {what}"));
    }

    pub fn take_log(&self) -> Vec<String> {
        lock(&self.tally).log.drain(..).collect()
    }

    pub fn statistics(&self) -> Statistics {
        let Tally { compilations, kernels, handovers, ref evaluated, .. } = *lock(&self.tally);
        Statistics { compilations, kernels, fallback_ops: evaluated.len(), early_runs: 0, handovers }
    }
}

/// The state of one run.
pub struct Context<'s> {
    pub resources: &'s Resources,
    pub machine: &'s Machine,
    pub profile: Profile<'s>,
    /// Whether it stops for a compilation. If not, it gives up.
    pub waits: bool,
    /// A warm run of compiled code never needs it.
    library: OnceCell<Library>,
    /// What the library kept when it was last let go of.
    bytes_kept: usize,
}

impl<'s> Context<'s> {
    pub fn new(resources: &'s Resources, machine: &'s Machine, profile: Profile<'s>) -> Context<'s> {
        Context { resources, machine, profile, waits: true, library: OnceCell::new(), bytes_kept: 0 }
    }

    pub fn evaluator(&self) -> Evaluator<'_> {
        Evaluator::new(self.library(), self.resources.seed())
    }

    /// Lets go of a library that has grown since this run took it, so that the session may replace it.
    pub fn release_library(&mut self) {
        if self.library.get().is_some_and(|library| library.bytes_kept() != self.bytes_kept) {
            self.bytes_kept = self.library.take().map_or(0, |library| library.bytes_kept());
        }
    }

    pub fn library(&self) -> &Library {
        self.library.get_or_init(|| self.resources.library())
    }
}
