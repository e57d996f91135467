//! A folder of entries, each named by its key.
//!
//! An entry appears by a rename and is never changed, so processes need no lock, and one that has read an entry
//! keeps it whatever becomes of the file. Nothing is synced: what a crash leaves fails its checksum.

use std::fs::{self, DirBuilder, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, io};

use bytes::Bytes;
use etcetera::base_strategy::{BaseStrategy, Xdg};
use rulec_formats::{DRAFT_PREFIX, Files, write_whole};
use rulec_ir::{OpError, refuse};

use super::digest::Key;
use super::entry::Entry;
use crate::Error;

const DEFAULT_MEGABYTES: u64 = 4096;

/// Each new entry has them all listed.
const MAX_ENTRIES: usize = 2048;

/// A draft that nobody has written to for this long was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Cache {
    /// A folder of its own, so that nothing of the user's is ever deleted.
    entries: PathBuf,
    /// In bytes.
    pub limit: u64,
}

/// An entry or a draft of one.
pub struct Item {
    path: PathBuf,
    pub size: u64,
    pub is_draft: bool,
    used: SystemTime,
}

/// The folder that `RULEC_CACHE_DIR` names, or else `rulec` in the user's cache folder.
///
/// ```
/// # use rulec::*;
/// let options = SessionOptions { cache: default_cache_folder(), ..SessionOptions::default() };
/// ```
pub fn default_cache_folder() -> Option<PathBuf> {
    let named = env::var_os("RULEC_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    named.or_else(|| Some(Xdg::new().ok()?.cache_dir().join("rulec")))
}

impl Cache {
    /// Touches nothing: the folder is made when an entry is first put.
    pub fn at(folder: &Path) -> Result<Cache, Error> {
        let megabytes = match env::var_os("RULEC_CACHE_MB").filter(|text| !text.is_empty()) {
            None => DEFAULT_MEGABYTES,
            Some(text) => match text.to_string_lossy().parse() {
                Ok(megabytes) => megabytes,
                Err(_) => refuse!(
                    Error::argument,
                    "RULEC_CACHE_MB must be a whole number of megabytes, not `{}`",
                    text.display()
                ),
            },
        };
        Ok(Cache { entries: folder.join("entries"), limit: megabytes.saturating_mul(1 << 20) })
    }

    fn path(&self, key: Key) -> PathBuf {
        self.entries.join(format!("{:032x}.entry", key.0))
    }

    /// The file of an entry, unchecked.
    pub(super) fn get(&self, key: Key, files: &Files) -> Option<Bytes> {
        let path = self.path(key);
        let file = files.map(&path).ok()?;
        // In a read-only cache the order of use does not matter.
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(file)
    }

    /// Drops the entries that were used longest ago, to make room.
    pub(super) fn put(&self, key: Key, entry: &Entry) -> Result<(), Error> {
        let failed = |error| self.failure(error);
        let Some(room) = self.limit.checked_sub(entry.size()) else {
            refuse!(
                OpError::Limit,
                "it needs {} MB, which is more than RULEC_CACHE_MB allows",
                entry.size().div_ceil(1 << 20)
            );
        };
        let mut folder = DirBuilder::new();
        // Whoever can write here can have code run.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(&self.entries).map_err(failed)?;
        self.shrink(room)?;
        let path = self.path(key);
        // A link or a pipe of this name would be written through.
        if fs::symlink_metadata(&path).is_ok_and(|found| !found.is_file()) {
            fs::remove_file(&path).map_err(|error| Error::at(&path, error))?;
        }
        Ok(write_whole(path, |out| entry.write(out))?)
    }

    fn shrink(&self, room: u64) -> Result<(), Error> {
        let mut items = self.items()?;
        items.sort_by_key(|item| std::cmp::Reverse(item.used));
        let mut size = 0;
        for (newer, item) in items.iter().enumerate() {
            let unwanted = match item.is_draft {
                true => item.used.elapsed().is_ok_and(|age| age > ABANDONED),
                false => size + item.size > room || newer + 1 >= MAX_ENTRIES,
            };
            if unwanted {
                remove(item)?;
            }
            size += if unwanted && item.is_draft { 0 } else { item.size };
        }
        Ok(())
    }

    pub fn items(&self) -> Result<Vec<Item>, Error> {
        let listing = match fs::read_dir(&self.entries) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(vec![]),
            listing => listing.map_err(|error| self.failure(error))?,
        };
        // Another process may delete any of them meanwhile.
        let item = |listed: io::Result<fs::DirEntry>| {
            let listed = listed.ok()?;
            let (name, metadata) = (listed.file_name().into_string().ok()?, listed.metadata().ok()?);
            let (is_draft, used) = (name.starts_with(DRAFT_PREFIX), metadata.modified().ok()?);
            let is_key = |stem: &str| stem.len() == 32 && stem.bytes().all(|digit| digit.is_ascii_hexdigit());
            let ours = metadata.is_file() && (is_draft || name.strip_suffix(".entry").is_some_and(is_key));
            ours.then(|| Item { path: listed.path(), size: metadata.len(), is_draft, used })
        };
        Ok(listing.filter_map(item).collect())
    }

    /// Gives what it has deleted.
    pub fn clear(&self) -> Result<Vec<Item>, Error> {
        let items = self.items()?;
        items.iter().try_for_each(remove)?;
        Ok(items)
    }

    fn failure(&self, error: io::Error) -> Error {
        Error::at(&self.entries, error)
    }
}

fn remove(item: &Item) -> Result<(), Error> {
    match fs::remove_file(&item.path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::at(&item.path, error)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::Store;

    #[test]
    fn room_is_made_from_the_least_recently_used_and_from_abandoned_drafts() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { entries: folder.path().join("entries"), limit: 3000 };
        let store = Store { cache: Some(cache.clone()), held: None, files: Files::default() };
        let age = |path: &Path, hours: u64| {
            File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600 * hours)).unwrap();
        };
        for key in 1..=3 {
            store.put(Key(key), &"x".repeat(800), &[]).unwrap();
            age(&cache.path(Key(key)), 5 - key as u64);
        }
        let [dead, live, foreign] = [".rulec-a", ".rulec-b", "notes.entry"].map(|name| cache.entries.join(name));
        [&dead, &live, &foreign].iter().for_each(|path| fs::write(path, "").unwrap());
        [&dead, &foreign].iter().for_each(|path| age(path, 9));

        let has = |key| store.get::<String>(Key(key), &[]).is_some();
        assert!(has(1));
        store.put(Key(4), &"x".repeat(800), &[]).unwrap();
        store.put(Key(5), &"x".repeat(4000), &[]).unwrap_err();
        assert_eq!([1, 2, 3, 4, 5].map(has), [true, false, true, true, false]);
        assert_eq!([&dead, &live].map(|path| path.exists()), [false, true]);
        assert_eq!((cache.clear().unwrap().len(), foreign.exists()), (4, true));
    }
}
