//! `rulec check`.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::arguments::Check;
use super::terminal::{print, report};
use crate::Error;
use crate::error::Mistake;
use crate::rules::{Rules, expand_folders, mistakes_in};

pub fn check(arguments: &Check) -> Result<ExitCode, Error> {
    let mut rules = Rules::standard()?;
    let standard = if arguments.stdlib { rules.library.standard_files().to_vec() } else { vec![] };
    let mut mistakes = mistakes_in(&rules.library, &standard);
    for path in expand_folders(&arguments.paths)? {
        rules.add(&path);
    }
    mistakes.extend(rules.mistakes());
    let files = standard.iter().chain(rules.library.user_files());
    let warnings = files.flat_map(|&file| rules.library.lint(file));
    if arguments.json {
        let warnings: Vec<Mistake> = warnings.map(Mistake::InText).collect();
        print(&format!("{:#}\n", mistakes.iter().chain(&warnings).map(to_json).collect::<Value>()))?;
        return Ok(if mistakes.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    warnings.for_each(|warning| report(&warning.into()));
    Error::unless_empty(mistakes)?;
    let count = standard.len() + rules.library.user_files().len();
    print(&format!("no mistakes in {count} file{}\n", if count == 1 { "" } else { "s" }))?;
    Ok(ExitCode::SUCCESS)
}

fn to_json(mistake: &Mistake) -> Value {
    let (file, (line, column), message, code, hint) = match mistake {
        Mistake::InText(found) => {
            (&*found.path, found.position(), &found.message, Some(found.code.to_string()), found.label.as_ref())
        }
        Mistake::Unreadable { path, position, message } => (&**path, position.unwrap_or((1, 1)), message, None, None),
    };
    let severity = if let Mistake::InText(found) = mistake { found.code.severity() } else { "error" };
    json!({
        "file": file, "line": line, "column": column, "severity": severity, "message": message,
        "code": code, "hint": hint,
    })
}
