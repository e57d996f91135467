//! The text of a file as scenarios, with their loops unrolled.

use super::step::Step;
use crate::workspace::DEVICE;

/// A line's number, and its text or what is wrong with it.
pub type Line = (usize, String);

#[derive(Clone, Default)]
pub struct Scenario {
    pub file: String,
    pub name: String,
    /// Whether this build has the features that it needs.
    pub applies: bool,
    pub steps: Vec<(usize, Step)>,
}

pub fn parse(file: &str, text: &str) -> Result<Vec<Scenario>, Line> {
    let lines: Vec<Line> = (1..).zip(text.lines().map(|line| line.replace("$DEVICE", DEVICE))).collect();
    let mut shared = Scenario { file: file.into(), applies: true, ..Scenario::default() };
    let mut scenarios = vec![];
    for part in lines.chunk_by(|_, (_, next)| !next.starts_with("== ")) {
        let (number, heading) = &part[0];
        let Some(name) = heading.strip_prefix("== ") else {
            add_steps(&mut shared, part)?;
            continue;
        };
        let mut scenario = Scenario { name: name.into(), ..shared.clone() };
        add_steps(&mut scenario, &part[1..])?;
        if !scenario.steps[shared.steps.len()..].iter().any(|(_, step)| matches!(step, Step::Command(..))) {
            return Err((*number, "this scenario runs no command".into()));
        }
        scenarios.push(scenario);
    }
    if scenarios.is_empty() { Err((1, "no line starts a scenario with `== `".into())) } else { Ok(scenarios) }
}

fn add_steps(scenario: &mut Scenario, mut lines: &[Line]) -> Result<(), Line> {
    let depth = |text: &str| text.find(|letter| letter != ' ').unwrap_or(usize::MAX);
    while let [(number, text), rest @ ..] = lines {
        lines = rest;
        if is_remark(text) {
            continue;
        }
        let length = rest.iter().take_while(|(_, next)| depth(next) > depth(text)).count();
        let body = rest[..length].iter().map(|(at, next)| (*at, next.get(depth(text) + 2..).unwrap_or("").into()));
        let body: Vec<Line> = body.collect();
        lines = &rest[length..];
        let malformed = || (*number, format!("`{}`, or a line under it, is malformed", text.trim()));
        match text.trim().split_once(' ').ok_or_else(malformed)? {
            ("needs", "llvm") => scenario.applies &= cfg!(feature = "llvm"),
            ("needs", "no llvm") => scenario.applies &= !cfg!(feature = "llvm"),
            ("for", header) => add_steps(scenario, &unroll(header, &body).ok_or_else(malformed)?)?,
            (word, rest) => scenario.steps.push((*number, Step::parse(word, rest, &body).ok_or_else(malformed)?)),
        }
    }
    Ok(())
}

pub fn is_remark(text: &str) -> bool {
    text.trim().is_empty() || text.trim().starts_with('#')
}

/// The values follow `in`, or else the body starts with a row of them for each trip.
fn unroll(header: &str, body: &[Line]) -> Option<Vec<Line>> {
    let table: Vec<&str> = body.iter().map_while(|(_, text)| text.strip_prefix('|')).collect();
    let (names, rows): (_, Vec<Vec<&str>>) = match header.split_once(" in ") {
        Some((name, values)) => (name, values.split(' ').map(|value| vec![value]).collect()),
        None => (header, table.iter().map(|row| row.split('|').map(str::trim).collect()).collect()),
    };
    let names: Vec<String> = names.split(' ').map(|name| format!("${name}")).collect();
    let body = &body[table.len()..];
    let is_used = |name| body.iter().any(|(_, text)| text.contains(name));
    if rows.is_empty() || rows.iter().any(|row| row.len() != names.len()) || !names.iter().all(is_used) {
        return None;
    }
    let fill = |text: &String, row: &[&str]| {
        names.iter().zip(row).fold(text.clone(), |text, (name, value)| text.replace(name, value))
    };
    Some(rows.iter().flat_map(|row| body.iter().map(|(number, text)| (*number, fill(text, row)))).collect())
}
