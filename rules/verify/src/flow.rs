//! Follows a float setting through a rule and the bodies of ops, to show that one instance can stand for all its values.
//!
//! It can if the number is only handed on, combined with a tensor, or tested for equality with literals. Any value but
//! those literals then gives the same graph, with the number as a constant that the prover takes for a variable.

use rulec_dsl::ast::{Argument, Clause, Definition, Expr, ExprKind, Ident, Item, OpChoice, Operator, Statement};
use rulec_dsl::{ItemKey, ItemKind, Kind, Library, Namespace, Rule};
use rulec_ir::Name;

use crate::general::{named, names_dtype};

#[derive(Clone, Default)]
pub struct Uses {
    /// What it is compared with.
    pub literals: Vec<f64>,
    /// Whether a constant is computed from it, as in `x * (1 - rate)`. No marker shows in that.
    pub derives: bool,
}

struct Flow<'a> {
    library: &'a Library,
    rule: &'a Rule,
    op: ItemKey,
    /// The name of the setting, which is its label where `..rest` hands it on.
    setting: Name,
    uses: Uses,
    seen: Vec<(ItemKey, Name)>,
}

#[derive(Clone)]
struct Place {
    item: ItemKey,
    /// What the number is called here.
    name: Name,
    /// Names that surely stand for tensors, or for lists of them.
    tensors: Vec<Name>,
}

/// `None` if more is done with the setting of `op`. The rule may call it `name`.
pub fn uses(library: &Library, rule: &Rule, op: ItemKey, setting: Name, name: Option<Name>) -> Option<Uses> {
    let mut flow = Flow { library, rule, op, setting, uses: Uses::default(), seen: vec![] };
    flow.parameter(op, setting)?;
    name.map_or(Some(()), |name| flow.through_rule(name))?;
    Some(flow.uses)
}

/// Whether all that the rule does with the setting of `op`, which it calls `name`, is to give it to `op` again.
pub fn is_handed_back(library: &Library, rule: &Rule, op: ItemKey, setting: Name, name: Name) -> bool {
    let mut flow = Flow { library, rule, op, setting, uses: Uses::default(), seen: vec![(op, setting)] };
    flow.through_rule(name).is_some() && flow.uses.literals.is_empty() && !flow.uses.derives && flow.seen.len() == 1
}

/// Whether a pattern has `name` only as the whole of a setting.
fn only_bound(pattern: &Expr, name: Name) -> Option<()> {
    match &pattern.kind {
        ExprKind::Path(path) => (path.parts[0] != name).then_some(()),
        ExprKind::Call(_, arguments) => arguments.iter().try_for_each(|argument| match argument {
            Argument::Named(_, value) if value.as_name() == Some(name) => Some(()),
            Argument::Named(_, value) | Argument::Positional(value) => only_bound(value, name),
            Argument::Rest(..) => Some(()),
        }),
        _ => pattern.children().into_iter().try_for_each(|child| only_bound(child, name)),
    }
}

/// The names that a pattern gives a type, as only tensors have.
fn annotated(pattern: &Expr) -> Vec<Name> {
    let own = if let ExprKind::Typed(inner, _) = &pattern.kind { inner.as_name() } else { None };
    own.into_iter().chain(pattern.children().into_iter().flat_map(annotated)).collect()
}

fn literal(expr: &Expr) -> Option<f64> {
    match &expr.kind {
        ExprKind::Int(value) => Some(*value as f64),
        ExprKind::Float(value) => Some(*value),
        ExprKind::Negate(inner) => literal(inner).map(|value| -value),
        _ => None,
    }
}

impl Place {
    fn hiding<'n>(&self, names: impl IntoIterator<Item = &'n Ident>) -> Place {
        let mut inner = self.clone();
        names.into_iter().for_each(|hidden| inner.tensors.retain(|name| *name != hidden.name));
        inner
    }
}

