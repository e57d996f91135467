//! Runs pest on one item, and turns its failures into messages.

use std::ops::Range;

use itertools::Itertools;
use pest::Parser;
use pest::iterators::Pair;

use super::ast::Span;
use super::lexer::{Token, tokens};
use super::outline::ItemKind;
use crate::diagnostic::{Code, Problem};

/// pest recurses on brackets, and the checker and interpreter on operators too.
const MAX_NESTING: usize = 48;

#[derive(pest_derive::Parser)]
#[grammar = "syntax/grammar.pest"]
struct Grammar;

pub(super) type Node<'t> = Pair<'t, Rule>;

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Span {
        Span { start: range.start, end: range.end }
    }
}

pub(super) fn span_of(node: &Node) -> Span {
    let start = node.as_span().start();
    (start..start + node.as_str().trim_end().len()).into()
}

/// A node's children, without the keywords.
pub(super) fn parts(node: Node<'_>) -> std::iter::Peekable<impl Iterator<Item = Node<'_>>> {
    use Rule::*;
    let keep = |part: &Node| {
        !matches!(
            part.as_rule(),
            k_assume
                | k_attribute
                | k_before
                | k_cost
                | k_each
                | k_else
                | k_for
                | k_if
                | k_in
                | k_is
                | k_let
                | k_minimize
                | k_native
                | k_require
                | k_since
                | k_where
                | k_with
                | k_within
                | k_item
                | k_rule
                | EOI
        )
    };
    node.into_inner().filter(keep).peekable()
}

pub(super) trait Parts<'t> {
    /// The next child, which the grammar guarantees.
    fn part(&mut self) -> Node<'t>;
    /// The next child, if it is of this kind.
    fn maybe(&mut self, rule: Rule) -> Option<Node<'t>>;
}

impl<'t, I: Iterator<Item = Node<'t>>> Parts<'t> for std::iter::Peekable<I> {
    fn part(&mut self) -> Node<'t> {
        self.next().expect("the grammar has this part")
    }

    fn maybe(&mut self, rule: Rule) -> Option<Node<'t>> {
        self.next_if(|node| node.as_rule() == rule)
    }
}

/// Parses one item, and hands pest's tree to `read`.
pub(super) fn with_tree<T>(text: &str, read: impl FnOnce(Node) -> T) -> Result<T, Problem> {
    let (_, first) = tokens(text).next().unwrap_or((Token::Invalid, 0..0));
    let start = match ItemKind::of(&text[first.clone()]) {
        ItemKind::Use => Rule::use_item,
        ItemKind::Op => Rule::op_item,
        ItemKind::Rule => Rule::rule_item,
        ItemKind::Pattern => Rule::pattern_item,
        ItemKind::Fn => Rule::fn_item,
        ItemKind::Pass => Rule::pass_item,
        ItemKind::Extend => Rule::extend_item,
        ItemKind::Pipeline => Rule::pipeline_item,
        ItemKind::Graph => Rule::graph_item,
        ItemKind::Test => Rule::test_item,
        ItemKind::Unknown => {
            let word = &text[first.clone()];
            let problem =
                Problem::new(Code::Syntax, first.into(), format!("expected an item, found `{}`", word.escape_debug()));
            let help = format!("an item starts with one of: {}", ItemKind::keywords().format(", "));
            return Err(problem.label(help).suggest(word, ItemKind::keywords()));
        }
    };
    let prepared = prepare(text)?;
    match Grammar::parse(start, &prepared) {
        Ok(mut nodes) => Ok(read(nodes.next().expect("a parse has a root"))),
        Err(_) => Err(explain(start, &prepared, text)),
    }
}

/// Hands pest's tree to `read`, if the text is one expression.
pub(super) fn with_expression<T>(text: &str, read: impl FnOnce(Node) -> T) -> Option<T> {
    let prepared = prepare(text).ok()?;
    Grammar::parse(Rule::in_message, &prepared).ok()?.next().map(read)
}

