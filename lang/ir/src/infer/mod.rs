//! The types of the primitives' results, and what is known of their elements.

mod contents;
mod control;
mod shape_values;
mod typing;

use crate::{Core, Dim, Fact, Graph, Info, Node, OpError, Symbol, Type, Value, refuse};
pub(crate) use control::{check_branches, check_captures, loop_rows};

/// What typing an op asks of the graph that it goes into.
#[derive(Clone, Debug, Default)]
pub struct Demands {
    /// What a run must satisfy, and typing could not prove.
    pub facts: Vec<Fact>,
    /// The number of the next [`Symbol::Fresh`].
    pub fresh_symbols: u32,
}

impl Demands {
    /// Records `fact` unless it always holds. False if it never does.
    fn admit(&mut self, fact: Fact) -> bool {
        let truth = fact.truth();
        if truth.is_none() && !self.facts.contains(&fact) {
            self.facts.push(fact);
        }
        truth != Some(false)
    }

    /// The simpler of two sizes that must be equal.
    fn equal(&mut self, a: &Dim, b: &Dim, what: &str) -> Result<Dim, OpError> {
        if !self.admit(Fact::Equal(a.clone(), b.clone())) {
            refuse!("{what} must be equal, but are {a} and {b}");
        }
        Ok(if b.as_int().is_some() { b } else { a }.clone())
    }

    fn not_negative<'a>(&mut self, dims: impl IntoIterator<Item = &'a Dim>, what: &str) -> Result<(), OpError> {
        match dims.into_iter().find(|&dim| !self.admit(Fact::AtMost(Dim::ZERO, dim.clone()))) {
            Some(dim) => refuse!("{what} cannot be negative, but is {dim}"),
            None => Ok(()),
        }
    }

    fn fresh_dim(&mut self) -> Dim {
        self.fresh_symbols += 1;
        Symbol::Fresh(self.fresh_symbols - 1).into()
    }
}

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

    /// A dimension in the attributes that has a symbol, if there is one. Regions are not searched.
    pub(crate) fn symbolic_attribute(&self) -> Option<&Dim> {
        let lists: [&[Dim]; 2] = match self {
            Core::Dims { values, .. } => [values, &[]],
            Core::Index { size } => [std::slice::from_ref(size), &[]],
            Core::Iota { shape, .. }
            | Core::Broadcast { shape }
            | Core::Reshape { shape }
            | Core::Random { shape, .. } => [shape, &[]],
            Core::Slice { starts, sizes, .. } => [starts, sizes],
            Core::Pad { low, high, .. } => [low, high],
            Core::Pool { window, .. } | Core::Conv { window, .. } => [&window.low, &window.high],
            _ => return None,
        };
        lists.into_iter().flatten().find(|dim| dim.as_int().is_none())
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
