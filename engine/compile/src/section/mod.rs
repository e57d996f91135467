//! Compiling a model that is not one program. A *section* is a run of its nodes that can all be typed from what is known
//! when the first starts.
//!
//! ```text
//! a = Relu(x)            first section: a program for Relu, and NonZero in the evaluator
//! i = NonZero(a)
//! y = Gather(t, i) * 2   second section: one program, in which the number of positions is a new symbol
//! ```
//!
//! An [`Outline`] is the graph, and a [`State`] is what a run has computed so far. From the two, [`Extent`] finds how
//! far the next section reaches and lowers it, with a [`Guard`] that says which other runs may use it too. [`cut`] then
//! groups its nodes into programs.

mod cut;
mod extent;
mod guard;
mod order;
mod outline;

pub use cut::{Part, cut};
pub use extent::{Blocked, Extent};
pub use guard::{Entry, Guard, State};
pub use outline::Outline;
