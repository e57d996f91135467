//! From the name of a pipeline to its passes and their rules.

use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::ast::{Driver, Ident, Item, Numerics};
use rulec_dsl::{BUILTIN_PASSES, File, ItemKey, ItemKind, Library, Namespace, Rule, nearest};
use rulec_ir::{Name, OpError, refuse};

use crate::pipeline::Options;

/// Pipelines that each name the next twice would otherwise double at every level.
const MAX_PASSES: usize = 1000;

#[derive(Clone)]
pub enum Action {
    Rules(Driver, Vec<Arc<Rule>>),
    FoldConstants,
    MergeDuplicates,
    SinkConstants,
    ExpandTensorFlow,
    RemoveDeadInitializers,
    ExpandReplicas,
}

#[derive(Clone)]
pub struct Pass {
    pub name: Name,
    pub action: Action,
}

impl Pass {
    /// How it runs the rule, if it does.
    pub fn running(&self, key: ItemKey) -> Option<(Driver, &Arc<Rule>)> {
        let Action::Rules(driver, rules) = &self.action else { return None };
        Some((*driver, rules.iter().find(|rule| rule.key == key)?))
    }
}

pub struct Planner<'a> {
    pub library: &'a Library,
    pub options: &'a Options,
}

impl Planner<'_> {
    /// The files given by the user, and those that they import.
    fn user_items(&self) -> impl Iterator<Item = ItemKey> {
        let files = if self.options.user_files.is_empty() { &[][..] } else { self.library.user_files() };
        files.iter().flat_map(|&file| self.library.items(file))
    }

    /// The rules of the files that the user gave.
    pub fn user_rules(&self) -> impl Iterator<Item = ItemKey> {
        self.options
            .user_files
            .iter()
            .unique()
            .flat_map(|&file| self.library.items(file))
            .filter(|key| key.kind == ItemKind::Rule)
    }

    fn rule_keys(&self, file: File, names: &[Ident]) -> Vec<ItemKey> {
        let shadowing =
            |name: Name| self.user_rules().filter(|key| key.name == name && self.library.is_standard(file)).last();
        names
            .iter()
            .filter_map(|name| shadowing(name.name).or_else(|| self.library.resolve(file, Namespace::Rule, name.name)))
            .collect()
    }

    /// A pass of these rules, less those that the options turn off.
    pub fn pass_of(
        &self,
        name: Name,
        driver: Driver,
        keys: impl IntoIterator<Item = ItemKey>,
    ) -> Result<Pass, OpError> {
        let mut rules = vec![];
        for key in keys.into_iter().unique().filter(|key| !self.options.disabled.iter().any(|name| key.name == *name)) {
            let Some(rule) = self.library.rule(key) else { refuse!("the rule `{}` has errors", key.name) };
            rules.extend((rule.item.numerics <= self.options.numerics).then_some(rule));
        }
        Ok(Pass { name, action: Action::Rules(driver, rules) })
    }

    /// The pass of the user's rules that no pass lists, if there are any.
    pub fn unlisted(&self) -> Result<Option<Pass>, OpError> {
        let mut listed = vec![];
        for key in self.user_items().filter(|key| matches!(key.kind, ItemKind::Pass | ItemKind::Extend)) {
            if let Ok(Item::Pass { rules, .. } | Item::Extend { rules, .. }) = self.library.parse(key) {
                listed.extend(self.rule_keys(key.file, rules));
            }
        }
        let rules: Vec<ItemKey> = self.user_rules().filter(|key| !listed.contains(key)).collect();
        (!rules.is_empty()).then(|| self.pass_of("user_rules".into(), Driver::Rewrite, rules)).transpose()
    }

    /// Appends the passes of the step that `name` means in `file`, or on the command line.
    pub fn expand(&self, file: Option<File>, name: Name, passes: &mut Vec<Pass>, depth: usize) -> Result<(), OpError> {
        if passes.len() == MAX_PASSES || depth == 64 {
            refuse!("the pipeline `{name}` has no end, or more than {MAX_PASSES} passes");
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
                    refuse!("the pipeline `{chosen}` changes the model's results, so it needs `--numerics lossy`");
                }
                passes.push(self.pass_of(name, *driver, keys)?);
            }
            Some(_) => refuse!("the pass or pipeline `{name}` has errors"),
            None if name == "fold_constants" => passes.push(Pass { name, action: Action::FoldConstants }),
            None if name == "merge_duplicates" => passes.push(Pass { name, action: Action::MergeDuplicates }),
            None if name == "sink_constants" => passes.push(Pass { name, action: Action::SinkConstants }),
            None if name == "expand_tensorflow" => passes.push(Pass { name, action: Action::ExpandTensorFlow }),
            None if name == "expand_replicas" => passes.push(Pass { name, action: Action::ExpandReplicas }),
            None if name == "remove_dead_initializers" => {
                passes.push(Pass { name, action: Action::RemoveDeadInitializers })
            }
            None => {
                let known =
                    library.all(Namespace::Step).map(|key| key.name.as_str()).chain(BUILTIN_PASSES.iter().copied());
                refuse!("there is no pipeline or pass `{name}`; there are: none, {}", known.unique().join(", "));
            }
        }
        Ok(())
    }

    pub fn check_disabled(&self) -> Result<(), OpError> {
        let Some(name) = self
            .options
            .disabled
            .iter()
            .find(|name| self.library.find(Namespace::Rule, name.as_str().into()).is_none())
        else {
            return Ok(());
        };
        let hint = nearest(name, self.library.all(Namespace::Rule).map(|key| key.name))
            .map(|near| format!("; did you mean `{near}`?"));
        refuse!("there is no rule `{name}` to disable{}", hint.unwrap_or_default())
    }
}
