//! The commands that work on rule files. Those that give a flag say whether the command succeeded.

use std::thread;
use std::time::Duration;

use serde_json::json;

use super::commands::{Check, Test, Verify, Watch};
use super::progress;
use super::terminal::{listen, print, report, tell};
use crate::Error;
use crate::tools::{self, Bounds, Verdict, Verification, Watcher};

const POLL: Duration = Duration::from_millis(150);

pub fn check(Check { paths, stdlib, json }: Check) -> Result<bool, Error> {
    let checked = tools::check(&paths, stdlib)?;
    if json {
        return print(&format!("{:#}\n", json!(checked.findings))).map(|()| checked.outcome.is_ok());
    }
    checked.warnings.iter().for_each(report);
    checked.outcome?;
    print(&format!("no mistakes in {} file{}\n", checked.files, if checked.files == 1 { "" } else { "s" }))
        .map(|()| true)
}

pub fn test(Test { mut paths, bless, stdlib }: Test) -> Result<bool, Error> {
    paths.extend((paths.is_empty() && !stdlib).then(|| ".".into()));
    tools::test(&paths, stdlib, bless, &mut listen)
}

pub fn watch(Watch { paths }: Watch) -> Result<(), Error> {
    let mut watcher = Watcher::new(&paths)?;
    loop {
        watcher.poll(&mut listen)?;
        thread::sleep(POLL);
    }
}

pub fn verify(command: Verify) -> Result<bool, Error> {
    let Verify { paths, stdlib, rules, seed, max_rank, max_size, max_count, json } = command;
    let bounds = Bounds { rank: max_rank.into(), size: max_size.into(), count: max_count.into() };
    let verification = Verification::new(&paths, stdlib, &rules, seed, bounds)?;
    if !verification.can_prove() {
        tell("warning: there is no `z3` program on the PATH, so fewer rules are proved, and none is bounded\n");
    }
    let mut rows = vec![];
    progress::doing("verifying");
    verification.run(|rule, verdict| {
        progress::doing(format!("verified {} of {} rules", rows.len() + 1, verification.count()));
        let (name, detail) = (verdict.name(), detail(&verdict));
        rows.push(json!({"rule": rule, "verdict": name, "detail": detail}));
        match verdict {
            _ if json => Ok(()),
            Verdict::Refuted { .. } => print(&format!("{name:9}{rule}\n\n{detail}\n")),
            _ => print(&format!("{name:9}{rule}: {detail}\n")),
        }
    })?;
    let count = |verdict: &str| rows.iter().filter(|row| row["verdict"] == verdict).count();
    let counts = Verdict::NAMES.map(|name| format!("{} {name}", count(name)));
    print(&if json { format!("{:#}\n", json!(rows)) } else { counts.join(", ") + "\n" })?;
    Ok(count("refuted") + count("unknown") == 0)
}

fn detail(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Proved { scope: text } | Verdict::Bounded { bounds: text } => text.clone(),
        Verdict::Measured { instances, error, tolerance } => {
            format!(
                "nine in ten of {instances} instances are within {error:.1e} of their result; {tolerance} is allowed"
            )
        }
        Verdict::Tested { instances, ops, unproved } => {
            let ops = ops.map(|(met, all)| format!(", with {met} of its {all} ops")).unwrap_or_default();
            let why = unproved.as_ref().map(|why| format!("; no proof: {why}")).unwrap_or_default();
            format!("{instances} instances{ops}{why}")
        }
        Verdict::Refuted { test } => test.clone(),
        Verdict::Unknown { reason } => reason.clone(),
        Verdict::Exempt { reason } => reason.to_string(),
    }
}
