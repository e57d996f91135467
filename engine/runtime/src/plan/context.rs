//! What every part of a run can reach.

use std::cell::{Cell, OnceCell};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rulec_dsl::Library;
use rulec_ir::{NodeId, OpError, refuse};
use rustc_hash::FxHashSet;

use crate::cpu::Pool;
use crate::resources::{Resources, lock};
use crate::{Devices, Settings, Statistics, Timing};

/// The most lines of the compile log that wait to be taken.
const LOG_LINES: usize = 1000;

/// Tells apart the routines of one session.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RoutineId(pub u64);

/// The threads, devices and counters of one session.
pub struct Machine {
    pub pool: Pool,
    pub threads: usize,
    pub devices: Arc<Devices>,
    routines: AtomicU64,
    draws: AtomicU64,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    compilations: usize,
    kernels: usize,
    handovers: usize,
    log: VecDeque<String>,
    evaluated: FxHashSet<(RoutineId, NodeId)>,
}

impl Machine {
    pub fn new(Settings { threads, replicas, .. }: Settings, devices: Arc<Devices>) -> Machine {
        let pool = Pool::new(threads / replicas.max(1));
        Machine { pool, threads, devices, routines: 0.into(), draws: 0.into(), tally: Mutex::default() }
    }

    pub fn new_routine(&self) -> RoutineId {
        RoutineId(self.routines.fetch_add(1, Ordering::Relaxed))
    }

    /// See [`rulec_ir::Host::draws`].
    pub fn draws(&self) -> u64 {
        self.draws.fetch_add(1, Ordering::Relaxed)
    }

    pub fn count_plan(&self, kernels: usize) {
        let mut tally = lock(&self.tally);
        tally.compilations += 1;
        tally.kernels += kernels;
    }

    pub fn count_fallback(&self, routine: RoutineId, node: NodeId) {
        lock(&self.tally).evaluated.insert((routine, node));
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
    pub profile: Option<&'s mut Vec<Timing>>,
    /// Whether it stops for a compilation. If not, it gives up.
    pub waits: bool,
    pub gave_up: Cell<bool>,
    /// A warm run of compiled code never needs it.
    library: OnceCell<Library>,
}

impl<'s> Context<'s> {
    pub fn new(resources: &'s Resources, machine: &'s Machine, profile: Option<&'s mut Vec<Timing>>) -> Context<'s> {
        Context { resources, machine, profile, waits: true, gave_up: Cell::new(false), library: OnceCell::new() }
    }

    pub fn may_compile(&self) -> Result<(), OpError> {
        if !self.waits {
            self.gave_up.set(true);
            refuse!("its code is not compiled yet");
        }
        Ok(())
    }

    pub fn library(&self) -> &Library {
        self.library.get_or_init(|| self.resources.library())
    }
}
