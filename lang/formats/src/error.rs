//! Why a file could not be read or written, and where in it.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use itertools::Itertools;
use rulec_dsl::{Diagnostic, Failure};
use rulec_ir::{ErrorKind, NodeName, OpError, Type};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", plain(.0))]
    Io(io::Error),
    #[error("cannot write the file: {}", plain(.0))]
    Write(io::Error),
    #[error("this is not valid {0}; save the file as UTF-8")]
    Encoding(&'static str),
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
    /// Well-formed data that makes no sense.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Limit(String),
    /// An option or a name that the caller gave.
    #[error("{0}")]
    Argument(String),
    #[error(transparent)]
    Op(#[from] OpError),
    /// There is at least one.
    #[error("{}", .0.iter().join("\n"))]
    Mistakes(Vec<Mistake>),
    /// Editors follow `path:line:column:`, which has no space in it.
    #[error("{0}:{gap}{1}", gap = if matches!(**.1, Error::At(Place::Text(..), _)) { "" } else { " " })]
    At(Place, Box<Error>),
}

/// Where an error lies. Lines and columns count from 1.
#[derive(Debug)]
pub enum Place {
    File(PathBuf),
    /// A line and a column.
    Text(usize, usize),
    /// The same in protobuf's text format, where columns count bytes.
    ProtobufText(usize, usize),
    /// A node that was being read, with the types of its operands if they may be the cause.
    Node(NodeName, Vec<Option<Type>>),
    /// A node that was being written.
    Unwritten(NodeName),
    /// The kind and the name of an item in a file, such as a tensor.
    Item(String, String),
    /// Any other part of a model, in words.
    Part(String),
}

impl Place {
    /// Where text that starts with `before` goes on.
    pub(crate) fn after(before: &str) -> Place {
        let line = before.rsplit('\n').next().unwrap_or_default();
        Place::Text(before.matches('\n').count() + 1, line.chars().count() + 1)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::File(path) => path.display().fmt(f),
            Place::Text(line, column) => write!(f, "{line}:{column}"),
            Place::ProtobufText(line, column) => write!(f, "line {line}, column {column}"),
            Place::Node(node, operands) if operands.is_empty() => node.fmt(f),
            Place::Node(node, operands) => {
                let types = operands.iter().map(|ty| ty.as_ref().map_or("none".into(), Type::to_string));
                write!(f, "{node} on {}", types.format(", "))
            }
            Place::Unwritten(node) => write!(f, "cannot write {node}"),
            Place::Item(kind, name) if name.is_empty() => write!(f, "unnamed {kind}"),
            Place::Item(kind, name) => write!(f, "{kind} `{name}`"),
            Place::Part(words) => f.write_str(words),
        }
    }
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Error::Io(_) | Error::Write(_) | Error::Encoding(_) => ErrorKind::File,
            Error::Empty | Error::LfsPointer | Error::WebPage => ErrorKind::Model,
            Error::Corrupt { .. } | Error::NoGraph | Error::Invalid(_) => ErrorKind::Model,
            Error::Unsupported(_) => ErrorKind::Unsupported,
            Error::TooDeep | Error::Limit(_) => ErrorKind::Limit,
            Error::Argument(_) => ErrorKind::Argument,
            Error::Op(error) => error.kind(),
            Error::Mistakes(mistakes) => match mistakes.first() {
                Some(Mistake::Unreadable(_)) => ErrorKind::File,
                Some(Mistake::InText(found)) if is_graph_text(Path::new(&*found.path)) => ErrorKind::Model,
                _ => ErrorKind::Rules,
            },
            Error::At(_, cause) => cause.kind(),
        }
    }

    /// The same without its places.
    pub fn cause(&self) -> &Error {
        if let Error::At(_, cause) = self { cause.cause() } else { self }
    }

    /// The outermost first.
    pub fn places(&self) -> Vec<&Place> {
        if let Error::At(place, cause) = self { [vec![place], cause.places()].concat() } else { vec![] }
    }

    pub fn unless_empty(mistakes: Vec<Mistake>) -> Result<()> {
        if mistakes.is_empty() { Ok(()) } else { Err(Error::Mistakes(mistakes)) }
    }

    pub(crate) fn located(self, place: Place) -> Error {
        Error::At(place, self.into())
    }

    pub(crate) fn in_file(self, path: &Path) -> Error {
        self.located(Place::File(path.into()))
    }

    pub(crate) fn at(self, node: NodeName) -> Error {
        self.located(Place::Node(node, vec![]))
    }

    pub(crate) fn about(self, part: String) -> Error {
        self.located(Place::Part(part))
    }

    /// Names the item that was being read. What is too deep would have dozens around it, and so gets none.
    pub(crate) fn within(self, kind: &str, name: &str) -> Error {
        if let Error::TooDeep = self { self } else { self.located(Place::Item(kind.into(), name.into())) }
    }

    /// Only for data that did not parse.
    pub(crate) fn or_failed_download(self, data: &[u8]) -> Error {
        if data.is_empty() { Error::Empty } else { Error::failed_download(data).unwrap_or(self) }
    }

    /// Recognises what a failed download leaves in a file's place.
    pub(crate) fn failed_download(data: &[u8]) -> Option<Error> {
        let text = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data).trim_ascii_start();
        let starts = |prefix: &str| text.get(..prefix.len()).is_some_and(|s| s.eq_ignore_ascii_case(prefix.as_bytes()));
        if starts("version https://git-lfs") {
            return Some(Error::LfsPointer);
        }
        ["<!doctype", "<html", "<head", "<?xml", "<!--"].into_iter().any(starts).then_some(Error::WebPage)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Error {
        failure.error.into()
    }
}

fn is_graph_text(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("graph"))
}

/// One thing wrong with a rule file or a graph file.
#[derive(Debug, thiserror::Error)]
pub enum Mistake {
    #[error("{}:{}:{}: {}", .0.path, .0.position().0, .0.position().1, .0.message)]
    InText(Diagnostic),
    /// The file has no text to show.
    #[error(transparent)]
    Unreadable(Error),
}

impl Mistake {
    pub fn render(&self, color: bool) -> String {
        match self {
            Mistake::InText(diagnostic) => diagnostic.render(color),
            Mistake::Unreadable(error) => format!("error: {error}\n"),
        }
    }
}

/// An I/O error in plain words.
pub fn plain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "no such file or folder".into(),
        io::ErrorKind::IsADirectory => "this is a folder, not a file".into(),
        io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists => "a file stands where a folder is needed".into(),
        _ => error.to_string(),
    }
}
