//! Unique names that stay as close to the source's as they can.

use std::sync::Arc;

use rulec_ir::Graph;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct Names {
    taken: FxHashSet<String>,
    /// Names from the source, which a made-up name must not take from a later node.
    expected: FxHashSet<Arc<str>>,
    /// The last number tried after each stem.
    numbers: FxHashMap<String, usize>,
}

impl Names {
    /// False if it was taken already.
    pub fn reserve(&mut self, name: &str) -> bool {
        self.taken.insert(name.into())
    }

    pub fn expect_those_of(&mut self, graph: &Graph) {
        let nodes = graph.with_regions().into_iter().flat_map(|graph| &graph.nodes);
        self.expected.extend(nodes.flat_map(|node| node.origin.results.iter().cloned()));
    }

    /// `name`, or one like it if that is taken.
    pub fn claim(&mut self, name: &str) -> String {
        if !name.is_empty() && self.reserve(name) { name.into() } else { self.invent(name) }
    }

    pub fn invent(&mut self, stem: &str) -> String {
        let number = self.numbers.entry(stem.into()).or_default();
        loop {
            *number += 1;
            let name = format!("{stem}_{number}");
            if !self.expected.contains(&*name) && self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
