//! The conditions of a rule that a draft can be held to before it is whole.

use rulec_dsl::ast::{Argument, Expr, ExprKind, Operator, Statement};
use rulec_dsl::pattern::{Pattern, Root};
use rulec_dsl::{Library, Rule, Scope, Var};

use crate::general::reads;

/// The names that the matcher binds to lists, and a draft to one item at a time.
fn collect_lists(pattern: &Pattern, found: &mut Vec<Var>) {
    match pattern {
        Pattern::Bind(var, inner) if inner.is_all_results() => found.push(*var),
        Pattern::Op(op) => found.extend(op.runs().flat_map(|each| &each.own)),
        _ => {}
    }
    pattern.parts().for_each(|part| collect_lists(part, found));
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
            Statement::Guard(condition) => found.extend(condition.conjuncts().into_iter().filter_map(|part| {
                let mut needs: Vec<Var> = part.names().into_iter().map(|name| scope.var(name)).collect();
                let is_early = needs.iter().all(|var| !late.contains(var));
                needs.retain(|var| rule.variables.contains(var));
                (is_early && !needs.is_empty()).then_some((part, needs))
            })),
            _ => {}
        }
    }
    found
}
