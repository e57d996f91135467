//! Random tensors, from the SplitMix64 generator.

use std::f64::consts::TAU;

use super::Host;
use crate::{DType, OpError, Tensor};

struct Generator(u64);

impl Generator {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn uniform(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// The Box-Muller transform.
    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.uniform()).ln()).sqrt() * (TAU * self.uniform()).cos()
    }
}

/// The generator's first state, for an op with this seed after this many draws.
pub fn random_key(seed: u64, draws: u64) -> u64 {
    Generator(Generator(seed).next() ^ draws).next()
}

pub(super) fn draw(
    dtype: DType,
    shape: Vec<usize>,
    normal: bool,
    seed: Option<i64>,
    host: &mut dyn Host,
) -> Result<Tensor, OpError> {
    let mut generator = Generator(match seed {
        Some(seed) => random_key(seed as u64, host.draws()),
        None => Generator(host.seed()).next(),
    });
    // Multiples of the spacing just below 1 are exact in `dtype`, so none rounds up to 1.
    let spacing = dtype.epsilon() / 2.0;
    let values = (0..Tensor::count(&shape).unwrap_or(0))
        .map(|_| if normal { generator.normal() } else { (generator.uniform() / spacing).floor() * spacing });
    Tensor::new(shape, values.collect()).cast(dtype)
}
