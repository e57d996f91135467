//! Why a request failed.

use std::fmt;
use std::io;
use std::path::Path;

use rulec_dsl::Diagnostic;
use rulec_formats::FormatError;
use rulec_ir::OpError;

/// A fault in a model, a rule file or an input. Its text names the cause.
#[derive(Debug)]
pub struct Error(Cause);

#[derive(Debug)]
enum Cause {
    Message(String),
    Mistakes(Vec<Mistake>),
}

/// One thing wrong with a rule file or a graph file.
#[derive(Debug)]
pub(crate) enum Mistake {
    InText(Diagnostic),
    /// The file has no text to show. `position` is the line and column of bytes that are not text.
    Unreadable {
        path: String,
        position: Option<(usize, usize)>,
        message: String,
    },
}

impl Mistake {
    pub fn render(&self, color: bool) -> String {
        match self {
            Mistake::InText(diagnostic) => diagnostic.render(color),
            unreadable => format!("error: {unreadable}\n"),
        }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, position, message) = match self {
            Mistake::InText(diagnostic) => (&*diagnostic.path, Some(diagnostic.position()), &diagnostic.message),
            Mistake::Unreadable { path, position, message } => (path.as_str(), *position, message),
        };
        match position {
            Some((line, column)) => write!(f, "{path}:{line}:{column}: {message}"),
            None => write!(f, "{path}: {message}"),
        }
    }
}

impl Error {
    pub(crate) fn at(path: &Path, cause: impl fmt::Display) -> Error {
        OpError(format!("{}: {cause}", path.display())).into()
    }

    pub(crate) fn unless_empty(mistakes: Vec<Mistake>) -> Result<(), Error> {
        if mistakes.is_empty() { Ok(()) } else { Err(Error(Cause::Mistakes(mistakes))) }
    }

    /// The text for a terminal, with the source lines of each mistake in a rule file.
    pub fn render(&self, color: bool) -> String {
        match &self.0 {
            Cause::Message(message) => format!("error: {message}\n"),
            Cause::Mistakes(mistakes) => mistakes.iter().map(|mistake| mistake.render(color)).collect(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Message(message) => f.write_str(message),
            Cause::Mistakes(mistakes) => f.write_str(&itertools::join(mistakes, "\n")),
        }
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<OpError> for Error {
    fn from(error: OpError) -> Error {
        Error(Cause::Message(error.0))
    }
}

#[doc(hidden)]
impl From<FormatError> for Error {
    fn from(error: FormatError) -> Error {
        Error(Cause::Message(error.to_string()))
    }
}

#[doc(hidden)]
impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Error {
        Error(Cause::Mistakes(vec![Mistake::InText(diagnostic)]))
    }
}

/// An I/O error in plain words.
pub(crate) fn plain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "no such file or folder".into(),
        io::ErrorKind::IsADirectory => "this is a folder, not a file".into(),
        io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists => "a file stands where a folder is needed".into(),
        _ => error.to_string(),
    }
}
