//! The test of a user's rules before they are applied.

use std::ffi::OsStr;
use std::path::Path;

use rulec_dsl::{File, ItemKey, ItemKind, Library};
use rulec_formats::Rules;
use rulec_ir::refuse;
use rulec_session::with_deep_stack;
use rulec_verify::{Effort, Verdict};

use crate::cache::{Cache, Key, Store};
use crate::{Error, ErrorKind, Numerics, Options};

impl Options {
    /// Tests those of [`Options::rules`] that may run, on generated graphs, and fails with a counterexample to a wrong
    /// one. It gives a warning for each rule that it could not test. Loading a model does this too, unless
    /// [`Options::no_verify`] is set.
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
    let store = Store { cache: options.test_cache.as_deref().map(Cache::at).transpose()?, ..Store::default() };
    let keys =
        library.user_files().iter().flat_map(|&file| library.items(file)).filter(|key| key.kind == ItemKind::Rule);
    for rule in keys.filter_map(|key| library.rule(key)) {
        let (name, path) = (rule.name(), library.path(rule.key.file));
        if rule.item.numerics > options.numerics || options.disabled.iter().any(|disabled| name == *disabled) {
            continue;
        }
        let key = key_of(library, rule.key);
        let obstacle: Option<String> = match store.get(key, &[]) {
            Some(remembered) => remembered,
            None => {
                let obstacle = match rulec_verify::verify(library, &rule, Effort::FULL, None) {
                    Verdict::Refuted { test } => {
                        let advice = if rule.item.numerics == Numerics::Lossy {
                            "state its error"
                        } else {
                            "declare it `lossy`"
                        };
                        refuse!(
                            Error::of(ErrorKind::Rules),
                            "{path}: the rule `{name}` changes results\n\n{test}\n\
                             Mend it, {advice}, or pass `--no-verify`."
                        )
                    }
                    Verdict::Unknown { reason } => Some(reason),
                    _ => None,
                };
                // A cache that cannot be written costs only time.
                let _ = store.put(key, &obstacle, &[]);
                obstacle
            }
        };
        warnings.extend(obstacle.map(|reason| format!("the rule `{name}` is applied untested: {reason}")));
    }
    Ok(warnings)
}

/// Covers the rule's text, and that of everything that it may use. Other rules, passes and tests make no difference.
fn key_of(library: &Library, rule: ItemKey) -> Key {
    let is_usable = |key: &ItemKey| matches!(key.kind, ItemKind::Use | ItemKind::Op | ItemKind::Pattern | ItemKind::Fn);
    let texts = |&file: &File| -> (Option<&OsStr>, bool, Vec<&str>) {
        let items = library.items(file).filter(is_usable).map(|key| library.item_text(key));
        (Path::new(library.path(file)).file_name(), file == rule.file, items.collect())
    };
    let own: Vec<_> = library.user_files().iter().map(texts).collect();
    let standard: Vec<&str> = library.standard_files().iter().map(|&file| library.text(file)).collect();
    Key::new("tested rule", (library.item_text(rule), own, standard))
}
