//! A rule in the form that the matcher runs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use rulec_ir::{Name, parallel};
use rustc_hash::FxHashSet;

use crate::ast::{Ident, Item, Numerics, RuleItem};
use crate::check;
use crate::interp::Var;
use crate::library::{Db, ItemId, ItemKey, Library};
use crate::pattern::Root;
use crate::scope::Namespace;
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

    /// The rules that a pass or a pipeline lists, in the order in which they are first needed.
    pub fn rules_of_step(&self, name: Name) -> Vec<ItemKey> {
        let (mut pending, mut seen, mut found) =
            (Vec::from_iter(self.find(Namespace::Step, name)), FxHashSet::default(), vec![]);
        while let Some(key) = pending.pop() {
            let meaning = |namespace| move |listed: &Ident| self.resolve(key.file, namespace, listed.name);
            match self.parse(key) {
                _ if !seen.insert(key) => {}
                Ok(Item::Pipeline { steps, .. }) => {
                    pending.extend(steps.iter().rev().filter_map(meaning(Namespace::Step)))
                }
                Ok(Item::Pass { rules, .. }) => found.extend(rules.iter().filter_map(meaning(Namespace::Rule))),
                _ => {}
            }
        }
        found
    }

    /// Does `work`, while another thread compiles as many of the `upcoming` rules as it can. They would be a third of
    /// the time that a small model takes to optimise.
    pub fn while_compiling<T>(
        &self,
        upcoming: impl FnOnce(&Library) -> Vec<ItemKey> + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        let (library, is_done) = (self.clone(), &AtomicBool::new(false));
        let compile = move || {
            upcoming(&library).into_iter().take_while(|_| !is_done.load(Relaxed)).for_each(|key| _ = library.rule(key));
        };
        thread::scope(|scope| {
            // If it does not start, each rule is compiled when it is first used.
            drop(thread::Builder::new().stack_size(parallel::STACK_SIZE).spawn_scoped(scope, compile));
            let outcome = work();
            is_done.store(true, Relaxed);
            outcome
        })
    }
}
