//! Graphs to graphs: pipelines and their passes, placement, and lowering. It knows no format and no device's code.

mod captures;
mod duplicates;
mod edges;
mod equivalence;
mod error;
mod fold;
mod initializers;
mod log;
mod lower;
mod passes;
mod pipeline;
pub mod place;
mod programs;
mod reading;
mod rebuild;
mod report;
mod rewrite;
mod search;
mod setting;
mod testing;
mod variables;

pub use equivalence::Equivalence;
pub use error::PassError;
pub use lower::{Lowered, Lowering, WholeOps, is_evaluated, is_open};
pub use pipeline::optimize;
pub use place::split_batch;
pub use programs::ProgramPasses;
pub use report::{
    Drawing, DrawnClass, DrawnNode, Outcome, PassReport, Reading, Rejection, Report, Sighting, Step, TracedNode,
};
pub use setting::{Options, Purpose};
pub use testing::{TestResult, largest_difference, run_test, test_result};
pub use variables::{Declared, Separated, Start, has_variables, separate};
