//! What a session reports about its work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// What a session has compiled so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// How many plans were compiled, or read from the cache. A plan that is cut into several programs counts once.
    pub compilations: usize,
    /// How many kernel launches those plans hold.
    pub kernels: usize,
    /// How many distinct nodes are evaluated rather than compiled, shape arithmetic aside.
    pub fallback_ops: usize,
    /// How many runs the evaluator answered because their code was not compiled yet.
    pub early_runs: usize,
    /// How many threads were started for ops and clusters that can run side by side.
    pub handovers: usize,
}

/// What one device's allocator has done since the session opened. The evaluator's own memory is not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// Its name, such as `cpu` or `cuda:1`.
    pub device: String,
    /// How many blocks it has handed out, for weights, temporaries and results.
    pub allocations: u64,
    /// Their total size.
    pub allocated_bytes: u64,
    /// The size of all copies to, from and within the device.
    pub copied_bytes: u64,
}

/// Counts for a [`Memory`], from any thread.
#[derive(Default)]
pub struct Meter([AtomicU64; 3]);

impl Meter {
    pub fn allocated(&self, size: usize) {
        self.0[0].fetch_add(1, Relaxed);
        self.0[1].fetch_add(size as u64, Relaxed);
    }

    pub fn copied(&self, size: usize) {
        self.0[2].fetch_add(size as u64, Relaxed);
    }

    pub fn read(&self, device: String) -> Memory {
        let [allocations, allocated_bytes, copied_bytes] = self.0.each_ref().map(|count| count.load(Relaxed));
        Memory { device, allocations, allocated_bytes, copied_bytes }
    }
}

/// One kernel launch or one evaluated node of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// What it computes.
    pub label: String,
    /// Its arithmetic, or 0 if that is unknown.
    pub flops: u64,
    /// The size of what it reads and writes, or 0 if that is unknown.
    pub bytes: u64,
    /// How long it took.
    pub time: Duration,
}

/// What a machine can do at best in a nanosecond, on all its threads together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    /// In f32 multiply-adds, each of which counts as two.
    pub flops: f64,
    /// Of memory that no cache holds.
    pub bytes: f64,
}
