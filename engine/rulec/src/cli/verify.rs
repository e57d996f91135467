//! `rulec verify`, and the test of a user's rules before another command applies them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use clap::Args;
use itertools::Itertools;
use rulec_dsl::{ItemKey, ItemKind};
use rulec_ir::{OpError, refuse};
use rulec_verify::{Effort, Solver, Verdict};
use serde_json::json;

use super::arguments::{Passes, Source};
use super::progress;
use super::terminal::{print, tell};
use crate::Error;
use crate::rules::{Rules, expand_folders, mistakes_in};

#[derive(Args)]
pub struct Verify {
    /// Rule files, or folders of them
    #[arg(value_name = "FILE", required_unless_present = "stdlib")]
    paths: Vec<PathBuf>,
    /// Verify the standard library
    #[arg(long)]
    stdlib: bool,
    /// Verify only this rule; may repeat
    #[arg(long = "rule", value_name = "NAME")]
    rules: Vec<String>,
    /// Draw other samples
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print the verdicts as JSON
    #[arg(long)]
    json: bool,
}

/// A rule, by its place among those of a file or of the standard library.
struct Job<'a> {
    path: Option<&'a Path>,
    position: usize,
    name: &'static str,
    effort: Effort,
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
    let (rules, keys) = load(job.path)?;
    let Some(rule) = keys.get(job.position).and_then(|&key| rules.library.rule(key)) else {
        refuse!("the rule `{}` changed while it was being verified", job.name);
    };
    Ok(rulec_verify::verify(&rules.library, &rule, job.effort, Solver::start().as_mut()))
}

/// Works on all cores, and hands over the verdicts in order.
fn work_on_all(jobs: &[Job], mut take: impl FnMut(&Job, Verdict) -> Result<(), Error>) -> Result<(), Error> {
    let next = &AtomicUsize::new(0);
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
            let started = thread::Builder::new().stack_size(rulec_runtime::STACK_SIZE).spawn_scoped(scope, worker);
            started.map_err(|error| OpError(format!("cannot start a thread: {error}")))?;
        }
        drop(sender);
        let (mut waiting, mut done) = (HashMap::new(), 0);
        for (at, verdict) in results {
            waiting.insert(at, verdict);
            while let Some(verdict) = waiting.remove(&done) {
                take(&jobs[done], verdict?)?;
                done += 1;
            }
        }
        Ok(())
    })
}

fn detail(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Proved { bounds } => bounds.clone(),
        Verdict::Tested { instances, unproved: None } => format!("{instances} instances"),
        Verdict::Tested { instances, unproved: Some(why) } => format!("{instances} instances; no proof: {why}"),
        Verdict::Refuted { test } => test.clone(),
        Verdict::Unknown { reason } => reason.clone(),
        Verdict::Exempt { reason } => reason.to_string(),
    }
}

pub fn verify(arguments: &Verify) -> Result<ExitCode, Error> {
    let paths = expand_folders(&arguments.paths)?;
    let (mut jobs, mut mistakes, mut effort) = (vec![], vec![], Effort::FULL);
    effort.seed = arguments.seed;
    for path in arguments.stdlib.then_some(None).into_iter().chain(paths.iter().map(|path| Some(path.as_path()))) {
        let (mut rules, keys) = load(path)?;
        mistakes.extend(match path {
            Some(_) => rules.mistakes(),
            None => mistakes_in(&rules.library, rules.library.standard_files()),
        });
        jobs.extend(keys.iter().enumerate().map(|(position, key)| Job {
            path,
            position,
            name: key.name.as_str(),
            effort,
        }));
    }
    Error::unless_empty(mistakes.into_iter().unique_by(ToString::to_string).collect())?;
    if let Some(name) = arguments.rules.iter().find(|name| jobs.iter().all(|job| job.name != *name)) {
        refuse!("there is no rule `{name}` to verify");
    }
    jobs.retain(|job| arguments.rules.is_empty() || arguments.rules.iter().any(|name| name == job.name));
    if Solver::start().is_none() {
        tell("warning: there is no `z3` program on the PATH, so rules are tested but not proved\n");
    }

    let (mut rows, mut names) = (vec![], vec![]);
    progress::doing("verifying");
    work_on_all(&jobs, |job, verdict| {
        progress::doing(format!("verified {} of {} rules", rows.len() + 1, jobs.len()));
        let (name, detail) = (verdict.name(), detail(&verdict));
        rows.push(json!({"rule": job.name, "verdict": name, "detail": detail}));
        names.push(name);
        match verdict {
            _ if arguments.json => Ok(()),
            Verdict::Refuted { .. } => print(&format!("{name:8}{}\n\n{detail}\n", job.name)),
            _ => print(&format!("{name:8}{}: {detail}\n", job.name)),
        }
    })?;
    let count = |verdict| names.iter().filter(|name| **name == verdict).count();
    let counts = ["proved", "tested", "refuted", "unknown", "exempt"].map(|name| format!("{} {name}", count(name)));
    print(&if arguments.json { format!("{:#}\n", json!(rows)) } else { counts.join(", ") + "\n" })?;
    Ok(if count("refuted") + count("unknown") == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Tests the user's rules that may run, and refuses a refuted one.
pub fn screen(passes: &Passes, source: &Source) -> Result<(), Error> {
    if !passes.no_verify {
        progress::doing("testing your rules");
        passes.options(source).test_rules()?.iter().for_each(|warning| tell(&format!("warning: {warning}\n")));
    }
    progress::doing("reading the model");
    Ok(())
}
