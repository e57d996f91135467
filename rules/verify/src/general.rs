//! What a rule's text shows it not to depend on. A proof of a more general rule is a proof of this one.

use std::cell::RefCell;
use std::sync::Arc;

use rulec_dsl::ast::{Argument, Clause, Definition, Expr, ExprKind, Item, Operator, Statement};
use rulec_dsl::pattern::{Ops, Pattern};
use rulec_dsl::{BUILTINS, FIELDS, ItemKey, ItemKind, Kind, Library, Namespace, Rule, Scope, Trait, Var};
use rulec_ir::{DType, Name};

/// The fields and functions that tell of a tensor's shape, of the graph around it, and then of its elements.
const TELLING: [&str; 14] = [
    "shape",
    "rank",
    "size",
    "type",
    "known",
    "constant",
    "users",
    "device",
    "accesses",
    "value",
    "splat",
    "magnitude",
    "grain",
    "bounds",
];

/// What the conditions look at that a proof takes as met.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ignored {
    ContentsAndShapes,
    /// A tensor's elements, and the graph around it.
    Contents,
    /// Only the elements of weights. The proof is then of the graphs that the generator builds, with no other users.
    Weights,
}

impl Ignored {
    pub fn words(self) -> &'static [&'static str] {
        match self {
            Ignored::ContentsAndShapes => &TELLING,
            Ignored::Contents => &TELLING[4..],
            Ignored::Weights => &TELLING[7..],
        }
    }

    /// The matched tensors that the rule's own text hands to `value`, if they are to have real elements.
    pub fn spelled_out(self, rule: &Rule) -> Vec<Var> {
        let mut pending: Vec<&Expr> = texts(rule).filter(|_| self == Ignored::Weights).collect();
        let (mut read, mut hidden) = (vec![], let_names(&rule.item.statements).collect::<Vec<_>>());
        while let Some(expr) = pending.pop() {
            pending.extend(expr.children());
            read.extend(read_name(expr));
            match &expr.kind {
                ExprKind::Block(lines, _) => hidden.extend(let_names(lines)),
                ExprKind::Comprehension(_, clauses) => {
                    for clause in clauses {
                        let Clause::For(names, _) = clause else { continue };
                        hidden.extend(names.iter().map(|own| own.name));
                    }
                }
                ExprKind::Fold { .. } | ExprKind::Graph(_) => return vec![],
                _ => {}
            }
        }
        let vars = read.into_iter().filter(|name| !hidden.contains(name)).map(|name| Scope::of(rule.key).var(name));
        vars.filter(|&var| rule.roots.iter().any(|root| root.pattern().mentions(var))).collect()
    }
}

fn let_names(lines: &[Statement]) -> impl Iterator<Item = Name> {
    let names = lines.iter().flat_map(|line| if let Statement::Let(names, _) = line { &names[..] } else { &[] });
    names.map(|own| own.name)
}

/// The `x` of `value(x)`.
fn read_name(expr: &Expr) -> Option<Name> {
    let ExprKind::Call(callee, arguments) = &expr.kind else { return None };
    let [Argument::Positional(tensor)] = &arguments[..] else { return None };
    tensor.as_name().filter(|_| callee.as_name().is_some_and(|name| name == "value"))
}

/// All the expressions of a rule.
fn texts(rule: &Rule) -> impl Iterator<Item = &Expr> {
    rule.item.roots.iter().chain(rule.item.statements.iter().map(Statement::expr)).chain([&rule.item.replacement])
}

/// Whether the rule asks anything that [`Ignored::Contents`] passes over and [`Ignored::Weights`] does not.
pub fn asks_of_graph(library: &Library, rule: &Rule) -> bool {
    !Ignored::Weights.spelled_out(rule).is_empty()
        || texts(rule).any(|expr| reads(library, rule.key, expr, &TELLING[4..7]))
}

const SCALAR_BUILTINS: [&str; 9] = ["is_float", "is_int", "is_signed", "bits", "abs", "float", "sqrt", "exp", "log"];

/// The builtins and fields that the proofs for all sizes were written to allow for. One that is added to the language
/// stays out of those proofs until it is listed here, with thought to what it can tell of a shape.
const UNDERSTOOD: &str = "len range reverse sorted zip enumerate position reduce all any proven min max abs sum \
    product float int floor ceil sqrt exp log broadcast_dim broadcasts is_fixed factors_of is_float is_int is_signed \
    bits chars split lowercase value splat magnitude grain shape rank size dtype type constant known users device";

