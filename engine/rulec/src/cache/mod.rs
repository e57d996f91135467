//! The compile cache: compiled code, kept in a folder or with a session, under a digest of all that it depends on.

pub mod digest;
mod entry;
mod folder;
mod held;
mod store;

pub use digest::Key;
pub use entry::detach;
pub use folder::{Cache, default_cache_folder};
pub use held::Held;
pub use store::Store;
