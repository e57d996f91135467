//! Runs launch plans on this machine's cores.

mod peak;
mod program;
mod registers;
mod steps;

pub use peak::Peak;
pub use program::Host;
