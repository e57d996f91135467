//! A rule in the form that the matcher runs.

use std::sync::Arc;

use rulec_ir::Name;

use crate::ast::{Item, Numerics, RuleItem};
use crate::check;
use crate::interp::Var;
use crate::library::{Db, ItemId, ItemKey, Library};
use crate::pattern::Root;
use crate::traits::Trait;

#[derive(Debug, PartialEq)]
pub struct Rule {
    pub key: ItemKey,
    pub item: Arc<RuleItem>,
    pub roots: Vec<Root>,
    /// Every variable of the patterns. One that a match leaves unbound is `none`.
    pub variables: Vec<Var>,
    /// A two-way rule from right to left.
    pub reversed: Option<Arc<Rule>>,
}

impl Rule {
    pub fn name(&self) -> Name {
        self.key.name
    }

    /// Whether it may fire although a costly op inside the match has other users.
    pub fn may_duplicate(&self) -> bool {
        self.item.traits.iter().any(|found| found.name == Trait::Duplicating.word())
    }

    /// Whether its replacement may be typed more exactly than its root, or have other sizes that depend on data.
    pub fn may_retype(&self) -> bool {
        self.item.traits.iter().any(|found| found.name == Trait::Retyping.word())
    }

    /// Whether it promises nothing where a product on its left side is not finite.
    pub fn needs_finite_products(&self) -> bool {
        self.item.numerics != Numerics::Exact
            && self.item.traits.iter().any(|found| found.name == Trait::FiniteProducts.word())
    }
}

#[salsa::tracked(returns(clone))]
fn compile_rule<'db>(db: &'db dyn Db, item: ItemId<'db>) -> Option<Arc<Rule>> {
    let (library, key) = (db.library(), item.key(db));
    let Ok(Item::Rule(item)) = library.parse(key) else { return None };
    let compile = |item: Arc<RuleItem>, reversed| {
        let (roots, variables) = check::lower_roots(library, key, &item)?;
        Some(Arc::new(Rule { key, item, roots, variables, reversed }))
    };
    let reversed = match item.reversed() {
        Some(reversed) => Some(compile(reversed.into(), None)?),
        None => None,
    };
    compile(item.clone(), reversed)
}

impl Library {
    /// `None` if the rule's patterns have errors.
    pub fn rule(&self, key: ItemKey) -> Option<Arc<Rule>> {
        compile_rule(self, ItemId::new(self, key))
    }
}
