//! What this machine can do at best, which a profile compares each kernel with.

use rulec_codegen::{Cpu, Target};
use rulec_ir::Bindings;

use super::program::Host;
use crate::{Loader, Pool, RunError};

/// The best of this many runs counts.
const RUNS: usize = 8;

/// What a machine can do at best in a nanosecond, on all its threads together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    /// In f32 multiply-adds, each of which counts as two.
    pub flops: f64,
    /// Of memory that no cache holds.
    pub bytes: f64,
}

impl Peak {
    /// This machine can run code for `cpu`.
    pub fn measure(cpu: Cpu, threads: usize) -> Result<Peak, RunError> {
        let (probe, pool, mut timings) = (rulec_codegen::probe(&cpu), Pool::new(threads), vec![]);
        let program = Host::default().load(Target::Cpu(cpu).emit(probe)?, &pool)?;
        for _ in 0..RUNS {
            program.run(&pool, &mut vec![], &Bindings::new(), Some(&mut timings))?;
        }
        Ok(timings.iter().fold(Peak::default(), |peak, timing| {
            let rate = |amount: u64| amount as f64 / timing.time.as_nanos().max(1) as f64;
            Peak { flops: peak.flops.max(rate(timing.flops)), bytes: peak.bytes.max(rate(timing.bytes)) }
        }))
    }
}
