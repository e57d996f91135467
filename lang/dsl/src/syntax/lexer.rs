//! Lossless tokens: every byte of the text is in exactly one.

use std::ops::Range;

use logos::Logos;

/// Words that are never names.
pub const RESERVED: &[&str] = &[
    "and", "assume", "const", "else", "false", "for", "graph", "if", "in", "let", "none", "not", "or", "require",
    "true", "with",
];

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    #[regex(r"[ \t\r\u{feff}]+")]
    Space,
    #[token("\n")]
    Newline,
    #[regex(r"//[^\n]*", allow_greedy = true)]
    Comment,
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*")]
    #[regex(r"`[^`\n]+`")]
    Word,
    #[regex(r"[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")]
    Number,
    #[regex(r#""([^"\\\n]|\\[^\n])*""#)]
    String,
    #[regex(r"[(\[{]")]
    Open,
    #[regex(r"[)\]}]")]
    Close,
    #[regex(r"[-+*/%<>=!?~@|:;,.]")]
    #[token("->")]
    Punctuation,
    /// Text that is no token.
    Invalid,
}

impl Token {
    pub fn is_trivia(self) -> bool {
        matches!(self, Token::Space | Token::Newline | Token::Comment)
    }
}

pub fn tokens(text: &str) -> impl Iterator<Item = (Token, Range<usize>)> {
    Token::lexer(text).spanned().map(|(token, span)| (token.unwrap_or(Token::Invalid), span))
}

/// Whether `name` can be written without backticks.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name != "_"
        && !RESERVED.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_cover_any_text() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["rule", " ", "\n", "\r\n", "//", "\"", "`", "1.5e", "é", "\\", "{", "->", "\0", "..", "x"];
        for _ in 0..500 {
            let text: String = (0..random.usize(..20)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert_eq!(tokens(&text).map(|(_, span)| &text[span]).collect::<String>(), text);
        }
    }
}
