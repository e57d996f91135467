//! A rule in the form that the matcher runs.

use std::sync::Arc;

use rulec_ir::Name;

use crate::ast::{Item, RuleItem};
use crate::check;
use crate::interp::Var;
use crate::library::{Db, ItemId, ItemKey, Library};
use crate::pattern::Root;

#[derive(Debug, PartialEq)]
pub struct Rule {
    pub key: ItemKey,
    pub item: Arc<RuleItem>,
    pub roots: Vec<Root>,
    /// Every variable of the patterns. One that a match leaves unbound is `none`.
    pub variables: Vec<Var>,
}

impl Rule {
    pub fn name(&self) -> Name {
        self.key.name
    }

    /// Whether it may fire although a costly op inside the match has other users.
    pub fn may_duplicate(&self) -> bool {
        self.item.traits.iter().any(|found| found.name == "duplicating")
    }
}

#[salsa::tracked(returns(clone))]
fn compile_rule<'db>(db: &'db dyn Db, item: ItemId<'db>) -> Option<Arc<Rule>> {
    let (library, key) = (db.library(), item.key(db));
    let Ok(Item::Rule(item)) = library.parse(key) else { return None };
    let (roots, variables) = check::lower_roots(library, key, item)?;
    Some(Arc::new(Rule { key, item: item.clone(), roots, variables }))
}

impl Library {
    /// `None` if the rule's patterns have errors.
    pub fn rule(&self, key: ItemKey) -> Option<Arc<Rule>> {
        compile_rule(self, ItemId::new(self, key))
    }
}
