//! Reading files as they are at one moment, and replacing them whole.

mod mapping;
mod reading;
mod snapshot;
mod unfinished;
mod writing;

pub use reading::{Files, Folder};
pub use unfinished::{Unfinished, discard_unfinished};
pub use writing::{DRAFT_PREFIX, Fill, write_together, write_whole};
