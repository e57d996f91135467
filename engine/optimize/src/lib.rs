//! Pipelines, and the drivers of their passes: rewriting, saturation with extraction, and the whole-graph algorithms.

mod captures;
pub mod cluster;
mod constants;
mod cost;
mod duplicates;
mod expand;
mod extract;
mod fold;
mod initializers;
mod pipeline;
mod plan;
mod positive;
mod rebuild;
mod replicate;
mod report;
mod rewrite;
mod saturate;
mod segment;
mod testing;
mod trace;
mod watch;
mod workspace;

pub use pipeline::{Options, Target, optimize};
pub use replicate::split_batch;
pub use report::{PassReport, Report};
pub use testing::{TestResult, largest_difference, run_test, test_result};
pub use trace::{Place, Step};
pub use watch::{Outcome, Sighting};
