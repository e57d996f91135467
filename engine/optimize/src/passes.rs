//! From the name of a pipeline to its passes and their rules.

use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::ast::{Driver, Ident, Item, Numerics, Search};
use rulec_dsl::{BUILTIN_PASSES, File, ItemKey, ItemKind, Library, Namespace, Rule, nearest};
use rulec_ir::{Graph, Name};

use crate::error::{PassError, Result};
use crate::log::Log;
use crate::setting::{Options, Purpose, Setting};
use crate::{captures, duplicates, fold, initializers, lower, place};

/// Pipelines that each name the next twice would otherwise double at every level.
const MAX_PASSES: usize = 1000;

type Builtin = fn(Setting, Graph, &mut Log) -> Result<Graph>;

/// A row for each name that the language's checker accepts.
const BUILTINS: [(&str, Builtin); BUILTIN_PASSES.len()] = [
    ("fold_constants", |setting, graph, _| Ok(fold::pass::fold_constants(setting, graph))),
    ("merge_duplicates", |setting, graph, _| Ok(duplicates::merge_duplicates(setting.library, graph))),
    ("sink_constants", |_, graph, _| Ok(captures::sink_constants(graph))),
    ("expand_tensorflow", |setting, graph, _| Ok(expand_dialect(setting.library, graph, "tf."))),
    ("remove_dead_initializers", |setting, graph, log| Ok(initializers::remove_dead(setting, graph, log))),
    ("expand_replicas", |setting, graph, _| place::expand_replicas(setting, graph)),
    ("lower", LOWER),
    ("without_egraphs", |_, graph, log| {
        log.is_greedy = true;
        Ok(graph)
    }),
];

const LOWER: Builtin = |setting, graph, _| Ok(lower::to_core_ops(setting.library, graph, setting.has_kernel));

/// Puts their bodies in place of a dialect's own ops. Those that handle variables stay, for [`crate::separate`].
fn expand_dialect(library: &Library, graph: Graph, prefix: &str) -> Graph {
    rulec_dsl::expand_as_typed(library, graph, &|_, node| {
        node.op.strip_prefix(prefix).is_some_and(|name| !name.contains('.'))
            && library.op(node.op).is_some_and(|(_, op)| !op.handles_variable())
    })
}

pub enum Action {
    /// Those of the rules run that the numerics allow. None is compiled before its pass comes.
    Rules(Driver, Vec<ItemKey>, Numerics),
    Builtin(Builtin),
}

pub struct Pass {
    pub name: Name,
    pub action: Action,
    /// Where its objective is looked up.
    pub file: Option<File>,
}

impl Pass {
    pub fn lower() -> Pass {
        Pass { name: "lower".into(), action: Action::Builtin(LOWER), file: None }
    }

    pub fn keys(&self) -> &[ItemKey] {
        if let Action::Rules(_, keys, _) = &self.action { keys } else { &[] }
    }

    pub fn rules(&self, library: &Library) -> Result<Vec<Arc<Rule>>> {
        let Action::Rules(_, keys, allowed) = &self.action else { return Ok(vec![]) };
        // From the last, as another thread may be compiling them from the first.
        let compiled = keys.iter().rev().map(|&key| library.rule(key).ok_or(PassError::BrokenRule(key.name)));
        let rules: Vec<_> = compiled.try_collect()?;
        Ok(rules.into_iter().rev().filter(|rule| rule.item.numerics <= *allowed).collect())
    }

    /// How it runs the rule, if it does.
    pub fn running(&self, library: &Library, key: ItemKey) -> Option<(Driver, Arc<Rule>)> {
        let Action::Rules(driver, keys, allowed) = &self.action else { return None };
        let rule = keys.contains(&key).then(|| library.rule(key))??;
        (rule.item.numerics <= *allowed).then_some((*driver, rule))
    }
}

pub struct Resolver<'a> {
    pub library: &'a Library,
    pub options: &'a Options,
}

