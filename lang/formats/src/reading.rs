//! Reading text within a limit, and keeping track of the files that make up a model.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

/// Of what comes through a pipe, whose size cannot be asked for.
const MAX_PIPED: u64 = 256 << 20;

thread_local! {
    static NOTED: RefCell<Option<Vec<(PathBuf, Bytes)>>> = const { RefCell::new(None) };
}

/// Gives also the absolute path and the contents of each file that `work` read on this thread.
pub fn noting_files<T>(work: impl FnOnce() -> T) -> (T, Vec<(PathBuf, Bytes)>) {
    let outer = NOTED.replace(Some(vec![]));
    let result = work();
    (result, NOTED.replace(outer).unwrap_or_default())
}

pub(crate) fn note(path: &Path, contents: &Bytes) {
    NOTED.with_borrow_mut(|noted| {
        if let Some(noted) = noted {
            noted.push((std::path::absolute(path).unwrap_or_else(|_| path.into()), contents.clone()));
        }
    });
}

/// Reads a file or a pipe of at most `limit` bytes.
pub fn read_within(path: &Path, limit: u64) -> io::Result<Bytes> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let limit = if metadata.is_file() { limit } else { limit.min(MAX_PIPED) };
    let mut contents = vec![];
    if metadata.len() <= limit {
        contents.try_reserve_exact(metadata.len() as usize)?;
        file.take(limit + 1).read_to_end(&mut contents)?;
    }
    if metadata.len().max(contents.len() as u64) > limit {
        return Err(io::Error::other(format!("the text is longer than the limit of {} MiB", limit >> 20)));
    }
    let contents = contents.into();
    note(path, &contents);
    Ok(contents)
}
