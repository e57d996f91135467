//! Mistakes as data, and their rendering.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use ariadne::{Color, Config, IndexType, Label, Report, ReportKind, Source};

use crate::ast::Span;

/// The stable number of a kind of mistake. `docs/language.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Character = 101,
    Syntax = 102,
    Literal = 103,
    TooDeep = 104,
    UnknownName = 201,
    UnknownOp = 202,
    UnknownItem = 203,
    Duplicate = 204,
    Import = 205,
    Cycle = 206,
    UnknownAttribute = 211,
    Arguments = 212,
    Declaration = 213,
    Mismatch = 301,
    Misplaced = 302,
    Replacement = 303,
    Evaluation = 401,
    TestFailed = 402,
    Unused = 501,
    Shadowed = 502,
    NeverFires = 503,
}

impl Code {
    /// Whether it is a lint, which stops nothing.
    pub fn is_warning(self) -> bool {
        matches!(self, Code::Unused | Code::Shadowed | Code::NeverFires)
    }

    pub fn severity(self) -> &'static str {
        if self.is_warning() { "warning" } else { "error" }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:04}", if self.is_warning() { 'W' } else { 'E' }, *self as u32)
    }
}

/// A mistake within an item, whose place in its file is not yet known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub code: Code,
    pub span: Span,
    pub message: String,
    pub label: Option<String>,
}

impl Problem {
    pub fn new(code: Code, span: Span, message: impl Into<String>) -> Problem {
        Problem { code, span, message: message.into(), label: None }
    }

    pub fn label(self, label: impl Into<String>) -> Problem {
        Problem { label: Some(label.into()), ..self }
    }

    /// Labels it with the candidate nearest to `written`, if one is near.
    pub fn suggest<S: AsRef<str>>(self, written: &str, candidates: impl IntoIterator<Item = S>) -> Problem {
        match nearest(written, candidates) {
            Some(name) => self.label(format!("did you mean `{name}`?")),
            None => self,
        }
    }
}

/// The candidate that `written` is most likely a misspelling of.
pub fn nearest<S: AsRef<str>>(written: &str, candidates: impl IntoIterator<Item = S>) -> Option<String> {
    let lower = written.to_lowercase();
    let scored = candidates
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&lower, &name.as_ref().to_lowercase()), name.as_ref().to_string()));
    scored.min().filter(|(distance, _)| distance * 3 <= written.len()).map(|(_, name)| name)
}

/// A mistake and its place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub code: Code,
    pub message: String,
    pub label: Option<String>,
    pub path: Arc<str>,
    pub(crate) text: Arc<str>,
    pub span: Range<usize>,
}

impl Diagnostic {
    /// The line and the column in characters, both counted from 1.
    pub fn position(&self) -> (usize, usize) {
        let before = &self.text[..self.span.start];
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }

    pub fn render(&self, color: bool) -> String {
        let place = (&*self.path, self.span.clone());
        let tint = if self.code.is_warning() { Color::Yellow } else { Color::Red };
        let label = Label::new(place.clone()).with_message(self.label.as_deref().unwrap_or("here")).with_color(tint);
        let heading = format!("{}[{}]", self.code.severity(), self.code);
        let report = Report::build(ReportKind::Custom(&heading, tint), place)
            .with_config(Config::new().with_index_type(IndexType::Byte).with_color(color))
            .with_message(&self.message)
            .with_label(label);
        // ariadne would end a line at these. Each stand-in is a space of as many bytes.
        let source = self
            .text
            .replace(['\u{b}', '\u{c}'], " ")
            .replace('\u{85}', "\u{a0}")
            .replace(['\u{2028}', '\u{2029}'], "\u{2002}");
        let mut rendered = vec![];
        report.finish().write((&*self.path, Source::from(source)), &mut rendered).expect("a Vec takes any write");
        let mut text = String::from_utf8_lossy(&rendered).into_owned();
        if !color && let Some(end) = text.find('\n') {
            // ariadne colours a custom heading whatever its configuration says.
            text.replace_range(..end, &format!("{heading}: {}", self.message.lines().next().unwrap_or_default()));
        }
        text.lines().map(|line| line.trim_end().to_string() + "\n").collect()
    }
}
