//! From pest's pairs to the trees of items.

use std::sync::Arc;

use super::ast::{
    Arity, Definition, Driver, FnItem, Ident, Item, Numerics, Objective, OpChoice, OpItem, Param, RuleItem, TestItem,
};
use super::expression::{Lowered, expr, graph, ident, idents, statement, string, ty};
use super::parser::{Node, Parts, Rule, parts, span_of};
use crate::diagnostic::{Code, Problem};

pub fn lower(node: Node) -> Lowered<Item> {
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
            let driver = match parts.next().as_ref().map(Node::as_str) {
                None => Driver::Rewrite,
                Some("nodes") => Driver::Saturate(Objective::Nodes),
                Some("bytes") => Driver::Saturate(Objective::Bytes),
                Some(_) => Driver::Saturate(Objective::Latency),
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

fn quoted(node: Node) -> Lowered<Ident> {
    Ok(Ident { name: (*string(&node)?).into(), span: span_of(&node) })
}

fn version(clause: Node) -> Lowered<Option<u32>> {
    let number = parts(clause).part();
    let problem = |_| Problem::new(Code::Literal, span_of(&number), "an opset is a small whole number");
    number.as_str().parse().map(Some).map_err(problem)
}

fn arity(marker: Option<Node>) -> Arity {
    match marker.map(|marker| marker.as_rule()) {
        Some(Rule::optional) => Arity::Optional,
        Some(_) => Arity::Variadic,
        None => Arity::One,
    }
}

pub(super) fn params(node: Node) -> Lowered<Vec<Param>> {
    let param = |node| {
        let mut parts = parts(node);
        let name = ident(parts.part());
        let arity = arity(parts.maybe(Rule::optional).or_else(|| parts.maybe(Rule::spread)));
        let by_value = parts.maybe(Rule::by_value).is_some();
        let ty = parts.maybe(Rule::ty).map(ty).transpose()?;
        let default = parts.maybe(Rule::expr).map(expr).transpose()?;
        let mut param = Param { name, arity, by_value, ty, default, since: None, attribute_before: None };
        for clause in parts {
            match clause.as_rule() {
                Rule::since => param.since = version(clause)?,
                _ => param.attribute_before = version(clause)?,
            }
        }
        Ok(param)
    };
    parts(node).map(param).collect()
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
            Rule::roots => roots = parts(clause).map(expr).collect::<Lowered<_>>()?,
            Rule::outputs => {
                return Ok(RuleItem {
                    name,
                    numerics,
                    op_variables,
                    traits,
                    roots,
                    statements,
                    replacement: expr(clause)?,
                });
            }
            _ => statements.push(statement(clause)?),
        }
    }
}
