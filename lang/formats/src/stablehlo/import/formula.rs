//! A small region as nested lists, so that an op's body can tell a sum or a sort key when it sees one.
//!
//! A parameter is its position, a constant is its value as a string, and an op is a list of its name and its operands.
//! A comparison is named by its direction, and ends in `"TOTALORDER"` if it has that type.

use rulec_ir::{Attr, Tensor};
use rustc_hash::FxHashMap;

use super::scope::Importer;
use crate::stablehlo::syntax::{Attribute, Block, Use};

/// Shared values are written out at each use, which could take exponential room.
const MAX_TERMS: usize = 2000;

impl Importer<'_> {
    /// A term for each result, unless the region holds more than plain elementwise ops.
    pub(super) fn formula(&self, block: &Block) -> Option<Attr> {
        let parameters = block.arguments.iter().enumerate();
        let mut terms: FxHashMap<&str, (Attr, usize)> =
            parameters.map(|(position, argument)| (argument.name, (Attr::int(position as i64), 1))).collect();
        if block.arguments.iter().any(|argument| argument.ty.is_complex()) {
            return None;
        }
        for operation in &block.operations {
            let outer = |used: &Use| Some((number(&self.info(*self.lookup(used).ok()?.parts.first()?).splat()?)?, 1));
            let operands = operation.operands.iter().map(|used| terms.get(used.name).cloned().or_else(|| outer(used)));
            let (mut list, sizes): (Vec<Attr>, Vec<usize>) = operands.collect::<Option<_>>()?;
            if operation.is_return() {
                return Some(Attr::List(list.into()));
            }
            let text = |name| operation.get(name).and_then(Attribute::as_str);
            let term = match (operation.name.strip_prefix("stablehlo.")?, operation.get("value")) {
                ("constant", Some(Attribute::Dense { elements, .. })) => number(elements)?,
                (name, _) => {
                    list.insert(0, Attr::Str(text("comparison_direction").unwrap_or(name).into()));
                    list.extend(text("compare_type").filter(|ty| *ty == "TOTALORDER").map(|ty| Attr::Str(ty.into())));
                    Attr::List(list.into())
                }
            };
            let size = Some(1 + sizes.iter().sum::<usize>()).filter(|&size| size <= MAX_TERMS)?;
            let [(name, 1)] = operation.results[..] else { return None };
            terms.insert(name, (term, size));
        }
        None
    }
}

fn number(tensor: &Tensor) -> Option<Attr> {
    let [value] = tensor.splat()?.to_f64s().ok()?[..] else { return None };
    let sign = if value.is_nan() && value.is_sign_negative() { "-" } else { "" };
    Some(Attr::Str(format!("{sign}{value}").into()))
}
