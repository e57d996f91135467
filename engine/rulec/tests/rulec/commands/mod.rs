//! Runs the scenarios of `spec-tests/commands`, whose format `spec-tests/README.md` describes.

mod expectation;
mod script;
mod step;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use crate::workspace::{ROOT, Workspace};
use script::Scenario;

fn scripts(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| scripts(entry.unwrap().path())).collect();
    }
    path.extension().is_some_and(|extension| extension == "txt").then_some(path).into_iter().collect()
}

fn run(scenario: &Scenario) -> Result<(), String> {
    let workspace = Workspace::with(&[]);
    for (line, step) in &scenario.steps {
        step.run(&workspace).map_err(|cause| format!("{}:{line}: in `{}`: {cause}", scenario.file, scenario.name))?;
    }
    Ok(())
}

#[test]
fn scenarios() {
    let mut scenarios = vec![];
    for path in scripts(Path::new(ROOT).join("spec-tests/commands")) {
        let file = path.strip_prefix(ROOT).unwrap().display().to_string();
        let found = script::parse(&file, &fs::read_to_string(&path).unwrap());
        scenarios.extend(found.unwrap_or_else(|(line, cause)| panic!("{file}:{line}: {cause}")));
    }
    let filter = env::var("SCENARIO").unwrap_or_default();
    scenarios.retain(|scenario| scenario.applies && format!("{} {}", scenario.file, scenario.name).contains(&filter));
    assert!(!scenarios.is_empty(), "spec-tests/commands has no scenario that matches `{filter}`");

    let queue = Mutex::new(scenarios.iter());
    let next = || queue.lock().unwrap().next();
    let work = || std::iter::from_fn(next).filter_map(|scenario| run(scenario).err()).collect::<Vec<_>>();
    let failures: Vec<String> = thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{} of {} failed\n\n{}", failures.len(), scenarios.len(), failures.join("\n\n"));
}
