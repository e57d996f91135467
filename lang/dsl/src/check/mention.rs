//! What each name in an item stands for, as the checker resolves it. Lints and editors read this.

use std::collections::BTreeMap;

use rulec_ir::Name;
use rustc_hash::FxHashMap;

use super::ty::Ty;
use crate::ast::Span;
use crate::library::ItemKey;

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
    pub(super) ty: Ty,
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
    pub found: BTreeMap<usize, Mention>,
}

impl Mentions {
    pub fn finish(self) -> Vec<Mention> {
        self.found.into_values().collect()
    }
}
