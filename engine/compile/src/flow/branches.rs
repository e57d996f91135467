//! Branches. Both arms leave their results in the same registers, and a size in which they differ becomes a symbol.

use rulec_codegen::Step;
use rulec_ir::{Dim, Region, TensorType};

use super::blocks::Held;
use super::planner::{Arm, Planned, Planner};
use crate::error::CompileError;

impl Planner<'_> {
    /// `reads` has the condition, and then the captures.
    pub fn branch(&mut self, [then, otherwise]: [&Region; 2], reads: &[Held]) -> Planned<Vec<Held>> {
        // Captures follow the order of the attributes' names.
        let (else_captures, then_captures) = reads[1..].split_at(otherwise.captures);
        let regions = [(then, then_captures), (otherwise, else_captures)];
        if let Some(truth) = self.blocks.info(reads[0]).dims() {
            let (region, captures) = regions[usize::from(truth == [Dim::ZERO])];
            return self.inline(&region.graph, captures);
        }
        let (condition, facts) = (self.blocks.register_of(reads[0]), self.end_block());
        let (mut arms, mut steps) = (vec![], vec![]);
        for (region, captures) in regions {
            match self.within(&facts, |this| this.inline(&region.graph, captures)) {
                Ok(arm) => {
                    arms.push(arm);
                    steps.push(None);
                }
                // An arm may be ill typed at these sizes just because it is never taken at them.
                Err(CompileError::Op(error)) if steps.iter().all(Option::is_none) => {
                    steps.push(Some(vec![Step::GiveUp(format!("{}: {error}", self.name()))]));
                }
                Err(error) => return Err(error),
            }
        }
        let types = self.join(&mut arms)?;
        let registers = Vec::from_iter(types.iter().map(|_| self.blocks.new_register()));
        for arm in &mut arms {
            self.hand_on(arm, arm.results.clone().into_iter().zip(registers.iter().copied()));
        }
        let mut lowered = arms.into_iter().map(|arm| arm.steps);
        let [then, otherwise] = [0, 1].map(|at| steps[at].take().or_else(|| lowered.next()).unwrap_or_default());
        self.scope.steps.push(Step::Branch { condition, then, otherwise });

        self.scope.block = self.blocks.open(facts);
        let results = registers.into_iter().zip(types);
        Ok(results.map(|(register, ty)| self.blocks.receive(self.scope.block, register, ty.into())).collect())
    }

    /// The types of the results of one or two arms. Each arm ends by giving any new symbols their values.
    fn join(&mut self, arms: &mut [Arm]) -> Planned<Vec<TensorType>> {
        let (mut joined, mut bindings) = (vec![], vec![vec![]; arms.len()]);
        for result in 0..arms[0].results.len() {
            let types = arms.iter().map(|arm| self.tensor_type(arm.results[result], &arm.facts));
            let types = types.collect::<Planned<Vec<_>>>()?;
            if types.iter().any(|ty| (ty.dtype, ty.rank()) != (types[0].dtype, types[0].rank())) {
                return Err(CompileError::Unplanned(self.name(), "its arms give results of different ranks"));
            }
            let mut shape = vec![];
            for axis in 0..types[0].rank() {
                let sizes = Vec::from_iter(types.iter().map(|ty| &ty.shape[axis]));
                // An arm's facts may have changed its spelling of a size that the other arm has too.
                let suits_all =
                    |size: &Dim| arms.iter().zip(&sizes).all(|(arm, own)| arm.facts.simplify(size) == **own);
                let size = sizes.iter().find(|size| suits_all(size)).map(|&size| size.clone());
                shape.push(size.unwrap_or_else(|| {
                    let symbol = self.new_symbol();
                    bindings.iter_mut().zip(&sizes).for_each(|(own, &size)| own.push((symbol, size.clone())));
                    symbol.into()
                }));
            }
            joined.push(TensorType::new(types[0].dtype, shape));
        }
        for (arm, sizes) in arms.iter_mut().zip(bindings).filter(|(_, sizes)| !sizes.is_empty()) {
            arm.steps.push(Step::Bind(sizes));
        }
        Ok(joined)
    }
}