/// Whether the rule uses only builtins that the proofs know of, and no user's op stands in for a standard one.
pub fn is_understood(library: &Library, rule: &Rule) -> bool {
    let is_new = |word: &Name| !UNDERSTOOD.split_whitespace().any(|known| *word == known);
    let is_new_field = |word: &Name| is_new(word) && FIELDS.iter().any(|(field, _)| *word == *field);
    let uses_new = |item: ItemKey, part: &Expr| match &part.kind {
        ExprKind::Call(callee, _) => callee.as_name().is_some_and(|name| {
            is_new(&name)
                && BUILTINS.iter().any(|builtin| name == builtin.name)
                && named(library, item, callee).is_none()
        }),
        ExprKind::Path(path) => named(library, item, part).is_none() && path.parts[1..].iter().any(is_new_field),
        ExprKind::Field(_, field) => is_new(&field.name),
        _ => false,
    };
    let ops = |files: &[rulec_dsl::File]| -> Vec<Name> {
        let keys = files.iter().flat_map(|&file| library.items(file));
        keys.filter(|key| key.kind == ItemKind::Op).map(|key| key.op_name()).collect()
    };
    let (own, standard) = (ops(library.user_files()), ops(library.standard_files()));
    own.iter().all(|op| !standard.contains(op)) && !texts(rule).any(|expr| any_part(library, rule.key, expr, &uses_new))
}

/// Whether an op gives the same results whenever it has the same operands: no op that its body reaches has an effect.
pub fn is_repeatable(library: &Library, op: ItemKey) -> bool {
    let (pending, mut seen) = (RefCell::new(vec![op]), vec![]);
    while let Some(key) = { pending.borrow_mut().pop() } {
        if seen.contains(&key) {
            continue;
        }
        seen.push(key);
        let Ok(Item::Op(op)) = library.parse(key) else { return false };
        let takes_graph = op.attrs.iter().any(|param| matches!(Kind::of(param), Kind::Graph | Kind::Any));
        let is_pure = match &op.definition {
            Definition::Body(body) => !any_part(library, key, body, &|item, part| {
                pending.borrow_mut().extend(named(library, item, part).filter(|used| used.kind == ItemKind::Op));
                matches!(&part.kind, ExprKind::Call(callee, _) if callee.as_name().is_some_and(|name| name == "opaque"))
            }),
            Definition::Native(_) => true,
            Definition::Opaque => {
                op.has_trait(Trait::Pure) || library.is_standard(key.file) && key.name.starts_with("core.")
            }
        };
        if !is_pure || op.has_trait(Trait::Effect) || takes_graph && seen.len() == 1 {
            return false;
        }
    }
    true
}

/// Whether a standard function gives a tensor that follows from the values of its arguments alone: it asks nothing that
/// depends on how a size is spelled or on what is known of a constant, and no op that it calls is random.
pub fn is_plain_function(library: &Library, key: ItemKey) -> bool {
    let Ok(Item::Fn(function)) = library.parse(key) else { return false };
    let is_other = |item: ItemKey, part: &Expr| match (named(library, item, part), &part.kind) {
        (Some(used), _) => used.kind == ItemKind::Op && !is_repeatable(library, used),
        (None, ExprKind::Path(path)) => {
            let is_plain =
                |name: &str| SCALAR_BUILTINS.contains(&name) || ["len", "range", "lowercase"].contains(&name);
            BUILTINS.iter().any(|builtin| path.joined == builtin.name && !is_plain(builtin.name))
                || path.parts[1..].iter().any(|field| *field != "dtype" && *field != "rank")
        }
        (None, kind) => matches!(kind, ExprKind::Field(..) | ExprKind::Graph(_) | ExprKind::Binary(Operator::In, ..)),
    };
    library.is_standard(key.file)
        && function.result.as_ref().is_some_and(|ty| ty.word().is_some_and(|word| word == "tensor"))
        && function.params.iter().all(|param| param.default.is_none())
        && !any_part(library, key, &function.body, &is_other)
}

/// Nothing checks the traits of a user's op, so a proof does not rely on them.
pub fn is_elementwise(library: &Library, op: Name) -> bool {
    library.op(op).is_some_and(|(key, op)| library.is_standard(key.file) && op.has_trait(Trait::Elementwise))
}

pub fn is_pointwise(library: &Library, op: Name) -> bool {
    is_elementwise(library, op)
        || library.op(op).is_some_and(|(key, op)| library.is_standard(key.file) && op.has_trait(Trait::Pointwise))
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
    reads_beyond(library, item, expr, words, &[])
}

