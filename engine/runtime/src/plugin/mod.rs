//! Devices that a shared library provides, through `include/rulec_plugin.h`.
//!
//! A plug-in is native code that the user chose to load. Every `unsafe` block here relies on it to keep to the header.

mod abi;
mod held;
mod kernel;
mod loading;
mod program;
mod unit;

pub use loading::Plugin;
pub use unit::Unit;
