//! PTX text, as LLVM lays it out, cut into kernels and statements.

use crate::Fault;

#[derive(Default)]
pub struct Entry {
    pub name: String,
    pub parameters: Vec<String>,
    /// What `.maxntid` allows.
    pub most_threads: Option<u32>,
    /// Without their semicolons. A label is one, and keeps its colon.
    pub statements: Vec<String>,
}

pub fn entries(ptx: &str) -> Result<Vec<Entry>, Fault> {
    let lines = ptx.lines().map(|line| line.split("//").next().unwrap_or_default());
    let text = lines.collect::<Vec<_>>().join(" ").replace('\t', " ");
    let mut pieces = text.split(".entry ");
    // Shared memory is declared before the kernels.
    let outer =
        pieces.next().unwrap_or_default().split(';').filter_map(|text| text.find(".shared").map(|at| &text[at..]));
    let outer: Vec<&str> = outer.collect();
    pieces.map(|text| entry(text, &outer).ok_or_else(|| "a kernel's text is malformed".into())).collect()
}

fn entry(text: &str, outer: &[&str]) -> Option<Entry> {
    let (name, rest) = text.split_once('(')?;
    let (parameters, rest) = rest.split_once(')')?;
    let (directives, rest) = rest.split_once('{')?;
    let (body, _) = rest.rsplit_once('}')?;
    let limit = directives.split_once(".maxntid").and_then(|(_, rest)| rest.split([' ', ',']).find(|n| !n.is_empty()));
    let is_used = |array: &&&str| {
        array.rsplit(' ').next().and_then(|last| last.split('[').next()).is_some_and(|name| body.contains(name))
    };
    let mut statements: Vec<String> = outer.iter().filter(is_used).map(|array| array.to_string()).collect();
    for mut statement in body.split(';') {
        loop {
            // Braces that open a statement only scope temporary registers.
            statement = statement.trim_start_matches([' ', '{', '}']);
            let Some(end) = statement.find(':').filter(|_| statement.starts_with('$')) else { break };
            statements.push(statement[..=end].into());
            statement = &statement[end + 1..];
        }
        statements.extend(Some(statement.trim_end().to_string()).filter(|statement| !statement.is_empty()));
    }
    Some(Entry {
        name: name.trim().into(),
        parameters: parameters.split(',').filter_map(|text| text.split_whitespace().last()).map(Into::into).collect(),
        most_threads: limit.and_then(|count| count.parse().ok()),
        statements,
    })
}

/// An instruction's operands. One in braces has several parts.
pub fn operands(text: &str) -> Vec<Vec<&str>> {
    let (mut operands, mut open): (Vec<Vec<&str>>, bool) = (vec![], false);
    for piece in text.split(',').map(str::trim).filter(|piece| !piece.is_empty()) {
        let part = piece.trim_matches(['{', '}', ' ']);
        match operands.last_mut().filter(|_| open) {
            Some(parts) => parts.push(part),
            None => operands.push(vec![part]),
        }
        open = (open || piece.starts_with('{')) && !piece.ends_with('}');
    }
    operands
}

/// The bits of an integer or a float.
pub fn immediate(text: &str) -> Option<u64> {
    match text.get(..2) {
        Some("0f" | "0F" | "0d" | "0D" | "0x" | "0X") => u64::from_str_radix(text[2..].trim_end_matches('U'), 16).ok(),
        _ => text.trim_end_matches('U').parse::<i128>().ok().map(|value| value as u64),
    }
}
