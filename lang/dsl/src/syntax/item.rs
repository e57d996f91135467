//! From pest's pairs to the trees of items.

use std::sync::Arc;

use super::ast::{
    Definition, Driver, FnItem, Ident, Item, Numerics, Objective, OpChoice, OpItem, RuleItem, Search, TestItem,
};
use super::expression::{Lowered, arity, expr, graph, ident, idents, params, statement, string, ty, version};
use super::parser::{Node, Parts, Rule, parts, span_of, with_tree};
use crate::diagnostic::{Code, Problem};

pub fn parse_item(text: &str) -> Result<Item, Problem> {
    with_tree(text, lower)?
}

fn lower(node: Node) -> Lowered<Item> {
    let rule = node.as_rule();
    if rule == Rule::op_item {
        return Ok(Item::Op(op(node)?.into()));
    }
    if rule == Rule::rule_item {
        return Ok(Item::Rule(rewrite_rule(node)?.into()));
    }
    let mut parts = parts(node);
    let first = parts.part();
    Ok(match rule {
        Rule::use_item => Item::Use(Ident { name: first.as_str().into(), span: span_of(&first) }),
        Rule::pattern_item | Rule::fn_item => {
            let params = params(parts.part())?;
            let result = parts.maybe(Rule::ty).map(ty).transpose()?;
            let item = Arc::new(FnItem { name: ident(first), params, result, body: expr(parts.part())? });
            if rule == Rule::fn_item { Item::Fn(item) } else { Item::Pattern(item) }
        }
        Rule::pass_item => {
            let rules = idents(parts.nth(1).expect("the rules follow the driver"));
            let driver = match parts.next().map(ident) {
                None => Driver::Rewrite,
                Some(name) => Driver::Saturate(Search {
                    objective: objective(name),
                    budget: parts.next().map(budget).transpose()?,
                }),
            };
            Item::Pass { name: ident(first), driver, rules }
        }
        Rule::extend_item => Item::Extend { pass: ident(first), rules: idents(parts.part()) },
        Rule::pipeline_item => Item::Pipeline { name: ident(first), steps: idents(parts.part()) },
        Rule::graph_item => Item::Graph(graph(first)?.into()),
        _ => {
            let title = quoted(first)?;
            let with = parts.maybe(Rule::name).map(ident);
            let graph = graph(parts.part())?;
            let expected =
                Some(expr(parts.part())?).filter(|expected| expected.as_name().is_none_or(|name| name != "unchanged"));
            Item::Test(TestItem { title, with, graph, expected }.into())
        }
    })
}

fn objective(name: Ident) -> Objective {
    match name.name.as_str() {
        "nodes" => Objective::Nodes,
        "latency" => Objective::Latency,
        "bytes" => Objective::Bytes,
        _ => Objective::Function(name),
    }
}

fn budget(clause: Node) -> Lowered<usize> {
    let number = parts(clause).part();
    let count = number.as_str().parse().ok().filter(|count| (1..=Search::MAX_BUDGET).contains(count));
    let message = format!("a budget is a whole number of e-nodes, from 1 to {}", Search::MAX_BUDGET);
    count.ok_or_else(|| Problem::new(Code::Literal, span_of(&number), message))
}

fn quoted(node: Node) -> Lowered<Ident> {
    Ok(Ident { name: (*string(&node)?).into(), span: span_of(&node) })
}

fn op(node: Node) -> Lowered<OpItem> {
    let mut clauses = parts(node);
    let mut op = OpItem {
        name: ident(clauses.part()),
        operands: params(clauses.part())?,
        attrs: clauses.maybe(Rule::params).map(params).transpose()?.unwrap_or_default(),
        results: vec![],
        since: None,
        before: None,
        bounds: vec![],
        traits: vec![],
        cost: None,
        definition: Definition::Opaque,
    };
    for clause in clauses {
        match clause.as_rule() {
            Rule::results => {
                for mut result in parts(clause).map(parts) {
                    op.results.push((ty(result.part())?, arity(result.next())));
                }
            }
            Rule::since => op.since = version(clause)?,
            Rule::before => op.before = version(clause)?,
            Rule::bounds => op.bounds.extend(parts(clause).map(idents).map(|names| (names[0], names[1..].to_vec()))),
            Rule::traits => op.traits.extend(idents(clause)),
            Rule::cost => op.cost = Some(expr(parts(clause).part())?),
            Rule::native => op.definition = Definition::Native(quoted(parts(clause).part())?),
            _ => op.definition = Definition::Body(expr(clause)?),
        }
    }
    Ok(op)
}

fn rewrite_rule(node: Node) -> Lowered<RuleItem> {
    let mut clauses = parts(node);
    let numerics = match clauses.maybe(Rule::numerics).as_ref().map(Node::as_str) {
        None => Numerics::Exact,
        Some("rounding") => Numerics::Rounding,
        Some(_) => Numerics::Lossy,
    };
    let name = ident(clauses.part());
    let (mut op_variables, mut traits, mut roots, mut statements) = (vec![], vec![], vec![], vec![]);
    let mut both_ways = false;
    let mut tolerance = None;
    loop {
        let clause = clauses.part();
        match clause.as_rule() {
            Rule::op_variable => {
                let mut parts = parts(clause);
                let variable = ident(parts.part());
                let list = parts.maybe(Rule::names).map(|names| OpChoice::List(idents(names)));
                op_variables.push((variable, list.unwrap_or_else(|| OpChoice::Trait(ident(parts.part())))));
            }
            Rule::traits => traits.extend(idents(clause)),
            Rule::tolerance if numerics != Numerics::Lossy || tolerance.is_some() => {
                return Err(Problem::new(Code::Syntax, span_of(&clause), "only a `lossy` rule has `within`, and once"));
            }
            Rule::tolerance => tolerance = parts(clause).part().as_str().parse().ok(),
            Rule::roots => roots = parts(clause).map(expr).collect::<Lowered<_>>()?,
            Rule::both_ways if roots.len() == 1 => both_ways = true,
            Rule::both_ways => return Err(Problem::new(Code::Syntax, span_of(&clause), "a two-way rule has one root")),
            Rule::outputs => {
                let replacement = expr(clause)?;
                return Ok(RuleItem {
                    name,
                    numerics,
                    tolerance,
                    op_variables,
                    traits,
                    roots,
                    statements,
                    replacement,
                    both_ways,
                });
            }
            _ => statements.push(statement(clause)?),
        }
    }
}
