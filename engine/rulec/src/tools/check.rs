//! `rulec check` and `rulec fmt`.

use std::fs;
use std::path::PathBuf;

use rulec_dsl::Library;
use rulec_formats::{Mistake, Place, Rules, expand_folders, mistakes_in, read_text, write_whole};
use serde::Serialize;

use super::test::Listener;
use crate::Error;

/// What [`check`] found.
pub struct Checked {
    /// How many files it read.
    pub files: usize,
    /// The mistakes, and then the warnings.
    pub findings: Vec<Finding>,
    /// Each of the warnings, with its source lines.
    pub warnings: Vec<Error>,
    /// An error if there are mistakes.
    pub outcome: Result<(), Error>,
}

/// A mistake or a warning, which serialises as `rulec check --json` prints it.
#[derive(Serialize)]
pub struct Finding {
    file: String,
    line: usize,
    column: usize,
    severity: &'static str,
    message: String,
    code: Option<String>,
    hint: Option<String>,
}

impl Finding {
    fn of(mistake: &Mistake) -> Finding {
        match mistake {
            Mistake::InText(found) => {
                let ((line, column), severity, code) =
                    (found.position(), found.code.severity(), Some(found.code.to_string()));
                let (file, message, hint) = (found.path.to_string(), found.message.clone(), found.label.clone());
                Finding { file, line, column, severity, message, code, hint }
            }
            Mistake::Unreadable(error) => {
                let places = error.places();
                let (line, column) =
                    if let [_, &Place::Text(line, column)] = places[..] { (line, column) } else { (1, 1) };
                let (file, message) = (places[0].to_string(), error.cause().to_string());
                Finding { file, line, column, severity: "error", message, code: None, hint: None }
            }
        }
    }
}

/// Parses, type-checks and lints these files and folders.
pub fn check(paths: &[PathBuf], stdlib: bool) -> Result<Checked, Error> {
    let mut rules = Rules::standard()?;
    let standard = if stdlib { rules.library.standard_files().to_vec() } else { vec![] };
    let mut mistakes = mistakes_in(&rules.library, &standard);
    expand_folders(paths)?.iter().for_each(|path| _ = rules.add(path));
    mistakes.extend(rules.mistakes());
    let files = [&standard, rules.library.user_files()].concat();
    let warnings = Vec::from_iter(files.iter().flat_map(|&file| rules.library.lint(file)).map(Mistake::InText));
    let findings = mistakes.iter().chain(&warnings).map(Finding::of).collect();
    let warnings = warnings.into_iter().filter_map(|warning| Error::unless_empty(vec![warning]).err()).collect();
    Ok(Checked { files: files.len(), findings, warnings, outcome: Error::unless_empty(mistakes) })
}

/// Formats these files and folders, or with `only_checking` names those that it would. Says whether all are tidy now.
pub fn format(paths: &[PathBuf], only_checking: bool, tell: Listener) -> Result<bool, Error> {
    let (mut library, mut mistakes, mut untidy) = (Library::new(&[]), vec![], false);
    for path in expand_folders(paths)? {
        let name = path.display().to_string();
        let formatted = read_text(&path).map_err(|error| vec![Mistake::Unreadable(error)]).and_then(|text| {
            let file = library.set_file(&name, &text);
            library.formatted(file).map_err(|errors| errors.into_iter().map(Mistake::InText).collect())
        });
        match formatted {
            Err(found) => mistakes.extend(found),
            // Bytes are compared, as the encoding is part of the standard form.
            Ok(text) if fs::read(&path).is_ok_and(|bytes| bytes == text.as_bytes()) => {}
            Ok(_) if only_checking => {
                untidy = true;
                tell(Ok(format!("{name} is not formatted\n")))?;
            }
            Ok(text) => {
                write_whole(&path, |out| out.write_all(text.as_bytes()))?;
                tell(Ok(format!("formatted {name}\n")))?;
            }
        }
    }
    Error::unless_empty(mistakes)?;
    Ok(!untidy)
}
