//! The ops of a graph that no device can run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rulec_dsl::Library;
use rulec_dsl::ast::{Definition, OpItem};
use rulec_ir::{Graph, Name, Node};

/// An op that is not declared, or has no body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    pub op: Name,
    pub nodes: usize,
    /// The name of one of those nodes, or of its result.
    pub example: Option<String>,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.example, self.nodes) {
            (Some(name), 1) => write!(f, "{} (node `{name}`)", self.op),
            (Some(name), nodes) => write!(f, "{} (node `{name}` and {} more)", self.op, nodes - 1),
            (None, 1) => write!(f, "{} (1 node)", self.op),
            (None, nodes) => write!(f, "{} ({nodes} nodes)", self.op),
        }
    }
}

/// Those of `graph` and its regions, in the order of their names. `has_kernel` picks the nodes that need no body.
pub fn unsupported(library: &Library, graph: &Graph, has_kernel: &dyn Fn(&Node) -> bool) -> Vec<Unsupported> {
    let mut found = BTreeMap::new();
    for node in graph.with_regions().into_iter().flat_map(Graph::ops) {
        let defined = |(_, op): (_, &Arc<OpItem>)| {
            node.op.starts_with("core.") || op.handles_variable() || !matches!(op.definition, Definition::Opaque)
        };
        if !library.op(node.op).is_some_and(defined) && !has_kernel(node) {
            let entry = found.entry(node.op).or_insert(Unsupported { op: node.op, nodes: 0, example: None });
            entry.nodes += 1;
            entry.example = entry.example.take().or(node.source_name().map(|name| name.to_string()));
        }
    }
    found.into_values().collect()
}
