//! Declares an item's names, and notes each mention of one.

use rulec_ir::Name;

use super::{Checker, Mention, Referent, Ty};
use crate::ast::{Ident, Span};
use crate::syntax::{ItemKind, tokens};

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
