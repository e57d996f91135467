//! The files and folders that must not outlive the process.

use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Result;

static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(vec![]);

/// While this is held, the process is not cut short by [`discard_unfinished`].
pub(crate) fn hold() -> MutexGuard<'static, Vec<PathBuf>> {
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Marks a temporary file or folder until it is dropped.
pub struct Unfinished(PathBuf);

impl Unfinished {
    /// `make` creates it.
    pub fn new<T, E>(make: impl FnOnce() -> Result<(T, PathBuf), E>) -> Result<(T, Unfinished), E> {
        let mut paths = hold();
        let (made, path) = make()?;
        paths.push(path.clone());
        Ok((made, Unfinished(path)))
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        hold().retain(|path| *path != self.0);
    }
}

/// Deletes them all. No file is begun or published until `end`, which is to end the process, has returned.
pub fn discard_unfinished(end: impl FnOnce()) {
    let paths = hold();
    for path in paths.iter() {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
    end();
}
