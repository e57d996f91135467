//! From pest's pairs to the trees of expressions and types.

use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use pest::pratt_parser::{Assoc, Op, PrattParser};
use rulec_ir::Name;

use super::ast::{
    Argument, Arity, Clause, Expr, ExprKind, GraphExpr, Ident, Operator, Param, Path, Span, Statement, TypeExpr,
};
use super::parser::{Node, Parts, Rule, parts, span_of};
use crate::diagnostic::{Code, Problem};

pub(super) type Lowered<T> = Result<T, Problem>;

/// Operators, operands and suffixes in one unbracketed expression. Each may deepen its tree by one.
const MAX_CHAIN: usize = 128;

static PRECEDENCE: LazyLock<PrattParser<Rule>> = LazyLock::new(|| {
    let left = |rule| Op::infix(rule, Assoc::Left);
    PrattParser::new()
        .op(left(Rule::or))
        .op(left(Rule::and))
        .op(Op::prefix(Rule::not))
        .op(left(Rule::comparison))
        .op(left(Rule::fallback))
        .op(left(Rule::join))
        .op(left(Rule::sum))
        .op(left(Rule::product))
        .op(Op::prefix(Rule::negate))
        .op(Op::postfix(Rule::arguments)
            | Op::postfix(Rule::subscript)
            | Op::postfix(Rule::field)
            | Op::postfix(Rule::optional))
});

pub(super) fn ident(node: Node) -> Ident {
    let name = match node.as_str().trim_end() {
        quoted if quoted.contains('`') => quoted.replace('`', "").as_str().into(),
        plain => plain.into(),
    };
    Ident { name, span: span_of(&node) }
}

pub(super) fn idents(node: Node) -> Vec<Ident> {
    parts(node).map(ident).collect()
}

pub(super) fn string(node: &Node) -> Lowered<Arc<str>> {
    let quoted = node.as_str();
    let (mut text, mut chars) = (String::new(), quoted[1..quoted.len() - 1].chars());
    while let Some(next) = chars.next() {
        let escaped = match (next == '\\').then(|| chars.next()).flatten() {
            None => Some(next),
            Some('n') => Some('\n'),
            Some('r') => Some('\r'),
            Some('t') => Some('\t'),
            Some('0') => Some('\0'),
            Some(same @ ('\\' | '"' | '\'')) => Some(same),
            Some('u') => {
                let digits: String = chars.by_ref().skip(1).take_while(|&c| c != '}').collect();
                u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32)
            }
            Some(_) => None,
        };
        text.push(
            escaped.ok_or_else(|| Problem::new(Code::Literal, span_of(node), "this string has an unknown escape"))?,
        );
    }
    Ok(text.into())
}

fn boxed(node: Node) -> Lowered<Box<Expr>> {
    expr(node).map(Box::new)
}

fn number(text: &str, span: Span) -> Lowered<ExprKind> {
    let kind = match text.contains(['.', 'e', 'E']) {
        true => text.parse().ok().filter(|value: &f64| value.is_finite()).map(ExprKind::Float),
        false => text.parse().ok().map(ExprKind::Int),
    };
    kind.ok_or_else(|| Problem::new(Code::Literal, span, format!("`{text}` does not fit in 64 bits")))
}

fn approximate(node: Node) -> ExprKind {
    let mut parts = parts(node);
    let sign = if parts.maybe(Rule::negate).is_some() { -1.0 } else { 1.0 };
    let text = parts.part().as_str();
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let decimals = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let unit = 10f64.powf(exponent.parse::<f64>().unwrap_or(0.0) - decimals as f64);
    ExprKind::Approximate { value: sign * text.parse::<f64>().unwrap_or(f64::NAN), unit }
}