impl Flow<'_> {
    fn through_rule(&mut self, name: Name) -> Option<()> {
        let rule = self.rule;
        let mut place = Place { item: rule.key, name, tensors: rule.item.roots.iter().flat_map(annotated).collect() };
        for line in &rule.item.statements {
            if let Statement::Let(names, _) = line {
                place = place.hiding(names);
            }
        }
        rule.item.roots.iter().try_for_each(|root| only_bound(root, name))?;
        let lines = rule.item.statements.iter().map(Statement::expr);
        lines.chain([&rule.item.replacement]).try_for_each(|expr| self.expr(&place, expr))
    }

    fn parameter(&mut self, item: ItemKey, name: Name) -> Option<()> {
        if self.seen.contains(&(item, name)) {
            return Some(());
        }
        self.seen.push((item, name));
        let (body, params, tensors): (_, Vec<_>, Vec<_>) = match self.library.parse(item).ok()? {
            Item::Op(op) if let Definition::Body(body) = &op.definition => {
                op.attr(name).filter(|param| Kind::of(param) == Kind::Float)?;
                (body, op.valued_params().collect(), op.operands.iter().filter(|param| !param.by_value).collect())
            }
            Item::Fn(function) => {
                let tensors = function.params.iter().filter(|param| Kind::of(param) == Kind::Tensor);
                (&function.body, function.params.iter().collect(), tensors.collect())
            }
            _ => return None,
        };
        let place = Place { item, name, tensors: tensors.iter().map(|param| param.name.name).collect() };
        params.iter().flat_map(|param| &param.default).chain([body]).try_for_each(|expr| self.expr(&place, expr))
    }

    fn is_tensor(&self, place: &Place, expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Path(_) => expr.as_name().is_some_and(|name| place.tensors.contains(&name)),
            ExprKind::Binary(Operator::Add | Operator::Sub | Operator::Mul | Operator::Div, a, b) => {
                self.is_tensor(place, a) || self.is_tensor(place, b)
            }
            ExprKind::List(items) => items.iter().all(|item| self.is_tensor(place, item)),
            ExprKind::Index(list, _) => self.is_tensor(place, list),
            ExprKind::Comprehension(item, _) => self.is_tensor(&Place { tensors: vec![], ..place.clone() }, item),
            ExprKind::Block(lines, last) => {
                self.is_tensor(&lines.iter().fold(place.clone(), |place, line| self.after(&place, line)), last)
            }
            ExprKind::If(arms, last) => {
                arms.iter().map(|(_, value)| value).chain([&**last]).all(|value| self.is_tensor(place, value))
            }
            ExprKind::Call(callee, arguments) => {
                let is_tensor = |own: &Argument| matches!(own, Argument::Positional(x) if self.is_tensor(place, x));
                let key = named(self.library, place.item, callee);
                match key.map(|key| (key, self.library.parse(key))) {
                    Some((_, Ok(Item::Op(_)))) => true,
                    Some((item, Ok(Item::Fn(function)))) => match &function.result {
                        Some(ty) => ty.word().is_some_and(|word| word == "tensor"),
                        // It is looked into only once, since it may call itself.
                        None => {
                            place.item.kind != ItemKind::Fn
                                && self.is_tensor(&Place { item, name: place.name, tensors: vec![] }, &function.body)
                        }
                    },
                    _ => {
                        (names_dtype(callee) || callee.as_name().is_some_and(|name| name == "zip"))
                            && arguments.iter().all(is_tensor)
                    }
                }
            }
            _ => false,
        }
    }

    fn after(&self, place: &Place, line: &Statement) -> Place {
        let Statement::Let(names, value) = line else { return place.clone() };
        let mut later = place.hiding(names);
        later.tensors.extend(names.iter().map(|own| own.name).filter(|_| self.is_tensor(place, value)));
        later
    }

    /// What a call may reach.
    fn callees(&self, place: &Place, callee: &Expr) -> Option<Vec<ItemKey>> {
        let mut variables = self.rule.item.op_variables.iter().filter(|_| place.item == self.rule.key);
        match variables.find(|(variable, _)| Some(variable.name) == callee.as_name()) {
            Some((_, OpChoice::List(ops))) => {
                ops.iter().map(|op| self.library.resolve(place.item.file, Namespace::Callable, op.name)).collect()
            }
            Some((_, OpChoice::Trait(_))) => None,
            None => Some(vec![named(self.library, place.item, callee)?]),
        }
    }

    fn call(&mut self, place: &Place, callee: &Expr, arguments: &[Argument]) -> Option<()> {
        self.expr(place, callee)?;
        let is_it = |value: &Expr| value.as_name() == Some(place.name);
        for (position, argument) in arguments.iter().enumerate() {
            let label = match argument {
                Argument::Named(label, value) if is_it(value) => label.name,
                // It leaves out a default, which another op would fill in with its own.
                Argument::Rest(Some(rest), _) if rest.name == place.name => {
                    (self.callees(place, callee)? == [self.op]).then_some(self.setting)?
                }
                Argument::Positional(value) if is_it(value) => {
                    let spreads =
                        |own: &Argument| matches!(own, Argument::Positional(Expr { kind: ExprKind::Spread(_), .. }));
                    let key = named(self.library, place.item, callee).filter(|key| key.kind == ItemKind::Fn)?;
                    let Ok(Item::Fn(function)) = self.library.parse(key) else { return None };
                    function.params.get(position).filter(|_| !arguments.iter().any(spreads))?.name.name
                }
                Argument::Named(_, value) | Argument::Positional(value) => {
                    self.expr(place, value)?;
                    continue;
                }
                Argument::Rest(..) => continue,
            };
            self.callees(place, callee)?.into_iter().try_for_each(|key| self.parameter(key, label))?;
        }
        Some(())
    }

    fn expr(&mut self, place: &Place, expr: &Expr) -> Option<()> {
        let mut inner = place.clone();
        match &expr.kind {
            ExprKind::Path(path) if path.parts[0] == place.name => return None,
            ExprKind::Binary(operator, a, b) if [a, b].iter().any(|side| side.as_name() == Some(place.name)) => {
                let other = if a.as_name() == Some(place.name) { b } else { a };
                if let (Operator::Eq | Operator::Ne, Some(value)) = (operator, literal(other)) {
                    self.uses.literals.push(value);
                    return Some(());
                }
                operator.tensor_op().filter(|_| self.is_tensor(place, other))?;
                return self.expr(place, other);
            }
            ExprKind::Binary(Operator::Mul, x, factor)
                if self.is_tensor(place, x)
                    && let ExprKind::Binary(Operator::Add | Operator::Sub, a, b) = &factor.kind
                    && literal(a).is_some()
                    && b.as_name() == Some(place.name) =>
            {
                self.uses.derives = true;
                return self.expr(place, x);
            }
            ExprKind::Call(callee, arguments) => return self.call(place, callee, arguments),
            ExprKind::Block(lines, last) => {
                for line in lines {
                    self.expr(&inner, line.expr())?;
                    inner = self.after(&inner, line);
                }
                return self.expr(&inner, last);
            }
            ExprKind::Comprehension(_, clauses) => {
                for clause in clauses {
                    let Clause::For(names, list) = clause else { continue };
                    let holds_tensors = self.is_tensor(&inner, list);
                    inner = inner.hiding(names);
                    inner.tensors.extend(names.iter().map(|own| own.name).filter(|_| holds_tensors));
                }
            }
            ExprKind::Fold { .. } | ExprKind::Graph(_) => inner.tensors.clear(),
            _ => {}
        }
        expr.children().into_iter().try_for_each(|child| self.expr(&inner, child))
    }
}
