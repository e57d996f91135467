//! Branches and loops.

use itertools::Itertools;
use rulec_ir::{DType, Dim, Node, Region, TensorType, refuse};

use super::text::{Writer, Written, generic};
use crate::{Error, Result};

impl Writer<'_> {
    fn nested(
        &mut self,
        op: &str,
        operands: &[Written],
        regions: &[String],
        effect: bool,
        types: Vec<TensorType>,
    ) -> Vec<Written> {
        let text = generic(op, operands, "", regions, &types);
        if effect { self.effect(text, types) } else { self.pure(text, types) }
    }

    pub(super) fn branch(
        &mut self,
        then_branch: &Region,
        else_branch: &Region,
        reads: &[Written],
        results: Vec<TensorType>,
    ) -> Result<Vec<Written>> {
        let condition = self.reshape(&reads[0], &[])?;
        // Captures are in the order of the regions' names.
        let (in_else, in_then) = reads[1..].split_at(else_branch.captures);
        let sides = [(then_branch, in_then), (else_branch, in_else)];
        let write =
            |(region, captures): (&Region, &[Written])| self.region(&[], |this, _| this.graph(&region.graph, captures));
        let regions: Vec<String> = sides.into_iter().map(write).try_collect()?;
        let effect = sides.iter().any(|(region, _)| region.graph.nodes.iter().any(|node| node.effect));
        Ok(self.nested("stablehlo.if", &[condition], &regions, effect, results))
    }

    /// The loop carries its counter, its condition, its state, and a buffer for each stack of rows.
    pub(super) fn repeat(
        &mut self,
        body: &Region,
        node: &Node,
        reads: &[Written],
        results: Vec<TensorType>,
    ) -> Result<Vec<Written>> {
        let mut reads = reads.iter();
        let mut control = |position: usize| node.operands.get(position).copied().flatten().and_then(|_| reads.next());
        let [trips, go] = [control(0), control(1)].map(|given| given.map(|given| self.reshape(given, &[])).transpose());
        let (trips, go) = (trips?, go?);
        let (state, captures) = reads.as_slice().split_at(body.parameters() - 2);
        if results.iter().flat_map(|ty| &*ty.shape).any(Dim::has_fresh_symbol) {
            refuse!(Error::Unsupported, "the size of a result of the loop depends on data");
        }
        let (zero, one, yes) = (self.size(&Dim::ZERO)?, self.size(&Dim::ONE)?, self.scalar(1.0, DType::Bool)?);
        let mut starts = [&[zero.clone(), go.clone().unwrap_or(yes)], state].concat();
        for ty in &results[state.len()..] {
            let blank = self.scalar(0.0, ty.dtype)?;
            starts.push(self.broadcast(&blank, &ty.shape)?);
        }
        let types = starts.iter().map(|start| start.ty.clone()).collect_vec();
        let cond = self.region(&types, |this, now| {
            let within = trips.as_ref().map(|trips| this.compare("LT", &now[0], trips));
            let tests = within.into_iter().chain(go.as_ref().map(|_| now[1].clone()));
            Ok(tests.reduce(|a, b| this.like("and", &[&a, &b])).into_iter().collect())
        })?;
        let step = self.region(&types, |this, now| {
            let (parameters, buffers) = now.split_at(body.parameters());
            let mut arguments = [parameters, captures].concat();
            for (argument, input) in arguments.iter_mut().zip(&body.graph.inputs).take(2) {
                *argument = this.reshape(argument, &vec![Dim::ONE; input.declared.dims().len()])?;
            }
            let outputs = this.graph(&body.graph, &arguments)?;
            let go_on = if go.is_some() { this.reshape(&outputs[0], &[])? } else { now[1].clone() };
            let mut next = [&[this.like("add", &[&now[0], &one]), go_on], &outputs[1..=state.len()]].concat();
            for (buffer, row) in buffers.iter().zip(&outputs[1 + state.len()..]) {
                let row = this.reshape(row, &[&[Dim::ONE], &buffer.ty.shape[1..]].concat())?;
                let operands = [vec![buffer, &row, &now[0]], vec![&zero; buffer.ty.rank() - 1]].concat();
                next.push(this.op("dynamic_update_slice", &operands, "", buffer.ty.clone()));
            }
            Ok(next)
        })?;
        Ok(self.nested("stablehlo.while", &starts, &[cond, step], node.effect, types).split_off(2))
    }
}
