//! What a rule's text shows it not to depend on. A proof of a more general rule is a proof of this one.

use std::sync::Arc;

use rulec_dsl::ast::{Argument, Definition, Expr, ExprKind, Item, Operator, Statement};
use rulec_dsl::{ItemKey, ItemKind, Library, Namespace, Rule};
use rulec_ir::{DType, Name};

/// The fields and functions that tell of a tensor's elements, or of the graph around it.
pub const CONTENTS: &[&str] = &["value", "splat", "known", "constant", "users", "device", "accesses"];
/// Those, and the ones that tell of its shape.
pub const CONTENTS_AND_SHAPES: &[&str] =
    &["value", "splat", "known", "constant", "users", "device", "accesses", "shape", "rank", "size", "type"];

/// Standard ops, besides the `elementwise` ones, whose results follow from their operands' elements at that position.
const POINTWISE: [&str; 6] =
    ["onnx.Identity", "onnx.CastLike", "onnx.Dropout", "onnx.Expand", "onnx.ConstantOfShape", "core.broadcast"];
const SCALAR_BUILTINS: [&str; 9] = ["is_float", "is_int", "is_signed", "bits", "abs", "float", "sqrt", "exp", "log"];

/// Nothing checks the traits of a user's op, so a proof does not rely on them.
pub fn is_elementwise(library: &Library, op: Name) -> bool {
    library.op(op).is_some_and(|(key, op)| library.is_standard(key.file) && op.has_trait("elementwise"))
}

pub fn is_pointwise(library: &Library, op: Name) -> bool {
    is_elementwise(library, op)
        || POINTWISE.contains(&op.as_str()) && library.op(op).is_some_and(|(key, _)| library.is_standard(key.file))
}

/// The op, function or pattern that `expr` names in `item`.
pub fn named(library: &Library, item: ItemKey, expr: &Expr) -> Option<ItemKey> {
    let ExprKind::Path(path) = &expr.kind else { return None };
    library.resolve(item.file, Namespace::Callable, path.joined)
}

/// Whether calling it makes a constant or a cast.
pub fn names_dtype(expr: &Expr) -> bool {
    let ExprKind::Path(path) = &expr.kind else { return false };
    path.joined.ends_with(".dtype") || DType::ALL.iter().any(|dtype| path.joined == dtype.to_string())
}

/// Whether `test` holds for a part of `root`, or of a function or pattern that it uses.
fn any_part(library: &Library, item: ItemKey, root: &Expr, test: &dyn Fn(ItemKey, &Expr) -> bool) -> bool {
    let (mut pending, mut seen) = (vec![(item, root)], vec![]);
    while let Some((item, expr)) = pending.pop() {
        if test(item, expr) {
            return true;
        }
        pending.extend(expr.children().into_iter().map(|child| (item, child)));
        if let Some(used) = named(library, item, expr).filter(|used| !seen.contains(used))
            && let Ok(Item::Fn(function) | Item::Pattern(function)) = library.parse(used)
        {
            seen.push(used);
            let defaults = function.params.iter().flat_map(|param| &param.default);
            pending.extend(defaults.chain([&function.body]).map(|part| (used, part)));
        }
    }
    false
}

/// Whether `expr` uses one of these fields, or of these builtins.
pub fn reads(library: &Library, item: ItemKey, expr: &Expr, words: &[&str]) -> bool {
    let is_listed = |word: &Name| words.contains(&word.as_str());
    any_part(library, item, expr, &|_, part| match &part.kind {
        ExprKind::Path(path) => {
            path.parts[1..].iter().any(is_listed) || path.joined == "splat" && is_listed(&path.joined)
        }
        ExprKind::Field(_, field) => is_listed(&field.name),
        ExprKind::Call(callee, _) => callee.as_name().as_ref().is_some_and(is_listed),
        _ => false,
    })
}

/// Whether the body of an op looks at the elements of a tensor.
pub fn op_reads_elements(library: &Library, key: ItemKey) -> bool {
    let Ok(Item::Op(op)) = library.parse(key) else { return true };
    !matches!(&op.definition, Definition::Body(body) if !reads(library, key, body, CONTENTS))
}

/// The expressions that make the right side.
fn right_side(rule: &Rule) -> impl Iterator<Item = &Expr> {
    let lines = rule.item.statements.iter().filter(|line| !matches!(line, Statement::Guard(_)));
    lines.map(Statement::expr).chain([&rule.item.replacement])
}

