//! Runs launch plans on this machine's cores.

mod peak;
mod program;

pub use peak::Peak;
pub use program::Host;
