//! What each name in an item stands for, as the checker resolves it. Lints and editors read this.

use std::collections::BTreeMap;

use rulec_ir::Name;
use rustc_hash::FxHashMap;

use super::{Checker, Ty};
use crate::ast::{Ident, Span};
use crate::library::ItemKey;
use crate::syntax::{ItemKind, Token, tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Referent {
    Item(ItemKey),
    /// Of an op or a function. A call may name it.
    Parameter(ItemKey, Name),
    /// A variable, told from others of its name by where in its item it is first bound.
    Local(ItemKey, Span),
}

/// One occurrence of a name.
#[derive(Clone, Debug, PartialEq)]
pub struct Mention {
    pub span: Span,
    pub referent: Referent,
    ty: Ty,
    /// Whether it binds a name that has no purpose unless it is mentioned again.
    pub(crate) expects_use: bool,
}

impl Mention {
    /// A variable's type here, in words.
    pub fn describe(&self) -> String {
        match &self.ty {
            Ty::Tensor(Some(dtype)) => format!("a tensor of {dtype}"),
            ty => ty.to_string(),
        }
    }
}

#[derive(Default)]
pub(super) struct Mentions {
    pub in_scope: FxHashMap<Name, Referent>,
    /// By their start, since a part of a pattern may be checked more than once.
    found: BTreeMap<usize, Mention>,
}

impl Mentions {
    pub fn finish(self) -> Vec<Mention> {
        self.found.into_values().collect()
    }
}

impl Checker<'_> {
    /// Not so inside a named pattern that the item uses.
    fn is_in_own_text(&self) -> bool {
        self.scope.item == self.item
    }

    fn note(&mut self, span: Span, referent: Referent, ty: Ty, expects_use: bool) {
        if self.is_in_own_text() {
            let mention = Mention { span, referent, ty: Ty::Any, expects_use };
            self.mentions.found.entry(span.start).or_insert(mention).ty = ty;
        }
    }

    pub(super) fn mention(&mut self, span: Span, referent: Referent) {
        self.note(span, referent, Ty::Any, false);
    }

    pub(super) fn mention_variable(&mut self, name: Name, span: Span) {
        if let (Some(&referent), Some(ty)) = (self.mentions.in_scope.get(&name), self.lookup(name)) {
            self.note(span, referent, ty.clone(), false);
        }
    }

    /// Notes each `{name}` and `{name.field}` of the first string from `start` on.
    pub(super) fn mention_in_message(&mut self, start: usize) {
        let text = self.library.item_text(self.scope.item).get(start..).unwrap_or_default();
        let Some((_, string)) = tokens(text).find(|(token, _)| *token == Token::String) else { return };
        for (brace, _) in text[string.clone()].match_indices('{') {
            let from = string.start + brace + 1;
            if let Some(length) = text[from..string.end].find(['}', '.']) {
                self.mention_variable(text[from..from + length].into(), (start + from..start + from + length).into());
            }
        }
    }

    /// `x` in `x.shape`.
    pub(super) fn first_word(&self, path: Span) -> Span {
        let length = tokens(self.library.source(self.scope.item, path)).next().map_or(0, |(_, word)| word.end);
        (path.start..path.start + length).into()
    }

    fn introduce(&mut self, name: Ident, referent: Referent, ty: Ty, expects_use: bool) {
        self.define(name.name, ty.clone());
        if self.is_in_own_text() {
            self.mentions.in_scope.insert(name.name, referent);
            self.note(name.span, referent, ty, expects_use);
        }
    }

    pub(super) fn declare(&mut self, name: Ident, ty: Ty) {
        self.introduce(name, Referent::Local(self.item, name.span), ty, false);
    }

    pub(super) fn declare_for_use(&mut self, name: Ident, ty: Ty) {
        self.introduce(name, Referent::Local(self.item, name.span), ty, true);
    }

    /// An op's parameters are dictated by its dialect, so its body may ignore some.
    pub(super) fn declare_parameter(&mut self, name: Ident, ty: Ty) {
        self.introduce(name, Referent::Parameter(self.item, name.name), ty, self.item.kind == ItemKind::Fn);
    }

    /// In a pattern, a name that is bound again is the same variable.
    pub(super) fn declare_in_pattern(&mut self, name: Ident, ty: Ty) {
        match self.mentions.in_scope.get(&name.name) {
            Some(&referent) => self.introduce(name, referent, ty, false),
            // Under `for each` a lone name makes the siblings agree, and in a shape it says what an axis is.
            None if self.patterns.in_each || self.patterns.in_annotation => self.declare(name, ty),
            None => self.declare_for_use(name, ty),
        }
    }
}
