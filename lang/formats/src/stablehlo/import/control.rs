//! Regions, branches and loops.

use itertools::Itertools;
use rulec_ir::{Attr, Info, Type};

use super::scope::{Draft, Importer, Item, Nested};
use crate::Result;
use crate::stablehlo::fault::{Fault, fault};
use crate::stablehlo::syntax::{Block, Operation};

/// What a loop's regions take for granted about the sizes of its state.
#[derive(Clone, Copy, PartialEq)]
enum Trust {
    /// They stay as they start.
    Starts,
    Declared,
}

impl<'m> Importer<'m> {
    pub(super) fn block_as_region(&mut self, block: &'m Block) -> Result<Nested, Fault> {
        self.nested(|this| {
            let parameters = block.arguments.iter().map(|argument| this.parameter(&argument.ty)).collect();
            this.block(block, parameters, block.at)
        })
    }

    pub(super) fn function_as_region(&mut self, name: &str, at: usize) -> Result<Nested, Fault> {
        let arguments = &self.function(name, at)?.1.body.arguments;
        self.nested(|this| {
            let parameters = arguments.iter().map(|argument| this.parameter(&argument.ty)).collect();
            this.call(name, parameters, at)
        })
    }

    pub(super) fn branch(&mut self, operation: &'m Operation, operands: &[Item]) -> Result<Vec<Item>, Fault> {
        let count = operation.regions.len();
        match operands {
            [choice] if count == 2 || (count > 0 && operation.name == "stablehlo.case") => {
                self.choose(operation, choice, 0, count)
            }
            _ => {
                fault!(operation.at, "`{}` cannot have {} operands and {count} regions", operation.name, operands.len())
            }
        }
    }

    /// Chooses among the regions from `first` up to `end`, by halves.
    fn choose(
        &mut self,
        operation: &'m Operation,
        choice: &Item,
        first: usize,
        end: usize,
    ) -> Result<Vec<Item>, Fault> {
        if let [block] = &operation.regions[first..end] {
            let results = self.block(block, vec![], operation.at)?;
            return self.conform(results, &operation.result_types, "the results of a branch", block.at);
        }
        let (middle, mut draft) = (first.midpoint(end), Draft::new(&operation.name, self.values([choice])));
        if operation.name == "stablehlo.case" {
            draft.attrs.set("split", Attr::int(middle as i64));
        }
        for (name, first, end) in [("first", first, middle), ("second", middle, end)] {
            draft.regions.push((name.into(), self.nested(|this| this.choose(operation, choice, first, end))?));
        }
        let values = self.add(draft, Some(operation), operation.at)?;
        Ok(self.items(&operation.result_types, &values))
    }

    /// A value that the body passes on unchanged is no state: the regions read it from outside.
    pub(super) fn repeat(&mut self, operation: &'m Operation, starts: Vec<Item>) -> Result<Vec<Item>, Fault> {
        let [cond, body] = &operation.regions[..] else { fault!(operation.at, "a loop has two regions") };
        let mut starts = self.conform(starts, &operation.result_types, "the values of a loop", operation.at)?;
        let returned = body.operations.last().map_or(&[][..], |last| &last.operands);
        let changes = |at: usize| returned.get(at).zip(body.arguments.get(at)).is_none_or(|(a, b)| a.name != b.name);
        let mut varying = (0..starts.len()).filter(|&at| changes(at)).collect_vec();
        if varying.iter().all(|&at| starts[at].parts.is_empty()) {
            varying = (0..starts.len()).collect();
        }
        let build = |this: &mut Self, block: &'m Block, trust: Trust, is_body: bool| {
            this.nested(|this| {
                let mut arguments = starts.clone();
                varying.iter().for_each(|&at| arguments[at] = this.state(&starts[at], trust));
                let results = this.block(block, arguments, operation.at)?;
                if !is_body {
                    return Ok(results);
                }
                let results =
                    this.conform(results, &operation.result_types, "the results of a loop's body", block.at)?;
                Ok(varying.iter().map(|&at| results[at].clone()).collect())
            })
        };
        let (mut trust, mut step) = (Trust::Starts, build(self, body, Trust::Starts, true)?);
        if !keeps_types(&step) {
            (trust, step) = (Trust::Declared, build(self, body, Trust::Declared, true)?);
        }
        let test = build(self, cond, trust, false)?;
        let state = self.values(varying.iter().map(|&at| &starts[at]));
        let regions = vec![("cond".into(), test), ("body".into(), step)];
        let values =
            self.add(Draft { regions, ..Draft::new(&operation.name, state) }, Some(operation), operation.at)?;
        let types = varying.iter().map(|&at| starts[at].ty.clone()).collect_vec();
        varying.iter().zip(self.items(&types, &values)).for_each(|(&at, item)| starts[at] = item);
        Ok(starts)
    }

    fn state(&mut self, start: &Item, trust: Trust) -> Item {
        let types = start.parts.iter().map(|&held| self.info(held).ty).collect_vec();
        if trust == Trust::Declared || !types.iter().all(|ty| ty.as_tensor().is_some()) {
            return self.parameter(&start.ty);
        }
        let parts = types.into_iter().map(|ty| self.graph_mut().add_input("", Info::from(ty))).collect_vec();
        self.item(&start.ty, &parts)
    }
}

fn keeps_types(Nested { graph, captures, .. }: &Nested) -> bool {
    let parameters = &graph.inputs[..graph.inputs.len() - captures.len()];
    let simple = |ty: &Type| ty.map_dims(&|dim| graph.facts.simplify(dim));
    let mut pairs = parameters.iter().zip(graph.output_values());
    pairs.all(|(input, output)| simple(&input.declared) == simple(&graph[output].ty))
}
