//! `rulec test`.

use std::process::ExitCode;

use itertools::Itertools;
use rulec_dsl::{File, ItemKind, Library};

use super::arguments::Test;
use super::bless::bless;
use super::terminal::{print, report};
use crate::Error;
use crate::rules::{Rules, expand_folders, mistakes_in};

pub fn test(arguments: &Test) -> Result<ExitCode, Error> {
    let (mut suites, mut mistakes): (Vec<(Library, Vec<File>)>, _) = (vec![], vec![]);
    if arguments.stdlib {
        let library = Rules::standard()?.library;
        let files = library.standard_files().to_vec();
        mistakes.extend(mistakes_in(&library, &files));
        suites.push((library, files));
    }
    let here = [".".into()];
    let paths = if arguments.paths.is_empty() && !arguments.stdlib { &here[..] } else { &arguments.paths };
    let paths = expand_folders(paths)?;
    // Each file has a library to itself, so that its ops and `extend` items cannot change another file's tests.
    for path in &paths {
        let mut rules = Rules::standard()?;
        let file = rules.add(path);
        mistakes.extend(rules.mistakes());
        suites.push((rules.library, file.into_iter().collect()));
    }
    Error::unless_empty(mistakes.into_iter().unique_by(ToString::to_string).collect())?;
    if arguments.bless {
        // `--stdlib` cannot be given too, so each suite is one of the paths.
        for ((library, files), path) in suites.iter_mut().zip(&paths) {
            files.iter().try_for_each(|&file| bless(library, file, path))?;
        }
    }

    let (mut passed, mut failed) = (0, 0);
    for (library, files) in &suites {
        for key in files.iter().flat_map(|&file| library.items(file)).filter(|key| key.kind == ItemKind::Test) {
            let outcome = rulec_optimize::run_test(library, key);
            let verdict = if outcome.is_ok() { "ok    " } else { "FAILED" };
            print(&format!("{verdict} {}: {}\n", library.path(key.file), key.name.trim_matches('"')))?;
            match outcome {
                Ok(()) => passed += 1,
                Err(diagnostic) => {
                    failed += 1;
                    report(&diagnostic.into());
                }
            }
        }
    }
    print(&format!("{passed} passed, {failed} failed\n"))?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
