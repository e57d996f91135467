//! `rulec watch`: checks and tests again after each save, as little as the edit allows.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rulec_dsl::ast::Item;
use rulec_dsl::{File, ItemKey, ItemKind, Library, Namespace, Referent};
use rulec_formats::{Rules, expand_folders};

use super::test::Listener;
use crate::Error;

/// Follows rule files, or folders of them.
pub struct Watcher {
    paths: Vec<PathBuf>,
    suites: BTreeMap<PathBuf, Suite>,
}

/// A file with a library to itself, as in `rulec test`. The library remembers what an edit leaves valid.
struct Suite {
    rules: Rules,
    /// The texts of the file and its imports, and their mistakes, as last reported.
    seen: Vec<String>,
    /// For each test that passed, the text of what it depended on then.
    passed: HashMap<ItemKey, Vec<String>>,
}

impl Watcher {
    /// The paths must exist.
    pub fn new(paths: &[PathBuf]) -> Result<Watcher, Error> {
        paths.iter().try_for_each(|path| path.metadata().map(drop).map_err(|error| Error::at(path, error)))?;
        expand_folders(paths)?;
        Ok(Watcher { paths: paths.into(), suites: BTreeMap::new() })
    }

    /// Checks and tests what has changed since the last call.
    pub fn poll(&mut self, tell: Listener) -> Result<(), Error> {
        // A folder may be empty for a moment while an editor replaces its only file.
        let found = self.paths.iter().filter_map(|path| expand_folders(std::slice::from_ref(path)).ok());
        let paths = found.flatten().collect_vec();
        self.suites.retain(|path, _| paths.contains(path));
        for path in paths {
            let mut suite = match self.suites.remove(&path) {
                Some(suite) => suite,
                None => Suite { rules: Rules::standard()?, seen: vec![], passed: HashMap::new() },
            };
            suite.refresh(&path, tell)?;
            self.suites.insert(path, suite);
        }
        Ok(())
    }
}

impl Suite {
    fn refresh(&mut self, path: &Path, tell: Listener) -> Result<(), Error> {
        let file = self.rules.reload(path);
        let mistakes = self.rules.mistakes();
        let library = &self.rules.library;
        let texts = library.user_files().iter().map(|&file| library.text(file).to_string());
        let now = texts.chain(mistakes.iter().map(ToString::to_string)).collect_vec();
        if now == self.seen {
            return Ok(());
        }
        self.seen = now;
        file.iter().flat_map(|&file| library.lint(file)).try_for_each(|warning| tell(Err(warning.into())))?;
        let count = mistakes.len();
        match Error::unless_empty(mistakes) {
            Ok(()) => file.into_iter().try_for_each(|file| self.test(file, tell)),
            Err(error) => {
                tell(Err(error))?;
                tell(Ok(format!("{}: {count} mistake{}\n", path.display(), if count == 1 { "" } else { "s" })))
            }
        }
    }

    fn test(&mut self, file: File, tell: Listener) -> Result<(), Error> {
        let library = &self.rules.library;
        let (mut passed, mut failed, mut unaffected) = (0, 0, 0);
        for key in library.items(file).filter(|key| key.kind == ItemKind::Test) {
            let texts = dependencies(library, key).into_iter().map(|key| library.item_text(key).to_string()).collect();
            if self.passed.get(&key) == Some(&texts) {
                unaffected += 1;
                continue;
            }
            match rulec_optimize::run_test(library, key) {
                Ok(()) => {
                    passed += 1;
                    self.passed.insert(key, texts);
                }
                Err(diagnostic) => {
                    failed += 1;
                    tell(Err(diagnostic.into()))?;
                }
            }
        }
        tell(Ok(format!("{}: {passed} passed, {failed} failed, {unaffected} unaffected\n", library.path(file))))
    }
}

/// The test, and the user's items that could change its outcome.
fn dependencies(library: &Library, test: ItemKey) -> Vec<ItemKey> {
    let step = if let Ok(Item::Test(test)) = library.parse(test) { test.with } else { None };
    let runs_passes = step.is_some_and(|step| library.resolve(test.file, Namespace::Step, step.name).is_some());
    let in_standard = |key: &ItemKey| {
        let mut same = Namespace::of(key.kind).into_iter().flat_map(|namespace| library.all(namespace));
        same.any(|other| other.name == key.name && library.is_standard(other.file))
    };
    // These act without being named.
    let is_implied = |key: &ItemKey| match key.kind {
        ItemKind::Use | ItemKind::Op => true,
        ItemKind::Extend => runs_passes || step.is_none(),
        ItemKind::Pass => step.is_none(),
        ItemKind::Rule => step.is_none() || (runs_passes && in_standard(key)),
        _ => false,
    };
    let implied = library.user_files().iter().flat_map(|&file| library.items(file)).filter(is_implied);
    let mut reached = [test].into_iter().chain(implied).collect_vec();
    let mut next = 0;
    while let Some(&key) = reached.get(next) {
        next += 1;
        for mention in library.mentions(key) {
            if let Referent::Item(named) = mention.referent
                && !library.is_standard(named.file)
                && !reached.contains(&named)
            {
                reached.push(named);
            }
        }
    }
    reached
}
