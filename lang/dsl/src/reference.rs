//! An item's declaration and doc comment, for the reference and for editors.

use itertools::Itertools;

use crate::ast::{Definition, Item};
use crate::library::{ItemKey, Library};
use crate::syntax::{Token, tokens};

impl Library {
    /// The `///` lines just above the item, without their marks.
    pub fn doc_comment(&self, key: ItemKey) -> String {
        let above = self.text(key.file)[..self.range(key).start].trim_end_matches([' ', '\t']);
        let marked: Vec<&str> = above.lines().rev().map_while(|line| line.trim().strip_prefix("///")).collect();
        marked.iter().rev().map(|line| line.strip_prefix(' ').unwrap_or(line)).join("\n")
    }

    /// The item as written; for an op or a function, without its body.
    pub fn declaration(&self, key: ItemKey) -> String {
        let text = self.item_text(key);
        let mut end = text.len();
        match self.parse(key) {
            Ok(Item::Op(op)) if let Definition::Body(body) = &op.definition => end = body.span.start,
            Ok(Item::Op(_) | Item::Fn(_)) => {
                let mut depth = 0;
                let body = tokens(text).find(|(token, span)| {
                    let outside = depth == 0;
                    depth += i32::from(*token == Token::Open) - i32::from(*token == Token::Close);
                    outside && matches!(&text[span.clone()], "=" | "{")
                });
                end = body.map_or(end, |(_, span)| span.start);
            }
            _ => {}
        }
        text[..end].trim_end().lines().join("\n")
    }

    /// The declaration and the doc comment, as Markdown.
    pub fn reference(&self, key: ItemKey) -> String {
        format!("```rules\n{}\n```\n\n{}", self.declaration(key), self.doc_comment(key)).trim_end().to_string()
    }
}
