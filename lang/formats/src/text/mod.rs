//! rulec's own language: rule files, and graphs as text.

pub mod graph;
mod rules;

pub use graph::Sidecar;
pub use rules::{Rules, expand_folders, mistakes_in, read_text};
