//! Splits a file into items without parsing them, so that a mistake costs one item and unused ones cost nothing.

use std::ops::Range;

use rulec_ir::Name;

use super::lexer::{RESERVED, Token, tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ItemKind {
    Use,
    Op,
    Rule,
    Pattern,
    Fn,
    Pass,
    Extend,
    Pipeline,
    Graph,
    Test,
    /// Text that starts with none of the keywords.
    Unknown,
}

impl ItemKind {
    const KEYWORDS: [(&str, ItemKind); 12] = [
        ("use", ItemKind::Use),
        ("op", ItemKind::Op),
        ("rule", ItemKind::Rule),
        ("rounding", ItemKind::Rule),
        ("lossy", ItemKind::Rule),
        ("pattern", ItemKind::Pattern),
        ("fn", ItemKind::Fn),
        ("pass", ItemKind::Pass),
        ("extend", ItemKind::Extend),
        ("pipeline", ItemKind::Pipeline),
        ("graph", ItemKind::Graph),
        ("test", ItemKind::Test),
    ];

    pub(super) fn keywords() -> impl Iterator<Item = &'static str> {
        ItemKind::KEYWORDS.iter().map(|(word, _)| *word)
    }

    pub(super) fn of(word: &str) -> ItemKind {
        ItemKind::KEYWORDS.iter().find(|(keyword, _)| *keyword == word).map_or(ItemKind::Unknown, |(_, kind)| *kind)
    }

    pub fn keyword(self) -> &'static str {
        ItemKind::KEYWORDS.iter().find(|(_, kind)| *kind == self).map_or("item", |(word, _)| word)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: ItemKind,
    /// As written. A file's `use` keeps its quotes; an old form of an op ends in `.beforeN`.
    pub name: Name,
    /// From its first token to its last.
    pub span: Range<usize>,
}

/// Words that go on with an item, even at the start of a line.
const CLAUSES: &[&str] = &[
    "where", "is", "since", "before", "cost", "minimize", "saturate", "rewrite", "native", "each", "nodes", "latency",
    "bytes", "within",
];

struct Word<'t> {
    token: Token,
    text: &'t str,
    span: Range<usize>,
    starts_line: bool,
}

impl Word<'_> {
    fn is_name(&self) -> bool {
        self.token == Token::Word && !RESERVED.contains(&self.text)
    }
}

pub fn outline(text: &str) -> Vec<Entry> {
    let mut starts_line = true;
    let mut words = vec![];
    for (token, span) in tokens(text) {
        if !token.is_trivia() {
            words.push(Word { token, text: &text[span.clone()], span, starts_line });
        }
        starts_line = token == Token::Newline || (starts_line && token.is_trivia());
    }
    let mut entries = vec![];
    let (mut start, mut depth) = (0, 0usize);
    for (at, word) in words.iter().enumerate() {
        if at > start && starts_item(text, &words, at, depth) {
            entries.push(entry(&words[start..at]));
            (start, depth) = (at, 0);
        }
        match word.token {
            Token::Open => depth += 1,
            Token::Close => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    entries.extend((start < words.len()).then(|| entry(&words[start..])));
    entries
}

fn starts_item(text: &str, words: &[Word], at: usize, depth: usize) -> bool {
    let (previous, word, next) = (&words[at - 1], &words[at], words.get(at + 1));
    if word.token != Token::Word || (word.text == "rule" && matches!(previous.text, "rounding" | "lossy")) {
        return false;
    }
    if ItemKind::of(word.text) != ItemKind::Unknown {
        let named = next.is_some_and(|next| next.is_name() || next.token == Token::String);
        // At the start of a line it counts at any depth, since the item before may have lost a bracket.
        return (named && (depth == 0 || word.starts_line))
            || (depth == 0 && word.text == "graph" && !matches!(previous.text, "->" | "="));
    }
    // A misspelt keyword must not spoil the item before it.
    let in_margin = text[..word.span.start].ends_with('\n');
    let after_end = match previous.token {
        Token::Word => previous.is_name() && !matches!(previous.text, "where" | "is" | "cost" | "minimize") && at > 1,
        token => matches!(token, Token::Close | Token::String),
    };
    let follows_keyword = ItemKind::of(previous.text) != ItemKind::Unknown;
    depth == 0
        && word.is_name()
        && !CLAUSES.contains(&word.text)
        && after_end
        && !follows_keyword
        && (in_margin || previous.text == "}")
}

fn entry(words: &[Word]) -> Entry {
    let kind = ItemKind::of(words[0].text);
    let rest = &words[(1 + usize::from(matches!(words[0].text, "rounding" | "lossy"))).min(words.len())..];
    let mut name = String::new();
    for (at, word) in rest.iter().enumerate() {
        match (at % 2, word.token) {
            (0, Token::Word) => name.push_str(word.text.trim_matches('`')),
            (0, Token::String) if at == 0 => name.push_str(word.text),
            (1, _) if word.text == "." => name.push('.'),
            _ => break,
        }
    }
    if kind == ItemKind::Op {
        let mut depth = 0;
        for pair in rest.windows(2) {
            depth += i32::from(pair[0].token == Token::Open) - i32::from(pair[0].token == Token::Close);
            if depth == 0 && pair[0].text == "before" && pair[1].token == Token::Number {
                name = format!("{name}.before{}", pair[1].text);
            }
        }
    }
    Entry { kind, name: name.as_str().into(), span: words[0].span.start..words[words.len() - 1].span.end }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<String> {
        outline(text).iter().map(|entry| format!("{} {}", entry.kind.keyword(), entry.name)).collect()
    }

    #[test]
    fn a_missing_bracket_ends_at_the_next_item() {
        let text = "use onnx\nrule a { Neg(x => x\nrounding rule b { x => x } op c.D(x) before 9 { x }";
        assert_eq!(names(text), ["use onnx", "rule a", "rule b", "op c.D.before9"]);
    }

    #[test]
    fn a_misspelt_keyword_is_an_item_of_its_own() {
        assert_eq!(names("use onnx\nrul a { x => x }\nrule b { x => x }"), ["use onnx", "item a", "rule b"]);
    }

    #[test]
    fn a_graph_in_a_test_is_not_an_item() {
        assert_eq!(names("test \"t\" {\ngraph(x: f32[]) { x }\n=> x }\ngraph() { 1 }"), ["test \"t\"", "graph "]);
    }
}
