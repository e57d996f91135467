//! The files that make up a model.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use encoding_rs::UTF_8;
use rulec_ir::refuse;

use super::mapping::Maps;
use super::snapshot;
use super::writing::{behind_links, folder_of};
use crate::{Error, Place, Result};

/// Of what comes through a pipe, whose size cannot be asked for.
const MAX_PIPED: u64 = 256 << 20;

/// Reads files, and knows which it has mapped. Its clones share that knowledge.
#[derive(Clone, Default)]
pub struct Files(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    maps: Maps,
    /// Kept only on request, since a text that holds weights is larger than they are.
    contents: Option<Vec<(PathBuf, Bytes)>>,
}

impl Files {
    /// One that keeps what it reads, until [`Files::take_contents`].
    pub fn keeping() -> Files {
        Files(Arc::new(Mutex::new(Record { contents: Some(vec![]), ..Record::default() })))
    }

    /// The absolute path and the contents of each file that was kept.
    pub fn take_contents(&self) -> Vec<(PathBuf, Bytes)> {
        self.record().contents.take().unwrap_or_default()
    }

    /// The same bytes. If they are a large part of a file that was mapped here, dropping them gives up their pages.
    pub fn windowed(&self, bytes: Bytes) -> Bytes {
        self.record().maps.windowed(bytes)
    }

    /// Maps an ordinary file as it is now: later changes to it do not show. The error lacks the path.
    pub fn map(&self, path: &Path) -> Result<Bytes> {
        // Checked before opening, which would block on a pipe.
        let metadata = fs::metadata(path).map_err(Error::Io)?;
        if metadata.is_dir() {
            return Err(Error::Io(io::ErrorKind::IsADirectory.into()));
        }
        if !metadata.is_file() {
            return Err(Error::Io(io::Error::other("this is a pipe or a device, not an ordinary file")));
        }
        let contents = snapshot::take(path, |map| self.record().maps.share(map));
        Ok(self.keep(path, contents.map_err(Error::Io)?))
    }

    /// Maps a file for `parse`, and names it in any error.
    pub(crate) fn parse<T>(&self, path: &Path, parse: impl FnOnce(Bytes) -> Result<T>) -> Result<T> {
        self.map(path).and_then(parse).map_err(|cause| cause.in_file(path))
    }

    /// Reads a file or a pipe of at most `limit` bytes: UTF-8, or UTF-16 that starts with a byte order mark.
    pub(crate) fn text(&self, path: &Path, limit: u64) -> Result<String> {
        read_within(path, limit).and_then(|bytes| decode(&self.keep(path, bytes))).map_err(|cause| cause.in_file(path))
    }

    fn keep(&self, path: &Path, contents: Bytes) -> Bytes {
        if let Some(kept) = &mut self.record().contents {
            kept.push((std::path::absolute(path).unwrap_or_else(|_| path.into()), contents.clone()));
        }
        contents
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The files beside a model that hold its large tensors. Each is mapped once.
pub struct Folder<'a> {
    pub files: &'a Files,
    model: &'a Path,
    maps: HashMap<String, Bytes>,
}

impl<'a> Folder<'a> {
    pub fn of(files: &'a Files, model: &'a Path) -> Folder<'a> {
        Folder { files, model, maps: HashMap::new() }
    }

    /// Maps the file that a model calls `location`, which may not leave the model's folder.
    ///
    /// If the model is a link, a link may also lead into the folder where the model really lies. That is how the
    /// Hugging Face cache stores one.
    pub fn map(&mut self, location: &str) -> Result<Bytes> {
        if let Some(known) = self.maps.get(location) {
            return Ok(known.clone());
        }
        let model = self.model;
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            refuse!("the location may not leave the model's folder, so it cannot be absolute or contain `..`");
        }
        let path = folder_of(model).join(location);
        let real = path.canonicalize().map_err(Error::Io)?;
        if !real.starts_with(behind_links(folder_of(model))) && !real.starts_with(folder_of(&behind_links(model))) {
            refuse!("the location may not leave the model's folder, but it is a link to {}", real.display());
        }
        let contents = self.files.map(&path)?;
        self.maps.insert(location.into(), contents.clone());
        Ok(contents)
    }
}

fn read_within(path: &Path, limit: u64) -> Result<Bytes> {
    let file = File::open(path).map_err(Error::Io)?;
    let metadata = file.metadata().map_err(Error::Io)?;
    let limit = if metadata.is_file() { limit } else { limit.min(MAX_PIPED) };
    let mut contents = vec![];
    if metadata.len() <= limit {
        contents.try_reserve_exact(metadata.len() as usize).map_err(|error| Error::Io(error.into()))?;
        file.take(limit + 1).read_to_end(&mut contents).map_err(Error::Io)?;
    }
    if metadata.len().max(contents.len() as u64) > limit {
        refuse!(Error::Limit, "the text is longer than the limit of {} MiB", limit >> 20);
    }
    Ok(contents.into())
}

fn decode(bytes: &[u8]) -> Result<String> {
    if let Some(cause) = Error::failed_download(bytes) {
        return Err(cause);
    }
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(Error::Encoding(if encoding == UTF_8 { "UTF-8" } else { "UTF-16" }).located(Place::after(before)));
    }
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::mapping::LEAST_WINDOW;

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_damage_has_its_place() {
        for bytes in [&b"a\n"[..], b"\xef\xbb\xbfa\n", b"\xff\xfea\0\n\0", b"\xfe\xff\0a\0\n"] {
            assert_eq!(decode(bytes).unwrap(), "a\n");
        }
        assert!(decode(b"a\nb\xff").unwrap_err().to_string().starts_with("2:2: this is not valid UTF-8"));
        assert!(decode(b"\xff\xfea\0b").unwrap_err().to_string().starts_with("1:2: this is not valid UTF-16"));
    }

    #[test]
    fn dropping_a_window_leaves_the_bytes_around_it_and_in_it() {
        let contents: Vec<u8> = (0..4 * LEAST_WINDOW).map(|at| (at % 251) as u8).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &contents).unwrap();
        let files = Files::default();
        let whole = files.map(file.path()).unwrap();
        let window = files.windowed(whole.slice(5..2 * LEAST_WINDOW));
        assert_eq!((window.as_ptr(), &window[..]), (whole[5..].as_ptr(), &contents[5..2 * LEAST_WINDOW]));
        drop(window);
        assert_eq!(whole, contents);
    }

    #[cfg(unix)]
    #[test]
    fn a_link_may_lead_to_where_the_model_really_lies_and_nowhere_else() {
        let root = tempfile::tempdir().unwrap();
        let (blobs, snapshot) = (root.path().join("blobs"), root.path().join("snapshot"));
        [&blobs, &snapshot].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        for (target, link) in [("blobs/1", "linked.onnx"), ("blobs/2", "data"), ("secret", "other")] {
            fs::write(root.path().join(target), target).unwrap();
            std::os::unix::fs::symlink(Path::new("..").join(target), snapshot.join(link)).unwrap();
        }
        fs::write(snapshot.join("plain.onnx"), "").unwrap();
        assert_eq!(Folder::of(&Files::default(), &snapshot.join("linked.onnx")).map("data").unwrap(), "blobs/2");
        for (model, location) in [("linked.onnx", "other"), ("linked.onnx", "../blobs/2"), ("plain.onnx", "data")] {
            let error = Folder::of(&Files::default(), &snapshot.join(model)).map(location).unwrap_err().to_string();
            assert!(error.contains("may not leave"), "{model}, {location}: {error}");
        }
    }
}
