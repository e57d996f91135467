//! The language server for rule files. It answers from a [`rulec_dsl::Library`], and reaches files through a [`Disk`].

mod completion;
mod highlight;
mod navigation;
mod position;
mod rename;
mod server;
mod workspace;

pub use server::serve;
pub use workspace::{Disk, Workspace};
