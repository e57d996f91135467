//! What every well-typed instance meets, so that a full walk can leave a draft as soon as it cannot become one.

use rulec_dsl::ast::{ExprKind, OpItem};
use rulec_dsl::{Scope, Val, Var};
use rulec_ir::Attr;

use super::call::Call;
use super::family::Family;
use super::want::{Want, outline};
use super::{Bound, Generator};
use crate::general::is_elementwise;

/// Whether the first result is declared as `x.type` or with `[x.shape..]`, where `x` is the first operand.
fn keeps_shape(op: &OpItem) -> bool {
    let (Some(first), Some((result, _))) = (op.operands.first(), op.results.first()) else { return false };
    let is_its = |kind: &ExprKind, field: &str| matches!(kind, ExprKind::Path(path) if path.parts == [first.name.name, field.into()]);
    match result.shape.as_deref() {
        Some([only]) => matches!(&only.kind, ExprKind::Spread(inner) if is_its(&inner.kind, "shape")),
        _ => result.head.as_ref().is_some_and(|head| is_its(&head.kind, "type")),
    }
}

impl Generator<'_> {
    /// Adds to `want` what the next operand of `call` must be.
    pub(super) fn demand(&mut self, call: &Call, position: usize, result: &Want, want: &mut Want) -> Option<()> {
        use Family::*;
        want.demanded = self.declared_sizes(call, position, None);
        // Nothing checks the traits of a user's op.
        if !self.problem.library.is_standard(call.key.file) {
            return Some(());
        }
        let name = call.key.op_name();
        let elementwise = is_elementwise(self.problem.library, name);
        let same_shape = position == 0 && keeps_shape(call.op);
        let only_moves =
            matches!(call.family(), Permuting | Reshaping | Broadcasting | Repeating | Slicing | Splitting);
        want.filled = result.filled && (elementwise || same_shape || position == 0 && only_moves);
        let first = self.operand_shape(call, 0).filter(|_| position > 0);
        match (call.family(), first) {
            (Padding, Some(_)) => {
                self.limit(|| "one value to pad with".into());
                want.within = Some(vec![1]);
            }
            (Counting, _) => {
                self.limit(|| format!("operands of `{name}` that are scalars, and free sizes"));
                (want.demanded, want.is_size) = (Some(vec![]), true);
            }
            _ if elementwise => {
                want.beside.extend((0..position).filter_map(|at| self.operand_shape(call, at)));
                want.beside.extend(result.beside.iter().cloned());
            }
            _ if same_shape => {
                want.demanded = result.demanded.clone().or(want.demanded.take());
                want.beside = result.beside.clone();
            }
            _ if self.walk.is_narrow && call.is_quantisation(position) && want.demanded.is_none() => {
                self.limit(|| "scales and zero points that are scalars or vectors".into());
                want.demanded = Some(vec![None; self.choices.any("rank", 0..=1)?]);
            }
            (Permuting, None) if call.settings.get("perm").is_some() => want.demanded = self.first_hint(call, result),
            (Permuting, None) => want.demanded = result.demanded.as_ref().map(|sizes| vec![None; sizes.len()]),
            (Joining, Some(first)) if let Some(axis) = call.int("axis") => {
                let mut sizes = outline(&first);
                sizes[axis.checked_rem_euclid(first.len() as i64)? as usize] = None;
                want.demanded = Some(sizes);
            }
            (Normalizing, Some(first)) if call.param("axis").is_some() => want.within = Some(first),
            (Normalizing, Some(first)) => want.demanded = Some(vec![Some(first.get(1).copied().unwrap_or(1))]),
            (Multiplying, Some(first)) if !call.is_quantisation(position) => {
                self.demand_of_product(call, position, first, want)?;
            }
            (Convolving, Some(first)) if position == call.second_factor() => {
                let (mut sizes, channels) = (vec![None; first.len()], *first.get(1)?);
                match call.param("output_padding") {
                    Some(_) => sizes[0] = Some(channels),
                    None => sizes[1] = channels.checked_div(call.int("group").unwrap_or(1) as usize),
                }
                want.demanded = Some(sizes);
            }
            _ => {}
        }
        Some(())
    }

    fn demand_of_product(
        &mut self,
        call: &Call,
        position: usize,
        mut first: Vec<usize>,
        want: &mut Want,
    ) -> Option<()> {
        let inner = first.len().checked_sub(1)?.saturating_sub(call.bit("transA"));
        let depth = first.remove(inner);
        if position != call.second_factor() {
            self.limit(|| "a bias that fits its product".into());
            first.push(*self.operand_shape(call, 1)?.get(1 - call.bit("transB"))?);
            want.within = Some(first);
        } else if call.bit("transB") == 1 {
            want.demanded = Some(vec![None, Some(depth)]);
        } else {
            want.depth = Some(depth);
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
