//! Finds and reads rule files, and the files that they import.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rulec_dsl::{File, Library};

use crate::{Error, Files, Mistake, Result};

/// Of a rule file or a graph file, whose large tensors lie in another.
const MAX_BYTES: u64 = 256 << 20;

/// The text of a rule file or a graph file.
pub fn read_text(path: &Path) -> Result<String> {
    Files::default().text(path, MAX_BYTES)
}

/// The standard library, and the user's files.
pub struct Rules {
    pub library: Library,
    /// By canonical path, so that a file is read once however it is reached.
    known: HashMap<PathBuf, File>,
    /// What the user's files are read through.
    pub(crate) files: Files,
    unreadable: Vec<Mistake>,
}

impl Rules {
    pub fn standard() -> Result<Rules> {
        let library = match env::var_os("RULEC_STDLIB").filter(|folder| !folder.is_empty()) {
            Some(folder) => standard_from(Path::new(&folder))?,
            None => Library::new(rulec_stdlib::FILES),
        };
        Ok(Rules { library, known: HashMap::new(), files: Files::default(), unreadable: vec![] })
    }

    /// Reads a file and its imports. If it cannot be read, [`Rules::mistakes`] says why.
    pub fn add(&mut self, path: &Path) -> Option<File> {
        let mut pending = vec![];
        let root = self.read(path, &mut pending).map_err(|error| self.unreadable.push(Mistake::Unreadable(error))).ok();
        while let Some((file, folder)) = pending.pop() {
            let mut imports = vec![];
            for name in self.library.import_paths(file) {
                let imported = self.read(&folder.join(name.as_str()), &mut pending);
                imports.push((name, imported.map_err(|error| error.to_string())));
            }
            self.library.set_imports(file, imports);
        }
        root
    }

    /// Reads a file and its imports afresh, in place of all the user's files.
    pub fn reload(&mut self, path: &Path) -> Option<File> {
        self.known.clear();
        let root = self.add(path);
        self.library.retain_files(|file| self.known.values().any(|kept| *kept == file));
        root
    }

    /// A new file joins `pending`, with the folder that its imports start from.
    fn read(&mut self, path: &Path, pending: &mut Vec<(File, PathBuf)>) -> Result<File> {
        let identity = path.canonicalize().unwrap_or_else(|_| path.into());
        if let Some(&file) = self.known.get(&identity) {
            return Ok(file);
        }
        let file = self.library.set_file(&path.display().to_string(), &self.files.text(path, MAX_BYTES)?);
        self.known.insert(identity, file);
        pending.push((file, path.parent().map(Path::to_path_buf).unwrap_or_default()));
        Ok(file)
    }

    /// All that is wrong with the user's files.
    pub fn mistakes(&mut self) -> Vec<Mistake> {
        let mut mistakes = std::mem::take(&mut self.unreadable);
        mistakes.extend(mistakes_in(&self.library, self.library.user_files()));
        mistakes
    }
}

pub fn mistakes_in(library: &Library, files: &[File]) -> Vec<Mistake> {
    files.iter().flat_map(|&file| library.check(file)).map(Mistake::InText).collect()
}

fn standard_from(folder: &Path) -> Result<Library> {
    let paths = rule_files(folder)?;
    if paths.is_empty() {
        return Err(
            Error::Argument("RULEC_STDLIB names this folder, but it has no `.rules` files".into()).in_file(folder)
        );
    }
    let (mut files, mut mistakes) = (vec![], vec![]);
    for path in paths {
        match read_text(&path) {
            Ok(text) => files.push((path.display().to_string(), text)),
            Err(error) => mistakes.push(Mistake::Unreadable(error)),
        }
    }
    Error::unless_empty(mistakes)?;
    Ok(Library::new(&files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect::<Vec<_>>()))
}

/// Each path that is not a folder, and the `.rules` files under each that is.
pub fn expand_folders(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = vec![];
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let found = rule_files(path)?;
        if found.is_empty() {
            return Err(Error::Argument("this folder has no `.rules` files".into()).in_file(path));
        }
        files.extend(found);
    }
    Ok(files)
}

/// In the order of their paths. Hidden entries are passed over, and so are links to folders, which may form a cycle.
fn rule_files(root: &Path) -> Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (vec![], vec![root.to_path_buf()]);
    while let Some(folder) = folders.pop() {
        let failed = |error| Error::Io(error).in_file(&folder);
        for entry in fs::read_dir(&folder).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let path = entry.path();
            if entry.file_type().map_err(failed)?.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rules") {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}
