//! What a rule may ask of a call, and of a size.

use itertools::Itertools;
use rulec_ir::{Bindings, Dim};

use super::{Interpreter, Val};
use crate::failure::Stop;
use crate::instance::Call;
use crate::structure::{self, Degree};

/// The size taken for a symbol that is given no other.
pub const TYPICAL_SIZE: i64 = 128;

/// The symbol that `lanes()` leaves in a cost, for the device to give. No model's symbol has a control character.
pub const LANES: &str = "\u{1}lanes";

/// `dim` with each symbol at its typical size.
pub fn typical(dim: &Dim, sizes: Option<&Bindings>) -> i64 {
    let size = |symbol| Some(sizes.and_then(|sizes| sizes.get(&symbol)).copied().unwrap_or(TYPICAL_SIZE));
    dim.eval_with(&size).unwrap_or(0)
}

impl Interpreter<'_> {
    /// The call whose first result is `tensor`.
    fn call_of(&self, tensor: &Val) -> Result<Call, Stop> {
        if let Val::Tensor { level, value } = tensor {
            let graph = &self.levels[*level].builder.graph;
            if !graph[value.node].is_leaf() && value.index == 0 {
                return Ok(Call::of(&graph[value.node], |operand| graph[operand].clone()));
            }
        }
        tensor.expected("the first result of a call that is written out, such as `F(xs.., ..rest)`")
    }

    pub(super) fn sources(&self, tensor: &Val, axes: &Val) -> Result<Val, Stop> {
        let axes = axes.sizes()?;
        let found =
            structure::sources(self.library, &self.call_of(tensor)?, &axes).filter(|_| axes.iter().all_unique());
        let of_operand =
            |axes: Vec<Option<usize>>| Val::list(axes.into_iter().map(|own| own.map_or(Val::None, Val::from)));
        Ok(found.map_or(Val::None, |operands| Val::list(operands.into_iter().map(of_operand))))
    }

    pub(super) fn degree(&self, tensor: &Val, operands: &Val) -> Result<Degree, Stop> {
        Ok(structure::degree(self.library, &self.call_of(tensor)?, &operands.sizes()?))
    }
}