/// The same, apart from taking the `value` of tensors that are `spelled_out`.
fn reads_beyond(library: &Library, item: ItemKey, expr: &Expr, words: &[&str], spelled_out: &[Var]) -> bool {
    let is_listed = |word: &Name| words.contains(&word.as_str());
    any_part(library, item, expr, &|own, part| match &part.kind {
        _ if own == item && read_name(part).is_some_and(|name| spelled_out.iter().any(|var| var.name == name)) => false,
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
    !matches!(&op.definition, Definition::Body(body) if !reads(library, key, body, Ignored::Contents.words()))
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
        // A list could become a constant that has a shape, or tell whether two names are one tensor.
        ExprKind::List(_) | ExprKind::Comprehension(..) | ExprKind::Fold { .. } => true,
        ExprKind::Binary(Operator::In, ..) | ExprKind::Graph(_) | ExprKind::Type(_) => true,
        _ => false,
    };
    is_understood(library, rule) && right_side(rule).all(|expr| !any_part(library, rule.key, expr, &is_other))
}

/// Whether a condition has the matched tensors only as `x.dtype` and as `x == none`, and nothing that a `let` made.
/// Anything else might tell one shape from another.
fn asks_only_dtypes(rule: &Rule, condition: &Expr) -> bool {
    let is_let = |name: Name| let_names(&rule.item.statements).any(|own| own == name);
    let is_tensor = |name: Name| rule.roots.iter().any(|root| root.pattern().mentions(Scope::of(rule.key).var(name)));
    match &condition.kind {
        ExprKind::Path(path) => {
            path.parts.get(1).is_some_and(|field| *field == "dtype")
                || !is_let(path.parts[0]) && !is_tensor(path.parts[0])
        }
        ExprKind::Binary(Operator::Eq | Operator::Ne, a, b) if a.as_name().is_some() && b.kind == ExprKind::None => {
            true
        }
        _ => condition.children().into_iter().all(|part| asks_only_dtypes(rule, part)),
    }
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

/// The rule with every test of what is `ignored` decided in favour of firing. `None` if more than its conditions use them.
pub fn without(library: &Library, rule: &Rule, ignored: Ignored) -> Option<Rule> {
    let spelled_out = ignored.spelled_out(rule);
    let uses = |expr: &Expr| reads_beyond(library, rule.key, expr, ignored.words(), &spelled_out);
    if rule.item.roots.iter().chain(right_side(rule)).any(uses) {
        return None;
    }
    let uses = |expr: &Expr| uses(expr) || ignored == Ignored::ContentsAndShapes && !asks_only_dtypes(rule, expr);
    let mut item = (*rule.item).clone();
    for line in &mut item.statements {
        if let Statement::Guard(condition) = line {
            weaken(condition, true, &uses);
        }
    }
    Some(Rule {
        key: rule.key,
        item: Arc::new(item),
        roots: rule.roots.clone(),
        variables: rule.variables.clone(),
        reversed: None,
    })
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

/// Whether the rule is `y @ ... => on(device, y)`. One that also rewrites what it places is held to its class.
fn is_only_placed(rule: &Rule) -> bool {
    let (ExprKind::Call(_, arguments), [root]) = (&rule.item.replacement.kind, &rule.item.roots[..]) else {
        return false;
    };
    let (Some(Argument::Positional(placed)), ExprKind::Bind(name, _)) = (arguments.last(), &root.kind) else {
        return false;
    };
    placed.as_name() == Some(name.name)
}

/// Whether the pattern can match only at an op that makes or uses a variable's handle.
fn handles_variable(library: &Library, pattern: &Pattern) -> bool {
    match pattern {
        Pattern::Bind(_, inner) => handles_variable(library, inner),
        Pattern::Alternatives(choices) => choices.iter().all(|choice| handles_variable(library, choice)),
        Pattern::Op(pattern) => matches!(&pattern.ops, Ops::Listed(ops)
            if ops.iter().all(|&op| library.op(op).is_some_and(|(_, op)| op.handles_variable()))),
        _ => false,
    }
}

/// Why the rule is not run, if it is not.
pub fn exemption(library: &Library, rule: &Rule) -> Option<&'static str> {
    if rule.roots.iter().any(|root| handles_variable(library, root.pattern())) {
        return Some("it is about variables, which only a session has");
    }
    let ExprKind::Call(callee, _) = &rule.item.replacement.kind else { return None };
    match callee.as_name().as_deref() {
        Some("remark" | "error") => Some("it replaces nothing"),
        Some("on") if is_only_placed(rule) => Some("it only places a node"),
        _ => None,
    }
}
