//! Why a request failed.

use std::path::Path;
use std::{fmt, io};

use rulec_dsl::Diagnostic;
use rulec_formats::Mistake;
use rulec_ir::ErrorKind;
use rulec_session::SessionError;

/// A fault in a model, a rule file or an input. Its text names the cause.
///
/// ```
/// use rulec::{ErrorKind, Model, Options};
///
/// let error = Model::load("missing.onnx", &Options::default()).err().unwrap();
/// assert_eq!(error.kind(), ErrorKind::File);
/// assert_eq!(error.render(false), "error: missing.onnx: no such file or folder\n");
/// ```
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// What the message lists, if it is about rule files.
    mistakes: Vec<Mistake>,
}

impl Error {
    /// For a program that reports failures of its own in the same way.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into(), mistakes: vec![] }
    }

    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The text for a terminal, with the source lines of each mistake in a rule file.
    pub fn render(&self, color: bool) -> String {
        match &self.mistakes[..] {
            [] => format!("error: {self}\n"),
            mistakes => mistakes.iter().map(|mistake| mistake.render(color)).collect(),
        }
    }

    /// The same kind of error, about this file.
    pub fn at(path: &Path, cause: impl Into<Error>) -> Error {
        cause.into().reworded(|cause| format!("{}: {cause}", path.display()))
    }

    /// The same kind of error, with more said about it.
    pub fn reworded(self, reword: impl FnOnce(&str) -> String) -> Error {
        Error::new(self.kind, reword(&self.message))
    }

    pub(crate) fn argument(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Argument, message)
    }

    pub(crate) fn of(kind: ErrorKind) -> impl Fn(String) -> Error {
        move |message| Error::new(kind, message)
    }

    pub(crate) fn unless_empty(mistakes: Vec<Mistake>) -> Result<(), Error> {
        Ok(rulec_formats::Error::unless_empty(mistakes)?)
    }

    /// For work that a session has this crate do for it.
    pub(crate) fn outside(error: impl Into<Error>) -> SessionError {
        let Error { kind, message, .. } = error.into();
        SessionError::Outside(kind, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

macro_rules! from_stages {
    ($($error:ty),*) => {$(
        #[doc(hidden)]
        impl From<$error> for Error {
            fn from(error: $error) -> Error {
                Error::new(error.kind(), error.to_string())
            }
        }
    )*};
}

from_stages!(rulec_ir::OpError, rulec_optimize::PassError, rulec_codegen::CodegenError);
from_stages!(rulec_compile::CompileError, rulec_runtime::RunError, SessionError);

#[doc(hidden)]
impl From<rulec_formats::Error> for Error {
    fn from(error: rulec_formats::Error) -> Error {
        let (kind, message) = (error.kind(), error.to_string());
        Error { kind, message, mistakes: if let rulec_formats::Error::Mistakes(all) = error { all } else { vec![] } }
    }
}

#[doc(hidden)]
impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Error {
        rulec_formats::Error::Mistakes(vec![Mistake::InText(diagnostic)]).into()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        rulec_formats::Error::Io(error).into()
    }
}
