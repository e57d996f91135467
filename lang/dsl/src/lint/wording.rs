//! A part of an item as tokens, in a form that is equal for two parts that differ only in the names of variables.

use std::ops::Range;

use indexmap::IndexSet;
use rulec_ir::Name;

use crate::check::Referent;
use crate::library::{ItemKey, Library};
use crate::syntax::tokens;

#[derive(Clone, Debug, PartialEq)]
pub enum Word {
    Plain(Name),
    Item(ItemKey),
    /// Numbered in the order of first mention.
    Variable(usize),
}

pub fn wording(library: &Library, key: ItemKey, part: Range<usize>) -> Vec<Word> {
    let (text, mentions) = (library.item_text(key), library.mentions(key));
    let locals = mentions.iter().map(|mention| mention.referent).filter(|found| matches!(found, Referent::Local(..)));
    let locals: IndexSet<Referent> = locals.collect();
    let word = |span: Range<usize>| {
        let at = mentions.binary_search_by_key(&span.start, |mention| mention.span.start).ok();
        match at.map(|at| mentions[at].referent) {
            Some(Referent::Item(item)) => Word::Item(item),
            Some(local) if let Some(number) = locals.get_index_of(&local) => Word::Variable(number),
            _ => Word::Plain(text[span].into()),
        }
    };
    tokens(text)
        .filter(|(token, span)| !token.is_trivia() && part.contains(&span.start))
        .map(|(_, span)| word(span))
        .collect()
}
