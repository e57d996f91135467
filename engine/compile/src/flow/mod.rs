//! Lowers a whole model to blocks of core ops, and the [steps](rulec_codegen::Step) that run them.
//!
//! Nodes go into the current block, until one needs something that only a run of that block can give: an operand's
//! elements as sizes, a condition, or a loop's first state. The block then ends.
//!
//! ```text
//! n = ReduceMax(lengths)    block 0
//! r = Range(0, n, 1)        ends it. A step measures n, so that in block 1 it is the symbol ?0, and r is i64[?0]
//! y = If(c, ..)             ends block 1. Each arm has blocks of its own, and block 4 gets y from a register
//! ```
//!
//! So every size in a block is known when it starts, and it is fused and scheduled as a whole model is. What typing
//! learns about sizes is checked at that point too, which keeps the facts of an arm out of the other arm.
//!
//! Most models are one block with no steps.

mod blocks;
mod branches;
mod hoisting;
mod loops;
mod measuring;
mod planner;
mod pruning;

pub use planner::lower;
pub use pruning::Lowered;
