//! `rulec verify`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use itertools::Itertools;
use rulec_dsl::{ItemKey, ItemKind};
use rulec_formats::{Rules, expand_folders, mistakes_in};
use rulec_ir::{OpError, refuse};
use rulec_verify::{Bounds, Effort, Solver, Verdict};

use crate::Error;

/// A rule, by its place among those of a file or of the standard library.
struct Job {
    path: Option<PathBuf>,
    position: usize,
    name: &'static str,
    effort: Effort,
    bounds: Bounds,
}

fn load(path: Option<&Path>) -> Result<(Rules, Vec<ItemKey>), Error> {
    let mut rules = Rules::standard()?;
    let files = match path {
        Some(path) => rules.add(path).into_iter().collect(),
        None => rules.library.standard_files().to_vec(),
    };
    let keys =
        files.iter().flat_map(|&file| rules.library.items(file)).filter(|key| key.kind == ItemKind::Rule).collect();
    Ok((rules, keys))
}

/// Each rule has a library to itself, because a library keeps every op instance that it is asked for.
fn work(job: &Job) -> Result<Verdict, Error> {
    let (rules, keys) = load(job.path.as_deref())?;
    let Some(rule) = keys.get(job.position).and_then(|&key| rules.library.rule(key)) else {
        refuse!(Error::argument, "the rule `{}` changed while it was being verified", job.name);
    };
    let mut solver = Solver::start();
    Ok(rulec_verify::verify(&rules.library, &rule, job.effort, solver.as_mut().map(|solver| (solver, job.bounds))))
}

/// The rules that are to be verified.
pub struct Verification(Vec<Job>);

impl Verification {
    /// Those of these files and folders, or with any `names` only those. Another `seed` draws other samples.
    pub fn new(
        paths: &[PathBuf],
        stdlib: bool,
        names: &[String],
        seed: u64,
        bounds: Bounds,
    ) -> Result<Verification, Error> {
        let (mut jobs, mut mistakes, mut effort) = (vec![], vec![], Effort::FULL);
        effort.seed = seed;
        for path in stdlib.then_some(None).into_iter().chain(expand_folders(paths)?.into_iter().map(Some)) {
            let (mut rules, keys) = load(path.as_deref())?;
            mistakes.extend(match path {
                Some(_) => rules.mistakes(),
                None => mistakes_in(&rules.library, rules.library.standard_files()),
            });
            let job = |(position, key): (usize, &ItemKey)| Job {
                path: path.clone(),
                position,
                name: key.name.as_str(),
                effort,
                bounds,
            };
            jobs.extend(keys.iter().enumerate().map(job));
        }
        Error::unless_empty(mistakes.into_iter().unique_by(ToString::to_string).collect())?;
        if let Some(name) = names.iter().find(|name| jobs.iter().all(|job| job.name != *name)) {
            refuse!(Error::argument, "there is no rule `{name}` to verify");
        }
        jobs.retain(|job| names.is_empty() || names.iter().any(|name| name == job.name));
        Ok(Verification(jobs))
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Without Z3, fewer rules are proved, and none within bounds.
    pub fn can_prove(&self) -> bool {
        Solver::start().is_some()
    }

    /// Works on all cores, and hands over the name and the verdict of each in order.
    pub fn run(&self, mut take: impl FnMut(&str, Verdict) -> Result<(), Error>) -> Result<(), Error> {
        let (jobs, next) = (&self.0, &AtomicUsize::new(0));
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(jobs.len()) {
                let sender = sender.clone();
                let worker = move || {
                    loop {
                        let at = next.fetch_add(1, Ordering::Relaxed);
                        if jobs.get(at).is_none_or(|job| sender.send((at, work(job))).is_err()) {
                            break;
                        }
                    }
                };
                let started =
                    thread::Builder::new().stack_size(rulec_ir::parallel::STACK_SIZE).spawn_scoped(scope, worker);
                started.map_err(|error| OpError::Limit(format!("cannot start a thread: {error}")))?;
            }
            drop(sender);
            let (mut waiting, mut done) = (HashMap::new(), 0);
            for (at, verdict) in results {
                waiting.insert(at, verdict);
                while let Some(verdict) = waiting.remove(&done) {
                    take(jobs[done].name, verdict?)?;
                    done += 1;
                }
            }
            Ok(())
        })
    }
}