/// The text for pest, with the same offsets. The top of `grammar.pest` says what changes.
fn prepare(text: &str) -> Result<String, Problem> {
    let mut prepared = String::with_capacity(text.len());
    let mut open: Vec<(&str, Span)> = vec![];
    let mut starts_line = false;
    for (token, range) in tokens(text) {
        let (word, span) = (&text[range.clone()], Span::from(range));
        let outside = open.last().is_none_or(|(bracket, _)| *bracket == "{");
        match (token, word) {
            (Token::Invalid, _) => return Err(invalid(word, span)),
            (Token::Space | Token::Comment, _) => prepared.extend(std::iter::repeat_n(' ', word.len())),
            (_, "(") if starts_line && outside => prepared.push('\u{1}'),
            (_, "[") if starts_line && outside => prepared.push('\u{2}'),
            (_, "-") if starts_line && outside => prepared.push('\u{3}'),
            _ => prepared.push_str(word),
        }
        match token {
            Token::Open if open.len() == MAX_NESTING => {
                return Err(Problem::new(Code::TooDeep, span, format!("brackets nest more than {MAX_NESTING} deep")));
            }
            Token::Open => open.push((word, span)),
            Token::Close => drop(open.pop()),
            _ => {}
        }
        starts_line = token == Token::Newline || (starts_line && token.is_trivia());
    }
    Ok(prepared)
}

fn invalid(word: &str, span: Span) -> Problem {
    let message = match word.chars().next() {
        Some('"') => "this string has no closing quote".into(),
        Some('`') => "this name has no closing backtick".into(),
        _ => format!("unexpected character `{}`", word.escape_debug()),
    };
    let problem = Problem::new(Code::Character, span, message);
    match word {
        "#" => problem.label("a comment starts with `//`"),
        "&" => problem.label("write `and`"),
        _ => problem,
    }
}

/// Parses again with pest recording what it tried, which is too slow to do always.
fn explain(start: Rule, prepared: &str, text: &str) -> Problem {
    // pest has only a global switch for this, so parses that overlap must not turn it off under each other.
    static DETAIL: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let guard = DETAIL.lock();
    pest::set_error_detail(true);
    let attempts = Grammar::parse(start, prepared).err().and_then(|error| error.parse_attempts());
    pest::set_error_detail(false);
    drop(guard);

    let reached = attempts.as_ref().map_or(0, |attempts| attempts.max_position);
    let tried: Vec<String> = attempts.iter().flat_map(|a| a.expected_tokens()).map(|token| token.to_string()).collect();
    let could = |token: &str| tried.iter().any(|found| found == token);
    let mut expected: Vec<String> = vec![];
    if could("~") {
        expected.push("an expression".into());
    } else if could("`") {
        expected.push("a name".into());
    } else if could("\"") {
        expected.push("a string".into());
    }
    let marks = [",", ")", "]", "=>", "}", "minimize", "saturate", "rewrite", "else", "rule"];
    expected.extend(marks.iter().filter(|mark| could(mark)).map(|mark| format!("`{mark}`")));
    if expected.is_empty() {
        expected.extend(
            ["=", "{", "(", "[", ":", "graph"].iter().filter(|mark| could(mark)).map(|mark| format!("`{mark}`")),
        );
    }
    let found = tokens(text).find(|(token, span)| !token.is_trivia() && span.end > reached);
    let (span, found) = match found {
        Some((_, span)) if text[span.start..].starts_with("=>") => (span.start..span.start + 2, "`=>`".into()),
        Some((_, span)) => (span.clone(), format!("`{}`", &text[span])),
        None => (tokens(text).last().map_or(0..0, |(_, span)| span), "the end of the item".to_string()),
    };
    let message = match &expected[..] {
        [] => format!("did not expect {found}"),
        [only] => format!("expected {only}, found {found}"),
        [others @ .., last] => format!("expected {} or {last}, found {found}", others.join(", ")),
    };
    Problem::new(Code::Syntax, span.into(), message)
}
