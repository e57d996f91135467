//! One graph, run section by section: a model, a region, or the body of an op that has regions.
//!
//! This, `section`, `wave` and `step` are one recursion, since a step with regions runs a routine for each.

use std::sync::Arc;
use std::time::Instant;

use rulec_compile::section::{Blocked, Entry, Outline, State};
use rulec_ir::{Bindings, DType, Datum, Info, Node, Value, refuse};
use rustc_hash::FxHashMap;

use super::context::Context;
use super::section::Section;
use super::variants::{Miss, Variants};
use super::widen::Widening;
use crate::error::SessionError;

/// The most sections kept for one starting point.
const MAX_VARIANTS: usize = 24;

/// A longer vector of integers is taken for data.
const LONGEST_SHAPE: usize = 8;

pub struct Routine {
    pub outline: Outline,
    widening: Widening,
    /// By the position of their first node.
    sections: Vec<Variants<Section>>,
}

impl Routine {
    pub fn new(outline: Outline) -> Routine {
        let sections = outline.graph.nodes.iter().map(|_| Variants::new(MAX_VARIANTS)).collect();
        Routine { widening: Widening::new(outline.id), sections, outline }
    }

    /// `bindings` gives the symbols of the graphs around this one.
    pub fn run(
        &self,
        inputs: Vec<Datum>,
        bindings: Bindings,
        context: &mut Context,
    ) -> Result<Vec<Datum>, SessionError> {
        let Outline { graph, mentioned, .. } = &self.outline;
        if inputs.len() != graph.inputs.len() {
            refuse!("a graph with {} inputs was given {}", graph.inputs.len(), inputs.len());
        }
        // Each trip of a loop may have sizes of its own.
        context.release_library();
        let mut state = State { values: FxHashMap::default(), bindings };
        for &symbol in mentioned {
            if let Some(&size) = state.bindings.get(&symbol) {
                self.outline.bind(symbol, size, &mut state.bindings);
            }
        }
        for (input, datum) in graph.inputs.iter().zip(inputs) {
            if graph[input.value.node].is_input() {
                self.store(input.value, &graph[input.value].ty.clone().into(), datum, false, &mut state);
            }
        }
        let mut position = 0;
        while position < graph.nodes.len() {
            let section = self.section_at(position, &state, context)?;
            section.run(self, &mut state, context)?;
            position = section.end;
        }
        let output = |value: Value| match graph[value.node].as_constant() {
            Some(tensor) => tensor.clone().into(),
            None => state.values[&value].datum.clone(),
        };
        Ok(graph.output_values().map(output).collect())
    }

    fn section_at(&self, position: usize, state: &State, context: &Context) -> Result<Arc<Section>, SessionError> {
        let (variants, admits) = (&self.sections[position], |section: &Section| section.guard.admits(state));
        if let Some(section) = variants.find(&admits) {
            return Ok(section);
        }
        variants.add(context, &admits, |Miss { last_used, is_megamorphic }| {
            let graph = &self.outline.graph;
            let first = graph.nodes[position..].iter().find(|node| !node.is_leaf());
            let has_changed = last_used.as_ref().is_some_and(|last| last.guard.is_particular());
            let evaluates = is_megamorphic || (has_changed && first.is_some_and(|node| self.reads_sizes(node, state)));
            let (if_blocked, start) = (if evaluates { Blocked::Evaluate } else { Blocked::Specialize }, Instant::now());
            let section = Section::compile(&self.outline, position, state, if_blocked, context)?;
            if let Some(kernels) = section.kernels {
                let first = first.map(|node| node.describe().to_string());
                let cause = last_used.map_or("no run had reached it".into(), |last| last.guard.objection(graph, state));
                let change = if evaluates { "; it changes too often, so it is evaluated from now on" } else { "" };
                let (first, time) = (first.unwrap_or_default(), start.elapsed().as_millis());
                context.machine.log(format!("from {first}, {kernels} kernels in {time} ms: {cause}{change}"));
            }
            let is_particular = section.guard.is_particular();
            Ok((section, is_particular))
        })
    }

    /// Whether `node` reads only scalars and shapes, as `Range` does. Evaluating it then costs no more than its result,
    /// while a new value would have all that follows it compiled again.
    fn reads_sizes(&self, node: &Node, state: &State) -> bool {
        let is_size = |(dtype, shape): (DType, &[usize])| match *shape {
            [] | [1] => true,
            [length] => dtype.is_int() && length <= LONGEST_SHAPE,
            _ => false,
        };
        let layout = |value: Value| match self.outline.graph[value.node].as_constant() {
            Some(tensor) => Some((tensor.dtype(), tensor.shape())),
            None => state.values.get(&value)?.datum.layout(),
        };
        node.attrs.regions().next().is_none() && node.reads().all(|value| layout(value).is_some_and(is_size))
    }

    /// Leaves a value for later sections. `expected` is what its maker knew of it.
    pub fn store(&self, value: Value, expected: &Info, datum: Datum, constant: bool, state: &mut State) {
        for (dim, &size) in self.outline.graph[value].ty.dims().iter().zip(datum.shape()) {
            if let Some(symbol) = self.outline.defined_by(value, dim) {
                self.outline.bind(symbol, size as i64, &mut state.bindings);
            }
        }
        let info = self.widening.describe(value, expected, &datum, &mut state.bindings);
        state.values.insert(value, Entry { datum, info, constant });
    }
}
