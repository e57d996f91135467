//! The test of a user's rules before they are applied.

use rulec_dsl::ItemKind;
use rulec_ir::refuse;
use rulec_runtime::with_deep_stack;
use rulec_verify::{Effort, Verdict};

use crate::rules::Rules;
use crate::{Error, Options};

impl Options {
    /// Tests those of [`Options::rules`] that may run, on generated graphs, and fails with a counterexample to a wrong
    /// one. It gives a warning for each rule that it could not test. Loading a model does none of this.
    pub fn test_rules(&self) -> Result<Vec<String>, Error> {
        if self.rules.is_empty() { Ok(vec![]) } else { with_deep_stack(|| screen(self)) }
    }
}

fn screen(options: &Options) -> Result<Vec<String>, Error> {
    let (mut rules, mut warnings) = (Rules::standard()?, vec![]);
    options.rules.iter().for_each(|path| _ = rules.add(path));
    // Loading the model reports these, along with its own.
    if !rules.mistakes().is_empty() {
        return Ok(warnings);
    }
    let library = &rules.library;
    let keys =
        library.user_files().iter().flat_map(|&file| library.items(file)).filter(|key| key.kind == ItemKind::Rule);
    for rule in keys.filter_map(|key| library.rule(key)) {
        let (name, path) = (rule.name(), library.path(rule.key.file));
        if rule.item.numerics > options.numerics || options.disabled.iter().any(|disabled| name == *disabled) {
            continue;
        }
        match rulec_verify::verify(library, &rule, Effort::QUICK, None) {
            Verdict::Refuted { test } => refuse!(
                "{path}: the rule `{name}` changes results\n\n{test}\n\
                 Mend it, declare it `lossy`, or pass `--no-verify`."
            ),
            Verdict::Unknown { reason } => warnings.push(format!("the rule `{name}` is applied untested: {reason}")),
            _ => {}
        }
    }
    Ok(warnings)
}
