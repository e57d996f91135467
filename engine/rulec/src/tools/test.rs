//! `rulec test`.

use std::path::PathBuf;

use itertools::Itertools;
use rulec_dsl::{File, ItemKind, Library};
use rulec_formats::{Rules, expand_folders, mistakes_in};

use super::bless::bless;
use crate::Error;

/// Is told each line of results, and each mistake or warning, as it is found. It may fail, which ends the work.
pub type Listener<'a> = &'a mut dyn FnMut(Result<String, Error>) -> Result<(), Error>;

/// Runs the `test` items of these files and folders, and says whether all pass. `blessing` first makes each that fails
/// expect what its pass gives; it does not go with `stdlib`.
pub fn test(paths: &[PathBuf], stdlib: bool, blessing: bool, tell: Listener) -> Result<bool, Error> {
    let (mut suites, mut mistakes): (Vec<(Library, Vec<File>)>, _) = (vec![], vec![]);
    if stdlib {
        let library = Rules::standard()?.library;
        let files = library.standard_files().to_vec();
        mistakes.extend(mistakes_in(&library, &files));
        suites.push((library, files));
    }
    let paths = expand_folders(paths)?;
    // Each file has a library to itself, so that its ops and `extend` items cannot change another file's tests.
    for path in &paths {
        let mut rules = Rules::standard()?;
        let file = rules.add(path);
        mistakes.extend(rules.mistakes());
        suites.push((rules.library, file.into_iter().collect()));
    }
    Error::unless_empty(mistakes.into_iter().unique_by(ToString::to_string).collect())?;
    if blessing && !stdlib {
        for ((library, files), path) in suites.iter_mut().zip(&paths) {
            files.iter().try_for_each(|&file| tell(Ok(bless(library, file, path)?)))?;
        }
    }

    let (mut passed, mut failed) = (0, 0);
    for (library, files) in &suites {
        for key in files.iter().flat_map(|&file| library.items(file)).filter(|key| key.kind == ItemKind::Test) {
            let outcome = rulec_optimize::run_test(library, key);
            let verdict = if outcome.is_ok() { "ok    " } else { "FAILED" };
            tell(Ok(format!("{verdict} {}: {}\n", library.path(key.file), key.name.trim_matches('"'))))?;
            match outcome {
                Ok(()) => passed += 1,
                Err(diagnostic) => {
                    failed += 1;
                    tell(Err(diagnostic.into()))?;
                }
            }
        }
    }
    tell(Ok(format!("{passed} passed, {failed} failed\n")))?;
    Ok(failed == 0)
}
