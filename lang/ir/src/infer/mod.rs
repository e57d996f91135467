//! The types of the primitives' results, and what is known of their elements.

mod contents;
mod control;
mod demands;
mod shape_values;
mod typing;

use crate::{Core, Graph, Info, Node, OpError, Type, Value, refuse};
pub(crate) use control::{check_branches, check_captures, loop_rows};
pub use demands::Demands;

impl Core {
    /// Checks the operands, and describes each result. `captures` is as in [`Node::captures`].
    pub fn infer(
        &self,
        operands: &[Option<Info>],
        captures: &[Info],
        demands: &mut Demands,
    ) -> Result<Vec<Info>, OpError> {
        match self {
            Core::If { then_branch, else_branch } => {
                return control::branch(then_branch, else_branch, operands, captures, demands);
            }
            Core::Loop { body } => return control::repeat(body, operands, captures, demands),
            _ => check_captures(&[], captures.len())?,
        }
        let (mut infos, mut types) = (vec![], vec![]);
        for (position, operand) in operands.iter().enumerate() {
            let Some(info) = operand else { refuse!("operand {position} is missing") };
            let Type::Tensor(ty) = &info.ty else {
                refuse!("operand {position} must be a tensor of known rank, not {}", info.ty)
            };
            infos.push(info);
            types.push(ty);
        }
        let ty = self.result_type(&types, demands)?;
        Ok(vec![contents::describe(self, &infos, ty, demands)])
    }
}

impl Graph {
    /// Types a primitive, records what it demands, and appends it. Gives its first result.
    ///
    /// On an error the graph is unchanged.
    pub fn add_core(&mut self, op: Core, operands: &[Value]) -> Result<Value, OpError> {
        let simplified = |graph: &Graph, info: &Info| info.map_dims(&|dim| graph.facts.simplify(dim));
        let infos: Vec<_> = operands.iter().map(|&value| Some(simplified(self, &self[value]))).collect();
        let mut demands = Demands { facts: vec![], fresh_symbols: self.fresh_symbols };
        let results = op.infer(&infos, &[], &mut demands)?;
        let (name, attrs) = op.encode();
        if results.is_empty() {
            refuse!("`{name}` has no result");
        }
        if !demands.facts.is_empty() {
            let mut facts = self.facts.clone();
            demands.facts.iter().try_for_each(|fact| facts.assume(fact))?;
            self.facts = facts;
        }
        self.fresh_symbols = demands.fresh_symbols;
        let effect = matches!(op, Core::Random { .. })
            || attrs.regions().any(|(_, region)| region.graph.nodes.iter().any(|node| node.effect));
        let results = results.iter().map(|info| simplified(self, info)).collect();
        let node = Node::new(name, attrs, operands.iter().copied().map(Some).collect(), results);
        Ok(self.push(Node { effect, ..node }).result(0))
    }
}
