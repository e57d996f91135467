//! Compiled graphs against the reference evaluator.

mod case;
mod edges;
mod elementwise;
mod failures;
mod fusion;
mod gpu;
mod layouts;
mod products;
mod random;
