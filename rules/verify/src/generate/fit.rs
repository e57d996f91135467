//! What every well-typed instance meets, so that a full walk can leave a draft as soon as it cannot become one.

use rulec_dsl::ast::{Argument, Expr, ExprKind, Operator, Statement};
use rulec_dsl::pattern::{Operand, Pattern, Root};
use rulec_dsl::{Library, Rule, Scope, Val, Var};
use rulec_ir::{Attr, Name};

use super::Generator;
use super::names::Bound;
use super::node::Call;
use super::want::{Want, declared_rank, outline};
use crate::general::{is_elementwise, reads};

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

impl Want {
    /// Whether a tensor of this rank may have `size` on `axis`.
    pub fn allows_size(&self, rank: usize, axis: usize, size: usize) -> bool {
        let facing = |other: &[usize]| (other.len() + axis).checked_sub(rank).map(|at| other[at]);
        (size != 0 || !self.filled)
            && self.beside.iter().all(|other| facing(other).is_none_or(|own| own == 1 || size == 1 || own == size))
            && self.within.iter().all(|other| facing(other).is_some_and(|own| size == 1 || own == size))
    }

    pub fn allows(&self, shape: &[usize]) -> bool {
        let demanded = |sizes: &Vec<Option<usize>>| {
            sizes.len() == shape.len() && sizes.iter().zip(shape).all(|(own, size)| own.is_none_or(|own| own == *size))
        };
        self.demanded.iter().all(demanded)
            && shape.iter().enumerate().all(|(axis, &size)| self.allows_size(shape.len(), axis, size))
    }
}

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
        names_in(value).into_iter().all(is_bound).then_some(())?;
        let value = self.evaluate(Scope::of(self.problem.rule.key), value)?.attr().ok()?;
        let number = value.as_float().or(value.as_int().map(|whole| whole as f64))?;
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

fn conjuncts(expr: &Expr) -> Vec<&Expr> {
    match &expr.kind {
        ExprKind::Binary(Operator::And, a, b) => [conjuncts(a), conjuncts(b)].concat(),
        _ => vec![expr],
    }
}

fn names_in(expr: &Expr) -> Vec<Name> {
    let own = if let ExprKind::Path(path) = &expr.kind { Some(path.parts[0]) } else { None };
    own.into_iter().chain(expr.children().into_iter().flat_map(names_in)).collect()
}

/// The names that the matcher binds to lists, and a draft to one item at a time.
fn collect_lists(pattern: &Pattern, found: &mut Vec<Var>) {
    match pattern {
        Pattern::Bind(var, inner) => {
            found.extend(inner.is_all_results().then_some(*var));
            collect_lists(inner, found);
        }
        Pattern::Typed(inner, _) => collect_lists(inner, found),
        Pattern::Terms(_, parts, _) | Pattern::Alternatives(parts) => {
            parts.iter().for_each(|part| collect_lists(part, found));
        }
        Pattern::Op(op) => {
            for operand in &op.operands {
                if let Operand::Run { each, .. } = operand {
                    found.extend(&each.own);
                }
                operand.pattern().into_iter().for_each(|inner| collect_lists(inner, found));
            }
        }
        Pattern::Any | Pattern::Number(..) | Pattern::Elements(..) => {}
    }
}

/// Each `splat(name) == value` among the conditions, where `value` uses none of the `ignored` words.
pub fn fills<'r>(library: &Library, rule: &'r Rule, ignored: &[&str]) -> Vec<(Var, &'r Expr)> {
    let fill = |(part, _): (&'r Expr, _)| {
        let ExprKind::Binary(Operator::Eq, call, value) = &part.kind else { return None };
        let ExprKind::Call(callee, arguments) = &call.kind else { return None };
        let [Argument::Positional(constant)] = &arguments[..] else { return None };
        (callee.as_name()? == "splat" && !reads(library, rule.key, value, ignored)).then_some(())?;
        Some((Scope::of(rule.key).var(constant.as_name()?), &**value))
    };
    early_conditions(rule).into_iter().filter_map(fill).collect()
}

/// The parts of the rule's conditions that can be judged in a draft, each with the names that it needs.
pub fn early_conditions(rule: &Rule) -> Vec<(&Expr, Vec<Var>)> {
    let (scope, mut late, mut found) = (Scope::of(rule.key), vec![], vec![]);
    for root in &rule.roots {
        if let Root::Siblings(each) = root {
            late.extend(&each.own);
        }
        collect_lists(root.pattern(), &mut late);
    }
    for line in &rule.item.statements {
        match line {
            Statement::Let(names, _) => late.extend(names.iter().map(|name| scope.var(name.name))),
            Statement::Guard(condition) => found.extend(conjuncts(condition).into_iter().filter_map(|part| {
                let mut needs: Vec<Var> = names_in(part).into_iter().map(|name| scope.var(name)).collect();
                let is_early = needs.iter().all(|var| !late.contains(var));
                needs.retain(|var| rule.variables.contains(var));
                (is_early && !needs.is_empty()).then_some((part, needs))
            })),
            _ => {}
        }
    }
    found
}
