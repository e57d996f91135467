//! Semantic tokens, which are all the colouring that an editor needs.

use lsp_types::{Position, SemanticToken, SemanticTokenType as Type};
use rulec_dsl::{BUILTINS, DTypeClass, File, ItemKind, Library, RESERVED, Referent, Token, tokens};

use crate::navigation::mentions;
use crate::position::Lines;

pub const LEGEND: [Type; 10] = [
    Type::KEYWORD,
    Type::COMMENT,
    Type::STRING,
    Type::NUMBER,
    Type::TYPE,
    Type::FUNCTION,
    Type::MACRO,
    Type::PARAMETER,
    Type::VARIABLE,
    Type::PROPERTY,
];

/// Keywords wherever they are not names.
const CONTEXTUAL: &[&str] = &[
    "attribute",
    "before",
    "cost",
    "each",
    "extend",
    "fn",
    "is",
    "lossy",
    "minimize",
    "native",
    "op",
    "pass",
    "pattern",
    "pipeline",
    "rewrite",
    "rounding",
    "rule",
    "saturate",
    "since",
    "test",
    "unchanged",
    "use",
    "value",
    "where",
    "within",
];

pub fn highlight(library: &Library, file: File) -> Vec<SemanticToken> {
    let text = library.text(file);
    let (lines, mut mentions) = (Lines::new(text), mentions(library, file).peekable());
    let (mut found, mut previous) = (vec![], Position::default());
    for (token, span) in tokens(text) {
        while mentions.next_if(|(range, _)| range.end <= span.start).is_some() {}
        let referent = mentions.peek().filter(|(range, _)| range.start <= span.start).map(|(_, found)| found.referent);
        let (before, word) = (&text[..span.start], text[span.clone()].trim_end());
        let ty = match (token, referent) {
            (Token::Comment, _) => Type::COMMENT,
            (Token::String, _) => Type::STRING,
            (Token::Number, _) => Type::NUMBER,
            (Token::Word, Some(Referent::Item(key))) if matches!(key.kind, ItemKind::Op | ItemKind::Fn) => {
                Type::FUNCTION
            }
            (Token::Word, Some(Referent::Item(_))) => Type::MACRO,
            (Token::Word, Some(Referent::Parameter(..))) => Type::PARAMETER,
            (Token::Word, Some(Referent::Local(..))) => Type::VARIABLE,
            (Token::Word, None) if before.ends_with('.') && !before.ends_with("..") => Type::PROPERTY,
            (Token::Word, None) if text[span.end..].starts_with('(') && BUILTINS.iter().any(|f| f.name == word) => {
                Type::FUNCTION
            }
            (Token::Word, None) if RESERVED.contains(&word) || CONTEXTUAL.contains(&word) => Type::KEYWORD,
            (Token::Word, None) if DTypeClass::named(word).is_some() => Type::TYPE,
            _ => continue,
        };
        let start = lines.position(span.start);
        found.push(SemanticToken {
            delta_line: start.line - previous.line,
            delta_start: start.character - if start.line == previous.line { previous.character } else { 0 },
            length: word.encode_utf16().count() as u32,
            token_type: LEGEND.iter().position(|listed| *listed == ty).expect("the legend has every type") as u32,
            token_modifiers_bitset: 0,
        });
        previous = start;
    }
    found
}
