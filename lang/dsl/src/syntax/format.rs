//! The formatter. It changes only white space, and neither makes nor removes a line break between two tokens.

use itertools::Itertools;

use super::ast::Span;
use super::layout::Layout;
use super::lexer::{Token, tokens};
use super::outline::outline;
use super::parser::with_tree;
use crate::diagnostic::{Code, Problem};

const INDENT: &str = "    ";

#[derive(Clone, Copy)]
struct Word<'t> {
    token: Token,
    text: &'t str,
    start: usize,
}

struct Line<'t> {
    words: Vec<Word<'t>>,
    comment: Option<&'t str>,
    follows_blank: bool,
}

/// The text in the standard form, or its syntax errors, with spans that count from the start of the file.
pub(crate) fn format(text: &str) -> Result<String, Vec<Problem>> {
    let layout = layout_of(text)?;
    let lines = lines(text);
    let mut formatted = String::with_capacity(text.len());
    for (at, (line, depth)) in lines.iter().zip(depths(&lines, &layout)).enumerate() {
        let after_opening = at == 0 || lines[at - 1].words.last().is_some_and(|word| word.token == Token::Open);
        let closes = line.words.first().is_some_and(|word| word.token == Token::Close);
        if line.follows_blank && !after_opening && !closes {
            formatted.push('\n');
        }
        formatted += &INDENT.repeat(depth);
        formatted.extend(line.words.first().map(|word| word.text));
        for (previous, word) in line.words.iter().tuple_windows() {
            formatted.extend([gap(previous, word, &layout), word.text]);
        }
        if let Some(comment) = line.comment {
            formatted.extend([if line.words.is_empty() { "" } else { "  " }, comment]);
        }
        formatted.push('\n');
    }
    // The result overwrites the author's file, so it is not taken on trust.
    if layout_of(&formatted).is_ok_and(|new| new.shape == layout.shape) {
        return Ok(formatted);
    }
    Err(vec![Problem::new(Code::Syntax, Span::default(), "formatting would change the meaning of this file")])
}

fn layout_of(text: &str) -> Result<Layout, Vec<Problem>> {
    let (mut layout, mut problems) = (Layout::default(), vec![]);
    for entry in outline(text) {
        let base = entry.span.start;
        layout.items.insert(base);
        if let Err(problem) = with_tree(&text[entry.span], |root| layout.add(root, base)) {
            problems.push(Problem { span: (base + problem.span.start..base + problem.span.end).into(), ..problem });
        }
    }
    if problems.is_empty() { Ok(layout) } else { Err(problems) }
}

/// The lines that are not blank.
fn lines(text: &str) -> Vec<Line<'_>> {
    let (mut lines, mut words, mut comment, mut follows_blank) = (vec![], vec![], None, false);
    for (token, span) in tokens(text).chain([(Token::Newline, 0..0)]) {
        match token {
            Token::Space => {}
            Token::Comment => comment = Some(text[span].trim_end()),
            Token::Newline if words.is_empty() && comment.is_none() => follows_blank = true,
            Token::Newline => {
                lines.push(Line { words: std::mem::take(&mut words), comment: comment.take(), follows_blank });
                follows_blank = false;
            }
            _ => words.push(Word { token, start: span.start, text: &text[span] }),
        }
    }
    lines
}

fn gap(previous: &Word, word: &Word, layout: &Layout) -> &'static str {
    match (previous.text, word.text) {
        ("(" | "[", _) | (_, ")" | "]" | "," | ";" | ":") | ("=", ">") => "",
        ("," | ";" | "{", _) => " ",
        // Joined, these would be `??`.
        ("?", "?") if word.start > previous.start + 1 => " ",
        _ if layout.joins_next.contains(&previous.start) || layout.joins_previous.contains(&word.start) => "",
        (")" | "]", ".") => "",
        _ if layout.results.contains(&word.start) => "  ",
        _ => " ",
    }
}

/// How many steps each line is indented.
fn depths(lines: &[Line], layout: &Layout) -> Vec<usize> {
    let mut depths = vec![0; lines.len()];
    // The start and depth of each line of code so far, and the depth at which each open bracket closes.
    let (mut placed, mut open): (Vec<(usize, usize)>, Vec<usize>) = (vec![], vec![]);
    let line_of = |placed: &[(usize, usize)], place| placed[placed.partition_point(|(start, _)| *start <= place) - 1];
    let mut comments = 0;
    for (at, line) in lines.iter().enumerate() {
        let Some(first) = line.words.first() else {
            comments += 1;
            continue;
        };
        let inside = open.last().map_or(0, |depth| depth + 1);
        let depth = match first.text {
            _ if first.token == Token::Close => inside.saturating_sub(1),
            _ if let Some(&conditional) = layout.conditionals.get(&first.start) => {
                let (start, depth) = line_of(&placed, conditional);
                depth + usize::from(start != conditional)
            }
            "{" if !layout.owners.contains_key(&first.start) => inside,
            "=" if line.words.get(1).is_some_and(|next| next.text == ">") => inside,
            "<" if line.words.get(2).is_some_and(|last| last.text == ">") => inside,
            "|" | ";" if !open.is_empty() => inside,
            _ if layout.items.contains(&first.start) => 0,
            _ if open.is_empty() && first.text != "{" => 1,
            _ => inside + usize::from(!layout.entries.contains(&first.start)),
        };
        depths[at - comments..at].fill(if first.token == Token::Close { inside } else { depth });
        (depths[at], comments) = (depth, 0);
        placed.push((first.start, depth));
        for word in &line.words {
            match (word.token, layout.owners.get(&word.start)) {
                (Token::Open, Some(&owner)) => open.push(line_of(&placed, owner).1),
                // The body of a rule or a test.
                (Token::Open, None) if word.text == "{" => open.push(0),
                (Token::Open, None) => open.push(depth),
                (Token::Close, _) => _ = open.pop(),
                _ => {}
            }
        }
    }
    depths
}