impl Resolver<'_> {
    /// The chosen pipeline, with the user's unlisted rules before and after it.
    pub fn pipeline(&self, purpose: Purpose) -> Result<Vec<Pass>> {
        let is_rule = |name: &str| self.library.find(Namespace::Rule, name.into()).is_some();
        if let Some(name) = self.options.disabled.iter().find(|name| !is_rule(name)) {
            let near = nearest(name, self.library.all(Namespace::Rule).map(|key| key.name));
            let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            return Err(PassError::UnknownRule { name: name.clone(), hint });
        }
        let mut passes = self.unlisted();
        let name = self.options.pipeline.as_deref().unwrap_or(match purpose {
            Purpose::Cpu(_) => "native",
            Purpose::Gpu(_) => "gpu",
            Purpose::File(_) => "portable",
        });
        if name != "none" {
            self.expand(None, name.into(), &mut passes, 0)?;
            passes.extend(self.unlisted());
        }
        // The compiler runs these on each program. They run here too for a rule whose matches are to be reported.
        if !matches!(purpose, Purpose::File(_))
            && (self.options.watched.is_some() || self.user_items().next().is_some())
        {
            let later = self.after_lower(purpose)?;
            let is_followed = |key: ItemKey| !self.library.is_standard(key.file) || self.options.watched == Some(key);
            let follows = |pass: &Pass| {
                pass.keys().iter().any(|&key| is_followed(key) && pass.running(self.library, key).is_some())
            };
            if later.iter().any(follows) {
                passes.extend([Pass::lower()].into_iter().chain(later));
            }
        }
        Ok(passes)
    }

    /// The user's unlisted rules that name a core op, and then the pipeline `after_lower`.
    pub fn after_lower(&self, purpose: Purpose) -> Result<Vec<Pass>> {
        let mut passes = self.unlisted();
        for pass in &mut passes {
            if let Action::Rules(_, keys, _) = &mut pass.action {
                let names_core_op = |rule: Arc<Rule>| rule.roots.iter().any(|root| root.pattern().names_core_op());
                keys.retain(|&key| self.library.rule(key).is_none_or(names_core_op));
            }
        }
        if self.options.pipeline.as_deref() != Some("none") {
            self.expand(None, "after_lower".into(), &mut passes, 0)?;
            if matches!(purpose, Purpose::Cpu(_)) {
                self.expand(None, "after_lower_on_cpu".into(), &mut passes, 0)?;
            }
            if self.options.numerics == Numerics::Lossy && matches!(purpose, Purpose::Cpu(rates) if rates.has_bf16) {
                self.expand(None, "use_bf16".into(), &mut passes, 0)?;
            }
        }
        passes.retain(|pass| matches!(pass.action, Action::Builtin(_)) || !pass.keys().is_empty());
        Ok(passes)
    }

    pub fn is_disabled(&self, rule: ItemKey) -> bool {
        self.options.disabled.iter().any(|name| rule.name == *name)
    }

    /// The files given by the user, and those that they import.
    fn user_items(&self) -> impl Iterator<Item = ItemKey> {
        let files = if self.options.user_files.is_empty() { &[][..] } else { self.library.user_files() };
        files.iter().flat_map(|&file| self.library.items(file))
    }

    /// The rules of the files that the user gave.
    pub fn user_rules(&self) -> impl Iterator<Item = ItemKey> {
        let items = self.options.user_files.iter().unique().flat_map(|&file| self.library.items(file));
        items.filter(|key| key.kind == ItemKind::Rule)
    }

    fn rule_keys(&self, file: File, names: &[Ident]) -> Vec<ItemKey> {
        let shadow =
            |name: Name| self.user_rules().filter(|key| key.name == name && self.library.is_standard(file)).last();
        let meaning = |name: Name| shadow(name).or_else(|| self.library.resolve(file, Namespace::Rule, name));
        names.iter().filter_map(|name| meaning(name.name)).collect()
    }

    /// A pass of these rules, less those that the options turn off.
    pub fn pass_of(&self, name: Name, driver: Driver, keys: Vec<ItemKey>) -> Pass {
        let keys = keys.into_iter().unique().filter(|key| !self.is_disabled(*key)).collect();
        Pass { name, action: Action::Rules(driver, keys, self.options.numerics), file: None }
    }

    /// How a rule runs if no pass says. One that goes both ways would never end in a `rewrite` pass.
    pub fn own_driver(&self, rule: ItemKey) -> Driver {
        let both_ways = self.library.rule(rule).is_some_and(|rule| rule.item.both_ways);
        if both_ways { Driver::Saturate(Search::LATENCY) } else { Driver::Rewrite }
    }

    /// The passes of the user's rules that no pass lists.
    pub fn unlisted(&self) -> Vec<Pass> {
        let mut listed = vec![];
        for key in self.user_items().filter(|key| matches!(key.kind, ItemKind::Pass | ItemKind::Extend)) {
            if let Ok(Item::Pass { rules, .. } | Item::Extend { rules, .. }) = self.library.parse(key) {
                listed.extend(self.rule_keys(key.file, rules));
            }
        }
        let pass = |(name, driver): (&str, Driver)| {
            let is_own = |key: &ItemKey| !listed.contains(key) && self.own_driver(*key) == driver;
            let rules = self.user_rules().filter(is_own).collect_vec();
            (!rules.is_empty()).then(|| self.pass_of(name.into(), driver, rules))
        };
        let drivers = [("user_rules", Driver::Rewrite), ("user_equalities", Driver::Saturate(Search::LATENCY))];
        drivers.into_iter().filter_map(pass).collect()
    }

    /// Appends the passes of the step that `name` means in `file`, or on the command line.
    pub fn expand(&self, file: Option<File>, name: Name, passes: &mut Vec<Pass>, depth: usize) -> Result<()> {
        if passes.len() == MAX_PASSES || depth == 64 {
            return Err(PassError::EndlessPipeline { name, limit: MAX_PASSES });
        }
        let library = self.library;
        let key = file
            .map_or_else(|| library.find(Namespace::Step, name), |file| library.resolve(file, Namespace::Step, name));
        match key.map(|key| (key, library.parse(key))) {
            Some((key, Ok(Item::Pipeline { steps, .. }))) => {
                steps.iter().try_for_each(|step| self.expand(Some(key.file), step.name, passes, depth + 1))?;
            }
            Some((key, Ok(Item::Pass { driver, rules, .. }))) => {
                let mut keys = self.rule_keys(key.file, rules);
                for extension in self.user_items().filter(|item| item.kind == ItemKind::Extend && item.name == name) {
                    if let Ok(Item::Extend { rules, .. }) = library.parse(extension)
                        && library.resolve(extension.file, Namespace::Step, name) == Some(key)
                    {
                        keys.extend(self.rule_keys(extension.file, rules));
                    }
                }
                let is_lossy =
                    |key: &ItemKey| library.rule(*key).is_some_and(|rule| rule.item.numerics == Numerics::Lossy);
                if let Some(chosen) = self.options.pipeline.as_ref().filter(|_| self.options.numerics < Numerics::Lossy)
                    && keys.first().is_some_and(is_lossy)
                    && keys.iter().all(|key| is_lossy(key) && library.is_standard(key.file))
                {
                    return Err(PassError::NeedsLossy(chosen.clone()));
                }
                passes.push(Pass { file: Some(key.file), ..self.pass_of(name, *driver, keys) });
            }
            Some(_) => return Err(PassError::BrokenPass(name)),
            None if let Some(&(_, run)) = BUILTINS.iter().find(|(builtin, _)| name == *builtin) => {
                passes.push(Pass { name, action: Action::Builtin(run), file: None });
            }
            None => {
                let known = library.all(Namespace::Step).map(|key| key.name).chain(BUILTINS.map(|row| row.0.into()));
                return Err(PassError::UnknownPass { name, known: known.unique().collect() });
            }
        }
        Ok(())
    }
}
