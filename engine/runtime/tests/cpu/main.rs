//! Compiled graphs against the reference evaluator.
#![cfg(feature = "llvm")]

mod case;
mod elementwise;
mod failures;
mod fusion;
mod gpu;
mod products;
mod random;