pub(super) fn expr(node: Node) -> Lowered<Expr> {
    let span = span_of(&node);
    let kind = match node.as_rule() {
        Rule::expr => return operators(node),
        Rule::element => return element(node),
        Rule::alternatives | Rule::outputs => {
            let wrap = if node.as_rule() == Rule::outputs { ExprKind::List } else { ExprKind::Alternatives };
            let mut items: Vec<Expr> = parts(node).map(expr).try_collect()?;
            if items.len() == 1 && !matches!(items[0].kind, ExprKind::Spread(_)) {
                return Ok(items.remove(0));
            }
            wrap(items)
        }
        Rule::number => number(node.as_str(), span)?,
        Rule::string => ExprKind::Str(string(&node)?),
        Rule::approximate => approximate(node),
        Rule::literal if node.as_str() == "none" => ExprKind::None,
        Rule::literal => ExprKind::Bool(node.as_str() == "true"),
        Rule::fresh => ExprKind::Fresh,
        Rule::spread => ExprKind::Spread(Expr { kind: ExprKind::Wildcard, span }.into()),
        Rule::path if node.as_str() == "_" => ExprKind::Wildcard,
        Rule::path => {
            let joined = ident(node.clone()).name;
            ExprKind::Path(Path { parts: parts(node).map(|part| ident(part).name).collect(), joined })
        }
        Rule::k_graph => ExprKind::Path(Path { parts: vec!["graph".into()], joined: "graph".into() }),
        Rule::list => list(node)?,
        Rule::conditional => {
            let mut items: Vec<Expr> = parts(node).map(expr).try_collect()?;
            let otherwise = items.pop().expect("the grammar has an else");
            ExprKind::If(items.into_iter().tuples().collect(), otherwise.into())
        }
        Rule::fold => {
            let mut parts = parts(node);
            let (targets, list) = generator(parts.part())?;
            let state = ident(parts.part());
            ExprKind::Fold {
                targets,
                list: list.into(),
                state,
                start: boxed(parts.part())?,
                next: boxed(parts.part())?,
            }
        }
        Rule::graph => ExprKind::Graph(graph(node)?.into()),
        Rule::type_value => ExprKind::Type(ty(parts(node).part())?.into()),
        _ => {
            let (statements, result) = block(node)?;
            ExprKind::Block(statements, result.into())
        }
    };
    Ok(Expr { kind, span })
}

fn operators(node: Node) -> Lowered<Expr> {
    if node.as_str().trim_end() == i64::MIN.to_string() {
        return Ok(Expr { kind: ExprKind::Int(i64::MIN), span: span_of(&node) });
    }
    if node.clone().into_inner().len() > MAX_CHAIN {
        let problem = Problem::new(Code::TooDeep, span_of(&node), "this expression is too long");
        return Err(problem.label("name a part of it with `let`"));
    }
    PRECEDENCE
        .map_primary(expr)
        .map_prefix(|operator, operand| {
            let operand = operand?;
            let span = Span { start: span_of(&operator).start, end: operand.span.end };
            let kind = match operand.kind {
                _ if operator.as_rule() == Rule::not => ExprKind::Not(operand.into()),
                ExprKind::Int(value) => ExprKind::Int(value.saturating_neg()),
                ExprKind::Float(value) => ExprKind::Float(-value),
                ExprKind::Approximate { value, unit } => ExprKind::Approximate { value: -value, unit },
                _ => ExprKind::Negate(operand.into()),
            };
            Ok(Expr { kind, span })
        })
        .map_postfix(|operand, suffix| postfix(operand?, suffix))
        .map_infix(|left, operator, right| {
            let (left, right) = (Box::new(left?), Box::new(right?));
            let span = Span { start: left.span.start, end: right.span.end };
            // `not in` is the one infix that is no operator of its own.
            let known = Operator::from_name(operator.as_str());
            let binary = Expr { kind: ExprKind::Binary(known.unwrap_or(Operator::In), left, right), span };
            Ok(if known.is_some() { binary } else { Expr { kind: ExprKind::Not(binary.into()), span } })
        })
        .parse(node.into_inner())
}

fn postfix(operand: Expr, suffix: Node) -> Lowered<Expr> {
    let span = Span { start: operand.span.start, end: span_of(&suffix).end };
    let (operand, rule) = (Box::new(operand), suffix.as_rule());
    let mut inner = parts(suffix);
    let kind = match rule {
        Rule::arguments => ExprKind::Call(operand, inner.map(argument).try_collect()?),
        Rule::field => ExprKind::Field(operand, ident(inner.part())),
        Rule::optional => ExprKind::Optional(operand),
        _ => match (inner.maybe(Rule::expr).map(boxed).transpose()?, inner.next()) {
            (Some(index), None) => ExprKind::Index(operand, index),
            (from, upto) => {
                ExprKind::Slice(operand, from, upto.and_then(|upto| parts(upto).next()).map(boxed).transpose()?)
            }
        },
    };
    Ok(Expr { kind, span })
}

fn argument(node: Node) -> Lowered<Argument> {
    let span = span_of(&node);
    let mut parts = parts(node);
    if parts.maybe(Rule::spread).is_some() {
        return Ok(Argument::Rest(parts.next().map(ident).filter(|name| name.name != "_"), span));
    }
    Ok(match parts.maybe(Rule::label) {
        Some(label) => Argument::Named(ident(label), expr(parts.part())?),
        None => Argument::Positional(expr(parts.part())?),
    })
}

