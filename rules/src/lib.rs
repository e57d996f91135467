//! Checked rules made to act. One matcher runs on anything that is a [`Subject`]: a graph, or an e-graph.

mod egraph;
mod matcher;
mod miss;
mod patch;
mod referee;
mod searcher;
mod subject;

pub use egraph::{Head, Origin, Shapes, TensorGraph, Term};
pub use matcher::{Context, Expressible, find_patches, probe};
pub use miss::{Miss, Reason};
pub use patch::Patch;
pub use referee::Referee;
pub use searcher::egg_rewrite;
pub use subject::{Definition, Subject};
