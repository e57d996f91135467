//! The memory and the time that runs take.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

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

/// Where a run adds the time of each thing that it does, if it is asked to.
pub type Profile<'a> = Option<&'a mut Vec<Timing>>;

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
    /// On a GPU, the blocks of its grid.
    pub blocks: Option<u32>,
    /// On a GPU, how many elements it reads and writes.
    pub elements: Option<u64>,
    /// In the GPU's simulator, what its threads did.
    pub traffic: Option<Traffic>,
}

/// The loads and stores of a launch in a GPU's global memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// What all its threads asked for, however often each byte.
    pub bytes: u64,
    /// The part of that for which a warp's threads made good use of the sectors that they touched.
    pub coalesced_bytes: u64,
}

impl Timing {
    pub fn new(label: String, [flops, bytes]: [u64; 2], time: Duration) -> Timing {
        Timing { label, flops, bytes, time, blocks: None, elements: None, traffic: None }
    }
}
