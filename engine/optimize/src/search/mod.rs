//! The search for a cheaper graph: saturation of segments, their costs, and extraction.

mod classes;
pub mod cost;
mod extract;
mod grow;
pub mod saturate;
mod segment;
pub mod sizes;
mod work;