/// Whether the right side can be only pointwise ops on the matched tensors and on numbers.
pub fn builds_pointwise(library: &Library, rule: &Rule) -> bool {
    let is_op_variable = |name: Name| rule.item.op_variables.iter().any(|(variable, _)| variable.name == name);
    let is_other = |item: ItemKey, part: &Expr| match &part.kind {
        ExprKind::Path(_) => named(library, item, part)
            .is_some_and(|key| key.kind == ItemKind::Op && !is_pointwise(library, key.op_name())),
        ExprKind::Call(callee, _) => {
            let is_plain = |name: Name| SCALAR_BUILTINS.contains(&name.as_str()) || is_op_variable(name);
            named(library, item, callee).is_none() && !names_dtype(callee) && !callee.as_name().is_some_and(is_plain)
        }
        // A list could become a shape, or a constant that has one.
        ExprKind::List(items) => !items.is_empty(),
        ExprKind::Comprehension(..) | ExprKind::Fold { .. } => true,
        ExprKind::Graph(_) | ExprKind::Type(_) => true,
        _ => false,
    };
    right_side(rule).all(|expr| !any_part(library, rule.key, expr, &is_other))
}

/// Whether the rule has `name` only as the shape that a pointwise op broadcasts to, and never as data.
pub fn is_only_a_shape(library: &Library, rule: &Rule, name: Name) -> bool {
    let (mut pending, mut is_data): (Vec<&Expr>, _) = (rule.item.roots.iter().chain(right_side(rule)).collect(), false);
    while let Some(expr) = pending.pop() {
        let mut children = expr.children();
        if let ExprKind::Call(callee, arguments) = &expr.kind
            && let Some(Ok(Item::Op(op))) = named(library, rule.key, callee).map(|key| library.parse(key))
            && let Some(position) = op.operands.iter().position(|param| param.by_value)
            && let Some(Argument::Positional(shape)) = arguments.get(position)
        {
            children.retain(|child| child.span != shape.span || shape.as_name() != Some(name));
        }
        is_data |= expr.as_name() == Some(name) || matches!(&expr.kind, ExprKind::Bind(own, _) if own.name == name);
        pending.extend(children);
    }
    !is_data
}

/// Whether the right side fills tensors only with the matched `value` that it calls `name`, and with nothing computed.
pub fn keeps_fill(library: &Library, rule: &Rule, name: Option<Name>) -> bool {
    let hides =
        |line: &Statement| matches!(line, Statement::Let(names, _) if names.iter().any(|own| Some(own.name) == name));
    let is_other = |item: ItemKey, part: &Expr| match &part.kind {
        ExprKind::Call(_, arguments) => arguments.iter().any(|argument| {
            let is_matched = |value: &Expr| item == rule.key && name.is_some() && value.as_name() == name;
            matches!(argument, Argument::Named(label, value) if label.name == "value" && !is_matched(value))
        }),
        ExprKind::Block(lines, _) => lines.iter().any(hides),
        ExprKind::Comprehension(..) | ExprKind::Fold { .. } => item == rule.key,
        _ => false,
    };
    !rule.item.statements.iter().any(hides)
        && right_side(rule).all(|expr| !any_part(library, rule.key, expr, &is_other))
}

/// The rule with every test of `words` decided in favour of firing. `None` if more than its conditions use them.
pub fn without(library: &Library, rule: &Rule, words: &[&str]) -> Option<Rule> {
    let uses = |expr: &Expr| reads(library, rule.key, expr, words);
    if rule.item.roots.iter().chain(right_side(rule)).any(uses) {
        return None;
    }
    let mut item = (*rule.item).clone();
    for line in &mut item.statements {
        if let Statement::Guard(condition) = line {
            weaken(condition, true, &uses);
        }
    }
    Some(Rule { key: rule.key, item: Arc::new(item), roots: rule.roots.clone(), variables: rule.variables.clone() })
}

/// `wanted` is the value of `condition` that helps the rule to fire.
fn weaken(condition: &mut Expr, wanted: bool, uses: &dyn Fn(&Expr) -> bool) {
    match &mut condition.kind {
        ExprKind::Binary(Operator::And | Operator::Or, a, b) => {
            weaken(a, wanted, uses);
            weaken(b, wanted, uses);
        }
        ExprKind::Not(inner) => weaken(inner, !wanted, uses),
        _ => {
            if uses(condition) {
                condition.kind = ExprKind::Bool(wanted);
            }
        }
    }
}
