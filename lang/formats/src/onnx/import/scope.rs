//! The names within one graph, or one call of a function.

use std::sync::Arc;

use rulec_ir::{Origin, Value, refuse};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::onnx::{self, Opset, ValueInfo, ValueType};

pub struct Scope<'a> {
    /// `None` is an operand that the call of a function left out.
    values: FxHashMap<&'a str, Option<Value>>,
    hints: FxHashMap<&'a str, &'a ValueType>,
    pub opsets: &'a [Opset],
    /// Sets the names within one call apart from those within another.
    pub prefix: String,
    /// The caller's names for a function's results.
    pub renamed: FxHashMap<&'a str, Arc<str>>,
}

impl<'a> Scope<'a> {
    pub fn new(hints: impl IntoIterator<Item = &'a ValueInfo>, opsets: &'a [Opset]) -> Scope<'a> {
        let hints = hints.into_iter().filter(|hint| hint.ty != ValueType::Missing);
        Scope {
            values: FxHashMap::default(),
            hints: hints.map(|hint| (&*hint.name, &hint.ty)).collect(),
            opsets,
            prefix: String::new(),
            renamed: FxHashMap::default(),
        }
    }

    pub fn of_graph(graph: &'a onnx::Graph, opsets: &'a [Opset]) -> Scope<'a> {
        Scope::new(graph.value_info.iter().chain(&graph.outputs), opsets)
    }

    pub fn define(&mut self, name: &'a str, value: Option<Value>) -> Result<()> {
        match self.values.insert(name, value) {
            Some(_) => refuse!("`{name}` is defined twice"),
            None => Ok(()),
        }
    }

    /// `None` for an operand that is left out.
    pub fn get(&self, name: &str) -> Result<Option<Value>> {
        match self.values.get(name) {
            _ if name.is_empty() => Ok(None),
            Some(value) => Ok(*value),
            None => refuse!("`{name}` is not defined"),
        }
    }

    /// The type that the file claims for a value.
    pub fn hint(&self, name: &str) -> Option<&'a ValueType> {
        self.hints.get(name).copied()
    }

    /// What a value is called in the whole model.
    pub fn full_name(&self, name: &str) -> Arc<str> {
        self.renamed.get(name).cloned().unwrap_or_else(|| self.prefixed(name))
    }

    fn prefixed(&self, name: &str) -> Arc<str> {
        if name.is_empty() || self.prefix.is_empty() { name.into() } else { format!("{}{name}", self.prefix).into() }
    }

    pub fn origin(&self, node: &onnx::Node) -> Origin {
        let count = node.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        Origin {
            name: (!node.name.is_empty()).then(|| self.prefixed(&node.name)),
            results: node.outputs[..count].iter().map(|name| self.full_name(name)).collect(),
            op: None,
            rule: None,
            notes: node.metadata.clone(),
        }
    }
}
