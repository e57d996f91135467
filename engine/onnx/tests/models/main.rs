//! Imports and exports small models.

mod build;
mod functions;
mod interface;
mod regions;
mod unknown;
mod versions;
