//! `rulec test --bless`: makes a test expect what its pass gives.

use std::path::Path;

use itertools::Itertools;
use rulec_dsl::{File, ItemKey, ItemKind, Library, Token, tokens};
use rulec_formats::write_whole;
use rulec_optimize::{TestResult, run_test, test_result};

use crate::Error;

/// A longer expression keeps a name of its own.
const MAX_INLINED: usize = 90;

/// Rewrites each failing test of the file that then passes. So a result that computes other values stays a failure.
/// Gives a line for each.
pub fn bless(library: &mut Library, file: File, path: &Path) -> Result<String, Error> {
    let mut blessed = vec![];
    for key in library.items(file).filter(|key| key.kind == ItemKind::Test).collect_vec() {
        if run_test(library, key).is_ok() {
            continue;
        }
        let Some(result) = test_result(library, key) else { continue };
        let before = library.text(file).to_string();
        let after = with_expectation(library, key, &expectation(&result));
        library.set_text(file, &after);
        match run_test(library, key) {
            Ok(()) => blessed.push(key.name),
            Err(_) => library.set_text(file, &before),
        }
    }
    if !blessed.is_empty() {
        write_whole(path, |out| out.write_all(library.text(file).as_bytes()))?;
    }
    let name = library.path(file);
    Ok(blessed.iter().map(|title| format!("blessed {name}: {}\n", title.trim_matches('"'))).join(""))
}

/// The file's text, with `expected` after the test's `=>`.
fn with_expectation(library: &Library, test: ItemKey, expected: &str) -> String {
    let (text, item) = (library.text(test.file), library.item_text(test));
    let words = tokens(item).filter(|(token, _)| !token.is_trivia()).map(|(_, span)| span).collect_vec();
    let arrow = words.iter().position(|word| item[word.start..].starts_with("=>")).expect("a test has an arrow");
    let (start, old) = (library.range(test).start, &words[arrow + 2..words.len() - 1]);
    let expected = if text.contains("\r\n") { expected.replace('\n', "\r\n") } else { expected.into() };
    [&text[..start + old[0].start], &expected, &text[start + old[old.len() - 1].end..]].concat()
}

fn expectation(result: &TestResult) -> String {
    let TestResult::Changed(graph) = result else { return "unchanged".into() };
    let code = |line: &str| {
        let end = tokens(line).find(|(token, _)| *token == Token::Comment).map_or(line.len(), |(_, span)| span.start);
        line[..end].trim_end().to_string()
    };
    let body = graph.lines().filter_map(|line| line.strip_prefix("    ")).filter(|line| !line.starts_with("require "));
    match &inlined(body.map(code).collect())[..] {
        [only] => only.clone(),
        lines => format!("{{\n{}    }}", lines.iter().map(|line| format!("        {line}\n")).join("")),
    }
}

/// Moves each short value that is used once to where it is used.
fn inlined(mut lines: Vec<String>) -> Vec<String> {
    let mut at = 0;
    while at < lines.len() {
        let definition = lines[at].strip_prefix("let ").and_then(|rest| rest.split_once(" = "));
        let only_use = definition.filter(|(_, value)| value.ends_with(')')).and_then(|(name, value)| {
            let uses = lines.iter().enumerate().skip(at + 1).flat_map(|(user, line)| {
                tokens(line).filter(move |(_, span)| line[span.clone()] == *name).map(move |(_, span)| (user, span))
            });
            let (user, span) = uses.exactly_one().ok()?;
            // An indented line is in a region, which would compute the value anew.
            let fits = lines[user].len() + value.len() <= MAX_INLINED && !lines[user].starts_with(' ');
            fits.then(|| (user, span, value.to_string()))
        });
        match only_use {
            Some((user, span, value)) => {
                lines[user].replace_range(span, &value);
                lines.remove(at);
            }
            None => at += 1,
        }
    }
    lines
}
