//! The open documents and the files that they import, kept in a library.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use lsp_types::{Diagnostic, DiagnosticSeverity, DiagnosticTag, NumberOrString, PublishDiagnosticsParams, Uri};
use rulec_dsl::{Code, File, Library};

use crate::position::{Lines, path_of, uri_of};

/// The file system, as the server needs it.
pub trait Disk {
    fn read(&self, path: &Path) -> Result<String, String>;
    /// One spelling for all the paths of a file.
    fn identity(&self, path: &Path) -> PathBuf;
    fn rule_files(&self, folder: &Path) -> Vec<PathBuf>;
    /// Where an editor can open the standard file of this name.
    fn standard_path(&self, name: &str) -> PathBuf;
    /// Makes sure that it is there.
    fn provide_standard(&self, name: &str, text: &str) -> Result<(), String>;
}

struct Document {
    uri: Uri,
    version: i32,
    text: String,
}

/// What the editor has open.
pub struct Workspace<'d> {
    pub(crate) library: Library,
    pub(crate) disk: &'d dyn Disk,
    pub(crate) folders: Vec<PathBuf>,
    documents: BTreeMap<PathBuf, Document>,
    /// Each standard file, with the text that it has when it is not open.
    standard: HashMap<PathBuf, (File, String)>,
    files: HashMap<PathBuf, File>,
}

impl<'d> Workspace<'d> {
    pub fn new(library: Library, disk: &'d dyn Disk) -> Workspace<'d> {
        let entry = |&file| (disk.identity(&disk.standard_path(library.path(file))), (file, library.text(file).into()));
        let standard = library.standard_files().iter().map(entry).collect();
        Workspace { library, disk, folders: vec![], documents: BTreeMap::new(), standard, files: HashMap::new() }
    }

    /// Opens a document, or replaces its text.
    pub fn edit(&mut self, uri: Uri, version: i32, text: String) {
        self.documents.insert(self.disk.identity(&path_of(&uri)), Document { uri, version, text });
        self.load(&[]);
    }

    pub(crate) fn close(&mut self, uri: &Uri) {
        self.documents.retain(|_, document| document.uri != *uri);
        let path = self.disk.identity(&path_of(uri));
        if let Some((file, text)) = self.standard.get(&path) {
            self.library.set_text(*file, &self.disk.read(&path).unwrap_or_else(|_| text.clone()));
        }
        self.load(&[]);
    }

    /// Makes the library hold just the open documents, `others`, and what those import.
    pub(crate) fn load(&mut self, others: &[PathBuf]) {
        self.files.clear();
        let mut pending = vec![];
        for path in self.documents.keys().chain(others).cloned().collect::<Vec<_>>() {
            // An open document needs no reading, and one of the others that cannot be read has no names.
            let _ = self.read(&path, &mut pending);
        }
        while let Some((file, folder)) = pending.pop() {
            let names = self.library.import_paths(file).into_iter();
            let imports = names.map(|name| (name, self.read(&folder.join(name.as_str()), &mut pending))).collect();
            self.library.set_imports(file, imports);
        }
        self.library.retain_files(|file| self.files.values().any(|kept| *kept == file));
    }

    /// A new file joins `pending`, with the folder that its imports start from.
    fn read(&mut self, path: &Path, pending: &mut Vec<(File, PathBuf)>) -> Result<File, String> {
        let path = if self.documents.contains_key(path) { path.into() } else { self.disk.identity(path) };
        if let Some(&file) = self.files.get(&path) {
            return Ok(file);
        }
        let open = self.documents.get(&path).map(|document| &document.text);
        let file = match (self.standard.get(&path), open) {
            (Some(&(file, _)), open) => {
                open.iter().for_each(|text| self.library.set_text(file, text));
                file
            }
            (None, Some(text)) => self.library.set_file(&path.to_string_lossy(), text),
            (None, None) => self.library.set_file(&path.to_string_lossy(), &self.disk.read(&path)?),
        };
        pending.push((file, path.parent().map(Path::to_path_buf).unwrap_or_default()));
        self.files.insert(path, file);
        Ok(file)
    }

    pub(crate) fn file(&self, uri: &Uri) -> Result<File, String> {
        let open = self.documents.iter().find(|(_, document)| document.uri == *uri);
        open.map(|(path, _)| self.files[path]).ok_or_else(|| format!("{} is not open", uri.as_str()))
    }

    /// The URI at which the editor has the file open, or can open it.
    pub(crate) fn uri(&self, file: File) -> Result<Uri, String> {
        if let Some((_, document)) = self.documents.iter().find(|(path, _)| self.files[*path] == file) {
            return Ok(document.uri.clone());
        }
        let name = self.library.path(file);
        let mut path = PathBuf::from(name);
        if self.library.is_standard(file) {
            self.disk.provide_standard(name, self.library.text(file))?;
            path = self.disk.standard_path(name);
        }
        uri_of(&path).ok_or_else(|| format!("{} has no URI", path.display()))
    }

    /// The errors and warnings of every open document, since an edit to one may mend or break another.
    pub fn diagnostics(&self) -> Vec<PublishDiagnosticsParams> {
        let of = |(path, document): (&PathBuf, &Document)| {
            let file = self.files[path];
            let lines = Lines::new(self.library.text(file));
            let found = self.library.check(file).into_iter().chain(self.library.lint(file));
            let diagnostics = found.map(|found| diagnostic(found, &lines)).collect();
            PublishDiagnosticsParams::new(document.uri.clone(), diagnostics, Some(document.version))
        };
        self.documents.iter().map(of).collect()
    }
}

fn diagnostic(found: rulec_dsl::Diagnostic, lines: &Lines) -> Diagnostic {
    Diagnostic {
        range: lines.range(found.span.clone()),
        severity: Some(if found.code.is_warning() { DiagnosticSeverity::WARNING } else { DiagnosticSeverity::ERROR }),
        code: Some(NumberOrString::String(found.code.to_string())),
        source: Some("rulec".into()),
        message: itertools::join([found.message].into_iter().chain(found.label), "\n"),
        tags: (found.code == Code::Unused).then(|| vec![DiagnosticTag::UNNECESSARY]),
        ..Diagnostic::default()
    }
}
