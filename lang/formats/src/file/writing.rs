//! Replacing files whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Error, Result, Unfinished};

/// What the name of a file starts with until it is whole.
pub const DRAFT_PREFIX: &str = ".rulec-";

/// The folder that holds `path`, in a form that can be opened.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a file whole or not at all: if `fill` fails, whatever was at `path` stays.
///
/// A symbolic link is followed, and a pipe or a device is written to directly.
pub fn write_whole(path: impl AsRef<Path>, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let path = path.as_ref();
    let written = match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => return Err(Error::Io(io::ErrorKind::IsADirectory.into()).in_file(path)),
        Ok(metadata) if !metadata.is_file() => File::create(path).and_then(|file| buffered(file, fill)),
        _ => Draft::new(behind_links(path), fill).and_then(|draft| publish([draft]).map_err(|(_, error)| error)),
    };
    written.map_err(|error| Error::Write(error).in_file(path))
}

/// Writes a file's contents.
pub type Fill<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// Writes ordinary files that belong together. None is replaced until all are whole.
pub fn write_together(files: &[(&Path, Fill)]) -> Result<()> {
    let mut drafts = vec![];
    for &(path, fill) in files {
        let failed = move |error| Error::Write(error).in_file(path);
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => {
                return Err(Error::Io(io::ErrorKind::IsADirectory.into()).in_file(path));
            }
            Ok(metadata) if !metadata.is_file() => return Err(failed(io::Error::other("it is a pipe or a device"))),
            _ => drafts.push(Draft::new(behind_links(path), fill).map_err(failed)?),
        }
    }
    publish(drafts).map_err(|(position, error)| Error::Write(error).in_file(files[position].0))
}

pub fn behind_links(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn buffered(file: File, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    fill(&mut writer)?;
    writer.flush()
}

/// A finished file beside its target, deleted unless it is published.
struct Draft {
    temporary: TempPath,
    target: PathBuf,
    mark: Unfinished,
}

impl Draft {
    fn new(target: PathBuf, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Draft> {
        // Opened here because `tempfile` would make it private to the user.
        let create = |path: &Path| File::create_new(path);
        let ((file, temporary), mark) = Unfinished::new(|| {
            let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(folder_of(&target), create)?;
            let path = draft.path().into();
            io::Result::Ok((draft.into_parts(), path))
        })?;
        if let Some(old) = fs::metadata(&target).ok().filter(fs::Metadata::is_file) {
            file.set_permissions(old.permissions())?;
        }
        buffered(file, fill)?;
        Ok(Draft { temporary, target, mark })
    }
}

/// Gives each draft its name, with no interrupt between two of them. The error says which one failed.
fn publish(drafts: impl IntoIterator<Item = Draft>) -> Result<(), (usize, io::Error)> {
    let (files, _marks): (Vec<_>, Vec<_>) = drafts.into_iter().map(|at| ((at.temporary, at.target), at.mark)).unzip();
    let _held = super::unfinished::hold();
    let rename =
        |(position, (file, name)): (usize, (TempPath, _))| file.persist(name).map_err(|at| (position, at.error));
    files.into_iter().enumerate().try_for_each(rename)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_only_the_old_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        write_whole(&path, |out| out.write_all(b"old")).unwrap();
        let error = write_whole(&path, |out| out.write_all(b"new").and(Err(io::Error::other("disk full"))));
        assert!(error.unwrap_err().to_string().ends_with("out: cannot write the file: disk full"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_new_file_has_ordinary_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let (ours, plain) = (folder.path().join("ours"), folder.path().join("plain"));
        write_whole(&ours, |_| Ok(())).unwrap();
        fs::write(&plain, "").unwrap();
        assert_eq!(fs::metadata(ours).unwrap().permissions(), fs::metadata(plain).unwrap().permissions());
    }

    #[cfg(unix)]
    #[test]
    fn a_link_stays_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        write_whole(&link, |out| out.write_all(b"new")).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(file).unwrap(), b"new");
    }
}
