//! Rules that cannot fire on any graph.

use rulec_ir::{DType, Graph, Name};
use rustc_hash::FxHashMap;

use super::wording::wording;
use crate::ast::{Expr, ExprKind, Operator, Span, Statement};
use crate::diagnostic::{Code, Problem};
use crate::interp::{Interpreter, Scope, Val};
use crate::library::Library;
use crate::pattern::{Meta, Operand, Ops, Pattern, Root};
use crate::rule::Rule;
use crate::traits::Trait;

/// What the patterns and conditions so far leave possible.
#[derive(Default)]
struct Possible {
    /// The least and greatest value of a variable or its field, and the values that are ruled out.
    numbers: FxHashMap<Vec<Name>, (f64, f64, Vec<f64>)>,
    dtypes: FxHashMap<Name, Vec<DType>>,
}

impl Possible {
    /// Each of these methods says whether anything is still possible.
    fn compare(&mut self, path: &[Name], operator: Operator, value: f64) -> bool {
        let is_count = matches!(path, [_, .., field] if matches!(field.as_str(), "rank" | "size" | "users"));
        let start = (if is_count { 0.0 } else { f64::NEG_INFINITY }, f64::INFINITY, vec![]);
        let (least, most, excluded) = self.numbers.entry(path.to_vec()).or_insert(start);
        let (below, above) =
            if is_count { (value.ceil() - 1.0, value.floor() + 1.0) } else { (value.next_down(), value.next_up()) };
        match operator {
            Operator::Eq => (*least, *most) = (least.max(value), most.min(value)),
            Operator::Ne => excluded.push(value),
            Operator::Lt => *most = most.min(below),
            Operator::Le => *most = most.min(value),
            Operator::Gt => *least = least.max(above),
            Operator::Ge => *least = least.max(value),
            _ => {}
        }
        *least < *most || (*least == *most && !excluded.contains(least))
    }

    fn narrow(&mut self, tensor: Name, admits: impl Fn(DType) -> bool) -> bool {
        let dtypes = self.dtypes.entry(tensor).or_insert_with(|| DType::ALL.to_vec());
        dtypes.retain(|&dtype| admits(dtype));
        !dtypes.is_empty()
    }

    /// Takes in the annotations that every match must meet.
    fn pattern(&mut self, pattern: &Pattern) -> bool {
        match pattern {
            Pattern::Typed(inner, ty)
                if let Pattern::Bind(var, _) = **inner
                    && var.frame == 0 =>
            {
                let rank = if let Some(Meta::List(sizes, None)) = &ty.shape { Some(sizes.len() as f64) } else { None };
                self.narrow(var.name, |dtype| ty.class.contains(dtype))
                    && rank.is_none_or(|rank| self.compare(&[var.name, "rank".into()], Operator::Eq, rank))
                    && self.pattern(inner)
            }
            Pattern::Typed(inner, _) | Pattern::Bind(_, inner) => self.pattern(inner),
            Pattern::Terms(_, terms, _) => terms.iter().all(|term| self.pattern(term)),
            Pattern::Op(op) => {
                op.operands.iter().all(|operand| !matches!(operand, Operand::One(p) if !self.pattern(p)))
            }
            _ => true,
        }
    }

    fn condition(&mut self, condition: &Expr) -> bool {
        let ExprKind::Binary(operator, left, right) = &condition.kind else { return true };
        let ExprKind::Path(path) = &left.kind else { return true };
        match (&path.parts[..], &right.kind) {
            // Larger integers have no float of their own.
            (path, ExprKind::Int(value)) if let Ok(value) = i32::try_from(*value) => {
                self.compare(path, *operator, value.into())
            }
            ([tensor, field], _)
                if *field == "dtype"
                    && matches!(operator, Operator::Eq | Operator::Ne)
                    && let Some(named) = right.as_name().and_then(|name| DType::from_name(&name)) =>
            {
                self.narrow(*tensor, |dtype| (dtype == named) == (*operator == Operator::Eq))
            }
            _ => true,
        }
    }
}

/// Whether it matches operands only in the order written. If not, writing it again may reorder them.
fn keeps_order(library: &Library, pattern: &Pattern) -> bool {
    match pattern {
        Pattern::Bind(_, inner) => keeps_order(library, inner),
        Pattern::Op(op) => {
            matches!(&op.ops, Ops::Listed(ops) if ops.iter().all(|op| !library.op_is(*op, Trait::Commutative)))
                && op.operands.iter().filter_map(Operand::pattern).all(|operand| keeps_order(library, operand))
        }
        other => *other == Pattern::Any,
    }
}

pub fn never_fires(library: &Library, rule: &Rule) -> Option<Problem> {
    let warn = |span, why: &str| {
        Some(Problem::new(Code::NeverFires, span, format!("the rule `{}` can never fire", rule.name())).label(why))
    };
    let mut possible = Possible::default();
    for (root, written) in rule.roots.iter().zip(&rule.item.roots) {
        if matches!(root, Root::One(pattern) if !possible.pattern(pattern)) {
            return warn(written.span, "no tensor meets all of its annotations here");
        }
    }
    let mut has_lets = false;
    for statement in &rule.item.statements {
        match statement {
            Statement::Let(names, _) => {
                has_lets = true;
                possible.numbers.retain(|path, _| names.iter().all(|name| name.name != path[0]));
                names.iter().for_each(|name| _ = possible.dtypes.remove(&name.name));
            }
            Statement::Guard(condition) => {
                for part in condition.conjuncts() {
                    let value = || Interpreter::new(library, Scope::of(rule.key), Graph::default()).eval(part);
                    if is_closed(library, rule, part.span) && matches!(value(), Ok(Val::Bool(false))) {
                        return warn(part.span, "this is always false");
                    }
                    if !possible.condition(part) {
                        return warn(part.span, "this cannot hold, given the pattern and the conditions before it");
                    }
                }
            }
            Statement::Require(..) | Statement::Assume(_) => {}
        }
    }
    let words = |expr: &Expr| wording(library, rule.key, expr.span.start..expr.span.end);
    match &rule.item.roots[..] {
        [root]
            if !has_lets
                && keeps_order(library, rule.roots[0].pattern())
                && words(root) == words(&rule.item.replacement) =>
        {
            warn(rule.item.replacement.span, "this is just what it matches")
        }
        _ => None,
    }
}

/// Whether this part of the rule names no variable, and no item, which might have errors.
fn is_closed(library: &Library, rule: &Rule, part: Span) -> bool {
    library.mentions(rule.key).iter().all(|mention| !(part.start..part.end).contains(&mention.span.start))
}
