//! Why a file could not be read or written.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// A [`Cause`], and the file that it concerns unless the data was in memory.
#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", path.as_ref().map(|path| format!("{}: ", path.display())).unwrap_or_default())]
pub struct FormatError {
    pub path: Option<PathBuf>,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("no such file")]
    Missing,
    #[error("this is a folder, not a file")]
    Folder,
    #[error("the file is empty")]
    Empty,
    #[error("this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")]
    LfsPointer,
    #[error("this is a web page; download the file itself, not the page that shows it")]
    WebPage,
    #[error("the file is truncated or corrupt, or is not {expected} ({detail})")]
    Corrupt { expected: &'static str, detail: String },
    #[error("the model has no graph; the file is truncated, or is not an ONNX model")]
    NoGraph,
    #[error("graphs or types are nested too deeply: protobuf allows 100 levels, which is about 32 graphs")]
    TooDeep,
    /// Well-formed data that makes no sense. The text starts with the part at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot read the file: {0}")]
    Read(io::Error),
    #[error("cannot write the file: {0}")]
    Write(io::Error),
}

impl Cause {
    pub(crate) fn at(self, path: &Path) -> FormatError {
        FormatError { path: Some(path.into()), cause: self }
    }

    /// Names the part of the file that was being read, such as the tensor or the node.
    pub(crate) fn within(self, kind: &str, name: impl Display) -> Cause {
        match (&self, name.to_string()) {
            (Cause::TooDeep, _) => self,
            (_, name) if name.is_empty() => Cause::Invalid(format!("unnamed {kind}: {self}")),
            (_, name) => Cause::Invalid(format!("{kind} `{name}`: {self}")),
        }
    }

    /// Only for data that did not parse.
    pub(crate) fn or_failed_download(self, data: &[u8]) -> Cause {
        if data.is_empty() { Cause::Empty } else { Cause::failed_download(data).unwrap_or(self) }
    }

    /// Recognises what a failed download leaves in a file's place.
    pub fn failed_download(data: &[u8]) -> Option<Cause> {
        let text = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data).trim_ascii_start();
        let starts = |prefix: &str| text.get(..prefix.len()).is_some_and(|s| s.eq_ignore_ascii_case(prefix.as_bytes()));
        if starts("version https://git-lfs") {
            return Some(Cause::LfsPointer);
        }
        ["<!doctype", "<html", "<head", "<?xml", "<!--"].into_iter().any(starts).then_some(Cause::WebPage)
    }
}

impl From<Cause> for FormatError {
    fn from(cause: Cause) -> FormatError {
        FormatError { path: None, cause }
    }
}

/// Returns a [`Cause::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { return Err($crate::Cause::Invalid(format!($($message)*))) };
}

pub(crate) use invalid;