fn element(node: Node) -> Lowered<Expr> {
    let span = span_of(&node);
    let mut parts = parts(node);
    let name = parts.maybe(Rule::name).map(ident);
    let mut element = expr(parts.part())?;
    let spread = parts.maybe(Rule::spread);
    if let Some(annotation) = parts.maybe(Rule::ty) {
        element = match element.kind {
            ExprKind::Optional(inner) => Expr {
                kind: ExprKind::Optional(Expr { kind: ExprKind::Typed(inner, ty(annotation)?.into()), span }.into()),
                span,
            },
            _ => Expr { kind: ExprKind::Typed(element.into(), ty(annotation)?.into()), span },
        };
    }
    if let Some(name) = name {
        element = Expr { kind: ExprKind::Bind(name, element.into()), span };
    }
    if spread.is_some() {
        element = Expr { kind: ExprKind::Spread(element.into()), span };
    }
    Ok(match parts.next() {
        Some(each) => Expr { kind: ExprKind::Each(element.into(), idents(each)), span },
        None => element,
    })
}

fn generator(node: Node) -> Lowered<(Vec<Ident>, Expr)> {
    let mut parts = parts(node);
    Ok((idents(parts.part()), expr(parts.part())?))
}

fn list(node: Node) -> Lowered<ExprKind> {
    let span = span_of(&node);
    let (mut items, mut clauses) = (vec![], vec![]);
    for part in parts(node) {
        match part.as_rule() {
            Rule::generator => clauses.push(generator(part).map(|(targets, list)| Clause::For(targets, list))?),
            Rule::guard => clauses.push(Clause::If(expr(parts(part).part())?)),
            _ => items.push(expr(part)?),
        }
    }
    match clauses.len() {
        0 => Ok(ExprKind::List(items)),
        1..=16 => Ok(ExprKind::Comprehension(items.remove(0).into(), clauses)),
        _ => Err(Problem::new(Code::TooDeep, span, "this comprehension has too many clauses")),
    }
}

pub(super) fn statement(node: Node) -> Lowered<Statement> {
    let rule = node.as_rule();
    let mut parts = parts(node);
    Ok(match rule {
        Rule::let_line => Statement::Let(idents(parts.part()), expr(parts.part())?),
        Rule::require_line => Statement::Require(expr(parts.part())?, parts.next().as_ref().map(string).transpose()?),
        Rule::assume_line => Statement::Assume(expr(parts.part())?),
        _ => Statement::Guard(expr(parts.part())?),
    })
}

fn block(node: Node) -> Lowered<(Vec<Statement>, Expr)> {
    let mut lines: Vec<Node> = parts(node).collect();
    let result = lines.pop().expect("a block ends in its result");
    Ok((lines.into_iter().map(statement).try_collect()?, expr(result)?))
}

pub(super) fn graph(node: Node) -> Lowered<GraphExpr> {
    let mut parts = parts(node);
    parts.maybe(Rule::k_graph);
    parts.maybe(Rule::name);
    let params = params(parts.part())?;
    let output_names = parts.maybe(Rule::output_names).map(idents).unwrap_or_default();
    let (statements, result) = block(parts.part())?;
    Ok(GraphExpr { params, output_names, statements, result })
}

pub(super) fn ty(node: Node) -> Lowered<TypeExpr> {
    let mut lowered = TypeExpr { constant: false, head: None, shape: None, container: None, span: span_of(&node) };
    let mut inner = parts(node);
    if let Some(container) = inner.maybe(Rule::container) {
        lowered.container = Some((Name::from(container.as_str()), ty(inner.part())?.into()));
    }
    lowered.constant = inner.maybe(Rule::constant).is_some();
    if let Some(head) = inner.maybe(Rule::head) {
        let mut head = parts(head);
        let word = expr(head.part())?;
        lowered.head = Some(head.try_fold(word, postfix)?);
    }
    lowered.shape = inner.maybe(Rule::shape).map(|shape| parts(shape).map(expr).try_collect()).transpose()?;
    Ok(lowered)
}

pub(super) fn version(clause: Node) -> Lowered<Option<u32>> {
    let number = parts(clause).part();
    let problem = |_| Problem::new(Code::Literal, span_of(&number), "an opset is a small whole number");
    number.as_str().parse().map(Some).map_err(problem)
}

pub(super) fn arity(marker: Option<Node>) -> Arity {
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
