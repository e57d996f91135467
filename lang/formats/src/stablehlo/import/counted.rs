//! Loops that count, as `lax.scan` and `lax.fori_loop` do.
//!
//! Their number of trips is known when they start. A buffer in which each trip writes its own row need not be carried
//! and copied: the rows are stacked instead.

use itertools::Itertools;
use rulec_ir::{Dim, Fact, Graph, Node, Tensor, Value};

use super::scope::{Draft, Importer, Nested};
use crate::Result;
use crate::stablehlo::fault::Fault;
use crate::stablehlo::syntax::Operation;

impl Importer<'_> {
    /// The last state of a loop, or `None` if it does not count up by one to a limit from outside.
    pub(super) fn count(
        &mut self,
        operation: &Operation,
        state: &[Value],
        test: &Nested,
        step: &Nested,
    ) -> Result<Option<Vec<Value>>, Fault> {
        let Some((counter, limit)) = self.counter(state, test, step) else { return Ok(None) };
        let trips = self.graph()[limit].dims().and_then(|dims| dims.into_iter().next()).filter(|trips| {
            is(self.graph(), state[counter], 0) && self.graph().facts.imply(&Fact::AtMost(Dim::ONE, trips.clone()))
        });
        let others = (0..state.len()).filter(|&at| at != counter);
        let row = |at: usize| own_row(step, at, counter, trips.as_ref()?);
        let (stacked, carried): (Vec<usize>, Vec<usize>) = others.partition(|&at| row(at).is_some());

        let mut graph = step.graph.clone();
        graph.outputs = carried.iter().map(|&at| step.graph.outputs[at].clone()).collect();
        stacked.iter().filter_map(|&at| row(at)).for_each(|row| graph.add_output("", row));
        // Nothing reads the buffers now, so pruning drops what stands in for them.
        for &at in &stacked {
            graph.nodes[step.graph.inputs[at].value.node.index()] = Node::constant(Tensor::scalar(0i64));
        }
        let inputs = [counter].into_iter().chain(carried.iter().copied()).chain(state.len()..step.graph.inputs.len());
        graph.inputs = inputs.map(|at| step.graph.inputs[at].clone()).collect();

        let operands = [state[counter], limit].into_iter().chain(carried.iter().map(|&at| state[at])).collect();
        let body = Nested { graph, captures: step.captures.clone(), updates: Default::default() };
        let draft = Draft { regions: vec![("body".into(), body)], ..Draft::new("stablehlo.counted_while", operands) };
        let values = self.add(draft, Some(operation), operation.at)?;
        let places = [counter].into_iter().chain(carried).chain(stacked);
        Ok(Some(places.zip(values).sorted().map(|(_, value)| value).collect()))
    }

    /// Which state counts, and its limit.
    fn counter(&mut self, state: &[Value], test: &Nested, step: &Nested) -> Option<(usize, Value)> {
        let position = |graph: &Graph, value: Value| graph.inputs.iter().position(|input| input.value == value);
        let [tested, limit] = operands(&test.graph, test.graph.outputs[0].value, "onnx.Less")?;
        let counter = position(&test.graph, tested).filter(|&at| at < state.len())?;
        let [counted, increment] = operands(&step.graph, step.graph.outputs[counter].value, "onnx.Add")?;
        let is_scalar = test.graph[tested].ty.as_tensor().is_some_and(|ty| ty.rank() == 0 && ty.dtype.is_signed_int());
        let is_plain = test.graph.outputs.len() == 1 && !test.graph.nodes.iter().any(|node| node.effect);
        let counts = position(&step.graph, counted) == Some(counter) && is(&step.graph, increment, 1);
        if !(is_scalar && is_plain && counts && state.len() > 1) {
            return None;
        }
        let limit = match test.graph[limit].tensor() {
            Some(tensor) => self.graph_mut().add_constant(tensor.clone()),
            None => self.value(test.captures[position(&test.graph, limit)?.checked_sub(state.len())?]),
        };
        Some((counter, limit))
    }
}

fn is(graph: &Graph, value: Value, number: i64) -> bool {
    graph[value].dims().is_some_and(|dims| dims == [number.into()])
}

fn operands(graph: &Graph, value: Value, op: &str) -> Option<[Value; 2]> {
    Some(&graph[value.node]).filter(|node| node.op == op)?.reads().collect_array()
}

/// The row that each trip writes at the counter into a state of `trips` rows, if nothing else reads that state.
fn own_row(Nested { graph, updates, .. }: &Nested, at: usize, counter: usize, trips: &Dim) -> Option<Value> {
    let [buffer, row, start, ..] = updates.get(&graph.outputs[at].value)?[..] else { return None };
    let ([count, rest @ ..], [one, width @ ..]) = (graph[buffer].ty.dims(), graph[row].ty.dims()) else { return None };
    let is_own = (buffer, start) == (graph.inputs[at].value, graph.inputs[counter].value);
    if !is_own || (count, one, rest) != (trips, &Dim::ONE, width) {
        return None;
    }
    let mut without = graph.clone();
    without.outputs[at].value = row;
    without.prune();
    (without.use_counts()[without.inputs[at].value.node.index()] == 0).then_some(row)
}
