//! What every well-typed instance meets, so that a full walk can leave a draft as soon as it cannot become one.

use rulec_dsl::{Scope, Val, Var};
use rulec_ir::Attr;

use super::call::Call;
use super::want::{Want, declared_rank, outline};
use super::{Bound, Generator};
use crate::general::is_elementwise;

/// Ops whose first result has the shape of their first operand.
const SAME_SHAPE: [&str; 8] = [
    "Identity",
    "CastLike",
    "Dropout",
    "Softmax",
    "LogSoftmax",
    "BatchNormalization",
    "LayerNormalization",
    "RMSNormalization",
];
/// Other ops that make nothing of an empty first operand.
const EMPTY_FROM_EMPTY: [&str; 9] =
    ["Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Tile", "Slice", "Split"];

impl Generator<'_> {
    /// Adds to `want` what the next operand of `call` must be.
    pub(super) fn demand(&mut self, call: &Call, position: usize, result: &Want, want: &mut Want) -> Option<()> {
        let (library, name, op) = (self.problem.library, call.short_name(), call.key.op_name());
        want.demanded = declared_rank(call.op.operand_at(position)?).map(|rank| vec![None; rank]);
        if !library.is_standard(call.key.file) {
            return Some(());
        }
        let elementwise = is_elementwise(library, op);
        let same_shape = position == 0 && SAME_SHAPE.contains(&name);
        let empties = position == 0 && EMPTY_FROM_EMPTY.contains(&name);
        want.filled = result.filled && (elementwise || same_shape || empties);
        let first = self.operand_shape(call, 0);
        match (name, position) {
            ("Pad", 2) => {
                self.limit(|| "one value to pad with".into());
                want.within = Some(vec![1]);
            }
            ("Range", _) => {
                self.limit(|| "operands of `Range` that are scalars, and free sizes".into());
                (want.demanded, want.is_size) = (Some(vec![]), true);
            }
            _ if elementwise => {
                want.beside.extend((0..position).filter_map(|at| self.operand_shape(call, at)));
                want.beside.extend(result.beside.iter().cloned());
            }
            ("Transpose", 0) if call.settings.get("perm").is_some() => want.demanded = self.first_hint(call, result),
            ("Transpose", 0) => want.demanded = result.demanded.as_ref().map(|sizes| vec![None; sizes.len()]),
            _ if same_shape => (want.demanded, want.beside) = (result.demanded.clone(), result.beside.clone()),
            ("Concat", 1..) if let (Some(first), Some(axis)) = (&first, call.int("axis")) => {
                let mut sizes = outline(first);
                sizes[axis.checked_rem_euclid(first.len() as i64)? as usize] = None;
                want.demanded = Some(sizes);
            }
            ("LayerNormalization" | "RMSNormalization", 1..) => want.within = first,
            ("BatchNormalization", 1..) => want.demanded = Some(vec![Some(first?.get(1).copied().unwrap_or(1))]),
            ("Gemm", 1) if let Some(first) = &first => {
                let transposed = |name| call.int(name).unwrap_or(0) != 0;
                let mut sizes = vec![None; 2];
                let inner = first.len().saturating_sub(1 + usize::from(transposed("transA")));
                sizes[usize::from(transposed("transB"))] = Some(*first.get(inner)?);
                want.demanded = Some(sizes);
            }
            ("Gemm", 2) if let (Some(mut product), Some(b)) = (first, self.operand_shape(call, 1)) => {
                self.limit(|| "a bias of `Gemm` that fits its product".into());
                let transposed = |name| usize::from(call.int(name).unwrap_or(0) != 0);
                product.remove(product.len().saturating_sub(1 + transposed("transA")));
                product.push(b[1 - transposed("transB")]);
                want.within = Some(product);
            }
            _ => {}
        }
        Some(())
    }

    /// The value of all elements of `var`, if a condition settles it. An exact rule must hold for zeros of mixed sign.
    pub(super) fn fill(&self, var: Var) -> Option<Attr> {
        let (_, value) = self.problem.fills.iter().find(|(own, _)| *own == var)?;
        let is_bound = |name| {
            let var = Var { name, ..var };
            !self.problem.rule.variables.contains(&var)
                || matches!(self.names.get(&var), Some(Bound::Tensor(_) | Bound::Attr(_)))
        };
        value.names().into_iter().all(is_bound).then_some(())?;
        let value = self.evaluate(Scope::of(self.problem.rule.key), value)?.attr().ok()?;
        let number = value.as_number()?;
        (number != 0.0 || !self.problem.is_exact()).then_some(value)
    }

    /// Whether a condition is false already, whatever the rest of the draft will be.
    pub(super) fn is_ruled_out(&mut self) -> bool {
        for (at, (condition, needs)) in self.problem.conditions.iter().enumerate() {
            let is_bound = |var| matches!(self.names.get(var), Some(Bound::Tensor(_) | Bound::Attr(_)));
            if !self.met.contains(&at) && needs.iter().all(is_bound) {
                self.met.push(at);
                if matches!(self.evaluate(Scope::of(self.problem.rule.key), condition), Some(Val::Bool(false))) {
                    return true;
                }
            }
        }
        false
    }
}
