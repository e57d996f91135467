//! The caller of the evaluator, as the evaluator sees it.

use crate::{Datum, OpError, Region};

/// What control flow and random numbers need from whoever runs the graph.
pub trait Host {
    /// The arguments are the region's parameters, then its captures.
    fn run_region(&mut self, region: &Region, arguments: Vec<Datum>) -> Result<Vec<Datum>, OpError>;
    /// Fresh entropy, for one [`crate::Core::Random`] that has no seed.
    fn seed(&mut self) -> u64;
    /// A counter that advances with each call, so that a seeded [`crate::Core::Random`] draws anew each time.
    fn draws(&mut self) -> u64;
}
