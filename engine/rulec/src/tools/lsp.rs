//! `rulec lsp`.

use std::path::{self, Path, PathBuf};
use std::{env, fs, io};

use rulec_formats::{Rules, expand_folders, read_text, write_whole};
use rulec_ir::refuse;
use rulec_lsp::{Disk, Workspace, serve};

use crate::{Error, ErrorKind};

struct Files {
    /// Where the embedded standard library is written out for editors to open. `None` if it is read from a folder.
    copies: Option<PathBuf>,
}

fn copies_folder() -> PathBuf {
    crate::default_cache_folder().unwrap_or_else(|| env::temp_dir().join("rulec")).join("source")
}

impl Disk for Files {
    fn read(&self, path: &Path) -> Result<String, String> {
        read_text(path).map_err(|mistake| mistake.to_string())
    }

    /// A file that is not there yet goes by the nearest folder that is.
    fn identity(&self, path: &Path) -> PathBuf {
        let resolved = |base: &Path| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?));
        path.ancestors().find_map(resolved).map_or_else(|| path.into(), |found| found.components().collect())
    }

    fn rule_files(&self, folder: &Path) -> Vec<PathBuf> {
        expand_folders(&[folder.into()]).unwrap_or_default()
    }

    fn standard_path(&self, name: &str) -> PathBuf {
        let path = self.copies.as_ref().map_or_else(|| name.into(), |folder| folder.join(name));
        path::absolute(&path).unwrap_or(path)
    }

    fn provide_standard(&self, name: &str, text: &str) -> Result<(), String> {
        let path = self.standard_path(name);
        if self.copies.is_none() || fs::read(&path).is_ok_and(|bytes| bytes == text.as_bytes()) {
            return Ok(());
        }
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder).map_err(|error| Error::at(folder, error).to_string())?;
        write_whole(&path, |out| out.write_all(text.as_bytes())).map_err(|error| error.to_string())
    }
}

/// Speaks the language server protocol until the editor shuts it down.
pub fn serve_editor(input: impl io::BufRead, output: impl io::Write) -> Result<(), Error> {
    let files =
        Files { copies: env::var_os("RULEC_STDLIB").is_none_or(|folder| folder.is_empty()).then(copies_folder) };
    match serve(Workspace::new(Rules::standard()?.library, &files), input, output) {
        Ok(true) => Ok(()),
        Ok(false) => refuse!(Error::of(ErrorKind::File), "the editor left without asking for a shutdown"),
        Err(error) => refuse!(Error::of(ErrorKind::File), "cannot talk to the editor: {error}"),
    }
}
