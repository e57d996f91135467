//! The crate's tests, as one binary so that they link once.

mod casts;
mod control;
mod dimensions;
mod fixtures;
mod inference;
mod primitives;
mod random_ops;
