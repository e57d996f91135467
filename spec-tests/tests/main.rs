//! Tests that files drive: adding a file to `rewrites/`, `clusters/`, `diagnostics/` or `language/` adds a test.

mod accuracy;
mod clusters;
mod items;
mod random_devices;
mod random_graph;
mod random_pairs;
mod random_runs;
mod snapshots;
