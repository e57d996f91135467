//! What this machine can do at best, which a profile compares each kernel with.

use std::time::Duration;

use rulec_codegen::Target;
use rulec_ir::{Bindings, OpError};

use super::{Compiler, KernelInfo, Pool};
use crate::Peak;

/// The best of this many runs counts.
const RUNS: usize = 8;

impl Peak {
    /// This machine can run code for `target`.
    pub fn measure(target: Target, threads: usize) -> Result<Peak, OpError> {
        let (compiler, pool, bindings) = (Compiler::new(target), Pool::new(threads), Bindings::new());
        let program = compiler.load(compiler.emit(rulec_codegen::probe(&compiler.target))?, &pool)?;
        let (mut peak, mut times) = (Peak::default(), vec![Duration::ZERO; program.launches()]);
        for _ in 0..RUNS {
            program.run(&pool, &[], &bindings, Some(&mut times))?;
            for (KernelInfo { flops, bytes, .. }, time) in program.kernels(&bindings).into_iter().zip(&times) {
                let [flops, bytes] = [flops, bytes].map(|amount| amount as f64 / time.as_nanos().max(1) as f64);
                peak = Peak { flops: peak.flops.max(flops), bytes: peak.bytes.max(bytes) };
            }
        }
        Ok(peak)
    }
}
