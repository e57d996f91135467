//! The standard library of ops, rules and pipelines, as embedded text.

/// Each file's name and text, in the order of the names.
pub const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
